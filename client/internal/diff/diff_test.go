package diff_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"github.com/shardwatch/shardwatch/client/internal/diff"
)

// node is what the server has. The client's type is the same without Extra.
type node struct {
	Metadata map[string]string `json:"metadata,omitempty"`
	Name     string            `json:"name,omitempty"`
	Size     int               `json:"size"`
	Labels   map[string]string `json:"labels,omitempty"`
	Words    []string          `json:"words,omitempty"`
	Items    []node            `json:"items,omitempty"`
	Part     *part             `json:"part,omitempty"`
	Extra    string            `json:"extra,omitempty"`
}

type part struct {
	Inner struct {
		Days  int    `json:"days,omitempty"`
		Extra string `json:"extra,omitempty"`
	} `json:"inner"`
}

type random struct {
	*rand.Rand
	names int
}

func (r *random) node(depth int, known bool) (n node) {
	r.names++
	if n.Name = fmt.Sprint("n", r.names); !known {
		n.Extra = "of " + n.Name
		n.Part = new(part)
		n.Part.Inner.Extra = []string{"", n.Extra}[r.IntN(2)]
	}
	for range r.IntN(4) * min(depth, 1) {
		n.Items = append(n.Items, r.node(depth-1, known))
	}
	r.edit(&n, 0)
	return n
}

// edit changes only what the client knows, and no name.
func (r *random) edit(n *node, depth int) {
	switch word := []string{"a/b", "c~d", "e"}[r.IntN(3)]; r.IntN(12) {
	case 0:
		n.Size = r.IntN(3)
	case 1:
		n.Labels = map[string]string{word: "yes"}
	case 2:
		n.Labels, n.Words = nil, nil
	case 3:
		n.Words = slices.Insert(n.Words, r.IntN(len(n.Words)+1), word)
	case 4:
		if n.Part != nil {
			n.Part.Inner.Days = r.IntN(3)
		}
	}
	if depth == 0 {
		return
	}
	n.Items = slices.DeleteFunc(n.Items, func(node) bool { return r.IntN(6) == 0 })
	for at := range n.Items {
		r.edit(&n.Items[at], depth-1)
	}
	if r.IntN(4) == 0 {
		n.Items = slices.Insert(n.Items, r.IntN(len(n.Items)+1), r.node(depth-1, true))
	}
	if r.IntN(4) == 0 {
		r.Shuffle(len(n.Items), func(a, b int) { n.Items[a], n.Items[b] = n.Items[b], n.Items[a] })
	}
}

func decode(text []byte) (n node) {
	must(0, json.Unmarshal(text, &n))
	return n
}

func known(n node) node {
	n = decode(must(json.Marshal(n)))
	if n.Extra = ""; n.Part != nil {
		n.Part.Inner.Extra = ""
	}
	for at, item := range n.Items {
		n.Items[at] = known(item)
	}
	return n
}

func must[V any](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}

func TestEachSafePatchMakesTheChangeAndKeepsUnknownFields(t *testing.T) {
	r, applied := &random{Rand: rand.New(rand.NewPCG(1, 1))}, map[string]int{}
	for range 600 {
		before := r.node(3, false)
		before.Metadata = map[string]string{"resourceVersion": "7"}
		stored := must(json.Marshal(before))
		want := decode(stored)
		r.edit(&want, 3)
		d := must(diff.New(known(before), known(want)))

		results := map[string][]byte{"with the server's": must(must(jsonpatch.DecodePatch(must(d.JSONPatch("7", stored)))).Apply(stored))}
		if patch, isSafe := d.GuessJSONPatch("7"); isSafe {
			results["guessed"] = must(must(jsonpatch.DecodePatch(patch)).Apply(stored))
		}
		if patch, isSafe := d.MergePatch("7", false); isSafe {
			results["merged"] = must(jsonpatch.MergePatch(stored, patch))
		}
		for how, result := range results {
			applied[how]++
			if difference := cmp.Diff(want, decode(result), cmpopts.EquateEmpty()); difference != "" {
				t.Fatalf("%s, from %s (-want +got):\n%s", how, stored, difference)
			}
		}
	}
	if applied["guessed"] < 100 || applied["merged"] < 100 {
		t.Errorf("too few patches were safe: %v", applied)
	}
}

