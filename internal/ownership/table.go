// Package ownership decides which shard's copy of each key is shown.
//
// The highest priority wins, then a shard that is preferred for the key's cluster,
// and then the shard where the key appeared last. A change of owner is an update,
// and a key is removed only when no shard that counts holds it. Versions are
// compared only for equality, and only within a shard.
//
// Calls on one Table and its shards must not overlap, except where a method
// says otherwise.
package ownership

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/keys"
)

// Entry is one shard's copy of one object.
type Entry[T any] struct {
	Key     string
	UID     types.UID
	Version string
	Object  T

	appeared uint64 // the table's clock when this UID came to this shard
	listed   uint64 // the last snapshot that had it
}

// Change is a change to what is shown.
type Change[T any] struct {
	Key    string
	UID    types.UID
	Object T
	// Removed says that no shard holds the key now. Object is its last state.
	Removed bool
	// Inferred says that no shard reported the removal, so Object may be old.
	Inferred bool
}

// Sink hears what the calls on one shard lead to.
type Sink[T any] interface {
	Show(Change[T])
	// Entered is called before the shard's first object in a cluster is shown.
	Entered(cluster string)
	// Vacated is called after its last one is gone.
	Vacated(cluster string)
	// Standing says how the shard's copies of a cluster count now.
	Standing(cluster string, before Standing) Standing
	// IgnoredChange is called when a copy changes that does not count.
	IgnoredChange(cluster string)
}

// Table holds the shards of one informer. Its zero value is ready.
type Table[T any] struct {
	// Filing by cluster keeps each step independent of the number of shards, as
	// a cluster is on one shard, or briefly on two.
	clusters map[string][]*holding[T]
	clock    uint64
}

// holding is what one shard holds of one cluster.
type holding[T any] struct {
	shard    *Shard[T]
	cluster  string
	standing Standing
	entries  map[string]*Entry[T]
}

// Shard is one shard's part of a Table.
type Shard[T any] struct {
	table    *Table[T]
	sink     Sink[T]
	priority int
	holdings map[string]*holding[T]
	count    int
}

// Join adds a shard that holds nothing yet. An empty shard needs no removal.
func (t *Table[T]) Join(sink Sink[T]) *Shard[T] {
	if t.clusters == nil {
		t.clusters = map[string][]*holding[T]{}
	}
	return &Shard[T]{table: t, sink: sink, holdings: map[string]*holding[T]{}}
}

// Owner returns the entry shown for a key, or nil.
func (t *Table[T]) Owner(key string) *Entry[T] {
	entry, _, _ := t.owner(keys.Cluster(key), key)
	return entry
}

func (t *Table[T]) owner(cluster, key string) (best *Entry[T], owner *holding[T], copies int) {
	for _, h := range t.clusters[cluster] {
		e := h.entries[key]
		if e == nil || h.standing == Ignored {
			continue
		}
		copies++
		if best == nil || cmp.Or(cmp.Compare(h.shard.priority, owner.shard.priority), cmp.Compare(h.standing, owner.standing), cmp.Compare(e.appeared, best.appeared)) > 0 {
			best, owner = e, h
		}
	}
	return best, owner, copies
}

// Len returns how many objects the shard holds, shown or not.
func (s *Shard[T]) Len() int { return s.count }

// Get returns the shard's entry for a key, or nil. The goroutine that changes
// this shard may call it, and Len and Clusters, during calls on other shards.
func (s *Shard[T]) Get(key string) *Entry[T] {
	if h := s.holdings[keys.Cluster(key)]; h != nil {
		return h.entries[key]
	}
	return nil
}

// Clusters returns the clusters in which the shard holds something.
func (s *Shard[T]) Clusters() []string {
	return slices.Sorted(maps.Keys(s.holdings))
}

// Put stores an entry. The same UID and version again change nothing.
func (s *Shard[T]) Put(e *Entry[T]) {
	s.put(s.holding(keys.Cluster(e.Key), 0), e)
}

