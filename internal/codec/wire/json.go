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
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/shardwatch/shardwatch/internal/codec/scan"
)

// jsonReader reads the frames and objects of one JSON body.
//
// A usual frame that has arrived whole is read straight from the window. For all else, the library's
// decoder finds where each object ends, within the limits, and says what is wrong with a body.
type jsonReader[T Object] struct {
	codec  *Codec[T]
	window window
	dec    *jsontext.Decoder
	quick  *decoder
	kind   string // the last kind that was found to fit
	// raw is nil unless the codec is of *Raw. hasKind is about the present object.
	raw     *Raw
	hasKind bool
}

func (c *Codec[T]) newJSONReader(body io.Reader) *jsonReader[T] {
	r := &jsonReader[T]{codec: c, window: window{src: body, limit: c.limit}, quick: newDecoder()}
	r.dec = jsontext.NewDecoder(&r.window, lenient)
	if c.raw {
		r.raw = new(Raw)
	}
	return r
}

// mark starts a new value, for the size limit and for reading it again.
func (r *jsonReader[T]) mark() { r.window.mark = r.dec.InputOffset() }

// explain turns the decoder's error into its cause.
func (r *jsonReader[T]) explain(err error) error {
	if err == nil {
		return nil
	}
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
func (r *jsonReader[T]) expect(want jsontext.Kind) (jsontext.Token, error) {
	token, err := r.dec.ReadToken()
	if err == nil && token.Kind() != want {
		err = fmt.Errorf("%w: found JSON %v where %v should be", ErrMalformed, token.Kind(), want)
	}
	return token, err
}

// text reads a string.
func (r *jsonReader[T]) text() (string, error) {
	token, err := r.expect('"')
	if err != nil {
		return "", err
	}
	return token.String(), nil
}

// members reads an object, and calls read to consume each member's value.
func (r *jsonReader[T]) members(read func(name string) error) error {
	_, err := r.expect('{')
	for err == nil && r.dec.PeekKind() != '}' {
		var name string
		if name, err = r.text(); err == nil {
			err = read(name)
		}
	}
	if err == nil {
		_, err = r.dec.ReadToken()
	}
	return err
}

func (r *jsonReader[T]) frame(f *Frame[T]) error {
	c := scan.New(r.window.nextFrame())
	kind, err := r.usualFrame(&c, f)
	if c.OK() {
		r.window.next += c.Offset()
		return r.explain(cmp.Or(err, r.fits(kind)))
	}
	*f = Frame[T]{}
	r.window.countFromNext()
	r.dec.Reset(&r.window, lenient)
	err = r.anyFrame(f)
	r.window.takeBack(r.dec.InputOffset())
	return err
}

// usualFrame makes c fail unless the frame is a whole change, with its type and then its object.
func (r *jsonReader[T]) usualFrame(c *scan.Cursor, f *Frame[T]) (kind string, err error) {
	count := 0
	for name := range c.Members() {
		count++
		switch {
		case count == 1 && string(name) == "type":
			f.Type = watch.EventType(r.quick.shared(c.Text()))
		case count == 2 && string(name) == "object" && f.isChange():
			kind, err = r.wholeObject(c, f)
		default:
			c.Fail()
		}
	}
	if count != 2 {
		c.Fail()
	}
	return kind, err
}

// wholeObject reads an object into f. It makes c fail if that is cut, is not valid JSON, or is past a limit.
func (r *jsonReader[T]) wholeObject(c *scan.Cursor, f *Frame[T]) (kind string, err error) {
	c.Peek()
	start := *c
	kind = r.usualObject(c, f)
	isUsual := c.OK()
	if !isUsual {
		*c, *f = start, Frame[T]{Type: f.Type}
		c.Skip()
	}
	text := c.Since(start.Offset())
	if len(text) > r.codec.limit {
		c.Fail()
	}
	if isUsual || !c.OK() {
		return kind, nil
	}
	return r.unusualObject(text, f)
}

// usualObject reads an object into f in the quick way, or makes c fail.
func (r *jsonReader[T]) usualObject(c *scan.Cursor, f *Frame[T]) (kind string) {
	start := c.Offset()
	if r.raw != nil {
		kind = r.scanRaw(c, &f.Meta)
		if c.OK() {
			r.keep(c.Since(start), f)
		}
		return kind
	}
	obj := r.codec.New()
	r.quick.decode(c, obj, r.codec.hasMeta)
	if !c.OK() {
		return ""
	}
	return f.setObject(obj, c.Since(start))
}

func (r *jsonReader[T]) anyFrame(f *Frame[T]) error {
	var early []byte // the object, if it came before the type
	err := r.members(func(name string) error {
		switch {
		case name == "type":
			eventType, err := r.text()
			f.Type = watch.EventType(eventType)
			return err
		case name != "object":
			return r.dec.SkipValue()
		case f.Type == "":
			raw, err := r.consume(f)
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

// consume reads past the next value, and returns
// its bytes. They are valid until the next read. For an object that is past a limit
// it returns none, and sets f.Meta and f.Err. Its error ends the body.
func (r *jsonReader[T]) consume(f *Frame[T]) ([]byte, error) {
	r.mark()
	depth := r.dec.StackDepth()
	_, before := r.dec.StackIndex(depth)
	// After a failure, go on token by token to find its cause.
	for _, failed := r.dec.ReadValue(); failed != nil; {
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
		return nil, r.identifySkipped(raw, f)
	}
	return raw, nil
}

// object decodes the next value into f. Its error ends the body; an object
// that merely does not decode sets f.Err.
func (r *jsonReader[T]) object(f *Frame[T]) error {
	text, err := r.consume(f)
	if text == nil {
		return err
	}
	c := scan.New(text)
	kind, err := r.wholeObject(&c, f)
	r.hasKind = kind != ""
	return cmp.Or(err, r.fits(kind))
}

func (r *jsonReader[T]) unusualObject(text []byte, f *Frame[T]) (kind string, _ error) {
	if r.raw != nil {
		return r.keepUnusual(text, f)
	}
	obj, err := r.codec.decodeAsClientGo(text)
	if err != nil {
		f.Err = err
		return identify(text, &f.Meta)
	}
	return f.setObject(obj, text), nil
}

// identifySkipped is for an object that is past a limit.
func (r *jsonReader[T]) identifySkipped(text []byte, f *Frame[T]) error {
	kind, err := identify(text, &f.Meta)
	return cmp.Or(err, r.fits(kind))
}

// identify finds the key and version of an object that did not decode.
func identify(text []byte, meta *Meta) (kind string, _ error) {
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
	err := json.Unmarshal(text, &head, lenient)
	m := head.Metadata
	*meta = Meta{Cluster: m.Annotations.Cluster, Namespace: m.Namespace, Name: m.Name, UID: m.UID, Version: m.Version}
	return head.Kind, err
}
