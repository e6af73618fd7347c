package fake

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdvalidation "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/validation"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// resourceSchema is an APIResourceSchema, read with the types of a CustomResourceDefinition.
type resourceSchema struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		apiextensionsv1.CustomResourceDefinitionSpec `json:",inline"`
		NameValidation                               string `json:"nameValidation"`
	} `json:"spec"`
}

// parseSchema copies what it changes.
func parseSchema(doc document) (*resourceSchema, error) {
	doc = doc.meta().DeepCopy().Object
	s, err := schemasAPI.structure()
	if err != nil {
		return nil, err
	}
	s.setDefaults(doc)
	spec, _ := doc["spec"].(map[string]any)
	versions, _ := spec["versions"].([]any)
	for _, version := range versions {
		if fields, _ := version.(map[string]any); fields["schema"] != nil {
			fields["schema"] = map[string]any{"openAPIV3Schema": fields["schema"]}
		}
	}
	return typed[resourceSchema](doc)
}

// apisOfSchema puts the storage version first.
func (e *Export) apisOfSchema(doc document) ([]*api, error) {
	given, err := parseSchema(doc)
	if err != nil {
		return nil, err
	}
	apis, err := e.apisOfVersions(&given.Spec.CustomResourceDefinitionSpec)
	for _, a := range apis {
		a.schemaObject = given.Name
		if given.Spec.NameValidation == "PathSegmentName" {
			a.validName = isPathSegment
		}
	}
	return apis, err
}

func (e *Export) apisOfVersions(spec *apiextensionsv1.CustomResourceDefinitionSpec) (apis []*api, err error) {
	if c := spec.Conversion; c != nil && c.Strategy != apiextensionsv1.NoneConverter {
		return nil, errors.New("the fake calls no conversion webhook")
	}
	for _, v := range spec.Versions {
		subresources := cmp.Or(v.Subresources, new(apiextensionsv1.CustomResourceSubresources))
		made, err := e.k.newAPIs([]Resource{{
			GVR: gvr(spec.Group, v.Name, spec.Names.Plural), Kind: spec.Names.Kind,
			ClusterScoped: spec.Scope == apiextensionsv1.ClusterScoped, NoStatus: subresources.Status == nil,
		}}, e)
		if err != nil {
			return nil, err
		}
		a := made[0]
		a.native, a.withdrawn = false, !v.Served
		a.traits = traits{
			claimable: true, singular: spec.Names.Singular, listKind: spec.Names.ListKind, shortNames: spec.Names.ShortNames, categories: spec.Names.Categories,
			columns: v.AdditionalPrinterColumns, scale: subresources.Scale,
		}
		var paths []string
		for _, f := range v.SelectableFields {
			paths = append(paths, f.JSONPath)
		}
		a.with(selectable(paths...))
		if v.Schema != nil && v.Schema.OpenAPIV3Schema != nil {
			text, err := json.Marshal(v.Schema.OpenAPIV3Schema)
			if err != nil {
				return nil, err
			}
			a.schema = string(text)
		}
		if v.Storage {
			apis = slices.Insert(apis, 0, a)
		} else {
			apis = append(apis, a)
		}
	}
	for _, a := range apis {
		a.storageSchema = apis[0].schema
	}
	return apis, nil
}

// groupsWithNoDot are Kubernetes' own, which kcp lets a schema define.
var groupsWithNoDot = []string{"", "apps", "autoscaling", "batch", "extensions", "policy"}

// checkSchema refuses an APIResourceSchema as kcp does. old is nil for a create.
func checkSchema(old, doc document) error {
	given, err := parseSchema(doc)
	if err != nil {
		return apierrors.NewForbidden(schemasAPI.groupResource(), doc.meta().GetName(), err)
	}
	spec := given.Spec.CustomResourceDefinitionSpec
	if len(spec.Versions) > 1 && spec.Conversion == nil {
		return schemasAPI.invalid(given.Name, field.Invalid(field.NewPath("spec"), field.OmitValueType{}, "a schema with several versions needs a conversion"))
	}
	var errs field.ErrorList
	suffix := "." + spec.Names.Plural + "." + cmp.Or(spec.Group, "core")
	if prefix, ok := strings.CutSuffix(given.Name, suffix); !ok || len(validation.IsDNS1035Label(prefix)) > 0 {
		errs = append(errs, field.Invalid(field.NewPath("metadata", "name"), given.Name, "must be a DNS label that starts with a letter, followed by "+suffix))
	}
	if old != nil {
		if before, err := parseSchema(old); err != nil || !reflect.DeepEqual(before.Spec, given.Spec) {
			errs = append(errs, field.Invalid(field.NewPath("spec"), field.OmitValueType{}, "is immutable"))
		}
	}
	if slices.Contains(groupsWithNoDot, spec.Group) {
		spec.Group = "any.example"
	}
	spec.Conversion = nil // kcp does not check it here.
	definition := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: spec.Names.Plural + "." + spec.Group}, Spec: spec}
	if approval, ok := given.Annotations[apiextensionsv1.KubeAPIApprovedAnnotation]; ok {
		definition.Annotations = map[string]string{apiextensionsv1.KubeAPIApprovedAnnotation: approval}
	}
	problems, err := validateDefinition(definition)
	if errs = append(errs, problems...); len(errs) > 0 {
		return apierrors.NewForbidden(schemasAPI.groupResource(), given.Name, errs.ToAggregate())
	}
	return err
}

var validatedDefinitions memo[string, field.ErrorList]

// validateDefinition looks at the name, the annotations and the spec. It remembers its
// results, because it compiles every CEL rule.
func validateDefinition(given *apiextensionsv1.CustomResourceDefinition) (field.ErrorList, error) {
	definition := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: given.Name, Annotations: given.Annotations}, Spec: given.Spec}
	for _, v := range given.Spec.Versions {
		if v.Storage {
			definition.Status.StoredVersions = append(definition.Status.StoredVersions, v.Name)
		}
	}
	text, err := json.Marshal(definition)
	if err != nil {
		return nil, err
	}
	return validatedDefinitions.get(string(text), func() (field.ErrorList, error) {
		var internal apiextensions.CustomResourceDefinition
		if err := apiextensionsv1.Convert_v1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(definition.DeepCopy(), &internal, nil); err != nil {
			return nil, err
		}
		return crdvalidation.ValidateCustomResourceDefinition(context.Background(), &internal), nil
	})
}