func (s *Shard[T]) holding(cluster string, size int) *holding[T] {
	h := s.holdings[cluster]
	if h == nil {
		h = &holding[T]{shard: s, cluster: cluster, entries: make(map[string]*Entry[T], size)}
		s.holdings[cluster] = h
		s.table.clusters[cluster] = append(s.table.clusters[cluster], h)
		s.sink.Entered(cluster)
		s.table.UpdateStandings(cluster)
	}
	return h
}

func (s *Shard[T]) put(h *holding[T], e *Entry[T]) {
	old := h.entries[e.Key]
	same := old != nil && old.UID == e.UID
	switch {
	case same && old.Version == e.Version:
		old.listed = e.listed
		return
	case same:
		e.appeared = old.appeared
	default:
		s.table.clock++
		e.appeared = s.table.clock
	}
	if old == nil {
		s.count++
	}
	h.entries[e.Key] = e
	if h.standing == Ignored {
		s.sink.IgnoredChange(h.cluster)
		return
	}

	shown, _, copies := s.table.owner(h.cluster, e.Key)
	if shown != e {
		return
	}
	if old != nil && !same && copies == 1 {
		s.sink.Show(old.removal())
	}
	s.sink.Show(e.update())
}

func byAppearance[T any](a, b *Entry[T]) int { return cmp.Compare(a.appeared, b.appeared) }

func (e *Entry[T]) update() Change[T] {
	return Change[T]{Key: e.Key, UID: e.UID, Object: e.Object}
}

func (e *Entry[T]) removal() Change[T] {
	return Change[T]{Key: e.Key, UID: e.UID, Object: e.Object, Removed: true, Inferred: true}
}

// Remove drops a key. If the shard reported the object's final state, that is
// last; otherwise last is nil.
func (s *Shard[T]) Remove(key string, last *T) {
	e := s.Get(key)
	if e == nil {
		return
	}
	change := e.removal()
	if last != nil {
		change.Object, change.Inferred = *last, false
	}
	s.remove(s.holdings[keys.Cluster(key)], change)
}

func (s *Shard[T]) remove(h *holding[T], change Change[T]) {
	_, owner, _ := s.table.owner(h.cluster, change.Key)
	delete(h.entries, change.Key)
	s.count--
	switch next, _, _ := s.table.owner(h.cluster, change.Key); {
	case owner != h:
	case next == nil:
		s.sink.Show(change)
	default:
		s.sink.Show(next.update())
	}
	if len(h.entries) > 0 {
		return
	}
	delete(s.holdings, h.cluster)
	others := slices.DeleteFunc(s.table.clusters[h.cluster], func(other *holding[T]) bool { return other == h })
	if s.table.clusters[h.cluster] = others; len(others) == 0 {
		delete(s.table.clusters, h.cluster)
	}
	s.sink.Vacated(h.cluster)
}

// Replace makes entries all that the shard holds of a cluster. Other shards' keys
// are not touched.
func (s *Shard[T]) Replace(cluster string, entries []*Entry[T]) {
	if len(entries) == 0 && s.holdings[cluster] == nil {
		return
	}
	s.table.clock++
	snapshot := s.table.clock
	h := s.holding(cluster, len(entries))
	fresh := len(h.entries) == 0
	for _, e := range entries {
		e.listed = snapshot
		s.put(h, e)
	}
	if fresh {
		return
	}
	var dropped []*Entry[T]
	for _, e := range h.entries {
		if e.listed != snapshot {
			dropped = append(dropped, e)
		}
	}
	slices.SortFunc(dropped, byAppearance)
	for _, e := range dropped {
		s.remove(h, e.removal())
	}
}

// SetPriority changes the shard's priority, and the owners that follow from it.
func (s *Shard[T]) SetPriority(priority int) {
	old := s.priority
	if priority == old {
		return
	}
	for cluster, h := range s.holdings {
		for key := range h.entries {
			s.priority = old
			before, _, _ := s.table.owner(cluster, key)
			s.priority = priority
			if after, _, _ := s.table.owner(cluster, key); after != before {
				s.sink.Show(after.update())
			}
		}
	}
	s.priority = priority
}
