package wire

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Metadata is most of a small object, so its common fields are filled from the
// decoder's tokens without reflection. An error here costs only time: the object
// then goes to client-go's decoder.

func (v *values) objectMeta(dec *jsontext.Decoder, meta *metav1.ObjectMeta) error {
	if dec.PeekKind() != '{' {
		return errors.ErrUnsupported // The library does as it would have.
	}
	return members(dec, func(name jsontext.Value) error {
		switch string(name) {
		case `"name"`:
			return unique(dec, &meta.Name)
		case `"namespace"`:
			return shared(v, dec, &meta.Namespace)
		case `"uid"`:
			return unique(dec, &meta.UID)
		case `"resourceVersion"`:
			return unique(dec, &meta.ResourceVersion)
		case `"creationTimestamp"`:
			return timestamp(dec, &meta.CreationTimestamp)
		case `"labels"`:
			return v.stringMap(dec, &meta.Labels)
		case `"annotations"`:
			return v.stringMap(dec, &meta.Annotations)
		case `"managedFields"`:
			return v.managedFields(dec, &meta.ManagedFields)
		}
		return v.otherField(dec, reflect.ValueOf(meta), name)
	})
}

func (v *values) managedFields(dec *jsontext.Decoder, out *[]metav1.ManagedFieldsEntry) error {
	if dec.PeekKind() != '[' || *out != nil {
		return json.UnmarshalDecode(dec, out)
	}
	if _, err := dec.ReadToken(); err != nil {
		return err
	}
	defer func() { clear(v.entries) }()
	for v.entries = v.entries[:0]; dec.PeekKind() != ']'; {
		v.entries = append(v.entries, metav1.ManagedFieldsEntry{})
		if err := v.managedEntry(dec, &v.entries[len(v.entries)-1]); err != nil {
			return err
		}
	}
	*out = append(make([]metav1.ManagedFieldsEntry, 0, len(v.entries)), v.entries...)
	_, err := dec.ReadToken()
	return err
}

func (v *values) managedEntry(dec *jsontext.Decoder, entry *metav1.ManagedFieldsEntry) error {
	return members(dec, func(name jsontext.Value) error {
		switch string(name) {
		case `"manager"`:
			return shared(v, dec, &entry.Manager)
		case `"operation"`:
			return shared(v, dec, &entry.Operation)
		case `"apiVersion"`:
			return shared(v, dec, &entry.APIVersion)
		case `"fieldsType"`:
			return shared(v, dec, &entry.FieldsType)
		case `"subresource"`:
			return shared(v, dec, &entry.Subresource)
		case `"time"`:
			if dec.PeekKind() == 'n' {
				return json.UnmarshalDecode(dec, &entry.Time)
			}
			entry.Time = new(metav1.Time)
			return timestamp(dec, entry.Time)
		case `"fieldsV1"`:
			raw, err := dec.ReadValue()
			if entry.FieldsV1 = nil; err == nil && raw.Kind() != 'n' {
				entry.FieldsV1 = new(metav1.FieldsV1)
				entry.FieldsV1.SetRawBytes(raw)
			}
			return err
		}
		return v.otherField(dec, reflect.ValueOf(entry), name)
	})
}

// fieldNames has the JSON name of each field of the types above, in order, so
// that the fields of a newer apimachinery are filled too.
var fieldNames = func() map[reflect.Type][]string {
	names := map[reflect.Type][]string{}
	for _, t := range []reflect.Type{reflect.TypeFor[metav1.ObjectMeta](), reflect.TypeFor[metav1.ManagedFieldsEntry]()} {
		for field := range t.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			names[t] = append(names[t], name)
		}
	}
	return names
}()

// otherField has the library decode the next value into a struct's field.
func (v *values) otherField(dec *jsontext.Decoder, pointer reflect.Value, name jsontext.Value) error {
	text, _ := v.unquote(name).(string)
	at := slices.Index(fieldNames[pointer.Type().Elem()], text)
	if at < 0 {
		return dec.SkipValue()
	}
	return json.UnmarshalDecode(dec, pointer.Elem().Field(at).Addr().Interface())
}

func (v *values) stringMap(dec *jsontext.Decoder, out *map[string]string) error {
	if dec.PeekKind() != '{' || *out != nil {
		return json.UnmarshalDecode(dec, out)
	}
	*out = map[string]string{}
	return members(dec, func(name jsontext.Value) (err error) {
		key, _ := v.unquote(name).(string)
		(*out)[key], err = v.text(dec)
		return err
	})
}

// shared reads a string that other objects are likely to have too.
func shared[S ~string](v *values, dec *jsontext.Decoder, out *S) error {
	text, err := v.text(dec)
	*out = S(text)
	return err
}

// unique reads a string that they are not.
func unique[S ~string](dec *jsontext.Decoder, out *S) error {
	token, err := expect(dec, '"')
	if err == nil {
		*out = S(token.String())
	}
	return err
}

// timestamp stands in for the type's own method, which starts a second decoder.
func timestamp(dec *jsontext.Decoder, out *metav1.Time) error {
	raw, err := dec.ReadValue()
	switch {
	case err != nil:
		return err
	case raw.Kind() == 'n':
		out.Time = time.Time{}
		return nil
	}
	err = out.Time.UnmarshalJSON(raw)
	out.Time = out.Local()
	return err
}
