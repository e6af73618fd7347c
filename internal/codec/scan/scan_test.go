package scan_test

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/shardwatch/shardwatch/internal/codec/scan"
)

var samples = []string{
	`{"kind":"Widget","metadata":{"name":"a","labels":{},"finalizers":[]},"spec":{"sizes":[0,-1,2.50,3e+7,4E-1],"on":true,"off":false,"none":null}}`,
	` { "k:{\"type\":\"Ready\"}" : [ "\u00e9\ud83d\ude00\ud83d\\\/\b\f\n\r\t" , "é` + "\xff\x7f" + ` and some more text" ] }` + "\r\n\t",
	`[[[{"":""}]],"12345678","1234567\"",-0.0e0]`,
}

// walk reads a value by every method but Skip, which it uses only for numbers and words.
func walk(c *scan.Cursor) any {
	switch c.Peek() {
	case '{':
		object := map[string]any{}
		for name := range c.Members() {
			key := string(name)
			object[key] = walk(c)
		}
		return object
	case '[':
		array := []any{}
		for range c.Items() {
			array = append(array, walk(c))
		}
		return array
	case '"':
		return string(c.Text())
	}
	return decode(c.Skip())
}

func decode(text []byte) (value any) {
	dec := json.NewDecoder(bytes.NewReader(text))
	dec.UseNumber()
	_ = dec.Decode(&value) // The callers check whether the text is valid.
	return value
}

func agreesWithTheLibrary(t *testing.T, text []byte) {
	skipping, walking := scan.New(text), scan.New(text)
	skipped, got := skipping.Skip(), walk(&walking)
	for _, c := range []*scan.Cursor{&skipping, &walking} {
		c.Peek()
		if isValid := c.OK() && c.Offset() == len(text); isValid != json.Valid(text) {
			t.Fatalf("%.200q: valid is %t, and encoding/json says otherwise", text, isValid)
		}
	}
	if !json.Valid(text) {
		return
	}
	if !bytes.Equal(skipped, bytes.Trim(text, " \t\r\n")) {
		t.Fatalf("%.200q: skipped %.200q", text, skipped)
	}
	if len(text) < 1000 {
		if diff := cmp.Diff(decode(text), got); diff != "" {
			t.Fatalf("%q (-encoding/json +scan):\n%s", text, diff)
		}
	}
}

func TestATextWithRandomChangesIsReadAsByEncodingJSON(t *testing.T) {
	const interesting = "{}[]\":,\\ \n\x00\x1f\x80u0189-+.eEtfn"
	r := rand.New(rand.NewPCG(1, 2))
	for range 30_000 {
		text := []byte(samples[r.IntN(len(samples))])
		for range r.IntN(3) {
			at := r.IntN(len(text))
			text = bytes.Join([][]byte{text[:at], {interesting[r.IntN(len(interesting))]}, text[at+r.IntN(2):]}, nil)
		}
		agreesWithTheLibrary(t, text)
	}
}

func TestNestingHasTheLimitOfEncodingJSON(t *testing.T) {
	for _, depth := range []int{10_000, 10_001} {
		agreesWithTheLibrary(t, []byte(strings.Repeat("[", depth)+strings.Repeat("]", depth)))
	}
}

func TestATextIsCutOnlyIfItEndsWithinAValidValue(t *testing.T) {
	for _, sample := range samples {
		whole := strings.TrimSpace(sample)
		for end := range len(whole) {
			if !scan.IsCut([]byte(whole[:end])) || scan.IsCut([]byte(whole[:end]+"\x00")) {
				t.Errorf("%q must be cut, and must not be with a wrong byte after it", whole[:end])
			}
		}
		if scan.IsCut([]byte(sample + `{"next":`)) {
			t.Errorf("%q is whole", sample)
		}
	}
}

func FuzzCursor(f *testing.F) {
	for _, sample := range samples {
		f.Add([]byte(sample))
	}
	f.Fuzz(agreesWithTheLibrary)
}
