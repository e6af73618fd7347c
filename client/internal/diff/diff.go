// Package diff turns two states of a Go object into a patch that keeps what the Go type lacks.
//
// A merge patch does that for all but lists, which it replaces whole. A JSON patch can change one item, but
// must know which of the objects on its way exist on the server. Both carry the object's version as a condition.
package diff

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
)

type (
	value  = json.RawMessage
	object = map[string]value
)

// Diff is the difference between two states.
type Diff struct {
	before, after object
	shape         shape
}

// New compares the JSON of two states.
func New[T any](before, after T) (*Diff, error) {
	d := &Diff{shape: shape{reflect.TypeOf(before)}}
	for _, state := range []struct {
		of   T
		into *object
	}{{before, &d.before}, {after, &d.after}} {
		text, err := json.Marshal(state.of)
		if err != nil {
			return nil, err
		}
		*state.into = asObject(text)
	}
	return d, nil
}

// Fields names the top-level fields that differ.
func (d *Diff) Fields() []string { return changedFields(d.before, d.after) }

// changedFields takes a field that is null for one that is absent.
func changedFields(before, after object) (names []string) {
	for name, was := range before {
		if !bytes.Equal(was, after[name]) {
			names = append(names, name)
		}
	}
	for name := range after {
		if before[name] == nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// asObject returns nil for any other value, and leaves out the fields that are null.
func asObject(v value) (fields object) {
	if bytes.HasPrefix(v, []byte("{")) && json.Unmarshal(v, &fields) == nil {
		maps.DeleteFunc(fields, func(_ string, field value) bool { return string(field) == "null" })
	}
	return fields
}

// asList returns nil for any other value.
func asList(v value) (items []value) {
	if isList(v) {
		_ = json.Unmarshal(v, &items) // It was valid as a part of the whole.
	}
	return items
}

func isList(v value) bool { return bytes.HasPrefix(v, []byte("[")) }

// encode is for values that are made of valid JSON.
func encode[T any](v T) value {
	text, _ := json.Marshal(v)
	return text
}
