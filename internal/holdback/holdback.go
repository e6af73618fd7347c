// Package holdback delays removals, so that an object that leaves one shard and
// then appears on another is shown as an update.
package holdback

import (
	"slices"
	"sort"
	"time"

	"github.com/shardwatch/shardwatch/internal/ownership"
)

// Queue passes changes on, and keeps each removal until it is due. Calls must
// not overlap.
type Queue[T any] struct {
	show  func(ownership.Change[T])
	byKey map[string]*removal[T]
	byDue []*removal[T]
}

type removal[T any] struct {
	change ownership.Change[T]
	due    time.Time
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
	i := sort.Search(len(q.byDue), func(i int) bool { return q.byDue[i].due.After(r.due) })
	q.byDue = slices.Insert(q.byDue, i, r)
}

// Pass shows a change now. A held removal of the same object is forgotten, and
// that of another object under the same key is shown first.
func (q *Queue[T]) Pass(change ownership.Change[T]) {
	if r := q.byKey[change.Key]; r != nil {
		if r.change.UID != change.UID {
			q.show(r.change)
		}
		delete(q.byKey, change.Key)
		*r = removal[T]{due: r.due}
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
		q.byDue[0], q.byDue = nil, q.byDue[1:]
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
