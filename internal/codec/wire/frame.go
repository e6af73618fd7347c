package wire

import (
	"bufio"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/shardwatch/shardwatch/internal/leaf/keys"
)

// Meta identifies one state of one object.
type Meta struct {
	Cluster, Namespace, Name string
	UID                      types.UID
	Version                  string
}

// Key returns kcp's key for the object.
func (m *Meta) Key() string { return keys.Join(m.Cluster, m.Namespace, m.Name) }

func metaOf(obj metav1.Object) Meta {
	if u, ok := obj.(*unstructured.Unstructured); ok {
		// Its getters walk from the top for each field and copy the annotations.
		metadata, _ := u.Object["metadata"].(map[string]any)
		annotations, _ := metadata["annotations"].(map[string]any)
		text := func(m map[string]any, name string) string {
			s, _ := m[name].(string)
			return s
		}
		return Meta{
			Cluster:   text(annotations, logicalcluster.AnnotationKey),
			Namespace: text(metadata, "namespace"),
			Name:      text(metadata, "name"),
			UID:       types.UID(text(metadata, "uid")),
			Version:   text(metadata, "resourceVersion"),
		}
	}
	return Meta{
		Cluster:   logicalcluster.From(obj).String(),
		Namespace: obj.GetNamespace(),
		Name:      obj.GetName(),
		UID:       obj.GetUID(),
		Version:   obj.GetResourceVersion(),
	}
}

// Frame is one event of a watch, or one item of a list as an ADDED event.
type Frame[T Object] struct {
	Type watch.EventType
	Meta
	// Object is nil in a bookmark, and when Err is set.
	Object T
	// Checksum is that of Object's bytes.
	Checksum uint32
	// Err says why the object did not decode into T.
	Err error
	// End marks the bookmark that ends the initial events.
	End bool
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(raw []byte) uint32 { return crc32.Checksum(raw, castagnoli) }

// setObject takes an object and the JSON that it was decoded from, and returns its kind.
func (f *Frame[T]) setObject(obj T, text []byte) (kind string) {
	f.Object, f.Meta, f.Checksum = obj, metaOf(obj), checksum(text)
	return takeKind(obj)
}

func (f *Frame[T]) isChange() bool {
	return f.Type == watch.Added || f.Type == watch.Modified || f.Type == watch.Deleted
}

func (f *Frame[T]) check() error {
	switch {
	case f.isChange() && f.Name == "":
		return fmt.Errorf("%w: an object has no name", ErrMalformed)
	case !f.isChange() && f.Type != watch.Bookmark:
		return fmt.Errorf("%w: unknown event type %.40q", ErrMalformed, f.Type)
	case f.Version == "":
		return fmt.Errorf("%w: an object has no resourceVersion", ErrMalformed)
	}
	return nil
}

func isEnd(annotations map[string]string) bool {
	return annotations[metav1.InitialEventsAnnotationKey] == "true"
}

// Watch yields the frames of a watch, each valid until the next. It ends with
// no error when the body ends between frames. An ERROR event ends it with a
// *StatusError of apimachinery. After a loop over it breaks, the next loop goes on
// with the next frame.
func (c *Codec[T]) Watch(body io.Reader, contentType string) iter.Seq2[*Frame[T], error] {
	var read func(*Frame[T]) error
	if c.protobuf && strings.HasPrefix(contentType, runtime.ContentTypeProtobuf) {
		read = (&protoReader[T]{codec: c, body: bufio.NewReaderSize(body, maxRead/2)}).frame
	} else {
		read = c.newJSONReader(body).frame
	}
	return func(yield func(*Frame[T], error) bool) {
		frame := new(Frame[T])
		for {
			*frame = Frame[T]{}
			err := read(frame)
			if err == io.EOF { //nolint:errorlint // Only the bare value is a clean end.
				return
			}
			if err == nil {
				err = frame.check()
			}
			if err != nil {
				yield(nil, err)
				return
			}
			if !yield(frame, nil) {
				return
			}
		}
	}
}
