package diff

import (
	"bytes"
	"slices"
)

// This file tells which item of a list has become which.

// isNew is the origin of an item that was not there before.
const isNew = -1

// identifiers are the fields by which Kubernetes APIs tell the items of a list apart. The first that an item has counts.
var identifiers = []string{"uid", "name", "type", "key", "id"}

// mostComparisons bounds the search for similar items. Beyond it, they are matched in order.
const mostComparisons = 10_000

// match returns, for each item of after, its index in before.
func match(before, after []value) (origins []int) {
	m := &matcher{before: before, after: after, origins: slices.Repeat([]int{isNew}, len(after)), taken: make([]bool, len(before))}
	m.matchBy(func(item value) string { return string(item) })
	m.matchBy(identifier)
	m.matchSimilar()
	return m.origins
}

// identifier is empty for an item that has none.
func identifier(item value) string {
	fields := asObject(item)
	for _, name := range identifiers {
		if !isZero(fields[name]) {
			return name + string(fields[name])
		}
	}
	return ""
}

type matcher struct {
	before, after []value
	origins       []int
	taken         []bool
}

func (m *matcher) pair(index, origin int) { m.origins[index], m.taken[origin] = origin, true }

// matchBy pairs the items that have the same text. Those that are still in their places come first.
func (m *matcher) matchBy(textOf func(value) string) {
	texts, free := make([]string, len(m.after)), map[string][]int{}
	for index, item := range m.after {
		if m.origins[index] == isNew {
			texts[index] = textOf(item)
		}
	}
	for origin, item := range m.before {
		if m.taken[origin] {
			continue
		}
		switch text := textOf(item); {
		case text == "":
		case len(m.before) == len(m.after) && texts[origin] == text:
			m.pair(origin, origin)
		default:
			free[text] = append(free[text], origin)
		}
	}
	for index, text := range texts {
		if candidates := free[text]; m.origins[index] == isNew && len(candidates) > 0 {
			m.pair(index, candidates[0])
			free[text] = candidates[1:]
		}
	}
}

// matchSimilar is for the items that have no identifier. If as many are left on both sides, each was changed.
// Otherwise an item has to share a field with its origin.
func (m *matcher) matchSimilar() {
	var indexes, origins []int
	for index, item := range m.after {
		if m.origins[index] == isNew && hasParts(item) && identifier(item) == "" {
			indexes = append(indexes, index)
		}
	}
	for origin, item := range m.before {
		if !m.taken[origin] && hasParts(item) && identifier(item) == "" {
			origins = append(origins, origin)
		}
	}
	if len(indexes)*len(origins) <= mostComparisons {
		type candidate struct{ index, origin, shared int }
		var candidates []candidate
		for _, index := range indexes {
			for _, origin := range origins {
				candidates = append(candidates, candidate{index, origin, sharedFields(m.before[origin], m.after[index])})
			}
		}
		slices.SortStableFunc(candidates, func(a, b candidate) int { return b.shared - a.shared })
		for _, c := range candidates {
			if c.shared > 0 && m.origins[c.index] == isNew && !m.taken[c.origin] {
				m.pair(c.index, c.origin)
			}
		}
	}
	indexes = slices.DeleteFunc(indexes, func(index int) bool { return m.origins[index] != isNew })
	origins = slices.DeleteFunc(origins, func(origin int) bool { return m.taken[origin] })
	if len(indexes) == len(origins) {
		for n, index := range indexes {
			m.pair(index, origins[n])
		}
	}
}

func sharedFields(a, b value) (count int) {
	others := asObject(b)
	for name, field := range asObject(a) {
		if bytes.Equal(field, others[name]) && !isZero(field) {
			count++
		}
	}
	return count
}
