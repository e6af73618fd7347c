package diff

import (
	"encoding/json"
	"reflect"

	forkedjson "k8s.io/apimachinery/third_party/forked/golang/json"
)

// shape is the Go type behind a part of the JSON. It is zero where that is not known, as in an unstructured object.
type shape struct{ reflect.Type }

// in returns that of a field, or of any item or map value.
func (s shape) in(field string) shape {
	for s.Type != nil && s.Kind() == reflect.Pointer {
		s.Type = s.Elem()
	}
	switch {
	case s.Type == nil, reflect.PointerTo(s.Type).Implements(reflect.TypeFor[json.Marshaler]()):
		return shape{}
	case s.Kind() == reflect.Map, s.Kind() == reflect.Slice:
		return shape{s.Elem()}
	}
	fieldType, _, _, _ := forkedjson.LookupPatchMetadataForStruct(s.Type, field) // With an error, the type is nil.
	return shape{fieldType}
}

// keepsMembers reports whether a field that is gone from the JSON has only lost the members that it had there. Otherwise
// it is removed whole. A struct with omitzero is left out once the fields that the Go type has are zero. A map is left
// out once it is empty, and a transform may have hidden some of it.
func (s shape) keepsMembers(field string, was value, transformed bool) bool {
	t := s.in(field)
	isStruct := t.Type != nil && t.Kind() == reflect.Struct && !reflect.PointerTo(t.Type).Implements(reflect.TypeFor[json.Marshaler]())
	isMapValue := s.Type != nil && s.Kind() == reflect.Map
	return isObject(was) && (isStruct && !isMapValue || transformed && (field == "labels" || field == "annotations"))
}
