package wire_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
)

// forms are the three kinds of Go type that hold a ConfigMap.
var forms = []wire.Object{new(corev1.ConfigMap), new(unstructured.Unstructured), new(metav1.PartialObjectMetadata)}

// configMap returns the JSON of a ConfigMap, with further members if any.
func configMap(name string, members ...string) []byte {
	return fmt.Appendf(nil, `{"kind":"ConfigMap","apiVersion":"v1",%s"metadata":{"name":%q,"resourceVersion":"7","annotations":{"kcp.io/cluster":"alpha"}}}`,
		strings.Join(append(members, ""), ","), name)
}

func typedConfigMap(name, data string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{Kind: "ConfigMap", APIVersion: "v1"},
		ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: "7", Annotations: map[string]string{"kcp.io/cluster": "alpha"}},
		Data:       map[string]string{"a": data},
	}
}

func summary(frames []frame) (lines []string) {
	for _, f := range frames {
		line := fmt.Sprintf("%s %s@%s", f.Type, f.Key(), f.Version)
		if f.Err != nil {
			line += " skipped"
		}
		if f.End {
			line += " end"
		}
		lines = append(lines, line)
	}
	return lines
}

// A sample is a short body with one of each thing that a body can hold.
type sample struct {
	name   string
	read   func(io.Reader) ([]frame, error)
	pieces [][]byte // a watch may end cleanly after each
	want   []string
}

func (s sample) body() []byte { return bytes.Join(s.pieces, nil) }

func sampleBodies() []sample {
	good, bad := configMap("good", `"data":{"é\n":"\ud83d\ude00😀"}`, `"n":[-1.5e3,true,null]`), configMap("bad", `"data":{"a":[1,{}]}`)
	end := typedConfigMap("", "")
	end.Annotations = map[string]string{metav1.InitialEventsAnnotationKey: "true"}
	// The metadata of this one decodes, and then its data has the wrong wire type.
	broken := protobufFrame(watch.Modified, &runtime.Unknown{
		TypeMeta: runtime.TypeMeta{Kind: "ConfigMap", APIVersion: "v1"},
		Raw:      append(must(typedConfigMap("bad", "").Marshal()), 2<<3, 1),
	})
	all := []sample{{
		"protobuf",
		func(body io.Reader) ([]frame, error) {
			return readWatch(newCodec(forms[0], "", roomy), body, protobufWatch)
		},
		[][]byte{protobufFrame(watch.Added, typedConfigMap("good", "b")), protobufFrame(watch.Bookmark, end), broken, protobufFrame(watch.Deleted, typedConfigMap("good", "c"))},
		[]string{"ADDED alpha|good@7", "BOOKMARK @7 end", "MODIFIED alpha|bad@7 skipped", "DELETED alpha|good@7"},
	}}
	for _, form := range forms {
		codec, skipped := newCodec(form, "", roomy), ""
		if form == forms[0] {
			skipped = " skipped"
		}
		all = append(all, sample{
			fmt.Sprintf("watch of %T", form),
			func(body io.Reader) ([]frame, error) { return readWatch(codec, body, runtime.ContentTypeJSON) },
			[][]byte{
				bytes.TrimSpace(jsonFrame(watch.Added, good)),
				[]byte(`{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"8","annotations":{"k8s.io/initial-events-end":"true"}}}}`),
				fmt.Appendf(nil, `{"object":%s,"type":"MODIFIED"}`, bad), []byte("\r"), []byte("\n"),
				[]byte(`{ "type" : "BOOKMARK" , "object" : {"kind":"ConfigMap","metadata":{"resourceVersion":"9"}} }`),
				bytes.TrimSpace(jsonFrame(watch.Deleted, bad)),
			},
			[]string{"ADDED alpha|good@7", "BOOKMARK @8 end", "MODIFIED alpha|bad@7" + skipped, "BOOKMARK @9", "DELETED alpha|bad@7" + skipped},
		}, sample{
			fmt.Sprintf("list of %T", form),
			func(body io.Reader) ([]frame, error) { return readList(codec, body) },
			[][]byte{jsonList(corev1.SchemeGroupVersion.WithKind("ConfigMap"), bad, good, bad)},
			[]string{"ADDED alpha|bad@7" + skipped, "ADDED alpha|good@7", "ADDED alpha|bad@7" + skipped},
		})
	}
	return all
}

func TestABodyMayBeSplitAtAnyByte(t *testing.T) {
	for _, s := range sampleBodies() {
		t.Run(s.name, func(t *testing.T) {
			body := s.body()
			want, err := s.read(bytes.NewReader(body))
			if diff := cmp.Diff(s.want, summary(want)); diff != "" || err != nil {
				t.Fatalf("error %v; frames (-want +got):\n%s", err, diff)
			}
			readers := []io.Reader{iotest.OneByteReader(bytes.NewReader(body)), iotest.DataErrReader(bytes.NewReader(body))}
			for at := range body {
				readers = append(readers, io.MultiReader(bytes.NewReader(body[:at]), bytes.NewReader(body[at:])))
			}
			for n, reader := range readers {
				if got, err := s.read(reader); err != nil || !sameFrames(got, want) {
					t.Fatalf("reader %d gave %q and the error %v", n, summary(got), err)
				}
			}
		})
	}
}

