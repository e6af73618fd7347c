// Package printable keeps text from servers and users from acting on a
// terminal or breaking a line of output.
package printable

import (
	"strconv"
	"strings"
)

// String returns s with each control or invisible character written as its Go
// escape, such as \n or \x1b, and each invalid byte as U+FFFD.
func String(s string) string {
	var b strings.Builder
	for _, r := range s {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// Error returns err with its text escaped as by [String], or nil for nil.
func Error(err error) error {
	if err == nil {
		return nil
	}
	return escaped{err}
}

type escaped struct{ error }

func (e escaped) Error() string { return String(e.error.Error()) }
func (e escaped) Unwrap() error { return e.error }
