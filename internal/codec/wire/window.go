package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/shardwatch/shardwatch/internal/codec/scan"
)

// ErrTooLarge marks an object that is over the size limit, or nested too deeply.
var ErrTooLarge = errors.New("object too large")

func tooLarge(limit int) error {
	return fmt.Errorf("%w: over the limit of %d bytes", ErrTooLarge, limit)
}

const (
	minRead = 4 << 10
	maxRead = 64 << 10
)

// window buffers a body and keeps the bytes since the last mark. That lets an
// object that failed to decode be read again, and bounds how far any one value
// can run.
type window struct {
	src   io.Reader
	limit int

	buf  []byte
	base int64 // the decoder's offset of buf[0], which is negative if the decoder began later
	mark int64 // the offset of the first byte to keep
	next int   // the index in buf of the first byte not handed out
	err  error // the error that ended src
}

func (w *window) Read(p []byte) (int, error) {
	// The decoder reads only when it lacks input, so all that it took since the
	// mark belongs to one value.
	if w.base+int64(w.next)-w.mark > int64(w.limit)+minRead {
		return 0, tooLarge(w.limit)
	}
	for w.next == len(w.buf) {
		if w.err != nil {
			return 0, w.err
		}
		w.fill()
	}
	n := copy(p, w.buf[w.next:])
	w.next += n
	return n, nil
}

// fill drops what lies before the mark and reads once. The buffer grows while
// reads fill it, so a quiet watch keeps a small one.
func (w *window) fill() {
	kept := w.buf[w.mark-w.base:]
	size := max(cap(w.buf), minRead)
	switch {
	case len(kept) > size/2, len(w.buf) == size && size < maxRead:
		size += min(size, max(w.limit-size+2*maxRead, 0))
	case len(kept) < maxRead/2:
		size = min(size, maxRead)
	}
	if size != cap(w.buf) {
		w.buf = append(make([]byte, 0, size), kept...)
	} else if len(kept) < len(w.buf) {
		w.buf = append(w.buf[:0], kept...)
	}
	w.base, w.next = w.mark, len(w.buf)

	var n int
	n, w.err = w.src.Read(w.buf[w.next:min(size, w.next+maxRead)])
	w.buf = w.buf[:w.next+n]
}

// upTo returns the bytes from the mark to the offset end. They are valid until
// the next Read.
func (w *window) upTo(end int64) []byte {
	return w.buf[w.mark-w.base : end-w.base]
}

// mostScans is how often one frame is searched for an end that has no newline.
const mostScans = 8

// nextFrame reads until a frame has arrived, and returns the bytes that were not handed out. It returns nil
// if it gives up, as at the limit or at the end of the body.
func (w *window) nextFrame() []byte {
	for searched, scans := 0, 0; ; {
		unread := bytes.TrimLeft(w.buf[w.next:], "\n")
		w.next = len(w.buf) - len(unread)
		fresh := unread[searched:]
		if bytes.IndexByte(fresh, '\n') >= 0 {
			return unread // Servers end each frame with one.
		}
		if len(unread) > 0 && (unread[0] != '{' || mayEndFrame(fresh)) {
			if !scan.IsCut(unread) {
				return unread
			}
			scans++
		}
		if w.err != nil || len(unread) > w.limit || scans == mostScans {
			return nil
		}
		searched = max(len(unread)-1, 0)
		w.countFromNext()
		w.fill()
		w.next = 0
	}
}

// mayEndFrame reports whether a closing brace is followed by nothing, or by what can come before or start another frame.
func mayEndFrame(text []byte) bool {
	for {
		_, after, found := bytes.Cut(text, []byte("}"))
		if !found {
			return false
		}
		if len(after) == 0 || after[0] == '{' || after[0] <= ' ' {
			return true
		}
		text = after
	}
}

// countFromNext makes the next byte the mark, and gives it the offset zero, as a new decoder does.
func (w *window) countFromNext() { w.base, w.mark = -int64(w.next), 0 }

// takeBack makes the bytes from an offset on count as not handed out. A decoder reads ahead.
func (w *window) takeBack(offset int64) { w.next = int(offset - w.base) }
