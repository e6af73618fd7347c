package merge

import (
	"slices"

	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/ownership"
)

// The methods in this file make a reader its shard's [ownership.Sink]. Any
// goroutine may call them, under the cluster's lock.

func (r *reader[T]) Show(change ownership.Change[Value[T]]) {
	c := r.cache
	if !change.Removed {
		change.Initial = c.shared.Divided && !r.listed.Load()
		c.held.Pass(change)
		return
	}
	c.remove(change, directory.Removal{
		Shard: r.progress.Shard, Resource: c.config.Resource, UID: change.UID, Version: change.Version, Seen: c.shared.Directory.Now(),
	})
}

func (r *reader[T]) Entered(cluster string) {
	r.cache.shared.Directory.Enter(cluster, r.progress.Shard, r.cache.config.Resource, r.listed.Load())
	r.cache.Reconsider(cluster, true) // Someone may wait for its first object.
}

func (r *reader[T]) Priority() int { return r.progress.Shard.Priority() }

func (r *reader[T]) Vacated(cluster string) {
	r.cache.shared.Directory.Vacate(cluster, r.progress.Shard)
}

func (r *reader[T]) IgnoredChange(cluster string) { r.cache.shared.Directory.Recheck(cluster) }

func (r *reader[T]) Standing(cluster string, before ownership.Standing) ownership.Standing {
	shard := r.progress.Shard
	switch place := r.cache.shared.Directory.Locate(cluster); {
	case shard.Removed(), slices.Contains(place.Ignored, shard):
		return ownership.Ignored
	case before == ownership.Ignored && !r.progress.HasArrived(cluster, place):
		// The workspace is back, but these are still the copies from before it left.
		return ownership.Ignored
	case shard == place.Shard && !place.Fixed:
		// Until the shards have answered, a newcomer may be the origin of a move.
		return ownership.Preferred
	}
	return ownership.Ordinary
}
