// Package ownership decides which shard's copy of each key is shown.
//
// The highest priority wins, then a shard that is preferred for the key's cluster,
// and then the shard where the key appeared last. A change of owner is an update,
// and a key is removed only when no shard that counts holds it. Versions are
// never compared.
//
// Calls that concern one cluster must not overlap, and nor must calls on one Shard.
package ownership

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
)

// Entry is one shard's copy of one object.
type Entry[T any] struct {
	Key     string
	UID     types.UID
	Version string
	Object  T
	// Checksum is for the caller.
	Checksum uint32

	appeared uint64 // the cluster's clock when this UID came to this shard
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
	// Released and Initial are for the caller.
	Released, Initial bool
	// Version is that of the event or snapshot that made a removal, if one did.
	Version string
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
	// Priority returns the shard's. A change counts from the next [Table.UpdateStandings].
	Priority() int
	// IgnoredChange is called when a copy changes that does not count.
	IgnoredChange(cluster string)
}

// Table holds the shards of one informer. Its zero value is ready.
type Table[T any] struct {
	mu sync.Mutex
	// Filing by cluster keeps each step independent of the number of shards, as
	// a cluster is on one shard, or briefly on two.
	clusters shrink.Map[string, *cluster[T]]
}

// cluster is what all shards hold of one cluster.
type cluster[T any] struct {
	name     string
	holdings []*holding[T]
	clock    uint64
}

// holding is what one shard holds of one cluster.
type holding[T any] struct {
	shard   *Shard[T]
	cluster *cluster[T]
	rank
	entries shrink.Map[string, *Entry[T]]
}

// Shard is one shard's part of a Table.
type Shard[T any] struct {
	table    *Table[T]
	sink     Sink[T]
	holdings shrink.Map[string, *holding[T]]
	count    int
}

// Join adds a shard that holds nothing yet. An empty shard needs no removal.
func (t *Table[T]) Join(sink Sink[T]) *Shard[T] { return &Shard[T]{table: t, sink: sink} }

// find returns nil if no shard holds the cluster.
func (t *Table[T]) find(name string) *cluster[T] {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.clusters.M[name]
}

// file keeps a cluster for as long as a shard holds it.
func (t *Table[T]) file(c *cluster[T]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(c.holdings) == 0 {
		t.clusters.Delete(c.name)
	} else {
		t.clusters.Put(c.name, c)
	}
}

// Owner returns the entry shown for a key, and its shard's sink, or nil for both.
func (t *Table[T]) Owner(key string) (*Entry[T], Sink[T]) {
	if c := t.find(keys.Cluster(key)); c != nil {
		if entry, by, _ := c.owner(key); entry != nil {
			return entry, by.shard.sink
		}
	}
	return nil, nil
}

func (c *cluster[T]) owner(key string) (best *Entry[T], owner *holding[T], copies int) {
	for _, h := range c.holdings {
		e := h.entries.M[key]
		if e == nil || h.standing == Ignored {
			continue
		}
		copies++
		if best == nil || cmp.Or(cmp.Compare(h.priority, owner.priority), cmp.Compare(h.standing, owner.standing), cmp.Compare(e.appeared, best.appeared)) > 0 {
			best, owner = e, h
		}
	}
	return best, owner, copies
}

// Len returns how many objects the shard holds, shown or not. Len, Get, Clusters and
// Missing change nothing, and may overlap any call that is not on this shard.
func (s *Shard[T]) Len() int { return s.count }

// Get returns the shard's entry for a key, or nil.
func (s *Shard[T]) Get(key string) *Entry[T] {
	if h := s.holdings.M[keys.Cluster(key)]; h != nil {
		return h.entries.M[key]
	}
	return nil
}

// Clusters returns the clusters in which the shard holds something.
func (s *Shard[T]) Clusters() []string {
	return slices.Sorted(maps.Keys(s.holdings.M))
}

// Missing returns the keys that the shard holds in a cluster and that a snapshot of
// the cluster lacks, in the order in which they appeared.
func (s *Shard[T]) Missing(cluster string, snapshot []*Entry[T]) (missing []string) {
	h := s.holdings.M[cluster]
	if h == nil {
		return nil
	}
	left := maps.Clone(h.entries.M)
	for _, e := range snapshot {
		delete(left, e.Key)
	}
	for _, e := range slices.SortedFunc(maps.Values(left), byAppearance) {
		missing = append(missing, e.Key)
	}
	return missing
}

// PutAll stores entries of one cluster, which came with an event or a snapshot of a
// version. An entry that is there already changes nothing.
func (s *Shard[T]) PutAll(entries []*Entry[T], version string) {
	if len(entries) == 0 {
		return
	}
	h := s.holding(keys.Cluster(entries[0].Key), len(entries))
	for _, e := range entries {
		s.put(h, e, version)
	}
}

func (s *Shard[T]) holding(name string, size int) *holding[T] {
	h := s.holdings.M[name]
	if h == nil {
		c := s.table.find(name)
		if c == nil {
			c = &cluster[T]{name: name}
		}
		h = &holding[T]{shard: s, cluster: c}
		h.entries.M = make(map[string]*Entry[T], size)
		s.holdings.Put(name, h)
		c.holdings = append(c.holdings, h)
		s.table.file(c)
		s.sink.Entered(name)
		c.updateStandings()
	}
	return h
}

func (s *Shard[T]) put(h *holding[T], e *Entry[T], version string) {
	old := h.entries.M[e.Key]
	same := old != nil && old.UID == e.UID
	switch {
	case old == e:
		return
	case same:
		e.appeared = old.appeared
	default:
		h.cluster.clock++
		e.appeared = h.cluster.clock
	}
	if old == nil {
		s.count++
	}
	h.entries.Put(e.Key, e)
	if h.standing == Ignored {
		s.sink.IgnoredChange(h.cluster.name)
		return
	}

	shown, _, copies := h.cluster.owner(e.Key)
	if shown != e {
		return
	}
	if old != nil && !same && copies == 1 {
		s.sink.Show(old.removal(version))
	}
	s.sink.Show(e.update())
}

func byAppearance[T any](a, b *Entry[T]) int { return cmp.Compare(a.appeared, b.appeared) }

func (e *Entry[T]) update() Change[T] {
	return Change[T]{Key: e.Key, UID: e.UID, Object: e.Object}
}

func (e *Entry[T]) removal(version string) Change[T] {
	return Change[T]{Key: e.Key, UID: e.UID, Object: e.Object, Removed: true, Inferred: true, Version: version}
}

// Remove drops a key, because of an event or a snapshot of a version. If the shard
// reported the object's final state, that is last; otherwise last is nil.
func (s *Shard[T]) Remove(key string, last *T, version string) {
	e := s.Get(key)
	if e == nil {
		return
	}
	change := e.removal(version)
	if last != nil {
		change.Object, change.Inferred = *last, false
	}
	h := s.holdings.M[keys.Cluster(key)]
	c := h.cluster
	_, owner, _ := c.owner(key)
	h.entries.Delete(key)
	s.count--
	switch next, _, _ := c.owner(key); {
	case owner != h:
	case next == nil:
		s.sink.Show(change)
	default:
		s.sink.Show(next.update())
	}
	if len(h.entries.M) > 0 {
		return
	}
	s.holdings.Delete(c.name)
	c.holdings = slices.DeleteFunc(c.holdings, func(other *holding[T]) bool { return other == h })
	s.table.file(c)
	s.sink.Vacated(c.name)
}
