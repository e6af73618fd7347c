package merge

import (
	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/ownership"
	"github.com/shardwatch/shardwatch/internal/syncstate"
)

// review is a cluster to look at again. The need arises under the directory's and
// the tracker's locks, so it waits in a queue for the cache's own goroutines.
type review struct {
	cluster string
	// news says that its copies may count differently now, or its held removals be settled.
	news bool
	// unreadable is the key of a packed object that did not decode, or empty.
	unreadable string
	// resend says that listeners are to get an update for each of its objects.
	resend bool
}

// Reconsider tells the cache that the directory has news of a cluster, or else that
// it has asked about it in vain. It does not block, and may be called under any lock.
func (c *Cache[T]) Reconsider(cluster string, news bool) {
	c.reviews.Add(review{cluster: cluster, news: news})
}

// runReviews gives each review a goroutine, as it can wait for a huge cluster or for an
// index function. The queue hands out one at a time for a cluster.
func (c *Cache[T]) runReviews() {
	for {
		r, stopped := c.reviews.Get()
		if stopped {
			return
		}
		c.shared.Running.Go(func() { c.review(r) })
	}
}

func (c *Cache[T]) review(r review) {
	defer c.reviews.Done(r)
	if r.unreadable != "" {
		c.locks.with(r.cluster, func() { c.reportUnreadable(r.unreadable) })
	}
	if r.resend {
		c.change(r.cluster, func() { c.resend(r.cluster) })
	}
	if r.news {
		c.change(r.cluster, func() {
			if c.ctx.Err() == nil {
				c.owners.UpdateStandings(r.cluster)
				c.held.Review(r.cluster, c.isSettled)
			}
		})
	}
	c.Tracker.Reconsider(r.cluster)
}

// endReviews waits for the cache to stop, and then lets go of the held removals.
func (c *Cache[T]) endReviews() {
	<-c.ctx.Done()
	c.reviews.ShutDown()
	for _, cluster := range append(c.clusters(everything), c.held.Clusters()...) {
		c.locks.with(cluster, func() { c.held.Discard(cluster, c.unheard.add) })
	}
}

// remove shows a removal if it is known to be a delete or a release, and otherwise holds it.
func (c *Cache[T]) remove(change ownership.Change[Value[T]], removal directory.Removal) {
	switch {
	case c.ctx.Err() != nil: // Nobody would review it.
		c.unheard.add(change.Key)
	case c.isSettled(&change, &removal):
		c.held.Pass(change)
	default:
		c.held.Hold(change, removal, c.isSettled)
	}
}

func (c *Cache[T]) isSettled(change *ownership.Change[Value[T]], removal *directory.Removal) bool {
	from := removal.Shard
	fate := c.Tracker.Judge(keys.Cluster(change.Key), removal)
	// If it became another shard's removal, the object may have changed there unseen.
	change.Inferred, change.Released = change.Inferred || removal.Shard != from, fate == syncstate.Released
	return fate != syncstate.Undecided
}

func (c *Cache[T]) pin(cluster string, holds bool) {
	if holds {
		c.shared.Directory.Pin(cluster)
	} else {
		c.shared.Directory.Unpin(cluster)
	}
}
