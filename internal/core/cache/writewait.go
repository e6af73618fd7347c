package cache

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
)

// This file waits for pending writes. A waiter takes no workspace's lock.

// briefWait is how long all reads without a context wait for one write, in total. It is long enough to get a bookmark.
const briefWait = 3 * time.Second

// Patience says for how long a read waits. With a context, that is for as long as nothing has failed.
type Patience struct{ Context context.Context }

// HasPendingWrites reports whether [Cache.AfterWrites] could have anything to wait for.
func (c *Cache[T]) HasPendingWrites() bool { return c.writes.count.Load() > 0 }

// AfterWrites calls read once the cache has the factory's writes in a scope that have returned so far. With a name, only the
// writes of that object count. If it cannot wait for a write, it still calls read, and returns the reason.
func (c *Cache[T]) AfterWrites(patience Patience, scope store.Scope, name string, read func()) error {
	var writes []*PendingWrite
	if c.HasPendingWrites() {
		writes = c.writes.bindingFor(scope, name)
	}
	for {
		for _, w := range writes {
			if err := c.awaitForRead(patience, w); err != nil {
				read()
				return err
			}
		}
		writes = slices.DeleteFunc(writes, func(w *PendingWrite) bool { return w.absence.Load() != isAbsent && wakeup.IsClosed(w.done) })
		read()
		// A late event may have brought an object back that was absent.
		if !slices.ContainsFunc(writes, func(w *PendingWrite) bool { return w.absence.Load() != isAbsent }) {
			return nil
		}
	}
}

// awaitForRead gives up soon if the write's shard is failing.
func (c *Cache[T]) awaitForRead(patience Patience, w *PendingWrite) error {
	if !w.HoldsUpReads() {
		return nil
	}
	since, remove := c.addWaiter(w)
	defer remove()
	ctx := patience.Context
	if ctx == nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(context.Background(), since.Add(briefWait))
		defer cancel()
	}
	changed := wakeup.NewSignal()
	defer c.waiters.Add(w.cluster, changed)()
	defer time.AfterFunc(askAfter, changed.Send).Stop()
	isWorthWaiting := func() bool { return time.Since(since) < askAfter || trouble.IsBrief(c.whyWriteIsPending(w)) }
	for w.HoldsUpReads() && isWorthWaiting() && c.await(ctx, w, changed) {
	}
	if !w.HoldsUpReads() {
		return nil
	}
	lack := fmt.Sprintf("has not received this process's own write of %s %q yet", c.Tracker.Name, w.Key)
	if _, _, name := keys.Split(w.Key); name == "" { // It may be another replica's.
		lack = fmt.Sprintf("may lack a recent write of %s in workspace %q", c.Tracker.Name, w.cluster)
	}
	err := fmt.Errorf("the cache %s: %w", lack, c.whyWriteIsPending(w))
	if patience.Context != nil && ctx.Err() != nil {
		return fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return err
}

// AwaitWrite returns once no read has to wait for a write, or ctx has ended.
func (c *Cache[T]) AwaitWrite(ctx context.Context, w *PendingWrite) {
	if w.HoldsUpReads() {
		_, remove := c.addWaiter(w)
		defer remove()
		for w.HoldsUpReads() && c.await(ctx, w, nil) {
		}
	}
}

// WaitForWrite waits until the cache shows any client's write, or something later.
func (c *Cache[T]) WaitForWrite(ctx context.Context, write Write) error {
	if c.storeHas(write) {
		return nil
	}
	w := c.newPending(write)
	_, remove := c.addWaiter(w)
	defer remove()
	c.await(ctx, w, nil)
	switch why := c.skipped.why(w.Key); {
	case wakeup.IsClosed(w.done) && why != nil:
		return why.Err
	case wakeup.IsClosed(w.done):
		return nil
	case ctx.Err() == nil:
		return c.Tracker.StoppedError()
	}
	return fmt.Errorf("waiting for %s %q at version %q: %w: %w", c.Tracker.Name, w.Key, w.Version, ctx.Err(), c.whyWriteIsPending(w))
}

// await returns true at a signal, which may be nil, and when the write's object is found absent. It returns
// false when the write is done, the cache stops or ctx ends.
func (c *Cache[T]) await(ctx context.Context, w *PendingWrite, changed wakeup.Signal) (lookAgain bool) {
	absent := w.absent
	if w.absence.Load() == expectsObject {
		absent = nil
	}
	select {
	case <-changed:
		return true
	case <-absent:
		return true
	case <-w.done:
	case <-c.ctx.Done():
	case <-ctx.Done():
	}
	return false
}
