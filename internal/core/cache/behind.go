package cache

import (
	"slices"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
)

// This file tells where the store can be behind the streams: in workspaces that may be moving, or that have held deletes. It
// never waits for a workspace's lock.

// MovingFrom returns the shard whose state the store keeps while a workspace may be moving, or else nil.
func (c *Cache[T]) MovingFrom(cluster string) *shardset.Shard {
	if d, _ := c.unsettled.get(cluster); d.lack == moving {
		return d.from
	}
	return nil
}

// Behind returns the workspaces in which the store may lack a change that a shard's stream has delivered.
func (c *Cache[T]) Behind(on *shardset.Shard) []string {
	clusters := c.unsettled.names()
	if c.held.Load() > 0 {
		clusters.Insert(c.workspaces.names()...)
	}
	return slices.DeleteFunc(clusters.UnsortedList(), func(cluster string) bool {
		from := c.MovingFrom(cluster)
		if from == nil && (c.held.Load() == 0 || !c.workspaces.mayHold(cluster, true)) {
			return true
		}
		home := c.directory.Locate(cluster).Home
		return from != on && home != on && home != nil
	})
}
