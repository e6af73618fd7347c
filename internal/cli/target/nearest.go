package target

import (
	"cmp"
	"slices"
	"strings"
)

// Nearest returns the choice that takes the fewest changed letters to reach, or "" if each
// needs more than half of its letters changed. The parent that two paths share does not count.
func Nearest(typed string, choices []string) string {
	choices = slices.DeleteFunc(slices.Clone(choices), func(choice string) bool {
		a, b := withoutSharedParent(typed, choice)
		return 2*distance(a, b) > max(len(a), len(b))
	})
	if len(choices) == 0 {
		return ""
	}
	return slices.MinFunc(choices, func(a, b string) int { return cmp.Compare(distance(typed, a), distance(typed, b)) })
}

func withoutSharedParent(a, b string) (string, string) {
	if first, rest, isPath := strings.Cut(a, ":"); isPath && strings.HasPrefix(b, first+":") {
		return withoutSharedParent(rest, b[len(first)+1:])
	}
	return a, b
}

func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
