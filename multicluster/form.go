package multicluster

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

var (
	unstructuredType = reflect.TypeFor[*unstructured.Unstructured]()
	metadataType     = reflect.TypeFor[*metav1.PartialObjectMetadata]()
)

// form is a kind together with the Go type that holds it: its own, unstructured
// or metadata alone. Each form has its own informer and indexes.
type form struct {
	gvk    schema.GroupVersionKind
	goType reflect.Type // a pointer that is a client.Object
}

func formOf(scheme *runtime.Scheme, obj client.Object) (form, error) {
	gvk, err := kindOf(scheme, obj)
	return form{gvk, reflect.TypeOf(obj)}, err
}

func formOfItems(scheme *runtime.Scheme, list client.ObjectList) (form, error) {
	gvk, err := kindOf(scheme, list)
	if err != nil {
		return form{}, err
	}
	gvk.Kind = strings.TrimSuffix(gvk.Kind, "List")
	switch list.(type) {
	case runtime.Unstructured:
		return form{gvk, unstructuredType}, nil
	case *metav1.PartialObjectMetadataList:
		return form{gvk, metadataType}, nil
	}
	return typedForm(scheme, gvk)
}

func typedForm(scheme *runtime.Scheme, gvk schema.GroupVersionKind) (form, error) {
	obj, err := scheme.New(gvk)
	if err != nil {
		return form{}, err
	}
	if _, ok := obj.(client.Object); !ok {
		return form{}, fmt.Errorf("a %T cannot be cached, as it has no object metadata", obj)
	}
	return form{gvk, reflect.TypeOf(obj)}, nil
}

func kindOf(scheme *runtime.Scheme, obj runtime.Object) (schema.GroupVersionKind, error) {
	if v := reflect.ValueOf(obj); v.Kind() != reflect.Pointer || v.IsNil() {
		return schema.GroupVersionKind{}, errors.New("the object is nil, or not a pointer")
	}
	return apiutil.GVKForObject(obj, scheme)
}

func (f form) kind() schema.GroupKind { return f.gvk.GroupKind() }

func (f form) example() client.Object {
	return reflect.New(f.goType.Elem()).Interface().(client.Object)
}

// handOut returns a copy of a cached object with its kind set, or the object
// itself if the caller has promised not to change it.
func (f form) handOut(cached client.Object, shared bool) runtime.Object {
	if shared {
		return cached
	}
	obj := cached.DeepCopyObject()
	obj.GetObjectKind().SetGroupVersionKind(f.gvk)
	return obj
}
