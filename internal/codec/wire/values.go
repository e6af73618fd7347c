package wire

import (
	"bytes"
	"encoding"
	"errors"
	"fmt"
	"hash/maphash"
	"strconv"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// lenient accepts what client-go accepts.
var lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true), jsonv1.MergeWithLegacySemantics(true))

// options are the decoder's settings for one body.
func (v *values) options() json.Options {
	return json.JoinOptions(lenient, json.WithUnmarshalers(json.JoinUnmarshalers(
		json.UnmarshalFromFunc(func(dec *jsontext.Decoder, out *any) (err error) {
			*out, err = v.read(dec)
			return err
		}),
		json.UnmarshalFromFunc(v.objectMeta),
		json.UnmarshalFromFunc(timestamp),
		// The decoder reuses its buffer. A type's own method must not keep its input,
		// but some do, and client-go gives each object a buffer of its own.
		json.UnmarshalFunc(func(raw []byte, out json.Unmarshaler) error { return out.UnmarshalJSON(bytes.Clone(raw)) }),
		json.UnmarshalFromFunc(ownText),
	)))
}

func ownText(dec *jsontext.Decoder, out encoding.TextUnmarshaler) error {
	if dec.PeekKind() != '"' {
		return errors.ErrUnsupported // The library does as it would have.
	}
	token, err := dec.ReadToken()
	if err != nil {
		return err
	}
	return out.UnmarshalText([]byte(token.String()))
}

const longestShared = 128

var seed = maphash.MakeSeed()

// values builds untyped JSON from the decoder's tokens. Unlike the library's
// own, it keeps whole numbers as int64, which Kubernetes requires. Strings that
// come again soon are allocated once.
type values struct {
	recent  *[512]any                   // each is nil or a string with no escapes
	entries []metav1.ManagedFieldsEntry // room for those of one object
}

func (v *values) read(dec *jsontext.Decoder) (any, error) {
	switch dec.PeekKind() {
	case '{':
		return v.object(dec)
	case '[':
		return v.array(dec)
	}
	raw, err := dec.ReadValue()
	if err != nil {
		return nil, err
	}
	switch raw.Kind() {
	case '"':
		return v.unquote(raw), nil
	case '0':
		if n, err := strconv.ParseInt(string(raw), 10, 64); err == nil {
			return n, nil
		}
		return strconv.ParseFloat(string(raw), 64)
	case 'n':
		return nil, nil
	}
	return raw.Kind() == 't', nil
}

func (v *values) object(dec *jsontext.Decoder) (map[string]any, error) {
	if _, err := dec.ReadToken(); err != nil {
		return nil, err
	}
	object := map[string]any{}
	for dec.PeekKind() != '}' {
		name, err := v.text(dec)
		if err != nil {
			return nil, err
		}
		if object[name], err = v.read(dec); err != nil {
			return nil, err
		}
	}
	_, err := dec.ReadToken()
	return object, err
}

func (v *values) array(dec *jsontext.Decoder) ([]any, error) {
	if _, err := dec.ReadToken(); err != nil {
		return nil, err
	}
	array := []any{}
	for dec.PeekKind() != ']' {
		element, err := v.read(dec)
		if err != nil {
			return nil, err
		}
		array = append(array, element)
	}
	_, err := dec.ReadToken()
	return array, err
}

// text reads a string.
func (v *values) text(dec *jsontext.Decoder) (string, error) {
	raw, err := dec.ReadValue()
	if err != nil {
		return "", err
	}
	if raw.Kind() != '"' {
		return "", fmt.Errorf("%w: found JSON %v where a string should be", ErrMalformed, raw.Kind())
	}
	s, _ := v.unquote(raw).(string)
	return s, nil
}

// unquote returns a string in an interface, so that the box is shared too.
func (v *values) unquote(raw jsontext.Value) any {
	inner := raw[1 : len(raw)-1]
	var slot *any
	if len(inner) <= longestShared {
		if v.recent == nil {
			v.recent = new([512]any)
		}
		slot = &v.recent[maphash.Bytes(seed, inner)%uint64(len(v.recent))]
		if s, ok := (*slot).(string); ok && s == string(inner) {
			return *slot
		}
	}
	if bytes.IndexByte(inner, '\\') >= 0 || !utf8.Valid(inner) {
		// The only error left is invalid UTF-8, which is replaced as in client-go.
		unquoted, _ := jsontext.AppendUnquote(nil, raw)
		return string(unquoted)
	}
	if slot == nil {
		return string(inner)
	}
	*slot = string(inner)
	return *slot
}
