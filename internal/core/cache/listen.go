package cache

import (
	"context"
	"time"

	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
)

// This file sends every object to listeners while the cache keeps changing. It works on one workspace at a time, so it blocks
// only that workspace.

// Resend sends the listeners an update for each object of the clusters that are chosen.
func (c *Cache[T]) Resend(chosen func(cluster string) bool) {
	for _, cluster := range c.workspaces.names() {
		if chosen(cluster) {
			c.change(cluster, func(*workspace[T]) { c.resend(cluster) })
		}
	}
}

// resend needs the workspace's lock.
func (c *Cache[T]) resend(cluster string) {
	for _, note := range c.notes(cluster, dispatch.Update) {
		c.dispatcher.Send(note)
	}
}

// notes returns an Add or an Update for each object of a workspace, whose lock it needs.
func (c *Cache[T]) notes(cluster string, kind dispatch.Kind) []dispatch.Note[*Entry[T]] {
	entries := c.Store.List(store.InCluster(cluster))
	notes := make([]dispatch.Note[*Entry[T]], len(entries))
	for n, e := range entries {
		notes[n] = dispatch.Note[*Entry[T]]{Kind: kind, Key: e.key, Object: e}
		if kind == dispatch.Update {
			notes[n].Old = e
		}
	}
	return notes
}

// Listen calls handle with an add for each object in a scope, and then with each
// change, until ctx ends. With a resync period, it also sends each object again,
// at most once a second. The scope is a cluster, or everything.
func (c *Cache[T]) Listen(ctx context.Context, scope store.Scope, resync time.Duration, handle func(dispatch.Note[*Entry[T]])) (listener *dispatch.Listener[*Entry[T]], err error) {
	var clusters []string
	c.workspaces.freeze(scope, func(found []string) {
		clusters = found
		listener, err = c.dispatcher.Join(ctx, scope, clusters, handle)
	})
	if err != nil {
		return nil, c.Tracker.StoppedError()
	}
	for _, cluster := range clusters {
		c.workspaces.with(cluster, func(*workspace[T]) { listener.Replay(cluster, c.notes(cluster, dispatch.Add)) })
	}
	if wakeup.IsClosed(c.Synced(scope)) {
		listener.EndInitial()
	}
	if resync > 0 {
		listener.Every(max(resync, time.Second), func() { c.ResendTo(listener, scope) })
	}
	return listener, nil
}

// ResendTo sends one listener an update for each object in its scope.
func (c *Cache[T]) ResendTo(listener *dispatch.Listener[*Entry[T]], scope store.Scope) {
	for _, cluster := range c.workspaces.namesIn(scope) {
		c.workspaces.with(cluster, func(*workspace[T]) { listener.Send(c.notes(cluster, dispatch.Update)) })
	}
}
