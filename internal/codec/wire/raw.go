package wire

import (
	"bytes"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/shardwatch/shardwatch/internal/codec/scan"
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

// scanRaw reads past an object, and takes what names it.
func (r *jsonReader[T]) scanRaw(c *scan.Cursor, m *Meta) (kind string) {
	var seen members
	r.raw.Labels = r.raw.Labels[:0]
	for name := range c.Members() {
		switch string(name) {
		case "kind":
			kind = r.quick.shared(c.Text())
		case "metadata":
			seen.addOrFail(c, metadataMember)
			r.scanMetadata(c, m)
		default:
			c.Skip()
		}
	}
	return kind
}

func (r *jsonReader[T]) scanMetadata(c *scan.Cursor, m *Meta) {
	var seen members
	for name := range c.Members() {
		switch string(name) {
		case "name":
			m.Name = string(c.Text())
		case "namespace":
			m.Namespace = r.quick.shared(c.Text())
		case "uid":
			m.UID = types.UID(c.Text())
		case "resourceVersion":
			m.Version = string(c.Text())
		case "labels":
			seen.addOrFail(c, labelsMember)
			for key := range c.Members() {
				r.raw.Labels = appendText(r.raw.Labels, key)
				r.raw.Labels = appendText(r.raw.Labels, c.Text())
			}
		case "annotations":
			seen.addOrFail(c, annotationsMember)
			m.Cluster = r.scanCluster(c)
		default:
			c.Skip()
		}
	}
}

func (r *jsonReader[T]) scanCluster(annotations *scan.Cursor) (cluster string) {
	for key := range annotations.Members() {
		if string(key) == logicalcluster.AnnotationKey {
			cluster = r.quick.shared(annotations.Text())
		} else {
			annotations.Skip()
		}
	}
	return cluster
}

// keepUnusual is for an object that scanRaw has refused. It takes the names that client-go's decoder finds.
func (r *jsonReader[T]) keepUnusual(text []byte, f *Frame[T]) (kind string, err error) {
	obj := r.codec.newTarget()
	if utiljson.Unmarshal(bytes.Clone(text), obj) != nil {
		kind, err = identify(text, &f.Meta)
	} else {
		f.Meta, kind = metaOf(obj), takeKind(obj)
	}
	r.raw.Labels = r.raw.Labels[:0]
	for _, key := range slices.Sorted(maps.Keys(obj.GetLabels())) {
		r.raw.Labels = appendText(appendText(r.raw.Labels, key), obj.GetLabels()[key])
	}
	r.keep(text, f)
	return kind, err
}

// keep copies the text, as reading the rest of the frame can move the window.
func (r *jsonReader[T]) keep(text []byte, f *Frame[T]) {
	if cap(r.raw.JSON) > maxRead {
		r.raw.JSON = nil
	}
	r.raw.JSON, f.Checksum = append(r.raw.JSON[:0], text...), checksum(text)
	f.Object, _ = Object(r.raw).(T)
}

// addKind gives an item the kind that only its list had.
func (r *Raw) addKind(kind metav1.TypeMeta) {
	text := append(r.JSON[:len(r.JSON)-1], `,"kind":`...)
	text, _ = jsontext.AppendQuote(text, kind.Kind) // Invalid UTF-8 is replaced.
	text, _ = jsontext.AppendQuote(append(text, `,"apiVersion":`...), kind.APIVersion)
	r.JSON = append(text, '}')
}