func sameFrames(a, b []frame) bool {
	return slices.Equal(summary(a), summary(b)) &&
		slices.EqualFunc(a, b, func(a, b frame) bool { return a.Meta == b.Meta && reflect.DeepEqual(a.Object, b.Object) })
}

func TestABodyThatBreaksOffGivesWholeFramesAndItsCause(t *testing.T) {
	errReset := errors.New("connection reset")
	for _, s := range sampleBodies() {
		t.Run(s.name, func(t *testing.T) {
			body, isList := s.body(), len(s.pieces) == 1
			whole := must(s.read(bytes.NewReader(body)))
			between := []int{0}
			for _, piece := range s.pieces {
				between = append(between, between[len(between)-1]+len(piece))
			}
			for at := range body {
				ended := io.ErrUnexpectedEOF
				if isList && at == 0 {
					ended = wire.ErrMalformed
				} else if slices.Contains(between, at) {
					ended = nil
				}
				for cause, want := range map[error]error{io.EOF: ended, errReset: errReset} {
					got, err := s.read(io.MultiReader(bytes.NewReader(body[:at]), iotest.ErrReader(cause)))
					if !errors.Is(err, want) || !sameFrames(got, whole[:len(got)]) {
						t.Fatalf("%v after %q gave %q and the error %v, want %v", cause, body[:at], summary(got), err, want)
					}
				}
			}
		})
	}
}

// A reader that looked ahead would sit on an event until the next one came.
func TestAFrameIsGivenWithoutReadingPastIt(t *testing.T) {
	for contentType, sent := range map[string][]byte{
		runtime.ContentTypeJSON: bytes.TrimSpace(jsonFrame(watch.Added, configMap("x"))),
		protobufWatch:           protobufFrame(watch.Added, typedConfigMap("x", "")),
	} {
		beyond := strings.NewReader(" ")
		for f, err := range newCodec(forms[0], "", roomy).Watch(io.MultiReader(bytes.NewReader(sent), beyond), contentType) {
			if err != nil || f.Name != "x" || beyond.Len() == 0 {
				t.Errorf("%s: frame %+v, error %v, read past it: %t", contentType, f, err, beyond.Len() == 0)
			}
			break
		}
	}
}

func TestAFrameWithNoNewlineIsGivenWhileTheNextIsCut(t *testing.T) {
	whole := bytes.TrimSpace(jsonFrame(watch.Added, configMap("x", `"data":{"a":"}{ } }"}`)))
	for _, between := range []string{"", " ", "\r"} {
		sent := slices.Concat(whole, []byte(between), whole[:20])
		for at := range whole {
			beyond := strings.NewReader(" ")
			body := io.MultiReader(bytes.NewReader(sent[:at]), bytes.NewReader(sent[at:]), beyond)
			for f, err := range newCodec(forms[0], "", roomy).Watch(body, runtime.ContentTypeJSON) {
				if err != nil || f.Name != "x" || beyond.Len() == 0 {
					t.Errorf("split at %d of %q: frame %+v, error %v, read past it: %t", at, sent, f, err, beyond.Len() == 0)
				}
				break
			}
		}
	}
}

func TestAnErrorEventEndsTheWatchWithItsStatus(t *testing.T) {
	status := apierrors.NewResourceExpired("too old").ErrStatus
	for contentType, sent := range map[string][]byte{
		runtime.ContentTypeJSON: jsonFrame(watch.Error, []byte(`{"kind":"Status","status":"Failure","message":"too old","reason":"Expired","code":410}`)),
		protobufWatch:           protobufFrame(watch.Error, &status),
	} {
		frames, err := readWatch(newCodec(forms[0], "", roomy), bytes.NewReader(sent), contentType)
		if len(frames) > 0 || !apierrors.IsResourceExpired(err) || err.Error() != "too old" {
			t.Errorf("%s: got %q and the error %v", contentType, summary(frames), err)
		}
	}
}

var malformedFrames = []string{
	`<html>`, `[]`, `null`, `{}`, `{"type":"ADDED"}`, `{"type":1}`, `{"type":"ADDED",}`,
	`{"type":"ADDED","object":null}`, `{"type":"ADDED","object":[]}`, `{"type":"ADDED","object":"x"}`,
	`{"type":"ADDED","object":{"metadata":{"name":"x"}}}`,
	`{"type":"ADDED","object":{"metadata":{"resourceVersion":"1"}}}`,
	`{"type":"ADDED","object":{"metadata":{"name":1,"resourceVersion":"1"}}}`,
	`{"type":"ADDED","object":{"metadata":{"name":"x","resourceVersion":"1"},"data":{"a":tru}}}`,
	`{"type":"RENAMED","object":{"metadata":{"name":"x","resourceVersion":"1"}}}`,
	`{"type":"BOOKMARK","object":{}}`, `{"type":"ERROR","object":[]}`,
}

