package fake

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/yaml"
)

// This file sets up apimachinery's field manager, which keeps managedFields and merges
// what is applied.

var nativeTypes = sync.OnceValue(func() managedfields.TypeConverter { return applyconfigurations.NewTypeConverter(scheme()) })

const (
	anyContent = `{"type": "object", "x-kubernetes-preserve-unknown-fields": true}`
	// metadataSchema has the parts of metadata that several managers share.
	metadataSchema = `{"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {
		"labels": {"type": "object", "additionalProperties": {"type": "string"}},
		"annotations": {"type": "object", "additionalProperties": {"type": "string"}},
		"finalizers": {"type": "array", "x-kubernetes-list-type": "set", "items": {"type": "string"}},
		"ownerReferences": {"type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["uid"], "items": {
			"type": "object", "x-kubernetes-map-type": "atomic", "x-kubernetes-preserve-unknown-fields": true,
			"properties": {"uid": {"type": "string"}}}}}}`
)

type typesKey struct {
	api     *api
	virtual bool
}

// typesOf describes the versions of one resource.
func typesOf(versions []*api, virtual bool) (managedfields.TypeConverter, error) {
	if versions[0].native {
		return nativeTypes(), nil
	}
	models := map[string]*spec.Schema{}
	for _, a := range versions {
		var model, metadata spec.Schema
		if err := utiljson.Unmarshal([]byte(cmp.Or(a.schema, anyContent)), &model); err != nil {
			return nil, fmt.Errorf("the schema of %s: %w", a.GVR, err)
		}
		if err := utiljson.Unmarshal([]byte(metadataSchema), &metadata); err != nil {
			return nil, err
		}
		model.SetProperty("metadata", metadata).SetProperty("apiVersion", *spec.StringProperty()).SetProperty("kind", *spec.StringProperty())
		if virtual && a.schema != "" {
			forgetOpenParts(&model, true)
		}
		model.AddExtension("x-kubernetes-group-version-kind", []any{map[string]any{"group": a.GVR.Group, "version": a.GVR.Version, "kind": a.Kind}})
		models[a.GVR.Version] = &model
	}
	return managedfields.NewTypeConverter(models, true)
}

// forgetOpenParts does to a schema what kcp's virtual workspace does, which reads it as
// OpenAPI v2. Below an object that keeps unknown fields, every list is then replaced whole.
func forgetOpenParts(s *spec.Schema, root bool) {
	if open, _ := s.Extensions.GetBool("x-kubernetes-preserve-unknown-fields"); open {
		s.Properties = nil
	}
	for name, property := range s.Properties {
		if !root || name != "metadata" {
			forgetOpenParts(&property, false)
			s.Properties[name] = property
		}
	}
	if s.Items != nil && s.Items.Schema != nil {
		forgetOpenParts(s.Items.Schema, false)
	}
}

// fieldManager returns that of a virtual workspace, or of a shard. It needs the lock.
func (c *call) fieldManager(virtual bool) (*managedfields.FieldManager, error) {
	ws, a, subresource, key := c.workspace, c.api, c.Subresource, typesKey{c.api, virtual}
	versions := slices.DeleteFunc(slices.Clone(ws.apis(false)), func(other *api) bool { return other.groupResource() != a.groupResource() })
	if ws.k.types[key] == nil {
		types, err := typesOf(versions, key.virtual)
		if err != nil {
			return nil, err
		}
		ws.k.types[key] = types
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
	var plain untyped
	return managedfields.NewDefaultCRDFieldManager(ws.k.types[key], plain, plain, plain, a.gvk(), a.GVR.GroupVersion(), subresource, fieldpath.NewExcludeFilterSetMap(ignored))
}

// untyped is the scheme of objects whose versions differ only in apiVersion.
type untyped struct{ runtime.ObjectConvertor }

func (untyped) Default(runtime.Object) {}

func (untyped) New(kind schema.GroupVersionKind) (runtime.Object, error) {
	obj := new(unstructured.Unstructured)
	obj.SetGroupVersionKind(kind)
	return obj, nil
}

func (untyped) ConvertToVersion(in runtime.Object, target runtime.GroupVersioner) (runtime.Object, error) {
	kind, ok := target.KindForGroupVersionKinds([]schema.GroupVersionKind{in.GetObjectKind().GroupVersionKind()})
	if !ok {
		return nil, fmt.Errorf("%v is not of the group of %v", in.GetObjectKind().GroupVersionKind(), target)
	}
	out := in.DeepCopyObject()
	out.GetObjectKind().SetGroupVersionKind(kind)
	return out, nil
}

// live returns what the field manager is to compare a write with. old may be nil.
func (c *call) live(old *object) (runtime.Object, error) {
	if old == nil {
		return untyped{}.New(c.api.gvk())
	}
	obj, err := c.api.copy(old)
	if err == nil {
		// kcp adds this when it reads an object.
		unstructured.RemoveNestedField(obj.Object, "metadata", "annotations", clusterAnnotation)
		if len(obj.GetAnnotations()) == 0 {
			obj.SetAnnotations(nil)
		}
	}
	return obj, err
}

// track notes in a forked document who has changed which fields.
func (c *call) track(old *object, doc document) error {
	manager, err := c.fieldManager(false)
	if err != nil {
		return err
	}
	before, err := c.live(old)
	if err != nil {
		return err
	}
	after, err := c.live(&object{doc: doc})
	if err != nil {
		return err
	}
	// The fake stores fields of the wrong type, which the manager refuses to read.
	if tracked, err := manager.Update(before, after, c.manager); err == nil {
		copyField(doc.metadata(), document(tracked.(*unstructured.Unstructured).Object).metadata(), "managedFields")
	} else if old != nil {
		copyField(doc.metadata(), old.doc.metadata(), "managedFields")
	}
	return nil
}

// merge returns an object with the request's body applied to it. old may be nil.
func (c *call) merge(old *object) (document, error) {
	if c.Query.Get("fieldManager") == "" {
		return nil, apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "PatchOptions"}, "",
			field.ErrorList{field.Required(field.NewPath("fieldManager"), "is required for apply patch")})
	}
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
	before, err := c.live(old)
	if err != nil {
		return nil, err
	}
	merged, err := manager.Apply(before, applied.meta(), c.manager, isTrue(c.Query.Get("force")))
	if err != nil {
		return nil, err
	}
	return c.accept(merged.(*unstructured.Unstructured).Object)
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
