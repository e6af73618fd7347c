package wire_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/shardwatch/shardwatch/internal/codec/pack"
	"github.com/shardwatch/shardwatch/internal/codec/wire"
)

var (
	seed    = flag.Int64("seed", 1, "the seed of the random objects")
	samples = flag.Int("samples", 2, "random objects for each type and oddity")
)

const (
	roomy         = 16 << 20
	protobufWatch = runtime.ContentTypeProtobuf + ";stream=watch"
)

var eventTypes = []watch.EventType{watch.Added, watch.Modified, watch.Deleted}

func metaFor(n int) wire.Meta {
	return wire.Meta{Cluster: "alpha", Namespace: []string{"default", ""}[n%2], Name: fmt.Sprint("o", n), UID: types.UID(fmt.Sprint("u", n)), Version: fmt.Sprint(n + 1)}
}

// randomObjects returns objects of the example's type. The nth has metaFor(n).
func randomObjects(r *rand.Rand, example wire.Object, kind string, count int) (objects []wire.Object) {
	filler := newFiller(r.Int64())
	for n := range count {
		obj, _ := reflect.TypeAssert[wire.Object](reflect.New(reflect.TypeOf(example).Elem()))
		filler.Fill(obj)
		m := metaFor(n)
		annotations := map[string]string{"kcp.io/cluster": m.Cluster}
		maps.Copy(annotations, obj.GetAnnotations())
		obj.SetAnnotations(annotations)
		obj.SetNamespace(m.Namespace)
		obj.SetName(m.Name)
		obj.SetUID(m.UID)
		obj.SetResourceVersion(m.Version)
		obj.GetObjectKind().SetGroupVersionKind(groupVersion.WithKind(kind))
		objects = append(objects, obj)
	}
	return objects
}

func jsonFrame(eventType watch.EventType, object []byte) []byte {
	return fmt.Appendf(nil, `{"type":%q,"object":%s}`+"\n", eventType, object)
}

func protobufFrame(eventType watch.EventType, obj runtime.Object) []byte {
	event := metav1.WatchEvent{Type: string(eventType)}
	event.Object.Raw = must(runtime.Encode(protobuf.NewSerializer(nil, nil), obj))
	message := must(event.Marshal())
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...)
}

func jsonList(gvk schema.GroupVersionKind, items ...[]byte) []byte {
	return fmt.Appendf(nil, `{"kind":"%sList","apiVersion":%q,"metadata":{"resourceVersion":"99","continue":"more"},"items":[%s]}`,
		gvk.Kind, gvk.GroupVersion(), bytes.Join(items, []byte(",")))
}

type frame = wire.Frame[wire.Object]

func newCodec(example wire.Object, kind string, limit int) *wire.Codec[wire.Object] {
	return must(wire.NewCodec[wire.Object](example, kind, limit))
}

// readWatch and readList keep every object until the body has ended, so one that
// shares memory with the reader is found changed.
func readWatch(codec *wire.Codec[wire.Object], body io.Reader, contentType string) (frames []frame, _ error) {
	for f, err := range codec.Watch(body, contentType) {
		if err != nil {
			return frames, err
		}
		frames = append(frames, *f)
	}
	return frames, nil
}

func readList(codec *wire.Codec[wire.Object], body io.Reader) (frames []frame, _ error) {
	_, err := codec.List(body, func(f *frame) { frames = append(frames, *f) })
	return frames, err
}

type rawBody func(raw *wire.Codec[*wire.Raw], each func(*wire.Frame[*wire.Raw])) error

func listOf(body io.Reader) rawBody {
	return func(raw *wire.Codec[*wire.Raw], each func(*wire.Frame[*wire.Raw])) error {
		_, err := raw.List(body, each)
		return err
	}
}

// unpackAll packs each object of a body, and decodes them once that has ended. The labels
// that were packed must be those that are decoded.
func unpackAll(t *testing.T, into wire.Object, kind string, read rawBody) (frames []frame) {
	t.Helper()
	var packer pack.Packer
	var packed []*pack.Object
	err := read(must(wire.NewCodec[*wire.Raw](&wire.Raw{Of: into}, kind, roomy)), func(f *wire.Frame[*wire.Raw]) {
		frames, packed = append(frames, frame{Type: f.Type, Meta: f.Meta}), append(packed, packer.Pack(f.Object))
	})
	if err != nil {
		t.Fatalf("packing: %v", err)
	}
	codec := newCodec(into, kind, roomy)
	for n := range frames {
		f := &frames[n]
		if f.Err = packed[n].Expand(func(text []byte) (err error) {
			f.Object, err = codec.Decode(text)
			return err
		}); f.Err != nil {
			continue
		}
		for key, want := range f.Object.GetLabels() {
			if got, found := packed[n].Labels.Lookup(key); got != want || !found {
				t.Errorf("the packed label %q is %q, want %q", key, got, want)
			}
		}
	}
	return frames
}

