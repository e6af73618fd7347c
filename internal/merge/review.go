package merge

import (
	"maps"
	"slices"
	"sync"

	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/keys"
	"github.com/shardwatch/shardwatch/internal/ownership"
)

// reviews is the clusters to look at again. News comes from under the directory's
// and the tracker's locks, so it waits here for the cache's own goroutine.
type reviews struct {
	wake chan struct{}

	mu       sync.Mutex
	clusters map[string]struct{}
	held     bool // and every cluster that has a held removal
}

func newReviews() *reviews { return &reviews{wake: make(chan struct{}, 1)} }

func (r *reviews) add(cluster string) {
	r.note(func() {
		if r.clusters == nil {
			r.clusters = map[string]struct{}{}
		}
		r.clusters[cluster] = struct{}{}
	})
}

func (r *reviews) addHeld() { r.note(func() { r.held = true }) }

func (r *reviews) note(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

func (r *reviews) take() (clusters []string, held bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	clusters, held = slices.Collect(maps.Keys(r.clusters)), r.held
	r.clusters, r.held = nil, false
	return clusters, held
}

// Reconsider tells the cache that the directory has news of a cluster. It does
// not block, and may be called under any lock.
func (c *Cache[T]) Reconsider(cluster string) { c.reviews.add(cluster) }

func (c *Cache[T]) review() {
	for {
		select {
		case <-c.reviews.wake:
		case <-c.ctx.Done():
			c.change(c.held.Discard)
			return
		}
		clusters, held := c.reviews.take()
		if held {
			c.change(func() {
				clusters = slices.Concat(clusters, c.held.Clusters(), c.returning.UnsortedList())
				c.returning.Clear()
			})
		}
		for _, cluster := range clusters {
			c.change(func() {
				if c.ctx.Err() == nil {
					c.owners.UpdateStandings(cluster)
					c.held.Review(cluster, c.isDelete)
				}
			})
			c.Tracker.Reconsider(cluster)
		}
	}
}

// remove shows a removal if it is known to be a delete, and otherwise holds it.
func (c *Cache[T]) remove(change ownership.Change[T], removal directory.Removal) {
	switch {
	case c.ctx.Err() != nil: // Nobody would review it.
	case c.isDelete(&change, &removal):
		c.held.Pass(change)
	default:
		c.held.Hold(change, removal, c.isDelete)
	}
}

func (c *Cache[T]) isDelete(change *ownership.Change[T], removal *directory.Removal) bool {
	from := removal.Shard
	is := c.Tracker.IsDelete(keys.Cluster(change.Key), removal)
	// If it became another shard's removal, the object may have changed there unseen.
	change.Inferred = change.Inferred || removal.Shard != from
	return is
}

func (c *Cache[T]) pin(cluster string, holds bool) {
	if holds {
		c.heldCluster.Store(&cluster)
		c.shared.Directory.Pin(cluster)
	} else {
		c.heldCluster.Store(new(c.held.AnyCluster()))
		c.shared.Directory.Unpin(cluster)
	}
}