func TestItemsWithNoNameKeepTheirOwnUnknownFields(t *testing.T) {
	type port struct {
		Port     int    `json:"port"`
		Protocol string `json:"protocol"`
	}
	type ports struct {
		Ports []port `json:"ports"`
	}
	const stored = `{"metadata":{"resourceVersion":"7"},"ports":[{"port":80,"protocol":"TCP","extra":1},{"port":53,"protocol":"UDP","extra":2}]}`
	for want, after := range map[string][]port{
		`[{"port":81,"protocol":"TCP","extra":1},{"port":53,"protocol":"UDP","extra":2}]`: {{81, "TCP"}, {53, "UDP"}},
		`[{"port":53,"protocol":"UDP","extra":2},{"port":9,"protocol":"SCTP"}]`:           {{53, "UDP"}, {9, "SCTP"}},
		`[{"port":54,"protocol":"UDP","extra":2}]`:                                        {{54, "UDP"}},
		`[{"port":1,"protocol":"SCTP"}]`:                                                  {{1, "SCTP"}},
	} {
		d := must(diff.New(ports{[]port{{80, "TCP"}, {53, "UDP"}}}, ports{after}))
		got := must(must(jsonpatch.DecodePatch(must(d.JSONPatch("7", []byte(stored))))).Apply([]byte(stored)))
		if !jsonpatch.Equal(got, []byte(`{"metadata":{"resourceVersion":"7"},"ports":`+want+`}`)) {
			t.Errorf("got %s, want the ports %s", got, want)
		}
	}
}

func TestAnItemKeepsItsOwnUnknownFieldsWhateverItsIdentifiersDo(t *testing.T) {
	type list struct {
		Items []map[string]string `json:"items"`
	}
	for name, test := range map[string]struct{ stored, after, want string }{
		"one type twice":         {`{"type":"R","of":"cpu","extra":"1"},{"type":"R","of":"mem","extra":"2"}`, `{"type":"R","of":"mem","n":"5"}`, `{"type":"R","of":"mem","n":"5","extra":"2"}`},
		"it gains a uid":         {`{"name":"a","extra":"1"}`, `{"name":"a","uid":"u"}`, `{"name":"a","uid":"u","extra":"1"}`},
		"it gains a name":        {`{"port":"80","extra":"1"}`, `{"port":"80","name":"web"}`, `{"port":"80","name":"web","extra":"1"}`},
		"its only field changes": {`{"port":"80","extra":"1"}`, `{"port":"81"}`, `{"port":"81","extra":"1"}`},
		"all its fields change":  {`{"from":"a","port":"22","extra":"1"}`, `{"from":"b","port":"80"}`, `{"from":"b","port":"80"}`},
		"it keeps its id":        {`{"id":"1","name":"a","extra":"1"}`, `{"id":"1","name":"b"}`, `{"id":"1","name":"b","extra":"1"}`},
		"only its type fits":     {`{"name":"a","type":"R","extra":"1"}`, `{"name":"b","type":"R"}`, `{"name":"b","type":"R"}`},
	} {
		wrap := func(items string) []byte {
			return []byte(`{"metadata":{"resourceVersion":"7"},"items":[` + items + `]}`)
		}
		var before, after list
		must(0, errors.Join(json.Unmarshal(wrap(test.stored), &before), json.Unmarshal(wrap(test.after), &after)))
		for _, item := range before.Items {
			delete(item, "extra")
		}
		got := must(must(jsonpatch.DecodePatch(must(must(diff.New(before, after)).JSONPatch("7", wrap(test.stored))))).Apply(wrap(test.stored)))
		if !jsonpatch.Equal(got, wrap(test.want)) {
			t.Errorf("%s: got %s, want the item %s", name, got, test.want)
		}
	}
}

func TestAStructThatBecomesZeroStaysAndAPointerOrAMapValueGoes(t *testing.T) {
	type backup struct {
		Paused bool `json:"paused,omitempty"`
	}
	type spec struct {
		Value   backup            `json:"value,omitzero"`
		Pointer *backup           `json:"pointer,omitempty"`
		ByName  map[string]backup `json:"byName"`
	}
	const paused, metadata = `{"paused":true,"extra":1}`, `{"metadata":{"resourceVersion":"7"},`
	stored := []byte(metadata + `"value":` + paused + `,"pointer":` + paused + `,"byName":{"a":` + paused + `}}`)
	d := must(diff.New(&spec{backup{true}, &backup{true}, map[string]backup{"a": {true}}}, &spec{ByName: map[string]backup{}}))
	merge, _ := d.MergePatch("7", false)
	for _, got := range [][]byte{must(jsonpatch.MergePatch(stored, merge)), must(must(jsonpatch.DecodePatch(must(d.JSONPatch("7", stored)))).Apply(stored))} {
		if !jsonpatch.Equal(got, []byte(metadata+`"value":{"extra":1},"byName":{}}`)) {
			t.Errorf("got %s", got)
		}
	}
}
