package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// Raw is an object that has not been decoded. A codec of *Raw reads only what names each
// object, and asks for JSON. It gives each frame the same Raw, valid until the next.
type Raw struct {
	// This only makes it an [Object], and stays empty.
	metav1.PartialObjectMetadata
	// Of is an example of the Go type that the bytes are meant for.
	Of Object

	JSON   []byte
	Labels []byte // as [Labels]
}

// Labels is a set of labels in one string: each key and each value follows its length.
// It is a labels.Labels.
type Labels string

func appendText[S ~string | ~[]byte](to []byte, text S) []byte {
	return append(binary.AppendUvarint(to, uint64(len(text))), text...)
}

func (l Labels) next() (text string, rest Labels) {
	size, n := binary.Uvarint([]byte(l[:min(len(l), binary.MaxVarintLen64)]))
	if n <= 0 || size > uint64(len(l)-n) {
		return "", ""
	}
	return string(l[n : n+int(size)]), l[n+int(size):]
}

// Lookup returns a label's value. Of two with one key the last counts, as in a decoder.
func (l Labels) Lookup(key string) (value string, found bool) {
	for l != "" {
		var k, v string
		k, l = l.next()
		if v, l = l.next(); k == key {
			value, found = v, true
		}
	}
	return value, found
}

// Has reports whether there is such a label.
func (l Labels) Has(key string) bool {
	_, found := l.Lookup(key)
	return found
}

// Get returns a label's value, or "".
func (l Labels) Get(key string) string {
	value, _ := l.Lookup(key)
	return value
}

// errOdd is JSON that no server sends, and that decoders read in more than one way.
var errOdd = errors.New("odd JSON")

// keep is object for a codec of *Raw.
func (r *jsonReader[T]) keep(f *Frame[T]) error {
	var kind string
	var odd error
	r.raw.Labels = r.raw.Labels[:0]
	text, err := r.consume(f, func() error {
		kind, odd = r.scan(&f.Meta)
		return odd
	})
	if text == nil {
		return err
	}
	if odd != nil {
		obj := r.codec.newTarget()
		if utiljson.Unmarshal(bytes.Clone(text), obj) != nil {
			err = r.identify(text, f)
		} else {
			f.Meta, kind = metaOf(obj), takeKind(obj)
		}
		r.raw.Labels = r.raw.Labels[:0]
		for _, key := range slices.Sorted(maps.Keys(obj.GetLabels())) {
			r.raw.Labels = appendText(appendText(r.raw.Labels, key), obj.GetLabels()[key])
		}
	}
	if cap(r.raw.JSON) > maxRead {
		r.raw.JSON = nil
	}
	// Reading the rest of the frame can move the window.
	r.raw.JSON, r.hasKind, f.Checksum = append(r.raw.JSON[:0], text...), kind != "", checksum(text)
	if f.Object, _ = Object(r.raw).(T); err != nil {
		return err
	}
	return r.fits(kind)
}

// scan reads past an object, and takes what names it.
func (r *jsonReader[T]) scan(m *Meta) (kind string, err error) {
	var seen once
	err = r.plainMembers(func(name jsontext.Value) error {
		switch string(name) {
		case `"kind"`:
			return shared(&r.values, r.dec, &kind)
		case `"metadata"`:
			return seen.do(0, func() error { return r.scanMetadata(m) })
		}
		return skipValue(r.dec)
	})
	return kind, err
}

func (r *jsonReader[T]) scanMetadata(m *Meta) error {
	var seen once
	return r.plainMembers(func(name jsontext.Value) error {
		switch string(name) {
		case `"name"`:
			return unique(r.dec, &m.Name)
		case `"namespace"`:
			return shared(&r.values, r.dec, &m.Namespace)
		case `"uid"`:
			return unique(r.dec, &m.UID)
		case `"resourceVersion"`:
			return unique(r.dec, &m.Version)
		case `"labels"`:
			return seen.do(0, r.scanLabels)
		case `"annotations"`:
			return seen.do(1, func() error { return r.scanAnnotations(m) })
		}
		return skipValue(r.dec)
	})
}

func (r *jsonReader[T]) scanLabels() error {
	return r.plainMembers(func(name jsontext.Value) error {
		r.raw.Labels = appendText(r.raw.Labels, name[1:len(name)-1])
		value, err := r.dec.ReadValue()
		if err != nil || value.Kind() != '"' || !isPlain(value) {
			return errOdd
		}
		r.raw.Labels = appendText(r.raw.Labels, value[1:len(value)-1])
		return nil
	})
}

func (r *jsonReader[T]) scanAnnotations(m *Meta) error {
	return r.plainMembers(func(name jsontext.Value) error {
		if string(name) == `"`+logicalcluster.AnnotationKey+`"` {
			return shared(&r.values, r.dec, &m.Cluster)
		}
		return skipValue(r.dec)
	})
}

func (r *jsonReader[T]) plainMembers(read func(name jsontext.Value) error) error {
	return members(r.dec, func(name jsontext.Value) error {
		if !isPlain(name) {
			return errOdd
		}
		return read(name)
	})
}

// isPlain reports whether a quoted string is ASCII with no escapes.
func isPlain(quoted []byte) bool {
	return !slices.ContainsFunc(quoted, func(b byte) bool { return b == '\\' || b > '~' })
}

// skipValue is several times as fast as the decoder's own, which goes token by token.
func skipValue(dec *jsontext.Decoder) error {
	_, err := dec.ReadValue()
	return err
}

// once finds a member that comes twice.
type once uint8

func (o *once) do(n int, read func() error) error {
	if *o&(1<<n) != 0 {
		return errOdd
	}
	*o |= 1 << n
	return read()
}

// addKind gives an item the kind that only its list had.
func (r *Raw) addKind(kind metav1.TypeMeta) {
	text := append(r.JSON[:len(r.JSON)-1], `,"kind":`...)
	text, _ = jsontext.AppendQuote(text, kind.Kind) // Invalid UTF-8 is replaced.
	text, _ = jsontext.AppendQuote(append(text, `,"apiVersion":`...), kind.APIVersion)
	r.JSON = append(text, '}')
}

// decoder is what one call of Decode needs.
type decoder struct {
	input  bytes.Buffer
	dec    jsontext.Decoder
	values values
	// options points at values.
	options jsontext.Options
}

// Decode makes the object that a watch would have made of a [Raw]'s JSON. It keeps no
// part of the text.
func (c *Codec[T]) Decode(text []byte) (obj T, err error) {
	d, _ := c.decoders.Get().(*decoder)
	if d == nil {
		d = new(decoder)
		d.options = d.values.options()
	}
	defer c.decoders.Put(d)
	d.input.Reset()
	d.input.Write(text) // The decoder can change its input.
	d.dec.Reset(&d.input, d.options)
	if obj = c.New(); d.values.decode(&d.dec, obj) != nil {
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
