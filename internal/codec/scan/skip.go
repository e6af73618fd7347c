package scan

import (
	"encoding/binary"
	"math/bits"
	"strings"
)

// These functions take the offset at which something starts. They return the offset after it, or else
// that of the first byte that is wrong or missing.

// maxDepth is the deepest nesting that encoding/json accepts.
const maxDepth = 10_000

func skipSpace(text []byte, at int) int {
	for at < len(text) && text[at] <= ' ' && (text[at] == ' ' || text[at] == '\n' || text[at] == '\t' || text[at] == '\r') {
		at++
	}
	return at
}

func has(text []byte, at int, want byte) bool { return at < len(text) && text[at] == want }

// skipValue takes the number of objects and arrays that are open around the value.
func skipValue(text []byte, at, depth int) (end int, ok bool) {
	if at == len(text) {
		return at, false
	}
	switch first := text[at]; first {
	case '"':
		end, _, ok = skipString(text, at)
		return end, ok
	case '{', '[':
		return skipNested(text, at, depth)
	case 't':
		return skipWord(text, at, "true")
	case 'f':
		return skipWord(text, at, "false")
	case 'n':
		return skipWord(text, at, "null")
	}
	return skipNumber(text, at)
}

// skipNested skips an object or an array.
func skipNested(text []byte, at, depth int) (end int, ok bool) {
	if depth == maxDepth {
		return at, false
	}
	closing := text[at] + 2 // Each closing bracket comes two after its opening one.
	if at = skipSpace(text, at+1); has(text, at, closing) {
		return at + 1, true
	}
	for {
		if closing == '}' {
			if !has(text, at, '"') {
				return at, false
			}
			if at, _, ok = skipString(text, at); !ok {
				return at, false
			}
			if at = skipSpace(text, at); !has(text, at, ':') {
				return at, false
			}
			at = skipSpace(text, at+1)
		}
		if at, ok = skipValue(text, at, depth+1); !ok {
			return at, false
		}
		switch at = skipSpace(text, at); {
		case has(text, at, ','):
			at = skipSpace(text, at+1)
		case has(text, at, closing):
			return at + 1, true
		default:
			return at, false
		}
	}
}

// skipString also reports whether the string is plain, which is ASCII with no escapes.
func skipString(text []byte, at int) (end int, isPlain, ok bool) {
	for at, isPlain = at+1, true; at < len(text); {
		if at+8 <= len(text) {
			plain := plainBytes(binary.LittleEndian.Uint64(text[at:]))
			if at += plain; plain == 8 {
				continue
			}
		}
		switch b := text[at]; {
		case b == '"':
			return at + 1, isPlain, true
		case b == '\\':
			if at, ok = skipEscape(text, at); !ok {
				return at, false, false
			}
			isPlain = false
		case b < ' ':
			return at, false, false
		default:
			at, isPlain = at+1, isPlain && b < 0x80
		}
	}
	return at, false, false
}

// plainBytes counts how many of eight bytes come before the first quote, backslash, control character or byte
// above ASCII. Each term sets the high bit of such bytes. A borrow can also set it in later bytes, but in no earlier one.
func plainBytes(word uint64) int {
	const ones = 0x0101010101010101
	special := word | (word - ' '*ones) | ((word ^ '"'*ones) - ones) | ((word ^ '\\'*ones) - ones)
	return bits.TrailingZeros64(special&(0x80*ones)) / 8
}

func hasOneOf(text []byte, at int, set string) bool {
	return at < len(text) && strings.IndexByte(set, text[at]) >= 0
}

func skipEscape(text []byte, at int) (end int, ok bool) {
	switch at++; {
	case has(text, at, '"'), hasOneOf(text, at, `\/bfnrt`):
		return at + 1, true
	case !has(text, at, 'u'):
		return at, false
	}
	for range 4 {
		if at++; !hasOneOf(text, at, "0123456789abcdefABCDEF") {
			return at, false
		}
	}
	return at + 1, true
}

func skipWord(text []byte, at int, word string) (end int, ok bool) {
	for n := range len(word) {
		if !has(text, at+n, word[n]) {
			return at + n, false
		}
	}
	return at + len(word), true
}

func skipNumber(text []byte, at int) (end int, ok bool) {
	if has(text, at, '-') {
		at++
	}
	if has(text, at, '0') {
		at, ok = at+1, true
	} else {
		at, ok = skipDigits(text, at)
	}
	if ok && has(text, at, '.') {
		at, ok = skipDigits(text, at+1)
	}
	if ok && (has(text, at, 'e') || has(text, at, 'E')) {
		if at++; hasOneOf(text, at, "+-") {
			at++
		}
		return skipDigits(text, at)
	}
	return at, ok
}

func skipDigits(text []byte, at int) (end int, ok bool) {
	for end = at; end < len(text) && '0' <= text[end] && text[end] <= '9'; {
		end++
	}
	return end, end > at
}
