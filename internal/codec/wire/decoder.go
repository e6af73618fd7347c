package wire

import (
	"bytes"
	"errors"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/shardwatch/shardwatch/internal/codec/scan"
)

// This file decodes the JSON of one object. The quick way refuses whatever is unusual, and client-go's
// decoder then has the last word.

// lenient accepts what client-go accepts.
var lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true), jsonv1.MergeWithLegacySemantics(true))

// decoder is the quick way. It is for one goroutine.
type decoder struct {
	values
	options json.Options
	// rest has the part of an object that is left to the library, and entries its managed fields.
	rest    []byte
	entries []metav1.ManagedFieldsEntry
}

func newDecoder() *decoder {
	d := new(decoder)
	d.options = json.JoinOptions(lenient, jsonv1.FormatDurationAsNano(true), json.WithUnmarshalers(json.JoinUnmarshalers(
		json.UnmarshalFromFunc(d.untypedField), json.UnmarshalFromFunc(timeField),
	)))
	return d
}

func (d *decoder) untypedField(dec *jsontext.Decoder, out *any) error {
	text, err := dec.ReadValue()
	c := scan.New(text)
	*out = d.read(&c)
	if err == nil && !c.OK() {
		return errors.New("a number is out of range")
	}
	return err
}

// timeField stands in for the type's own method, which starts a second decoder.
func timeField(dec *jsontext.Decoder, out *metav1.Time) error {
	text, err := dec.ReadValue()
	c := scan.New(text)
	*out = readTime(&c)
	if err == nil && !c.OK() {
		return errors.New("a time is not valid")
	}
	return err
}

func readTime(c *scan.Cursor) metav1.Time {
	if c.Peek() == 'n' {
		c.Skip()
		return metav1.Time{}
	}
	var t time.Time
	if t.UnmarshalText(c.Text()) != nil {
		c.Fail()
	}
	return metav1.NewTime(t.Local())
}

// decode fills a new object. If c fails, the object is of no use. hasMeta is [hasObjectMeta] of its type.
func (d *decoder) decode(c *scan.Cursor, obj Object, hasMeta bool) {
	if u, ok := obj.(*unstructured.Unstructured); ok {
		u.Object = d.object(c)
		return
	}
	var rest []byte
	if hasMeta {
		rest = d.takeMetadata(c, objectMetaOf(obj))
	} else {
		rest = c.Skip()
	}
	// A type's own method must not keep its input. But some do, and client-go gives each object a buffer of its own.
	if !c.OK() || json.Unmarshal(bytes.Clone(rest), obj, d.options) != nil {
		c.Fail()
	}
	if cap(d.rest) > maxRead {
		d.rest = nil
	}
}

// decodeAsClientGo accepts more than the quick way, such as a malformed struct tag, or null for the labels.
func (c *Codec[T]) decodeAsClientGo(text []byte) (T, error) {
	obj := c.New()
	return obj, utiljson.Unmarshal(bytes.Clone(text), obj)
}

// Decode makes the object that a watch would have made of a [Raw]'s JSON. It keeps no
// part of the text.
func (c *Codec[T]) Decode(text []byte) (obj T, err error) {
	d, _ := c.decoders.Get().(*decoder)
	if d == nil {
		d = newDecoder()
	}
	defer c.decoders.Put(d)
	cursor, obj := scan.New(text), c.New()
	d.decode(&cursor, obj, c.hasMeta)
	if !cursor.OK() {
		if obj, err = c.decodeAsClientGo(text); err != nil {
			return *new(T), err
		}
	}
	takeKind(obj)
	c.SetKind(obj)
	return obj, nil
}

// NameMetadata gives the codec's kind to metadata-only objects, which the server calls PartialObjectMetadata.
// Call it before any other method.
func (c *Codec[T]) NameMetadata(version schema.GroupVersion) {
	if c.metadata && c.kind != "" {
		c.named = version.WithKind(c.kind)
	}
}

// SetKind does nothing unless NameMetadata has had an effect.
func (c *Codec[T]) SetKind(obj T) {
	if !c.named.Empty() {
		obj.GetObjectKind().SetGroupVersionKind(c.named)
	}
}
