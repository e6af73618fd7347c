package terminal

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"
)

func TestYAMLKeepsEveryStringAndPrintsNothingInvisible(t *testing.T) {
	pieces := []string{"a", " ", "\n", "\t", "\r", "'", `"`, `\`, ": ", "#", "- ", "yes", "1", "1e3", "~", "<<", "=", "é", "😀",
		"\x00", "\x1b", "\x7f", "\u0085", "\u00a0", "\u200b", "\u2028", "\u202e", "\ufeff", "\U000e0001"}
	random := rand.New(rand.NewPCG(1, 2))
	word := func() (text string) {
		for range random.IntN(5) {
			text += pieces[random.IntN(len(pieces))]
		}
		return text
	}
	for range 5000 {
		want := map[string][]map[string]string{"items": {{"k" + word(): word()}}}
		var out strings.Builder
		if err := WriteYAML(&out, want); err != nil {
			t.Fatalf("%q: %v", want, err)
		}
		var got map[string][]map[string]string
		err := yaml.Unmarshal([]byte(out.String()), &got)
		isInvisible := func(r rune) bool { return !strconv.IsPrint(r) && r != '\n' && r != '\t' }
		if err != nil || !cmp.Equal(want, got) || strings.ContainsFunc(out.String(), isInvisible) {
			t.Fatalf("%q is written as %q, and read as %q: %v", want, out.String(), got, err)
		}
	}
}
