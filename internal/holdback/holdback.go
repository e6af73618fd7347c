// Package holdback keeps removals until they are known to be deletes, so that an
// object that leaves one shard and then appears on another is shown as an update.
package holdback

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
	"github.com/shardwatch/shardwatch/internal/ownership"
)

// Queue passes changes on, and keeps removals, each with a note of type N. It
// does no work while they wait. Calls that concern one cluster must not overlap.
type Queue[T, N any] struct {
	show    func(ownership.Change[T])
	holding func(cluster string, holds bool)
	length  atomic.Int64
	count   atomic.Uint64 // of all that were ever held

	mu        sync.Mutex
	byCluster shrink.Map[string, *shrink.Map[string, *removal[T, N]]]
}

type removal[T, N any] struct {
	change ownership.Change[T]
	note   N
	order  uint64
}

// New returns a queue that passes changes to show. It calls holding when it takes
// a cluster's first removal, and when it lets the last one go.
func New[T, N any](show func(ownership.Change[T]), holding func(cluster string, holds bool)) *Queue[T, N] {
	return &Queue[T, N]{show: show, holding: holding}
}

// find returns a cluster's removals by key, or nil if it has none.
func (q *Queue[T, N]) find(cluster string) *shrink.Map[string, *removal[T, N]] {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.byCluster.M[cluster]
}

func (q *Queue[T, N]) removals(cluster string) map[string]*removal[T, N] {
	if removals := q.find(cluster); removals != nil {
		return removals.M
	}
	return nil
}

// Hold keeps a removal. If isDelete then says that it is one, it is shown after all.
func (q *Queue[T, N]) Hold(change ownership.Change[T], note N, isDelete func(*ownership.Change[T], *N) bool) {
	cluster := keys.Cluster(change.Key)
	removals := q.find(cluster)
	if removals == nil {
		removals = new(shrink.Map[string, *removal[T, N]])
		q.mu.Lock()
		q.byCluster.Put(cluster, removals)
		q.mu.Unlock()
		q.holding(cluster, true)
	}
	q.length.Add(1)
	r := &removal[T, N]{change, note, q.count.Add(1)}
	if removals.Put(change.Key, r); isDelete(&r.change, &r.note) {
		q.release(cluster, r)
	}
}

// Pass shows a change now. A held removal of the same object is forgotten, and
// that of another object under the same key is shown first.
func (q *Queue[T, N]) Pass(change ownership.Change[T]) {
	if q.Len() > 0 {
		cluster := keys.Cluster(change.Key)
		switch r := q.removals(cluster)[change.Key]; {
		case r == nil:
		case r.change.UID != change.UID:
			q.release(cluster, r)
		default:
			q.forget(cluster, r)
		}
	}
	q.show(change)
}

// Review shows those of a cluster's removals for which isDelete is true, in the
// order in which they were held. isDelete may change its arguments.
func (q *Queue[T, N]) Review(cluster string, isDelete func(*ownership.Change[T], *N) bool) {
	var due []*removal[T, N]
	for _, r := range q.removals(cluster) {
		if isDelete(&r.change, &r.note) {
			due = append(due, r)
		}
	}
	slices.SortFunc(due, func(a, b *removal[T, N]) int { return cmp.Compare(a.order, b.order) })
	for _, r := range due {
		q.release(cluster, r)
	}
}

func (q *Queue[T, N]) release(cluster string, r *removal[T, N]) {
	q.show(r.change)
	q.forget(cluster, r)
}

func (q *Queue[T, N]) forget(cluster string, r *removal[T, N]) {
	q.length.Add(-1)
	removals := q.find(cluster)
	if removals.Delete(r.change.Key); len(removals.M) == 0 {
		q.mu.Lock()
		q.byCluster.Delete(cluster)
		q.mu.Unlock()
		q.holding(cluster, false)
	}
}

// Holds reports whether a key's removal is waiting.
func (q *Queue[T, N]) Holds(key string) bool { return q.removals(keys.Cluster(key))[key] != nil }

// Len returns how many removals are waiting.
func (q *Queue[T, N]) Len() int { return int(q.length.Load()) }

// Discard forgets a cluster's removals without showing them. It first calls each with the key.
func (q *Queue[T, N]) Discard(cluster string, each func(key string)) {
	for key, r := range q.removals(cluster) {
		each(key)
		q.forget(cluster, r)
	}
}

// Clusters returns those that have a removal waiting.
func (q *Queue[T, N]) Clusters() []string {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Collect(maps.Keys(q.byCluster.M))
}

// AnyCluster returns one cluster that has a removal waiting, or "".
func (q *Queue[T, N]) AnyCluster() string {
	q.mu.Lock()
	defer q.mu.Unlock()
	for cluster := range q.byCluster.M {
		return cluster
	}
	return ""
}
