package wire

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
)

// jsonReader reads the frames and objects of one JSON body.
type jsonReader[T Object] struct {
	codec  *Codec[T]
	window window
	dec    *jsontext.Decoder
	values values
	kind   string // the last kind that was found to fit
	// raw is nil unless the codec is of *Raw. hasKind is about its present object.
	raw     *Raw
	hasKind bool
}

func (c *Codec[T]) newJSONReader(body io.Reader) *jsonReader[T] {
	r := &jsonReader[T]{codec: c, window: window{src: body, limit: c.limit}}
	r.dec = jsontext.NewDecoder(&r.window, r.values.options())
	if c.raw {
		r.raw = new(Raw)
	}
	return r
}

// mark starts a new value, for the size limit and for reading it again.
func (r *jsonReader[T]) mark() { r.window.mark = r.dec.InputOffset() }

// explain turns the decoder's error into its cause.
func (r *jsonReader[T]) explain(err error) error {
	if cause := r.window.err; cause != nil && errors.Is(err, cause) {
		return cause
	}
	if endless, ok := errors.AsType[*endlessError](err); ok {
		return endless
	}
	if errors.Is(err, ErrTooLarge) {
		return tooLarge(r.codec.limit)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return io.ErrUnexpectedEOF
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		// Its own text has the whole path, which can be thousands of levels deep.
		return fmt.Errorf("%w: not valid JSON: %w", ErrMalformed, syntax.Err)
	}
	if _, ok := errors.AsType[*json.SemanticError](err); ok {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return err
}

// expect reads a token of one kind.
func expect(dec *jsontext.Decoder, want jsontext.Kind) (jsontext.Token, error) {
	token, err := dec.ReadToken()
	if err == nil && token.Kind() != want {
		err = fmt.Errorf("%w: found JSON %v where %v should be", ErrMalformed, token.Kind(), want)
	}
	return token, err
}

// members reads an object, and calls read to consume each member's value. The
// name is in its quotes, and valid until then.
func members(dec *jsontext.Decoder, read func(name jsontext.Value) error) error {
	_, err := expect(dec, '{')
	for err == nil && dec.PeekKind() != '}' {
		var name jsontext.Value
		if name, err = dec.ReadValue(); err == nil {
			err = read(name)
		}
	}
	if err == nil {
		_, err = dec.ReadToken()
	}
	return err
}

// members gives read each name as a string.
func (r *jsonReader[T]) members(read func(name string) error) error {
	return members(r.dec, func(quoted jsontext.Value) error {
		name, _ := r.values.unquote(quoted).(string)
		return read(name)
	})
}

func (r *jsonReader[T]) frame(f *Frame[T]) error {
	r.mark()
	var early []byte // the object, if it came before the type
	err := r.members(func(name string) error {
		switch {
		case name == "type":
			eventType, err := r.values.text(r.dec)
			f.Type = watch.EventType(eventType)
			return err
		case name != "object":
			return r.dec.SkipValue()
		case f.Type == "":
			raw, err := r.consume(f, r.dec.SkipValue)
			early = bytes.Clone(raw)
			return err
		}
		return r.payload(f)
	})
	if err != nil {
		return r.explain(err)
	}
	if early != nil {
		again := r.codec.newJSONReader(bytes.NewReader(early))
		return again.explain(again.payload(f))
	}
	return nil
}

func (r *jsonReader[T]) payload(f *Frame[T]) error {
	switch f.Type {
	case watch.Error:
		failure := new(apierrors.StatusError)
		if err := json.UnmarshalDecode(r.dec, &failure.ErrStatus); err != nil {
			return err
		}
		return failure
	case watch.Bookmark:
		var bookmark metav1.PartialObjectMetadata
		if err := json.UnmarshalDecode(r.dec, &bookmark); err != nil {
			return err
		}
		f.Version, f.End = bookmark.ResourceVersion, isEnd(bookmark.Annotations)
		return r.fits(bookmark.Kind)
	}
	return r.object(f)
}

func (r *jsonReader[T]) fits(kind string) error {
	if kind == r.kind {
		return nil
	}
	r.kind = kind
	return r.codec.fits(kind)
}

// consume reads past the next value, which read does as far as it can, and returns
// its bytes. They are valid until the next read. For an object that is past a limit
// it returns none, and sets f.Meta and f.Err. Its error ends the body.
func (r *jsonReader[T]) consume(f *Frame[T], read func() error) ([]byte, error) {
	r.mark()
	depth := r.dec.StackDepth()
	_, before := r.dec.StackIndex(depth)
	// Skip the rest of a failed object. A broken body fails here a second time.
	for failed := read(); failed != nil; {
		if r.dec.StackDepth() < depth {
			return nil, failed // There was no value, only the end of what is around it.
		}
		if _, read := r.dec.StackIndex(depth); read > before && r.dec.StackDepth() == depth {
			break
		}
		switch _, err := r.dec.ReadToken(); {
		case err == nil:
		case errors.Is(err, ErrTooLarge):
			return nil, r.skip(f, depth, tooLarge(r.codec.limit))
		case r.dec.StackDepth() >= maxDepth:
			return nil, r.skip(f, depth, errTooDeep)
		default:
			return nil, err
		}
	}
	raw := bytes.TrimLeft(r.window.upTo(r.dec.InputOffset()), ":, \t\r\n")
	r.mark() // What follows does not count towards this value's size.
	if len(raw) > r.codec.limit {
		f.Err = tooLarge(r.codec.limit)
		return nil, r.identify(raw, f)
	}
	return raw, nil
}

// object decodes the next value into f. Its error ends the body; an object
// that merely does not decode sets f.Err.
func (r *jsonReader[T]) object(f *Frame[T]) error {
	if r.raw != nil {
		return r.keep(f)
	}
	obj := r.codec.New()
	var failed error
	raw, err := r.consume(f, func() error {
		failed = r.values.decode(r.dec, obj)
		return failed
	})
	if raw == nil {
		return err
	}
	if failed != nil {
		if obj, f.Err = r.codec.decodeAsClientGo(raw); f.Err != nil {
			return r.identify(raw, f)
		}
	}
	f.Object, f.Meta, f.Checksum = obj, metaOf(obj), checksum(raw)
	return r.fits(takeKind(obj))
}

// decodeAsClientGo has the last word, as the streaming decoder is stricter about struct
// tags, durations and more.
func (c *Codec[T]) decodeAsClientGo(text []byte) (T, error) {
	obj := c.New()
	return obj, utiljson.Unmarshal(bytes.Clone(text), obj)
}

func (v *values) decode(dec *jsontext.Decoder, obj runtime.Object) error {
	u, ok := obj.(*unstructured.Unstructured)
	if !ok {
		return json.UnmarshalDecode(dec, obj)
	}
	value, err := v.read(dec)
	u.Object, _ = value.(map[string]any)
	return err
}

// identify finds the key and version of an object that did not decode.
func (r *jsonReader[T]) identify(raw []byte, f *Frame[T]) error {
	var head struct {
		Kind     string `json:"kind"`
		Metadata struct {
			Namespace   string    `json:"namespace"`
			Name        string    `json:"name"`
			UID         types.UID `json:"uid"`
			Version     string    `json:"resourceVersion"`
			Annotations struct {
				Cluster string `json:"kcp.io/cluster"`
			} `json:"annotations"`
		} `json:"metadata"`
	}
	err := json.Unmarshal(raw, &head, lenient)
	m := head.Metadata
	f.Meta = Meta{Cluster: m.Annotations.Cluster, Namespace: m.Namespace, Name: m.Name, UID: m.UID, Version: m.Version}
	return cmp.Or(err, r.fits(head.Kind))
}
