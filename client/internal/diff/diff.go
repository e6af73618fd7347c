// Package diff turns two states of a Go object into a patch that keeps what the Go type lacks.
//
// A merge patch does that for all but lists, which it replaces whole. A JSON patch can change one item, but
// must know which of the objects on its way exist on the server. Both carry the object's version as a condition.
package diff

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"

	"github.com/shardwatch/shardwatch/internal/codec/scan"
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
func asObject(v value) object {
	if !isObject(v) {
		return nil
	}
	fields, c := object{}, scan.New(v)
	for quoted := range c.Members() {
		name := string(quoted)
		if field := c.Skip(); string(field) != "null" {
			fields[name] = field
		}
	}
	return fields
}

// asList returns nil for any other value.
func asList(v value) (items []value) {
	c := scan.New(v)
	for range c.Items() {
		items = append(items, c.Skip())
	}
	return items
}

func isObject(v value) bool { return bytes.HasPrefix(v, []byte("{")) }

func isList(v value) bool { return bytes.HasPrefix(v, []byte("[")) }

// encode is for values that are made of valid JSON.
func encode[T any](v T) value {
	text, _ := json.Marshal(v)
	return text
}
