package wire_test

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// An oddity writes one member of a JSON object in a way that Go's encoder would
// not. The name and the value are JSON.
type oddity func(r *rand.Rand, name, value string) string

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

var oddities = map[string]oddity{
	"plain": func(_ *rand.Rand, name, value string) string { return name + ":" + value },
	"nulls": func(r *rand.Rand, name, value string) string {
		if value[0] == '[' {
			return name + ":" + pick(r, "null", "[null]", "[]")
		}
		return name + ":null"
	},
	"unknown fields": func(r *rand.Rand, name, value string) string {
		return `"unknown":` + pick(r, value, `"text"`, `{"a":[1,{"b":null}]}`) + "," + name + ":" + value
	},
	"letter case": func(r *rand.Rand, name, value string) string {
		if strings.Contains(name, `\`) {
			return name + ":" + value
		}
		return pick(r, strings.ToUpper(name), strings.ToLower(name), strings.ReplaceAll(name, "_", ""), `"_`+name[1:]) + ":" + value
	},
	"duplicate names": func(r *rand.Rand, name, value string) string {
		other := map[byte]string{'"': `""`, '{': `{"name":"other"}`, '[': "[]", 't': "false", 'f': "true", 'n': "null"}[value[0]]
		if other == "" {
			other = "7"
		}
		values := []string{value, pick(r, value, other, "null")}
		first := r.IntN(2)
		return name + ":" + values[first] + "," + name + ":" + values[1-first]
	},
	"invalid UTF-8": func(r *rand.Rand, name, value string) string {
		bad := pick(r, "\xff", "\xe2\x82", "\xed\xa0\x80", "\xc0\xaf", `\ud800`, `\udc00\ud800`, `\ud83dx`, `\u0000`)
		if value[0] == '"' {
			return name + `:"` + bad + value[1:]
		}
		return `"` + bad + name[1:] + ":" + value
	},
	"escapes and space": func(r *rand.Rand, name, value string) string {
		space := func() string { return pick(r, "", " ", "\n\t", "\r\n") }
		// client-go refuses a time.Time that has escapes, and we read it.
		if name != `"plain"` {
			value = escape(value)
		}
		return space() + escape(name) + space() + ":" + space() + value + space()
	},
	"numbers": func(r *rand.Rand, name, value string) string {
		if strings.ContainsAny(value[:1], "-0123456789") {
			value = pick(r, "0", "-0", "-0.0", "1.0", "1e3", "1E+2", "0.1", "1e-400", "1e39", "1e400", "-1", "128", "2147483648",
				"9007199254740993", "9223372036854775807", "9223372036854775808", "-9223372036854775808",
				"-9223372036854775809", "18446744073709551615", "18446744073709551616")
		}
		return name + ":" + value
	},
	"formats": func(r *rand.Rand, name, value string) string {
		switch {
		case value[0] != '"':
		case strings.HasSuffix(value, `Z"`):
			value = `"` + pick(r, "", "null", "0001-01-01T00:00:00Z", "2026-02-03T04:05:06+05:30", "2026-02-03T04:05:06.123456789Z",
				"2026-02-03T04:05:06.000001-00:00", "2026-02-03T4:05:06Z", "2026-02-03T04:05:06,5Z", "2026-02-03t04:05:06z",
				"2026-02-30T04:05:06Z", "2026-02-03T04:05:06+24:00", "2026-02-03") + `"`
		default:
			value = `"` + pick(r, "", "YQ==", "YQ", `YW\nJj`, "YR==", "-_-_", "1.50Gi", " 1", "+1", "01", "1e3", "90m", "true", "null") + `"`
		}
		return name + ":" + value
	},
	"wrong types": func(r *rand.Rand, name, _ string) string {
		return name + ":" + pick(r, `"1"`, "1", "true", "{}", `{"a":{"b":[]}}`, "[]", "[1]", "[1,2,3]", `["a"]`, "[[{}]]")
	},
}

// escape writes each character of a JSON string as \uXXXX.
func escape(value string) string {
	var text string
	if value[0] != '"' || json.Unmarshal([]byte(value), &text) != nil {
		return value
	}
	var escaped strings.Builder
	for _, unit := range utf16.Encode([]rune(text)) {
		fmt.Fprintf(&escaped, `\u%04x`, unit)
	}
	return `"` + escaped.String() + `"`
}

// identifying has the members that say which object this is. A server always
// gets them right, and no frame can be made without them.
var identifying = []string{
	"/kind", "/apiVersion", "/metadata", "/metadata/name", "/metadata/namespace", "/metadata/uid",
	"/metadata/resourceVersion", "/metadata/annotations", "/metadata/annotations/kcp.io/cluster",
}

// rewrite shuffles the members of each object, and writes about three with odd.
func rewrite(r *rand.Rand, odd oddity, document []byte) []byte {
	dec, members := jsontext.NewDecoder(bytes.NewReader(document)), bytes.Count(document, []byte(`":`))
	var read func(path string) string
	read = func(path string) string {
		switch dec.PeekKind() {
		case '{':
			var parts []string
			for must(dec.ReadToken()); dec.PeekKind() != '}'; {
				name := read("")
				inner := path + "/" + strings.Trim(name, `"`)
				if value := read(inner); r.IntN(members) < 3 && !slices.Contains(identifying, inner) {
					parts = append(parts, odd(r, name, value))
				} else {
					parts = append(parts, name+":"+value)
				}
			}
			must(dec.ReadToken())
			r.Shuffle(len(parts), func(i, j int) { parts[i], parts[j] = parts[j], parts[i] })
			return "{" + strings.Join(parts, ",") + "}"
		case '[':
			var parts []string
			for must(dec.ReadToken()); dec.PeekKind() != ']'; {
				parts = append(parts, read(path+"/*"))
			}
			must(dec.ReadToken())
			return "[" + strings.Join(parts, ",") + "]"
		}
		return string(must(dec.ReadValue()))
	}
	return []byte(read(""))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// pieces hands out a body in reads of the sizes that next gives.
type pieces struct {
	rest []byte
	next func() int
}

func (p *pieces) Read(buf []byte) (int, error) {
	if len(p.rest) == 0 {
		return 0, io.EOF
	}
	n := copy(buf, p.rest[:min(len(p.rest), p.next())])
	p.rest = p.rest[n:]
	return n, nil
}

func randomPieces(r *rand.Rand, body []byte) io.Reader {
	return &pieces{body, func() int { return 1 + r.IntN(1<<r.IntN(16)) }}
}
