package wire_test

import (
	"bytes"
	"io"
	"net/http"
	"reflect"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
)

var groupVersion = schema.GroupVersion{Group: "demo.example", Version: "v1"}

// canned answers every request with one body.
type canned struct {
	contentType string
	body        []byte
}

func (c *canned) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{
		StatusCode: http.StatusOK,
		Header:     http.Header{"Content-Type": {c.contentType}},
		Body:       io.NopCloser(bytes.NewReader(c.body)),
	}, nil
}

// reference is one of client-go's own clients, reading bodies that a test supplies.
type reference struct {
	server canned
	watch  func() (watch.Interface, error)
	list   func() (runtime.Object, error)
}

// newReference returns the client that client-go has for the type of example.
func newReference(t *testing.T, example wire.Object, kind string) *reference {
	r := new(reference)
	config := &rest.Config{Host: "https://kcp.test", Transport: &r.server, QPS: -1}
	resource, ctx, all := groupVersion.WithResource("things"), t.Context(), metav1.ListOptions{}
	switch example.(type) {
	case *unstructured.Unstructured:
		client := dynamic.NewForConfigOrDie(config).Resource(resource)
		r.watch = func() (watch.Interface, error) { return client.Watch(ctx, all) }
		r.list = func() (runtime.Object, error) { return client.List(ctx, all) }
	case *metav1.PartialObjectMetadata:
		client := metadata.NewForConfigOrDie(config).Resource(resource)
		r.watch = func() (watch.Interface, error) { return client.Watch(ctx, all) }
		r.list = func() (runtime.Object, error) { return client.List(ctx, all) }
	default:
		scheme := runtime.NewScheme()
		scheme.AddKnownTypeWithName(groupVersion.WithKind(kind), example)
		metav1.AddToGroupVersion(scheme, groupVersion)
		config.GroupVersion, config.NegotiatedSerializer = &groupVersion, serializer.NewCodecFactory(scheme).WithoutConversion()
		client, err := rest.RESTClientFor(config)
		if err != nil {
			t.Fatal(err)
		}
		r.watch = func() (watch.Interface, error) { return client.Get().Watch(ctx) }
		r.list = func() (runtime.Object, error) {
			items := reflect.New(reflect.SliceOf(reflect.TypeOf(example).Elem()))
			list := &typedList{Items: items.Interface()}
			return list, client.Get().Do(ctx).Into(list)
		}
	}
	return r
}

// typedList stands in for the generated list of any type.
type typedList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           any `json:"items"` // a pointer to a slice
}

func (l *typedList) DeepCopyObject() runtime.Object { return new(*l) }

// watched returns the object of a watch's only frame.
func (r *reference) watched(contentType string, frame []byte) (runtime.Object, error) {
	r.server = canned{contentType, frame}
	w, err := r.watch()
	if err != nil {
		return nil, err
	}
	defer w.Stop()
	event := <-w.ResultChan()
	if event.Type == watch.Error {
		return nil, apierrors.FromObject(event.Object)
	}
	return event.Object, nil
}

// listed returns a list's only item.
func (r *reference) listed(body []byte) (runtime.Object, error) {
	r.server = canned{runtime.ContentTypeJSON, body}
	list, err := r.list()
	if err != nil {
		return nil, err
	}
	var item runtime.Object
	if typed, ok := list.(*typedList); ok {
		item, _ = reflect.TypeAssert[runtime.Object](reflect.ValueOf(typed.Items).Elem().Index(0).Addr())
	} else if err := meta.EachListItem(list, func(obj runtime.Object) error { item = obj; return nil }); err != nil {
		return nil, err
	}
	// client-go clears a typed object's kind in a watch and leaves it in a list.
	// A cache should not show by which of the two an object came.
	if _, keeps := item.(*unstructured.Unstructured); !keeps {
		item.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	}
	return item, nil
}
