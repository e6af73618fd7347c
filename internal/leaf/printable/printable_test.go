package printable

import "testing"

func TestOnlyControlCharactersChange(t *testing.T) {
	for in, want := range map[string]string{
		`plain "quoted" it's a\b größe 幅`: `plain "quoted" it's a\b größe 幅`,
		"a\nb\tc\r":                       `a\nb\tc\r`,
		"\x1b[2J\u009b\u202e":             `\x1b[2J\u009b\u202e`,
		"\x9b":                            "\ufffd",
	} {
		if got := String(in); got != want {
			t.Errorf("String(%q) = %q, want %q", in, got, want)
		}
	}
}
