package wire

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
)

const (
	// maxDepth is the nesting at which the decoder, like client-go's, gives up.
	maxDepth = 10_000
	// skipFactor times the size limit is read to find the end of an object.
	skipFactor = 3
	// An outline has the object, its metadata and its annotations.
	outlineDepth  = 3
	longestString = 1024
)

var errTooDeep = fmt.Errorf("%w: its nesting exceeded max depth of %d levels", ErrTooLarge, maxDepth)

// endlessError is an object past a limit whose end was not found.
type endlessError struct {
	key   string // empty if it is not known
	cause error
	read  int
}

func (e *endlessError) Error() string {
	return fmt.Sprintf("%s: %v, and it does not end within %d bytes", cmp.Or(e.key, "a frame"), e.cause, e.read)
}

func (e *endlessError) Unwrap() error { return e.cause }

// skip passes the object at the mark without the decoder, which has given up on it,
// and names it in f. depth is how many objects and arrays are open around it.
func (r *jsonReader[T]) skip(f *Frame[T], depth int, cause error) error {
	w, budget := &r.window, r.codec.limit*skipFactor
	var o outline
	chunk := w.buf[w.mark-w.base:]
	for left := budget; ; {
		if rest, ended := o.add(chunk); ended {
			f.Err = cause
			return cmp.Or(r.restart(depth, rest), r.identifySkipped(o.json, f))
		}
		switch left -= len(chunk); {
		case left <= 0, errors.Is(w.err, io.EOF):
			_ = r.identifySkipped(o.json, f) // It fails at the cut, and has read what came before.
			if left > 0 {
				cause = fmt.Errorf("%w after %s", io.ErrUnexpectedEOF, cause.Error()) // The next try may pass it.
			}
			return &endlessError{key: f.Key(), cause: cause, read: budget - left}
		case w.err != nil:
			return w.err
		}
		var n int
		chunk = w.buf[:min(cap(w.buf), maxRead, left)]
		n, w.err = w.src.Read(chunk)
		chunk = chunk[:n]
	}
}

// restart makes the decoder go on with rest, as if it had just read a value: a
// member of a frame at depth 1, or an item of a list at depth 2.
func (r *jsonReader[T]) restart(depth int, rest []byte) error {
	opening := [...]string{`null`, `{"":null`, `{"":[null`}[depth]
	w := &r.window
	w.buf, w.base, w.mark, w.next = append([]byte(opening), rest...), 0, 0, 0
	r.dec.Reset(w, lenient)
	for r.dec.InputOffset() < int64(len(opening)) {
		if _, err := r.dec.ReadToken(); err != nil {
			return err
		}
	}
	return nil
}

// outline finds the end of a JSON object, and keeps enough of it to name it. Arrays
// and deep objects become null, and long strings empty.
type outline struct {
	json  []byte
	depth int
	// hiddenBelow is the depth outside the array or object that is being left out, or zero.
	hiddenBelow       int
	inString, escaped bool
	stringStart       int // in json
}

// add takes the next bytes. Once the object has ended, it returns those after it.
func (o *outline) add(chunk []byte) (rest []byte, ended bool) {
	if len(o.json) == 0 {
		chunk = bytes.TrimLeft(chunk, ":, \t\r\n")
	}
	for n, b := range chunk {
		if o.inString {
			o.addToString(b)
			continue
		}
		if o.hiddenBelow == 0 && o.depth > 0 && (b == '[' || b == '{' && o.depth == outlineDepth) {
			o.hiddenBelow, o.json = o.depth, append(o.json, "null"...)
		}
		if o.hiddenBelow == 0 {
			o.json = append(o.json, b)
		}
		switch b {
		case '"':
			o.inString, o.stringStart = true, len(o.json)
		case '{', '[':
			o.depth++
		case '}', ']':
			if o.depth--; o.depth <= 0 {
				return chunk[n+1:], true
			} else if o.depth == o.hiddenBelow {
				o.hiddenBelow = 0
			}
		}
	}
	return nil, false
}

func (o *outline) addToString(b byte) {
	o.inString, o.escaped = o.escaped || b != '"', !o.escaped && b == '\\'
	switch long := len(o.json)-o.stringStart > longestString; {
	case o.hiddenBelow != 0, long && o.inString:
	case long:
		o.json = append(o.json[:o.stringStart], b)
	default:
		o.json = append(o.json, b)
	}
}
