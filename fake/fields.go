package fake

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/yaml"
)

// This file sets up apimachinery's field manager, which keeps managedFields and merges
// what is applied.

var nativeTypes = sync.OnceValue(func() managedfields.TypeConverter { return applyconfigurations.NewTypeConverter(scheme()) })

var typeConverters memo[string, managedfields.TypeConverter]

// typesOf describes the versions of one resource.
func typesOf(versions []*api, virtual bool) (managedfields.TypeConverter, error) {
	if a := versions[0]; a.native && a != definitionsAPI && a != scaleAPI { // client-go has no model of these two.
		return nativeTypes(), nil
	}
	var key strings.Builder
	for _, a := range versions {
		fmt.Fprintln(&key, virtual, a.gvk(), a.ofKCP, a.schema)
	}
	return typeConverters.get(key.String(), func() (managedfields.TypeConverter, error) {
		models := map[string]*spec.Schema{}
		for _, a := range versions {
			model, err := a.model()
			if err != nil {
				return nil, err
			}
			if virtual && a.schema != "" {
				forgetIfOpen(model)
				model.Typed("object", "")
				eachSchemaBelow(model, forgetIfOpen)
			}
			models[a.GVR.Version] = model
		}
		return managedfields.NewTypeConverter(models, false)
	})
}

// forgetIfOpen does to a schema what kcp's virtual workspace does, which reads it as
// OpenAPI v2. Below an object that keeps unknown fields, every list is then replaced whole.
func forgetIfOpen(s *spec.Schema) {
	if open, _ := s.Extensions.GetBool(keepsUnknownFields); open {
		s.Type, s.Properties = nil, nil
	}
}

// versions returns those of the call's resource, served or not. It needs the lock.
func (c *call) versions() []*api {
	if c.api == scaleAPI {
		return []*api{scaleAPI}
	}
	return slices.DeleteFunc(slices.Clone(c.workspace.apis(false)), func(other *api) bool { return other.groupResource() != c.api.groupResource() })
}

// fieldManager returns that of a virtual workspace, or of a shard. It needs the lock.
func (c *call) fieldManager(virtual bool) (*managedfields.FieldManager, error) {
	a, subresource, versions := c.api, c.Subresource, c.versions()
	types, err := typesOf(versions, virtual)
	if err != nil {
		return nil, err
	}
	// A write owns nothing of the part that it cannot change.
	ignored := map[fieldpath.APIVersion]*fieldpath.Set{}
	for _, version := range versions {
		switch name := fieldpath.APIVersion(version.GVR.GroupVersion().String()); {
		case subresource == "status":
			ignored[name] = fieldpath.NewSet(fieldpath.MakePathOrDie("metadata"), fieldpath.MakePathOrDie("spec"))
		case !version.NoStatus:
			ignored[name] = fieldpath.NewSet(fieldpath.MakePathOrDie("status"))
		}
	}
	plain := untyped{api: a, versions: versions}
	return managedfields.NewDefaultCRDFieldManager(types, plain, plain, plain, a.gvk(), a.GVR.GroupVersion(), subresource, fieldpath.NewExcludeFilterSetMap(ignored))
}

// untyped is the scheme of one resource, whose objects are unstructured.
type untyped struct {
	runtime.ObjectConvertor
	api      *api
	versions []*api
}

func (untyped) Default(runtime.Object) {}

func (u untyped) New(kind schema.GroupVersionKind) (runtime.Object, error) {
	obj := u.api.emptyObject()
	obj.SetGroupVersionKind(kind)
	return obj, nil
}

// emptyObject has the structs of a Go type, as those are there even when they are empty.
func (a *api) emptyObject() *unstructured.Unstructured {
	var doc document
	if zero, err := scheme().New(a.gvk()); err == nil && a.native {
		doc, _ = documentOf(zero)
	}
	return doc.meta()
}

func (u untyped) ConvertToVersion(in runtime.Object, target runtime.GroupVersioner) (runtime.Object, error) {
	given := in.GetObjectKind().GroupVersionKind()
	kind, ok := target.KindForGroupVersionKinds([]schema.GroupVersionKind{given})
	if !ok {
		return nil, fmt.Errorf("%v is not of the group of %v", given, target)
	}
	out := in.DeepCopyObject().(*unstructured.Unstructured)
	from := findAPI(u.versions, u.api.groupResource().WithVersion(given.Version))
	to := findAPI(u.versions, u.api.groupResource().WithVersion(kind.Version))
	if from != nil && to != nil && from.storage != to.storage { // Their shapes differ.
		doc, err := convert(out.Object, from, to)
		return doc.meta(), err
	}
	out.SetGroupVersionKind(kind)
	return out, nil
}

