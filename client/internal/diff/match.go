package diff

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
)

// This file tells which item of a list has become which.

// isNew is the origin of an item that was not there before.
const isNew = -1

// identifiers are the fields by which Kubernetes APIs tell the items of a list apart, the strongest first.
var identifiers = []string{"uid", "id", "name", "key", "type"}

// mostComparisons bounds the search for similar items. Beyond it, an item is compared only with the one that had its place.
const mostComparisons = 10_000

// match returns, for each item of after, its index in before.
func match(before, after []value) (origins []int) {
	m := &matcher{before: before, after: after, origins: slices.Repeat([]int{isNew}, len(after)), taken: make([]bool, len(before))}
	m.matchEqual()
	for n, name := range identifiers {
		m.matchBy(name, identifiers[:n])
	}
	m.matchSimilar()
	return m.origins
}

type matcher struct {
	before, after []value
	origins       []int
	taken         []bool
}

func (m *matcher) pair(index, origin int) { m.origins[index], m.taken[origin] = origin, true }

// matchEqual lets the items that are still in their places come first.
func (m *matcher) matchEqual() {
	free := map[string][]int{}
	for origin, item := range m.before {
		if len(m.before) == len(m.after) && bytes.Equal(item, m.after[origin]) {
			m.pair(origin, origin)
		} else {
			free[string(item)] = append(free[string(item)], origin)
		}
	}
	for index, item := range m.after {
		if candidates := free[string(item)]; m.origins[index] == isNew && len(candidates) > 0 {
			m.pair(index, candidates[0])
			free[string(item)] = candidates[1:]
		}
	}
}

// unmatched returns the fields of the objects and lists that have no partner yet, by their places.
func (m *matcher) unmatched() (before, after map[int]object) {
	before, after = map[int]object{}, map[int]object{}
	for origin, item := range m.before {
		if !m.taken[origin] && hasParts(item) {
			before[origin] = asObject(item)
		}
	}
	for index, item := range m.after {
		if m.origins[index] == isNew && hasParts(item) {
			after[index] = asObject(item)
		}
	}
	return before, after
}

// matchBy pairs two items that have the same value in a field, if no other has it, and no stronger identifier differs.
func (m *matcher) matchBy(field string, stronger []string) {
	byValue := func(items map[int]object) map[string][]int {
		places := map[string][]int{}
		for place, fields := range items {
			if !isZero(fields[field]) {
				places[string(fields[field])] = append(places[string(fields[field])], place)
			}
		}
		return places
	}
	before, after := m.unmatched()
	origins := byValue(before)
	for text, indexes := range byValue(after) {
		if len(indexes) == 1 && len(origins[text]) == 1 && !differIn(stronger, before[origins[text][0]], after[indexes[0]]) {
			m.pair(indexes[0], origins[text][0])
		}
	}
}

// matchSimilar pairs the items that share the most fields. One that shares none is new, unless it has
// kept its place and only one field has changed.
func (m *matcher) matchSimilar() {
	before, after := m.unmatched()
	origins, indexes := slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(after))
	type candidate struct{ index, origin, shared int }
	var candidates []candidate
	for _, index := range indexes {
		compared := origins
		if len(indexes)*len(origins) > mostComparisons {
			compared = []int{index}
		}
		for _, origin := range compared {
			if shared := sharedFields(before[origin], after[index]); shared > 0 && !differIn(identifiers, before[origin], after[index]) {
				candidates = append(candidates, candidate{index, origin, shared})
			}
		}
	}
	distance := func(c candidate) int { return max(c.index-c.origin, c.origin-c.index) }
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Or(b.shared-a.shared, distance(a)-distance(b)) })
	for _, c := range candidates {
		if m.origins[c.index] == isNew && !m.taken[c.origin] {
			m.pair(c.index, c.origin)
		}
	}
	for _, index := range indexes {
		was, keptPlace := before[index]
		isFree := keptPlace && m.origins[index] == isNew && !m.taken[index]
		if isFree && len(changedFields(was, after[index])) <= 1 && !differIn(identifiers, was, after[index]) {
			m.pair(index, index)
		}
	}
}

// differIn reports whether two items both have one of some fields, with different values.
func differIn(fields []string, a, b object) bool {
	return slices.ContainsFunc(fields, func(name string) bool {
		return !isZero(a[name]) && !isZero(b[name]) && !bytes.Equal(a[name], b[name])
	})
}

func sharedFields(a, b object) (count int) {
	for name, field := range a {
		if bytes.Equal(field, b[name]) && !isZero(field) {
			count++
		}
	}
	return count
}
