package cache

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
)

// views has a channel for each workspace whose sync someone waits for.
type views struct {
	mu      sync.Mutex
	waiting shrink.Map[string, chan struct{}]
}

func (v *views) has(cluster string) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.waiting.M[cluster] != nil
}

func (v *views) clusters() []string {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Collect(maps.Keys(v.waiting.M))
}

// Synced returns a channel that is closed once a scope has synced. A workspace has synced once the
// store has all that the informer can see of it, whatever the other shards do.
func (c *Cache[T]) Synced(scope store.Scope) <-chan struct{} {
	cluster, scoped := scope.Cluster()
	if !scoped {
		return c.Tracker.Synced()
	}
	c.views.mu.Lock()
	synced := c.views.waiting.M[cluster]
	if synced == nil {
		synced = make(chan struct{})
		c.views.waiting.Put(cluster, synced)
	}
	c.views.mu.Unlock()
	c.syncView(cluster)
	return synced
}

func (c *Cache[T]) syncView(cluster string) {
	if !c.views.has(cluster) || errors.Is(c.whyUnknown(cluster, forList), trouble.ErrNotSynced) {
		return
	}
	c.views.mu.Lock()
	synced := c.views.waiting.M[cluster]
	c.views.waiting.Delete(cluster)
	if synced != nil {
		close(synced)
	}
	c.views.mu.Unlock()
	c.dispatcher.EndInitial(store.InCluster(cluster))
}
