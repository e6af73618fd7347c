package fake

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel/model"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/cel/common"
)

// This file applies a schema to an object, with the packages of Kubernetes' own server. It
// leaves out that server's package customresource, which would link an etcd client.

// memo builds the value for a key once in a process, so that tests share the work.
type memo[K comparable, V any] struct{ results sync.Map }

func (m *memo[K, V]) get(key K, build func() (V, error)) (V, error) {
	result, found := m.results.Load(key)
	if !found {
		result, _ = m.results.LoadOrStore(key, sync.OnceValues(build))
	}
	return result.(func() (V, error))()
}

// structure is a compiled schema. It never changes.
type structure struct {
	*structuralschema.Structural
	whole, status validation.SchemaValidator
	// rules returns nil if there are no CEL rules. Only a write needs them compiled.
	rules func() *cel.Validator
}

var structures memo[string, *structure]

// structureOf returns nil for an empty text.
func structureOf(text string) (*structure, error) {
	if text == "" {
		return nil, nil
	}
	return structures.get(text, func() (*structure, error) {
		s, err := compile(text)
		if err != nil {
			return nil, fmt.Errorf("the resource's schema cannot be used: %w", err)
		}
		return s, nil
	})
}

func compile(text string) (_ *structure, err error) {
	var given apiextensionsv1.JSONSchemaProps
	if err := utiljson.Unmarshal([]byte(text), &given); err != nil {
		return nil, err
	}
	var props apiextensions.JSONSchemaProps
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(&given, &props, nil); err != nil {
		return nil, err
	}
	s := &structure{}
	if s.Structural, err = structuralschema.NewStructural(&props); err != nil {
		return nil, err
	}
	s.Structural = s.DeepCopy() // It shares its defaults with props.
	if err := defaulting.PruneDefaults(s.Structural); err != nil {
		return nil, err
	}
	if s.whole, _, err = validation.NewSchemaValidator(&props); err != nil {
		return nil, err
	}
	if status, ok := props.Properties["status"]; ok {
		s.status, _, err = validation.NewSchemaValidator(&status)
	}
	s.rules = sync.OnceValue(func() *cel.Validator { return cel.NewValidator(s.Structural, true, celconfig.PerCallLimit) })
	return s, err
}

// structure returns nil if the resource has no schema, as with Kubernetes' own types.
func (a *api) structure() (*structure, error) {
	if !a.ofKCP {
		return structureOf(a.schema)
	}
	text, err := schemaOfKCPType(a.gvk())
	if err != nil {
		return nil, err
	}
	return structureOf(text)
}

// prune removes unknown fields and forbidden nulls, and returns the paths of the unknown fields.
// Like setDefaults, it changes the document at every depth.
func (s *structure) prune(doc map[string]any) []string {
	unknown := pruning.PruneWithOptions(doc, s.Structural, true, structuralschema.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})
	defaulting.PruneNonNullableNullsWithoutDefaults(doc, s.Structural)
	return unknown
}

func (s *structure) setDefaults(doc map[string]any) { defaulting.Default(doc, s.Structural) }

// coerce is prune for a request, in which the metadata of embedded objects must be well-formed.
func (s *structure) coerce(doc map[string]any) (unknown []string, _ error) {
	unknown = s.prune(doc)
	err, embedded := objectmeta.CoerceWithOptions(nil, doc, s.Structural, false, objectmeta.CoerceOptions{ReturnUnknownFieldPaths: true})
	if err != nil {
		return nil, err
	}
	return append(unknown, embedded...), nil
}

// read returns a stored document as a real server reads it from its storage: with the defaults
// of the storage version, and with only the fields that both that version and a's have.
func (a *api) read(doc document) (document, error) {
	doc, err := a.served(doc)
	if err != nil || a.schema == "" {
		return doc, err
	}
	if doc, err = a.inStorageSchema(doc); err != nil || a.schema == a.storageSchema {
		return doc, err
	}
	own, err := structureOf(a.schema)
	if err == nil {
		own.prune(doc)
	}
	return doc, err
}

// inStorageSchema returns a deep copy.
func (a *api) inStorageSchema(doc document) (document, error) {
	doc = runtime.DeepCopyJSON(doc)
	s, err := structureOf(a.storageSchema)
	if s != nil {
		s.prune(doc)
		s.setDefaults(doc)
	}
	return doc, err
}

// validateCreate adds to the errors that were found so far.
func (s *structure) validateCreate(ctx context.Context, errs field.ErrorList, doc map[string]any) field.ErrorList {
	errs = slices.Concat(errs, validation.ValidateCustomResource(nil, doc, s.whole),
		s.validateEmbedded(ctx, doc), listtype.ValidateListSetsAndMaps(nil, s.Structural, doc))
	return s.validateRules(ctx, errs, doc, nil)
}

// validateUpdate accepts an invalid value that has not changed, which Kubernetes calls ratcheting.
func (s *structure) validateUpdate(ctx context.Context, errs field.ErrorList, doc, old map[string]any, onlyStatus bool) field.ErrorList {
	pair := common.NewCorrelatedObject(doc, old, &model.Structural{Structural: s.Structural})
	if status, ok := doc["status"]; ok && onlyStatus {
		errs = append(errs, validation.ValidateCustomResourceUpdate(field.NewPath("status"), status, old["status"], s.status, validation.WithRatcheting(pair.Key("status")))...)
	}
	if !onlyStatus {
		errs = slices.Concat(errs, validation.ValidateCustomResourceUpdate(nil, doc, old, s.whole, validation.WithRatcheting(pair)),
			s.validateEmbedded(ctx, doc))
	}
	if len(listtype.ValidateListSetsAndMaps(nil, s.Structural, old)) == 0 {
		errs = append(errs, listtype.ValidateListSetsAndMaps(nil, s.Structural, doc)...)
	}
	return s.validateRules(ctx, errs, doc, old, cel.WithRatcheting(pair))
}

// validateEmbedded checks the metadata of embedded objects. The function for that takes a context from
// Kubernetes 1.37 on, and users build this package with the versions on both sides.
func (s *structure) validateEmbedded(ctx context.Context, doc map[string]any) field.ErrorList {
	var validate any = objectmeta.Validate
	if before, is := validate.(func(*field.Path, any, *structuralschema.Structural, bool) field.ErrorList); is {
		return before(nil, doc, s.Structural, false)
	}
	return validate.(func(context.Context, *field.Path, any, *structuralschema.Structural, bool) field.ErrorList)(ctx, nil, doc, s.Structural, false)
}

// unsafeForRules are the errors after which a CEL rule could fail or cost too much.
var unsafeForRules = []field.ErrorType{field.ErrorTypeNotSupported, field.ErrorTypeRequired, field.ErrorTypeTooLong, field.ErrorTypeTooMany, field.ErrorTypeTypeInvalid}

func (s *structure) validateRules(ctx context.Context, errs field.ErrorList, doc map[string]any, old any, options ...cel.Option) field.ErrorList {
	rules := s.rules()
	if rules == nil {
		return errs
	}
	if slices.ContainsFunc(errs, func(err *field.Error) bool { return slices.Contains(unsafeForRules, err.Type) }) {
		return append(errs, field.Invalid(nil, nil, "some validation rules were not checked because the object was invalid"))
	}
	broken, _ := rules.Validate(ctx, nil, s.Structural, doc, old, celconfig.RuntimeCELCostBudget, options...)
	return append(errs, broken...)
}
