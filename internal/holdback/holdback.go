// Package holdback delays removals, so that an object that leaves one shard and
// then appears on another is shown as an update.
package holdback

import (
	"cmp"
	"container/heap"
	"time"

	"github.com/shardwatch/shardwatch/internal/ownership"
)

// Queue passes changes on, and keeps each removal until it is due. Calls must
// not overlap.
type Queue[T any] struct {
	show  func(ownership.Change[T])
	byKey map[string]*removal[T]
	byDue dueHeap[T]
	count uint64 // of insertions
}

type removal[T any] struct {
	change ownership.Change[T]
	due    time.Time
	order  uint64                        // among those of one due
	until  func(now time.Time) time.Time // nil once the removal is settled
}

// New returns a queue that passes changes to show.
func New[T any](show func(ownership.Change[T])) *Queue[T] {
	return &Queue[T]{show: show, byKey: map[string]*removal[T]{}}
}

// Hold keeps a removal until the time that until returns. It is asked again
// then, and may name a later time than the now that it is given.
func (q *Queue[T]) Hold(change ownership.Change[T], now time.Time, until func(now time.Time) time.Time) {
	r := &removal[T]{change: change, until: until, due: until(now)}
	q.byKey[change.Key] = r
	q.insert(r)
}

func (q *Queue[T]) insert(r *removal[T]) {
	q.count++
	r.order = q.count
	heap.Push(&q.byDue, r)
}

// Pass shows a change now. A held removal of the same object is forgotten, and
// that of another object under the same key is shown first.
func (q *Queue[T]) Pass(change ownership.Change[T]) {
	if r := q.byKey[change.Key]; r != nil {
		if r.change.UID != change.UID {
			q.show(r.change)
		}
		delete(q.byKey, change.Key)
		*r = removal[T]{due: r.due, order: r.order}
	}
	q.show(change)
}

// Holds reports whether a key's removal is waiting.
func (q *Queue[T]) Holds(key string) bool { return q.byKey[key] != nil }

// Release shows the removals that are due, and returns when the next one will
// be, or the zero time.
func (q *Queue[T]) Release(now time.Time) time.Time {
	for len(q.byDue) > 0 {
		r := q.byDue[0]
		if r.due.After(now) {
			return r.due
		}
		heap.Pop(&q.byDue)
		if r.until == nil {
			continue
		}
		if r.due = r.until(now); r.due.After(now) {
			q.insert(r)
			continue
		}
		delete(q.byKey, r.change.Key)
		q.show(r.change)
	}
	q.byDue = nil
	return time.Time{}
}

type dueHeap[T any] []*removal[T]

func (h dueHeap[T]) Len() int      { return len(h) }
func (h dueHeap[T]) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h dueHeap[T]) Less(i, j int) bool {
	return cmp.Or(h[i].due.Compare(h[j].due), cmp.Compare(h[i].order, h[j].order)) < 0
}

func (h *dueHeap[T]) Push(r any) { *h = append(*h, r.(*removal[T])) }

func (h *dueHeap[T]) Pop() any {
	last := len(*h) - 1
	r := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return r
}
