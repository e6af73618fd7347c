package controller

import (
	"context"
	"time"

	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/private"
)

// This file keeps an item from the workers until the cache shows what its last run wrote. Otherwise
// its next reads would wait, and hold a worker.

const (
	// withholdFor is the longest time that an item is withheld. After that it runs, and its reads report the problem.
	withholdFor = 30 * time.Second
	// handlerLag is the time that handlers get to add an item for a write that has been cached.
	handlerLag = 100 * time.Millisecond
	// doubtedFor is the longest delay of an add that is assumed to come from the item's own write.
	doubtedFor = 30 * time.Second
)

// withhold needs the lock. It reports false for an item that can be put back at once.
func (q *fair[T]) withhold(item T, r *running) bool {
	writes := sealed.Of(r.work).Writes()
	var pending []private.Awaited
	for _, write := range writes {
		for _, awaited := range write.Awaited {
			if awaited.IsPending() {
				pending = append(pending, awaited)
			}
		}
	}
	// Writing a failure to the status must not queue the item again at once. An add does not carry its cause, so the number of
	// adds is compared with the number of writes.
	doubtsChanges := r.failed && len(writes) > 0 && !q.hooks.knowsOwnChanges
	if q.shut || len(pending) == 0 && !doubtsChanges {
		return false
	}
	q.withheld.Put(item, r)
	go func() {
		ctx, cancel := context.WithTimeout(q.ctx, withholdFor)
		defer cancel()
		for _, awaited := range pending {
			awaited.Wait(ctx)
		}
		if doubtsChanges {
			select {
			case <-time.After(handlerLag):
			case <-ctx.Done():
			}
		}
		q.mu.Lock()
		putsOff := doubtsChanges && r.added[change] > 0 && r.added[change] <= len(writes) && !q.shut
		if putsOff {
			r.added[change] = 0
		}
		q.release(item)
		q.mu.Unlock()
		if putsOff {
			q.addAfter(item, doubtedFor)
		}
	}()
	return true
}

// release needs the lock.
func (q *fair[T]) release(item T) {
	if r := q.withheld.M[item]; r != nil {
		q.withheld.Delete(item)
		q.putBack(item, r)
	}
}
