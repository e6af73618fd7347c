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

// rank is all that decides between two shards' copies, but for their age.
type rank struct {
	standing Standing
	priority int
}

// UpdateStandings asks each shard that holds a cluster for its standing and priority,
// and shows the changes of owner that follow.
func (t *Table[T]) UpdateStandings(cluster string) {
	if c := t.find(cluster); c != nil {
		c.updateStandings()
	}
}

func (c *cluster[T]) updateStandings() {
	holdings := c.holdings
	ranks := make([]rank, len(holdings))
	matters := false
	for n, h := range holdings {
		ranks[n] = rank{h.shard.sink.Standing(c.name, h.standing), h.shard.sink.Priority()}
		matters = matters || len(holdings) > 1 && ranks[n] != h.rank || (ranks[n].standing == Ignored) != (h.standing == Ignored)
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
			all = slices.AppendSeq(all, maps.Values(h.entries.M))
		}
		slices.SortFunc(all, byAppearance)
		for _, e := range all {
			entry, by, _ := c.owner(e.Key)
			before[e.Key] = shown{entry, by}
		}
	}
	for n, h := range holdings {
		h.rank = ranks[n]
	}
	for _, e := range all {
		old, pending := before[e.Key]
		delete(before, e.Key)
		switch entry, by, _ := c.owner(e.Key); {
		case !pending || entry == old.entry:
		case entry == nil:
			old.by.shard.sink.Show(old.entry.removal(""))
		default:
			by.shard.sink.Show(entry.update())
		}
	}
}