// live returns a copy for the field manager. doc may be nil.
func (c *call) live(doc document) runtime.Object {
	obj := doc.meta().DeepCopy()
	if doc == nil {
		obj = c.api.emptyObject()
	}
	obj.SetGroupVersionKind(c.api.gvk())
	// kcp adds this when it reads an object.
	unstructured.RemoveNestedField(obj.Object, "metadata", "annotations", clusterAnnotation)
	if doc != nil && len(obj.GetAnnotations()) == 0 {
		obj.SetAnnotations(nil)
	}
	return obj
}

// trackWrite is track, unless the owners are noted already. A virtual workspace merges an apply
// itself, and sends its shard a plain create or update.
func (c *call) trackWrite(old, doc document) error {
	if c.Subresource == "scale" || c.isApply() && c.virtual == nil {
		return nil
	}
	return c.track(old, doc)
}

// track notes in a forked document who has changed which fields. old is nil for a create.
func (c *call) track(old, doc document) error {
	manager, err := c.fieldManager(false)
	if err != nil {
		return err
	}
	// The manager refuses to read a field of the wrong type, which is for validation to report.
	// If that field is dropped anyway, a real server stores the object with no owners.
	if tracked, err := manager.Update(c.live(old), c.live(doc), c.manager); err == nil {
		copyField(doc.metadata(), document(tracked.(*unstructured.Unstructured).Object).metadata(), "managedFields")
	} else {
		delete(doc.metadata(), "managedFields")
	}
	return nil
}

// merge returns an object with the request's body applied to it. old may be nil.
func (c *call) merge(old document) (document, error) {
	text, err := yaml.YAMLToJSON(c.body)
	var applied document
	if err == nil {
		applied, err = parseDocument(text)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest("decoding what is applied: " + err.Error())
	}
	manager, err := c.fieldManager(c.virtual != nil)
	if err != nil {
		return nil, err
	}
	merged, err := manager.Apply(c.live(old), applied.meta(), c.manager, isTrue(c.Query.Get("force")))
	if apierrors.ReasonForError(err) != metav1.StatusReasonUnknown {
		return nil, err
	} else if err != nil {
		return nil, unexplained(err.Error())
	}
	doc, err := c.defaulted(merged.(*unstructured.Unstructured).Object)
	if err != nil && c.api.native && c.virtual == nil {
		return nil, unexplained(err.Error())
	}
	if err == nil {
		err = c.reportFields(duplicatesInYAML(c.body))
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if doc, err = c.accept(doc); err == nil && old != nil {
		doc.annotate(clusterAnnotation, c.workspace.cluster)
	}
	return doc, err
}

// defaulted finishes the result of an apply. A shard keeps its nulls for validation, unless it gets
// the result from a virtual workspace, and so decodes it.
func (c *call) defaulted(doc document) (document, error) {
	a := c.api
	if a.native || c.virtual != nil {
		data, err := json.Marshal(doc)
		if err == nil {
			doc, _, err = a.decode(data)
		}
		return doc, err
	}
	s, err := a.structure()
	if s != nil {
		s.setDefaults(doc)
	}
	if err == nil {
		_, err = coerceMetadata(doc)
	}
	return doc, err
}

// keepTimes gives a document the old managedFields if it differs from the old only in their
// times, so that a write that changes nothing keeps the version.
func keepTimes(doc, old document) {
	timeless := func(d document) []metav1.ManagedFieldsEntry {
		entries := d.meta().GetManagedFields()
		for n := range entries {
			entries[n].Time = nil
		}
		return entries
	}
	if !sameExcept(doc, old, "apiVersion", "metadata") || !sameExcept(doc.metadata(), old.metadata(), "managedFields") {
		return
	}
	if reflect.DeepEqual(timeless(doc), timeless(old)) {
		copyField(doc.metadata(), old.metadata(), "managedFields")
	}
}
