package wire

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ErrMalformed marks a body that is not what the Kubernetes API sends.
var ErrMalformed = errors.New("malformed response")

// ErrWrongType marks a Go type that is not meant for the resource.
var ErrWrongType = errors.New("does not fit the resource")

// Object is a pointer to an API type.
type Object interface {
	metav1.Object
	runtime.Object
}

// Codec decodes one Go type. It is safe for concurrent use.
type Codec[T Object] struct {
	elem     reflect.Type
	limit    int
	kind     string // the one kind that fits, if that is known
	generic  bool   // T holds any kind
	metadata bool
	protobuf bool
	hasMeta  bool // by hasObjectMeta
	raw      bool // T is *Raw, and elem the type that its bytes are meant for
	named    schema.GroupVersionKind
	decoders sync.Pool
}

// NewCodec returns a codec that makes objects of the example's type, or of T if it is nil,
// and skips those of more than limit bytes. Only objects of the given kind
// fit; with no kind, the name of the type decides.
func NewCodec[T Object](example Object, kind string, limit int) (*Codec[T], error) {
	raw, isRaw := example.(*Raw)
	if isRaw {
		example = raw.Of
	}
	t := reflect.TypeOf(example)
	if t == nil {
		t = reflect.TypeFor[T]()
	}
	switch {
	case t.Kind() == reflect.Interface:
		return nil, fmt.Errorf("the type %v is an interface: name the objects' type with WithType", t)
	case t.Kind() != reflect.Pointer || t.Elem().Kind() != reflect.Struct:
		return nil, fmt.Errorf("the type %v is not a pointer to a struct", t)
	case !isRaw && !t.AssignableTo(reflect.TypeFor[T]()):
		return nil, fmt.Errorf("the type %v is not a %v", t, reflect.TypeFor[T]())
	}
	// The readers add to the limit, which may have been given as the largest int.
	c := &Codec[T]{elem: t.Elem(), limit: min(limit, math.MaxInt/(skipFactor+1)), kind: kind, raw: isRaw}
	if err := c.checkZeroValue(); err != nil {
		return nil, err
	}
	switch runtime.Object(c.newTarget()).(type) {
	case *metav1.PartialObjectMetadata:
		c.generic, c.metadata = true, true
	case runtime.Unstructured:
		c.generic = true
	case protoMessage:
		// Another type may only have inherited the method from an embedded one.
		c.protobuf = strings.HasPrefix(c.elem.PkgPath(), "k8s.io/api/")
	}
	if c.protobuf && kind == "" {
		c.kind = c.elem.Name()
	}
	c.protobuf = c.protobuf && !isRaw
	c.hasMeta = !isRaw && hasObjectMeta(c.newTarget())
	return c, nil
}

// checkZeroValue finds types whose methods come from an embedded nil.
func (c *Codec[T]) checkZeroValue() (err error) {
	defer func() {
		if recover() != nil {
			err = fmt.Errorf("the zero value of %v is not usable: embed TypeMeta and ObjectMeta by value", c.elem)
		}
	}()
	obj := c.newTarget()
	obj.SetName("")
	obj.GetObjectKind().GroupVersionKind()
	return nil
}

// New returns an empty object.
func (c *Codec[T]) New() T {
	obj, _ := reflect.TypeAssert[T](reflect.New(c.elem))
	return obj
}

// newTarget is New, but for a codec of *Raw too.
func (c *Codec[T]) newTarget() Object {
	obj, _ := reflect.TypeAssert[Object](reflect.New(c.elem))
	return obj
}

// AcceptWatch returns the Accept header for a WATCH.
func (c *Codec[T]) AcceptWatch() string {
	switch {
	case c.metadata:
		return "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
	case c.protobuf:
		return runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	}
	return runtime.ContentTypeJSON
}

// AcceptList returns the Accept header for a LIST.
func (c *Codec[T]) AcceptList() string {
	if c.metadata {
		return "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
	}
	return runtime.ContentTypeJSON
}

// fits says whether T can be meant for objects of a kind. JSON would decode a
// Widget into a Gadget without complaint, and there is no scheme to ask.
func (c *Codec[T]) fits(kind string) error {
	switch {
	case kind == "", kind == c.kind, kind == c.elem.Name() && c.kind == "", c.generic:
		return nil
	case c.kind != "":
		if strings.EqualFold(kind, c.kind) {
			return nil
		}
	case strings.Contains(strings.ToLower(c.elem.Name()), strings.ToLower(kind)):
		return nil
	}
	return fmt.Errorf("the type *%v %w, whose kind is %q (if it is meant to, say so with WithKind)", c.elem, ErrWrongType, kind)
}

// takeKind returns a typed object's kind and clears it, as client-go's decoders
// do. An unstructured object keeps it.
func takeKind(obj runtime.Object) string {
	switch kind := obj.GetObjectKind().(type) {
	case *metav1.TypeMeta:
		name := kind.Kind
		*kind = metav1.TypeMeta{}
		return name
	case *unstructured.Unstructured:
		return ""
	default:
		name := kind.GroupVersionKind().Kind
		kind.SetGroupVersionKind(schema.GroupVersionKind{})
		return name
	}
}
