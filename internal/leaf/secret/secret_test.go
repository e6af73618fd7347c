package secret

import "testing"

func TestASecretIsHiddenWholeAndInLongParts(t *testing.T) {
	const token = "abcdefgh.ijklmnop/qrstuvwxyz0123"
	for text, want := range map[string]string{
		"bad " + token + "!":                      "bad ********************************!",
		"cut: " + token[:14] + "...":              "cut: **************...",
		`abcdefgh.ijklmnop\/qrstuvwxyz0123`:       `*****************\***************`,
		"short-pw and abcdefgh, which is a word.": "******** and abcdefgh, which is a word.",
	} {
		if got := Hide(text, token, "short-pw", ""); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}