func TestWhatNoServerSendsIsMalformed(t *testing.T) {
	for _, form := range forms {
		codec := newCodec(form, "", roomy)
		for _, body := range malformedFrames {
			if frames, err := readWatch(codec, strings.NewReader(body), runtime.ContentTypeJSON); len(frames) > 0 || !errors.Is(err, wire.ErrMalformed) {
				t.Errorf("%T: the watch %s gave %q and the error %v", form, body, summary(frames), err)
			}
		}
		for _, body := range []string{`<html>`, `[]`, `{}`, `{"kind":"Status"}`, `{"items":{}}`, `{"items":[null]}`, `{"items":[{}]}`, `{"items":[],"metadata":1}`} {
			if frames, err := readList(codec, strings.NewReader(body)); len(frames) > 0 || !errors.Is(err, wire.ErrMalformed) {
				t.Errorf("%T: the list %s gave %q and the error %v", form, body, summary(frames), err)
			}
		}
	}
}

func TestAListGivesItsMetadataWhereverItStands(t *testing.T) {
	for _, body := range []string{
		`{"metadata":{"resourceVersion":"5","continue":"c"},"items":null}`,
		`{"apiVersion":"v1","items":[],"kind":"ConfigMapList","metadata":{"continue":"c","resourceVersion":"5"}}`,
	} {
		got, err := newCodec(forms[0], "", roomy).List(strings.NewReader(body), func(f *frame) { t.Errorf("an item: %+v", f) })
		if want := (metav1.ListMeta{ResourceVersion: "5", Continue: "c"}); got != want || err != nil {
			t.Errorf("%s gave %+v and the error %v", body, got, err)
		}
	}
}

func TestAnotherKindIsRefusedByName(t *testing.T) {
	codec := newCodec(new(corev1.Secret), "", roomy)
	_, asJSON := readWatch(codec, bytes.NewReader(jsonFrame(watch.Added, configMap("x"))), runtime.ContentTypeJSON)
	_, asProtobuf := readWatch(codec, bytes.NewReader(protobufFrame(watch.Added, typedConfigMap("x", ""))), protobufWatch)
	_, asList := readList(codec, bytes.NewReader(jsonList(groupVersion.WithKind("ConfigMap"))))
	for _, err := range []error{asJSON, asProtobuf, asList} {
		if text := fmt.Sprint(err); !strings.Contains(text, "v1.Secret") || !strings.Contains(text, `"ConfigMap"`) {
			t.Errorf("the error %q does not name both the type and the kind", text)
		}
	}
}

// FuzzReader feeds any bytes to each reader, whole and in pieces.
func FuzzReader(f *testing.F) {
	for _, s := range sampleBodies() {
		f.Add(s.body(), uint64(1))
	}
	for _, body := range malformedFrames {
		f.Add([]byte(body), uint64(2))
	}
	f.Fuzz(func(t *testing.T, body []byte, split uint64) {
		for _, form := range forms {
			codec := newCodec(form, "", 1<<16)
			for name, read := range map[string]func(io.Reader) ([]frame, error){
				"watch":    func(r io.Reader) ([]frame, error) { return readWatch(codec, r, runtime.ContentTypeJSON) },
				"protobuf": func(r io.Reader) ([]frame, error) { return readWatch(codec, r, protobufWatch) },
				"list":     func(r io.Reader) ([]frame, error) { return readList(codec, r) },
			} {
				want, wantErr := read(bytes.NewReader(body))
				got, err := read(randomPieces(rand.New(rand.NewPCG(split, 0)), body))
				if !sameFrames(got, want) || (err == nil) != (wantErr == nil) {
					t.Fatalf("%s of %T: whole gave %q, %v; in pieces, %q, %v", name, form, summary(want), wantErr, summary(got), err)
				}
				for _, f := range got {
					if !sound(f) {
						t.Fatalf("%s of %T gave the frame %+v", name, form, f)
					}
				}
			}
		}
	})
}

// sound reports whether a frame is what a stream relies on.
func sound(f frame) bool {
	switch {
	case f.Version == "":
		return false
	case f.Type == watch.Bookmark:
		return f.Object == nil
	case !slices.Contains(eventTypes, f.Type) || f.Name == "" || f.End:
		return false
	case f.Err != nil:
		return f.Object == nil
	}
	return f.Object != nil && f.Object.GetName() == f.Name && f.Object.GetNamespace() == f.Namespace &&
		f.Object.GetUID() == f.UID && f.Object.GetResourceVersion() == f.Version
}
