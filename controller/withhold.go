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
	// withholdFor is the longest time. After it, the reads say what is wrong.
	withholdFor = 30 * time.Second
	// handlerLag is the time that handlers get to add an item for a write that has been cached.
	handlerLag = 100 * time.Millisecond
)

// withhold needs the lock. It reports false for an item that can be put back at once.
func (q *fair[T]) withhold(item T, r *running) bool {
	journal := sealed.Of(r.work)
	writes := journal.Writes()
	var pending []private.Awaited
	for _, write := range writes {
		for _, awaited := range write.Awaited {
			if awaited.IsPending() {
				pending = append(pending, awaited)
			}
		}
	}
	// A failure that is written to the status must not bring its item back before the backoff is over.
	dropsOwnChanges := r.failed && len(writes) > 0 && !q.hooks.knowsOwnChanges
	if q.shut || len(pending) == 0 && !dropsOwnChanges {
		return false
	}
	q.withheld.Put(item, r)
	go func() {
		ctx, cancel := context.WithTimeout(q.ctx, withholdFor)
		defer cancel()
		for _, awaited := range pending {
			awaited.Wait(ctx)
		}
		if dropsOwnChanges {
			select {
			case <-time.After(handlerLag):
			case <-ctx.Done():
			}
		}
		q.mu.Lock()
		defer q.mu.Unlock()
		if dropsOwnChanges && ctx.Err() == nil && !journal.ChangedByOthers() {
			r.added[change] = false
		}
		q.release(item)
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
