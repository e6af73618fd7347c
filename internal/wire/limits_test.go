package wire_test

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/shardwatch/shardwatch/internal/wire"
)

// eachWay reads the objects as a watch and as a list, into each form.
func eachWay(limit int, objects [][]byte, check func(form wire.Object, frames []frame, err error)) {
	var body []byte
	for _, object := range objects {
		body = append(body, jsonFrame(watch.Added, object)...)
	}
	for _, form := range forms {
		codec := newCodec(form, "", limit)
		frames, err := readWatch(codec, bytes.NewReader(body), runtime.ContentTypeJSON)
		check(form, frames, err)
		frames, err = readList(codec, bytes.NewReader(jsonList(groupVersion.WithKind("ConfigMap"), objects...)))
		check(form, frames, err)
	}
}

func TestTheSizeLimitIsForEachObjectAndExact(t *testing.T) {
	sized := func(size int) []byte {
		return configMap("x", `"data":{"a":"`+strings.Repeat("b", size-len(configMap("x", `"data":{"a":""}`)))+`"}`)
	}
	for _, limit := range []int{200, 4096, 300_000} {
		fits := sized(limit)
		eachWay(limit, [][]byte{fits, sized(200), fits, fits, sized(limit + 1), fits}, func(form wire.Object, frames []frame, err error) {
			if len(frames) != 4 || !errors.Is(err, wire.ErrTooLarge) {
				t.Errorf("%T, limit %d: got %d frames and the error %v, want 4 and ErrTooLarge", form, limit, len(frames), err)
			}
		})
	}

	fits := protobufFrame(watch.Added, typedConfigMap("x", "b"))
	body := bytes.Join([][]byte{fits, fits, protobufFrame(watch.Added, typedConfigMap("x", "bb"))}, nil)
	frames, err := readWatch(newCodec(forms[0], "", len(fits)-4), bytes.NewReader(body), protobufWatch)
	if len(frames) != 2 || !errors.Is(err, wire.ErrTooLarge) {
		t.Errorf("protobuf: got %d frames and the error %v, want 2 and ErrTooLarge", len(frames), err)
	}
}

func TestABodyThatNeverEndsIsRefusedNearTheLimit(t *testing.T) {
	const limit, object = 1 << 17, `{"type":"ADDED","object":`
	for _, tc := range []struct{ contentType, start, repeated string }{
		{runtime.ContentTypeJSON, object + `{"data":{"a":"`, "b"},
		{runtime.ContentTypeJSON, object + `{"data":{`, `"a":"b",`},
		{runtime.ContentTypeJSON, object + `{"data":1,"unknown":[`, "1,"},
		{runtime.ContentTypeJSON, object + `{"`, "name"},
		{runtime.ContentTypeJSON, `{"object":[`, "{},"},
		{runtime.ContentTypeJSON, `{"type":"BOOKMARK","object":{"n":1`, "0"},
		{runtime.ContentTypeJSON, `{"type":"ERROR","object":{"message":"`, "b"},
		{runtime.ContentTypeJSON, `{`, `"other":1,`},
		{runtime.ContentTypeJSON, ``, " "},
		{protobufWatch, "\xff\xff\xff\xff", "b"},
		{"list", `{"items":[{"data":{"a":"`, "b"},
		{"list", `{"metadata":{"continue":"`, "b"},
		{"list", `{"other":[`, "1,"},
		{"list", `{"items":[`, " "},
	} {
		for _, form := range forms {
			if tc.contentType == protobufWatch && form != forms[0] {
				continue
			}
			rest := strings.NewReader(strings.Repeat(tc.repeated, 8*limit/len(tc.repeated)))
			body, codec := io.MultiReader(strings.NewReader(tc.start), rest), newCodec(form, "", limit)
			var err error
			if tc.contentType == "list" {
				_, err = readList(codec, body)
			} else {
				_, err = readWatch(codec, body, tc.contentType)
			}
			if read := rest.Size() - int64(rest.Len()); !errors.Is(err, wire.ErrTooLarge) || read > 3*limit {
				t.Errorf("%T, %+q: the error is %v after %d bytes", form, tc, err, read)
			}
		}
	}
}

// The limit is client-go's: 10,000 levels, those around the object included.
func TestDeepNestingIsReadUpToTheLimitAndThenRefusedBriefly(t *testing.T) {
	for opening, closing := range map[string]string{"[": "]", `{"a":`: "}"} {
		nested := func(depth int) []byte {
			return configMap("x", `"spec":`+strings.Repeat(opening, depth)+"1"+strings.Repeat(closing, depth))
		}
		eachWay(roomy, [][]byte{nested(9997), nested(10_000)}, func(form wire.Object, frames []frame, err error) {
			if len(frames) != 1 || frames[0].Err != nil || !errors.Is(err, wire.ErrMalformed) {
				t.Fatalf("%T: got %q and the error %.200v, want one object and ErrMalformed", form, summary(frames), err)
			}
			if text := err.Error(); !strings.Contains(text, "depth") || len(text) > 200 {
				t.Errorf("%T: the error is %d bytes: %.200s", form, len(text), text)
			}
		})
	}
}
