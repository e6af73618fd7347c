package cache

import (
	"context"
	"time"

	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/core/store"
)

// This file has what must see every object while the cache changes. Each goes a
// cluster at a time, and so holds up only that one.

// withClusters calls do with the clusters in a scope that have objects, or are about
// to. Until it returns, no other cluster gets any.
func (c *Cache[T]) withClusters(scope store.Scope, do func(clusters []string)) {
	if cluster, scoped := scope.Cluster(); scoped {
		do([]string{cluster})
		return
	}
	c.workspaces.freeze(do)
}

func (c *Cache[T]) clusters(scope store.Scope) (clusters []string) {
	c.withClusters(scope, func(found []string) { clusters = found })
	return clusters
}

// eachItem waits, for each cluster, for the write that is under way there.
func (c *Cache[T]) eachItem(yield func(store.Item[*Entry[T]]) bool) {
	for _, cluster := range c.clusters(store.Scope{}) {
		var items []store.Item[*Entry[T]]
		c.workspaces.with(cluster, func(*workspace[T]) { items = c.Store.Items(store.InCluster(cluster)) })
		for _, item := range items {
			if !yield(item) {
				return
			}
		}
	}
}

// Resend sends the listeners an update for each object of the clusters that are chosen.
func (c *Cache[T]) Resend(chosen func(cluster string) bool) {
	for _, cluster := range c.clusters(store.Scope{}) {
		if chosen(cluster) {
			c.change(cluster, func(*workspace[T]) { c.resend(cluster) })
		}
	}
}

// resend needs the workspace's lock.
func (c *Cache[T]) resend(cluster string) {
	for _, item := range c.Store.Items(store.InCluster(cluster)) {
		c.dispatcher.Send(dispatch.Note[*Entry[T]]{Kind: dispatch.Update, Key: item.Key, Old: item.Object, Object: item.Object})
	}
}

// Listen calls handle with an add for each object in a scope, and then with each
// change, until ctx ends. With a resync period, it also sends each object again.
// The scope is a cluster, or everything.
func (c *Cache[T]) Listen(ctx context.Context, scope store.Scope, resync time.Duration, handle func(dispatch.Note[*Entry[T]])) (listener *dispatch.Listener[*Entry[T]], err error) {
	var clusters []string
	c.withClusters(scope, func(found []string) {
		clusters = found
		listener, err = c.dispatcher.Join(ctx, scope, clusters, handle)
	})
	if err != nil {
		return nil, c.Tracker.StoppedError()
	}
	for _, cluster := range clusters {
		c.workspaces.with(cluster, func(*workspace[T]) { listener.Replay(cluster, c.Store.Items(store.InCluster(cluster))) })
	}
	select {
	case <-c.Synced(scope):
		listener.EndInitial()
	default:
	}
	if resync > 0 {
		listener.Every(resync, func() {
			for _, cluster := range c.clusters(scope) {
				c.workspaces.with(cluster, func(*workspace[T]) { listener.Resend(c.Store.Items(store.InCluster(cluster))) })
			}
		})
	}
	return listener, nil
}
