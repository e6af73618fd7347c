package ownership

import (
	"maps"
	"slices"
)

// Standing is how one shard's copies of one cluster count.
type Standing int

const (
	// Ignored copies are kept, but never shown.
	Ignored Standing = iota - 1
	// Ordinary copies count.
	Ordinary
	// Preferred copies beat others of the same priority.
	Preferred
)

// UpdateStandings asks each shard that holds a cluster for its standing, and shows
// the changes of owner that follow.
func (t *Table[T]) UpdateStandings(cluster string) {
	holdings := t.clusters[cluster]
	standings := make([]Standing, len(holdings))
	matters := false
	for n, h := range holdings {
		standings[n] = h.shard.sink.Standing(cluster, h.standing)
		matters = matters || standings[n] != h.standing && (len(holdings) > 1 || min(standings[n], h.standing) == Ignored)
	}

	type shown struct {
		entry *Entry[T]
		by    *holding[T]
	}
	var all []*Entry[T]
	var before map[string]shown
	if matters {
		before = map[string]shown{}
		for _, h := range holdings {
			all = slices.AppendSeq(all, maps.Values(h.entries))
		}
		slices.SortFunc(all, byAppearance)
		for _, e := range all {
			entry, by, _ := t.owner(cluster, e.Key)
			before[e.Key] = shown{entry, by}
		}
	}
	for n, h := range holdings {
		h.standing = standings[n]
	}
	for _, e := range all {
		old, pending := before[e.Key]
		delete(before, e.Key)
		switch entry, by, _ := t.owner(cluster, e.Key); {
		case !pending || entry == old.entry:
		case entry == nil:
			old.by.shard.sink.Show(old.entry.removal())
		default:
			by.shard.sink.Show(entry.update())
		}
	}
}
