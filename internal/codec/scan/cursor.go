// Package scan walks through JSON that is in memory. It accepts the same texts as encoding/json.
//
// Most of a Kubernetes object is parts that a caller only needs the end of. A decoder keeps its state for
// each token in them, and so takes several times as long to pass them.
package scan

import (
	"iter"

	"github.com/go-json-experiment/json/jsontext"
)

// Cursor is a place in a text. After an error the text ends there, so its methods return zero values.
// A caller checks [Cursor.OK] once, when it has read all that it wants.
type Cursor struct {
	text      []byte
	at, depth int
	failed    bool
	unescaped []byte
}

// New returns a cursor at the start of a text.
func New(text []byte) Cursor { return Cursor{text: text} }

// OK reports whether all that was read is valid.
func (c *Cursor) OK() bool { return !c.failed }

// Fail is for a caller that finds a value which it cannot use.
func (c *Cursor) Fail() { c.failed, c.text = true, c.text[:c.at] }

// Offset returns the number of bytes that were read.
func (c *Cursor) Offset() int { return c.at }

// Since returns what was read after an offset.
func (c *Cursor) Since(offset int) []byte { return c.text[offset:c.at] }

// Peek passes white space, and returns the next byte. At the end, that is zero.
func (c *Cursor) Peek() byte {
	c.at = skipSpace(c.text, c.at)
	if c.at < len(c.text) {
		return c.text[c.at]
	}
	return 0
}

func (c *Cursor) take(want byte) (taken bool) {
	if c.Peek() != want {
		return false
	}
	c.at++
	return true
}

// Skip reads any value, and returns its text.
func (c *Cursor) Skip() []byte {
	start := skipSpace(c.text, c.at)
	end, ok := skipValue(c.text, start, c.depth)
	if !ok {
		c.Fail()
		return nil
	}
	c.at = end
	return c.text[start:end:end]
}

// Text reads a string, and returns its content. That is valid until the next string or name is read.
func (c *Cursor) Text() []byte {
	if c.Peek() != '"' {
		c.Fail()
		return nil
	}
	start := c.at
	end, isPlain, ok := skipString(c.text, start)
	if !ok {
		c.Fail()
		return nil
	}
	c.at = end
	if isPlain {
		return c.text[start+1 : end-1]
	}
	// The only error left is invalid UTF-8, which is replaced as in client-go.
	c.unescaped, _ = jsontext.AppendUnquote(c.unescaped[:0], c.text[start:end])
	return c.unescaped
}

// Members reads an object, and yields each name as [Cursor.Text] returns it. The loop's body must read the value.
func (c *Cursor) Members() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for more := c.open('{', '}'); more; more = c.next('}') {
			if !yield(c.name()) {
				return
			}
		}
	}
}

// Items reads an array. The loop's body must read the item.
func (c *Cursor) Items() func(yield func() bool) {
	return func(yield func() bool) {
		for more := c.open('[', ']'); more; more = c.next(']') {
			if !yield() {
				return
			}
		}
	}
}

func (c *Cursor) open(opening, closing byte) (more bool) {
	if !c.take(opening) || c.depth == maxDepth {
		c.Fail()
		return false
	}
	if c.take(closing) {
		return false
	}
	c.depth++
	return true
}

func (c *Cursor) next(closing byte) (more bool) {
	if c.take(',') {
		return true
	}
	c.depth--
	if !c.take(closing) {
		c.Fail()
	}
	return false
}

func (c *Cursor) name() []byte {
	name := c.Text()
	if !c.take(':') {
		c.Fail()
	}
	return name
}

// IsCut reports whether a text ends within its first value, and is valid up to there.
func IsCut(text []byte) bool {
	end, ok := skipValue(text, skipSpace(text, 0), 0)
	return !ok && end == len(text)
}
