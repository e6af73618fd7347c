package cache

import (
	"maps"
	"slices"
	"sync"

	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
	"github.com/shardwatch/shardwatch/watchlist"
)

// workspace is what a cache has of one cluster. It exists only while it has anything, or is in use.
type workspace[T watchlist.Object] struct {
	name  string
	users int // guarded by the lock of the workspaces

	mu     sync.Mutex
	copies []*shardCopy[T] // in order of appearance
	// source is the reader on a checked shard whose copy the store follows. It is nil while the store keeps the last known
	// state. lastSource is the last source that was not nil.
	source, lastSource *reader[T]
	// shown counts the objects in the store.
	shown int
	held  shrink.Map[string, *removal[T]]
}

// workspaces is safe for concurrent use, and its zero value is ready.
type workspaces[T watchlist.Object] struct {
	mu     sync.Mutex
	byName shrink.Map[string, *workspace[T]]
}

// isChecked reports whether the state of a workspace decides about its objects on a shard.
func isChecked(shard *shardset.Shard, cluster string) bool {
	return shard.Checked() && !place.IsFixed(cluster)
}

// with calls do under a workspace's lock.
func (all *workspaces[T]) with(cluster string, do func(*workspace[T])) {
	all.mu.Lock()
	ws := all.byName.M[cluster]
	if ws == nil {
		ws = &workspace[T]{name: cluster}
		all.byName.Put(cluster, ws)
	}
	ws.users++
	all.mu.Unlock()

	ws.mu.Lock()
	defer ws.mu.Unlock()
	defer func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		ws.users--
		if ws.users == 0 && len(ws.copies)+ws.shown+len(ws.held.M) == 0 {
			all.byName.Delete(cluster)
		}
	}()
	do(ws)
}

// freeze calls do with the clusters in a scope that have objects, or are about to. No other cluster gets objects until do
// returns.
func (all *workspaces[T]) freeze(scope store.Scope, do func(clusters []string)) {
	if cluster, scoped := scope.Cluster(); scoped {
		do([]string{cluster})
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	do(slices.Collect(maps.Keys(all.byName.M)))
}

func (all *workspaces[T]) namesIn(scope store.Scope) (clusters []string) {
	all.freeze(scope, func(found []string) { clusters = found })
	return clusters
}

func (all *workspaces[T]) names() []string { return all.namesIn(store.Scope{}) }

// change is like with, but also delivers the notes that step has sent to the listeners.
func (c *Cache[T]) change(cluster string, step func(*workspace[T])) {
	c.workspaces.with(cluster, step)
	c.dispatcher.Flush()
}

// ShardOf returns the shard from which a cluster's objects are believed, or nil if there is none.
func (c *Cache[T]) ShardOf(cluster string) (shard *shardset.Shard) {
	c.workspaces.with(cluster, func(ws *workspace[T]) {
		for _, held := range ws.copies {
			if on := held.reader.progress.Shard; !isChecked(on, cluster) && (shard == nil || on.Priority() >= shard.Priority()) {
				shard = on
			}
		}
	})
	return shard
}
