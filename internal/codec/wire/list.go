package wire

import (
	"fmt"
	"io"
	"reflect"
	"strings"

	"github.com/go-json-experiment/json"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// List reads one page of a list, and calls item with each object as it
// arrives. The frame is valid during the call.
func (c *Codec[T]) List(body io.Reader, item func(*Frame[T])) (metav1.ListMeta, error) {
	r := c.newJSONReader(body)
	var (
		meta     metav1.ListMeta
		itemType metav1.TypeMeta
		isList   bool
	)
	err := r.members(func(name string) (err error) {
		r.mark()
		switch name {
		case "metadata":
			return json.UnmarshalDecode(r.dec, &meta)
		case "apiVersion":
			itemType.APIVersion, err = r.text()
			return err
		case "kind":
			kind, err := r.text()
			if kind, ok := strings.CutSuffix(kind, "List"); ok {
				itemType.Kind, isList = kind, true
			}
			return err
		case "items":
			isList = true
			return r.items(itemType, item)
		}
		return r.dec.SkipValue()
	})
	switch {
	case err == io.EOF: //nolint:errorlint // Only the bare value is an empty body.
		err = fmt.Errorf("%w: the body is empty", ErrMalformed)
	case err != nil:
		err = r.explain(err)
	case !isList:
		err = fmt.Errorf("%w: the JSON is not a list of objects", ErrMalformed)
	case r.kind == "":
		err = r.fits(itemType.Kind)
	}
	return meta, err
}

func (r *jsonReader[T]) items(itemType metav1.TypeMeta, item func(*Frame[T])) error {
	if r.dec.PeekKind() == 'n' {
		return r.dec.SkipValue()
	}
	if _, err := r.expect('['); err != nil {
		return err
	}
	frame := new(Frame[T])
	for r.dec.PeekKind() != ']' {
		*frame = Frame[T]{Type: watch.Added}
		if err := r.object(frame); err != nil {
			return err
		}
		if err := frame.check(); err != nil {
			return err
		}
		// The items of a built-in type leave their kind to the list.
		if u, ok := runtime.Object(frame.Object).(*unstructured.Unstructured); ok && u != nil && u.GetKind() == "" && itemType.Kind != "" {
			u.SetKind(itemType.Kind)
			u.SetAPIVersion(itemType.APIVersion)
		}
		if r.raw != nil && frame.Err == nil && !r.hasKind && itemType.Kind != "" && r.codec.elem == reflect.TypeFor[unstructured.Unstructured]() {
			r.raw.addKind(itemType)
		}
		item(frame)
	}
	_, err := r.dec.ReadToken()
	return err
}
