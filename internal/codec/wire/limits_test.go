package wire_test

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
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
		eachWay(limit, [][]byte{fits, sized(200), sized(limit + 1), fits, sized(3*limit - 20), fits}, func(form wire.Object, frames []frame, err error) {
			expectSkips(t, form, frames, err, false, false, true, false, true, false)
		})
	}

	fits := protobufFrame(watch.Added, typedConfigMap("x", "b"))
	body := bytes.Join([][]byte{fits, protobufFrame(watch.Added, typedConfigMap("x", "bb")), fits}, nil)
	frames, err := readWatch(newCodec(forms[0], "", len(fits)-4), bytes.NewReader(body), protobufWatch)
	expectSkips(t, forms[0], frames, err, false, true, false)
}

// expectSkips checks that every frame is named, and that just those are skipped for a limit.
func expectSkips(t *testing.T, form wire.Object, frames []frame, err error, skipped ...bool) {
	t.Helper()
	if err != nil || len(frames) != len(skipped) {
		t.Fatalf("%T: got %q and the error %.200v, want %d frames", form, summary(frames), err, len(skipped))
	}
	for n, f := range frames {
		if f.Key() != "alpha|x" || f.Version != "7" || errors.Is(f.Err, wire.ErrTooLarge) != skipped[n] || (f.Object == nil) != skipped[n] {
			t.Errorf("%T: frame %d is %q at %q with the error %.200v; want skipped to be %t", form, n, f.Key(), f.Version, f.Err, skipped[n])
		}
	}
}

func TestALargeObjectIsNamedWhateverItsShapeAndHowItArrives(t *testing.T) {
	const limit = 20_000
	filler := strings.Repeat(`\"}]\\`, limit/3)
	metadata := `"metadata":{"annotations":{"kcp.io/cluster":"alpha","long":"` + filler[:1200] + `"},"name":"x","managedFields":[{"name":"y"}],"resourceVersion":"7"}`
	for _, large := range []string{
		`{"data":{"a":"` + filler + `"},` + metadata + `}`,
		`{` + metadata + `,"list":[` + strings.Repeat(`{"a":[]},`, limit/5) + `1]}`,
		`{"a":{"b":{"c":{"metadata":"` + filler + `"}}},` + metadata + `}`,
	} {
		small := string(configMap("x", `"data":{}`))
		watchBody := `{"type":"ADDED","object":` + large + `} {"object":` + large + `,"type":"DELETED"} {"type":"ADDED","object":` + small + `}`
		for _, slowly := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.DataErrReader} {
			codec := newCodec(forms[1], "", limit)
			frames, err := readWatch(codec, slowly(strings.NewReader(watchBody)), runtime.ContentTypeJSON)
			expectSkips(t, forms[1], frames, err, true, true, false)
			frames, err = readList(codec, slowly(strings.NewReader(`{"items":[`+large+`,`+small+`,`+large+`],"metadata":{}}`)))
			expectSkips(t, forms[1], frames, err, true, false, true)
		}
	}
}

func TestALargeObjectIsSkippedWhereverTheReadsEnd(t *testing.T) {
	const limit = 20_000
	codec, large := newCodec(forms[0], "", limit), string(configMap("x", `"junk":"`+strings.Repeat("a", limit+8000)+`"`))
	for first := 1; first < len(large); first += 997 {
		split := func(head, tail string) io.Reader {
			return io.MultiReader(strings.NewReader(head+large[:first]), strings.NewReader(large[first:]), strings.NewReader(tail))
		}
		frames, err := readWatch(codec, split(`{"type":"ADDED","object":`, "}"), runtime.ContentTypeJSON)
		expectSkips(t, forms[0], frames, err, true)
		frames, err = readList(codec, split(`{"items":[`, `]}`))
		expectSkips(t, forms[0], frames, err, true)
		// Neither the end of the list after a long gap, nor a cut, is an object.
		if _, err := readList(codec, split(`{"items":[`, strings.Repeat(" ", limit+first)+`]}`)); err != nil && !errors.Is(err, wire.ErrTooLarge) && !errors.Is(err, wire.ErrMalformed) {
			t.Errorf("a gap gave %v", err)
		}
	}
	_, err := readWatch(codec, strings.NewReader(`{"type":"ADDED","object":`+large[:len(large)-5]), runtime.ContentTypeJSON)
	if !errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, wire.ErrTooLarge) {
		t.Errorf("a cut gave %v", err)
	}
}

func TestAnObjectThatIsTooLargeToSkipIsNamed(t *testing.T) {
	eachWay(10_000, [][]byte{[]byte(`{"metadata":{"name":"x","annotations":{"kcp.io/cluster":"alpha"}},"data":{"a":"` + strings.Repeat("b", 1<<20) + `"}}`)}, func(form wire.Object, _ []frame, err error) {
		if !errors.Is(err, wire.ErrTooLarge) || !strings.HasPrefix(err.Error(), "alpha|x: ") {
			t.Errorf("%T: the error is %v", form, err)
		}
	})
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
func TestDeepNestingIsReadUpToTheLimitAndThenSkipped(t *testing.T) {
	for opening, closing := range map[string]string{"[": "]", `{"a":`: "}"} {
		nested := func(depth int) []byte {
			return configMap("x", `"spec":`+strings.Repeat(opening, depth)+"1"+strings.Repeat(closing, depth))
		}
		eachWay(roomy, [][]byte{nested(9997), nested(10_000), nested(1)}, func(form wire.Object, frames []frame, err error) {
			expectSkips(t, form, frames, err, false, true, false)
		})
	}
}