// agree requires the nth frame to hold what client-go made of the same bytes,
// to the last unexported field, or an error if client-go had one.
func agree(t *testing.T, n int, got frame, sent []byte, want runtime.Object, refused error) {
	t.Helper()
	switch {
	case got.Meta != metaFor(n):
		t.Errorf("the frame is of %+v, want %+v", got.Meta, metaFor(n))
	case (got.Err != nil) != (refused != nil):
		t.Errorf("our error is %v, and client-go's is %v", got.Err, refused)
	case refused != nil && got.Object != nil:
		t.Errorf("a frame has both an object and the error %v", got.Err)
	case refused == nil && !reflect.DeepEqual(runtime.Object(got.Object), want):
		t.Errorf("the objects differ (-client-go +ours):\n%s", cmp.Diff(want, got.Object, cmp.Exporter(func(reflect.Type) bool { return true })))
	default:
		return
	}
	t.Fatalf("the object was sent as %#.4000q", sent)
}

// compareJSON sends the objects as one watch and as one list, each in pieces.
func compareJSON(t *testing.T, r *rand.Rand, into wire.Object, gvk schema.GroupVersionKind, objects [][]byte) {
	codec, clientGo := newCodec(into, gvk.Kind, roomy), newReference(t, into, gvk.Kind)
	var frames [][]byte
	for n, object := range objects {
		if eventType := eventTypes[n%3]; r.IntN(4) == 0 {
			frames = append(frames, fmt.Appendf(nil, `{"object": %s, "other": [{}], "type": %q}`, object, eventType))
		} else {
			frames = append(frames, jsonFrame(eventType, object))
		}
	}
	watched, err := readWatch(codec, randomPieces(r, bytes.Join(frames, nil)), runtime.ContentTypeJSON)
	if err != nil || len(watched) != len(objects) {
		t.Fatalf("the watch gave %d of %d frames, and the error %v", len(watched), len(objects), err)
	}
	listed, err := readList(codec, randomPieces(r, jsonList(gvk, objects...)))
	if err != nil || len(listed) != len(objects) {
		t.Fatalf("the list gave %d of %d items, and the error %v", len(listed), len(objects), err)
	}
	packedWatch := unpackAll(t, into, gvk.Kind, func(raw *wire.Codec[*wire.Raw], each func(*wire.Frame[*wire.Raw])) error {
		for f, err := range raw.Watch(randomPieces(r, bytes.Join(frames, nil)), runtime.ContentTypeJSON) {
			if err != nil {
				return err
			}
			each(f)
		}
		return nil
	})
	packedList := unpackAll(t, into, gvk.Kind, listOf(randomPieces(r, jsonList(gvk, objects...))))
	for n, object := range objects {
		if watched[n].Type != eventTypes[n%3] || listed[n].Type != watch.Added {
			t.Errorf("object %d is %s in the watch and %s in the list", n, watched[n].Type, listed[n].Type)
		}
		want, refused := clientGo.watched(runtime.ContentTypeJSON, frames[n])
		agree(t, n, watched[n], object, want, refused)
		agree(t, n, packedWatch[n], object, want, refused)
		want, refused = clientGo.listed(jsonList(gvk, object))
		agree(t, n, listed[n], object, want, refused)
		agree(t, n, packedList[n], object, want, refused)
	}
}

func TestJSONDecodesAsInClientGo(t *testing.T) {
	examples := maps.Clone(builtIn)
	maps.Copy(examples, extensions)
	for k, kind := range sortedKeys(examples) {
		for o, name := range sortedKeys(oddities) {
			t.Run(kind+"/"+name, func(t *testing.T) {
				r := rand.New(rand.NewPCG(uint64(*seed), uint64(k<<8+o)))
				var whole, partial [][]byte
				partialKind := metav1.SchemeGroupVersion.WithKind("PartialObjectMetadata")
				for _, obj := range randomObjects(r, examples[kind], kind, *samples) {
					whole = append(whole, rewrite(r, oddities[name], must(json.Marshal(obj))))
					head := metav1.PartialObjectMetadata{ObjectMeta: *obj.(metav1.ObjectMetaAccessor).GetObjectMeta().(*metav1.ObjectMeta)}
					head.SetGroupVersionKind(partialKind)
					partial = append(partial, rewrite(r, oddities[name], must(json.Marshal(head))))
				}
				t.Run("typed", func(t *testing.T) { compareJSON(t, r, examples[kind], groupVersion.WithKind(kind), whole) })
				t.Run("unstructured", func(t *testing.T) {
					compareJSON(t, r, new(unstructured.Unstructured), groupVersion.WithKind(kind), whole)
				})
				t.Run("metadata", func(t *testing.T) { compareJSON(t, r, new(metav1.PartialObjectMetadata), partialKind, partial) })
			})
		}
	}
}

