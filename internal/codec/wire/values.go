package wire

import (
	"hash/maphash"
	"strconv"

	"github.com/shardwatch/shardwatch/internal/codec/scan"
)

const longestShared = 128

var seed = maphash.MakeSeed()

// values builds untyped JSON. Unlike the library, it keeps whole numbers as int64, which Kubernetes
// requires. Strings that come again soon are allocated once.
type values struct {
	recent *[512]any // each is nil or a string
}

func (v *values) read(c *scan.Cursor) any {
	switch c.Peek() {
	case '{':
		return v.object(c)
	case '[':
		array := []any{}
		for range c.Items() {
			array = append(array, v.read(c))
		}
		return array
	case '"':
		return v.boxed(c.Text())
	case 'n':
		c.Skip()
		return nil
	case 't', 'f':
		return string(c.Skip()) == "true"
	}
	return number(c)
}

func (v *values) object(c *scan.Cursor) map[string]any {
	object := map[string]any{}
	for name := range c.Members() {
		key := v.shared(name)
		object[key] = v.read(c)
	}
	return object
}

func number(c *scan.Cursor) any {
	text := c.Skip()
	if whole, err := strconv.ParseInt(string(text), 10, 64); err == nil {
		return whole
	}
	value, err := strconv.ParseFloat(string(text), 64)
	if err != nil {
		c.Fail()
	}
	return value
}

// shared is for a string that other objects are likely to have too.
func (v *values) shared(text []byte) string {
	s, _ := v.boxed(text).(string)
	return s
}

// boxed returns a string in an interface, so that the box is shared too.
func (v *values) boxed(text []byte) any {
	if len(text) > longestShared {
		return string(text)
	}
	if v.recent == nil {
		v.recent = new([512]any)
	}
	slot := &v.recent[maphash.Bytes(seed, text)%uint64(len(v.recent))]
	if s, ok := (*slot).(string); !ok || s != string(text) {
		*slot = string(text)
	}
	return *slot
}
