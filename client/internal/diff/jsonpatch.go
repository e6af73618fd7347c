package diff

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// operation is one step of RFC 6902.
type operation struct {
	Op    string `json:"op"`
	From  string `json:"from,omitempty"`
	Path  string `json:"path"`
	Value value  `json:"value,omitempty"`
}

// GuessJSONPatch takes the first state for the server's. That is not safe where the state has nothing
// but zero values: the server may lack that part, or have it with only unknown fields.
func (d *Diff) GuessJSONPatch(version string) (_ []byte, isSafe bool) {
	p := &patcher{guesses: true}
	p.fields(d.shape, "", d.before, d.after, d.before)
	return p.finish(version), p.err == nil
}

// JSONPatch takes the server's JSON of the first state.
func (d *Diff) JSONPatch(version string, stored []byte) ([]byte, error) {
	p := new(patcher)
	p.fields(d.shape, "", d.before, d.after, asObject(stored))
	return p.finish(version), p.err
}

type patcher struct {
	guesses    bool
	operations []operation
	err        error
}

func (p *patcher) finish(version string) []byte {
	return encode(append(p.operations, operation{Op: "replace", Path: "/metadata/resourceVersion", Value: encode(version)}))
}

func (p *patcher) do(op, path string, v value) {
	p.operations = append(p.operations, operation{Op: op, Path: path, Value: v})
}

var escaper = strings.NewReplacer("~", "~0", "/", "~1")

// fields is for an object that the server has.
func (p *patcher) fields(s shape, path string, before, after, stored object) {
	for _, name := range changedFields(before, after) {
		at, was, now := path+"/"+escaper.Replace(name), before[name], after[name]
		switch {
		case p.guesses && (now == nil || isObject(now)) && isZero(was):
			p.err = fmt.Errorf("the server may or may not have %s", at)
		case now == nil && stored[name] == nil:
		case now == nil && !s.keepsMembers(name, was, !p.guesses):
			p.do("remove", at, nil)
		case now == nil:
			p.fields(s.in(name), at, asObject(was), nil, asObject(stored[name]))
		default:
			p.change(s.in(name), "add", at, was, now, stored[name])
		}
	}
}

// change uses op if the value has to be sent whole.
func (p *patcher) change(s shape, op, path string, was, now, stored value) {
	switch {
	case isObject(now) && isObject(stored):
		p.fields(s, path, asObject(was), asObject(now), asObject(stored))
	case isList(now) && len(asList(stored)) > 0:
		p.items(s.in(""), path, asList(was), asList(now), asList(stored))
	default:
		p.do(op, path, now)
	}
}

func (p *patcher) items(s shape, path string, before, after, stored []value) {
	if len(before) != len(stored) {
		p.err = fmt.Errorf("the list %s has %d items on the server and %d here: if the informer's transform changes it, it cannot be patched", path, len(stored), len(before))
		return
	}
	at := func(index int) string { return path + "/" + strconv.Itoa(index) }
	origins, kept := match(before, after), make([]bool, len(before))
	for _, origin := range origins {
		if origin != isNew {
			kept[origin] = true
		}
	}
	// waiting has the items that stay, and are not in their places yet. They follow those that are.
	var waiting []int
	for origin := len(before) - 1; origin >= 0; origin-- {
		if kept[origin] {
			waiting = append(waiting, origin)
		} else {
			p.do("remove", at(origin), nil)
		}
	}
	slices.Reverse(waiting)
	for index, origin := range origins {
		if origin == isNew {
			p.do("add", at(index), after[index])
			continue
		}
		if ahead, _ := slices.BinarySearch(waiting, origin); ahead > 0 {
			p.operations = append(p.operations, operation{Op: "move", From: at(index + ahead), Path: at(index)})
			waiting = slices.Delete(waiting, ahead, ahead+1)
		} else {
			waiting = waiting[1:]
		}
		if !bytes.Equal(before[origin], after[index]) {
			p.change(s, "replace", at(index), before[origin], after[index], stored[origin])
		}
	}
}

// isZero reports whether Go could have written a value although the server sent none.
func isZero(v value) bool {
	if fields := asObject(v); fields != nil {
		for _, field := range fields {
			if !isZero(field) {
				return false
			}
		}
		return true
	}
	return slices.Contains([]string{"", `""`, `"0"`, `"0s"`, "0", "false", "[]"}, string(v))
}