func TestProtobufDecodesAsInClientGo(t *testing.T) {
	for k, kind := range sortedKeys(builtIn) {
		t.Run(kind, func(t *testing.T) {
			r := rand.New(rand.NewPCG(uint64(*seed), uint64(k)))
			var frames [][]byte
			for n, obj := range randomObjects(r, builtIn[kind], kind, 5**samples) {
				frames = append(frames, protobufFrame(eventTypes[n%3], obj))
			}
			got, err := readWatch(newCodec(builtIn[kind], "", roomy), randomPieces(r, bytes.Join(frames, nil)), protobufWatch)
			if err != nil || len(got) != len(frames) {
				t.Fatalf("the watch gave %d of %d frames, and the error %v", len(got), len(frames), err)
			}
			clientGo := newReference(t, builtIn[kind], kind)
			for n, sent := range frames {
				want, refused := clientGo.watched(protobufWatch, sent)
				if refused != nil || got[n].Type != eventTypes[n%3] {
					t.Fatalf("frame %d is %s, and client-go's error is %v", n, got[n].Type, refused)
				}
				agree(t, n, got[n], sent, want, nil)
			}
		})
	}
}

func TestListItemsWithNoKindDecodeAsInClientGo(t *testing.T) {
	const item = `{"metadata":{"name":"o0","namespace":"default","uid":"u0","resourceVersion":"1","annotations":{"kcp.io/cluster":"alpha"}}}`
	body := jsonList(groupVersion.WithKind("ConfigMap"), []byte(item))
	for _, into := range []wire.Object{builtIn["ConfigMap"], new(unstructured.Unstructured)} {
		got, err := readList(newCodec(into, "", roomy), bytes.NewReader(body))
		if err != nil || len(got) != 1 {
			t.Fatalf("%T: the list gave %d items and the error %v", into, len(got), err)
		}
		want, refused := newReference(t, into, "ConfigMap").listed(body)
		agree(t, 0, got[0], body, want, refused)
		agree(t, 0, unpackAll(t, into, "", listOf(bytes.NewReader(body)))[0], body, want, refused)
	}
}

// These are too rare for a small random sample to meet.
func TestRareSpellingsDecodeAsInClientGo(t *testing.T) {
	const head = `{"kind":"Thing","apiVersion":"demo.example/v1",` +
		`"metadata":{"name":"o0","namespace":"default","uid":"u0","resourceVersion":"1","annotations":{"kcp.io/cluster":"alpha"}},`
	for name, tc := range map[string]struct {
		into    wire.Object
		members string
	}{
		"the zero time":          {new(custom[times]), `"spec":{"time":"0001-01-01T00:00:00Z","optional":"0001-01-01T00:00:00Z"}`},
		"null times":             {new(custom[times]), `"spec":{"time":null,"optional":null,"byName":{"a":null},"micro":null,"plain":null}`},
		"null after a value":     {new(custom[numbers]), `"spec":{"small":1,"small":null,"large":1,"large":null}`},
		"a struct twice":         {new(custom[numbers]), `"spec":{"small":1},"spec":{"unsigned":2}`},
		"a map's struct twice":   {new(custom[map[string]numbers]), `"spec":{"a":{"small":1},"a":{"unsigned":2}}`},
		"a slice twice":          {new(custom[[]numbers]), `"spec":[{"small":1}],"spec":[{"unsigned":2}]`},
		"an untyped value twice": {new(custom[any]), `"spec":{"a":1},"spec":{"b":2}`},
		"the edges of int64":     {new(custom[any]), `"spec":[9223372036854775807,9223372036854775808,-9223372036854775808,-0,1.0,1e2]`},
	} {
		t.Run(name, func(t *testing.T) {
			for _, into := range []wire.Object{tc.into, new(unstructured.Unstructured)} {
				compareJSON(t, rand.New(rand.NewPCG(1, 1)), into, groupVersion.WithKind("Thing"), [][]byte{[]byte(head + tc.members + "}")})
			}
		})
	}
}
