package merge

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/internal/ownership"
	"github.com/shardwatch/shardwatch/internal/saved"
	"github.com/shardwatch/shardwatch/internal/syncstate"
)

// This file tells listeners of the saved objects that went while no process watched. Those
// never enter the store, but their deletes need the same evidence as any other.

// keySet is safe for concurrent use, and its zero value is ready.
type keySet struct{ m sync.Map }

func (s *keySet) add(key string)    { s.m.Store(key, nil) }
func (s *keySet) remove(key string) { s.m.Delete(key) }

func (s *keySet) has(key string) bool {
	_, found := s.m.Load(key)
	return found
}

// removalOf needs the cluster's lock. It reports false if there is nothing to tell: the
// object has moved, or no listener could have heard of it.
func (c *Cache[T]) removalOf(record *saved.Record) (_ ownership.Change[Value[T]], tell bool) {
	_, shown := c.Store.Get(keys.Split(record.Key))
	return ownership.Change[Value[T]]{Key: record.Key, UID: record.UID, Object: Value[T]{packed: record.Object}, Removed: true, Inferred: true},
		!shown && !c.held.Holds(record.Key) && record.Object != nil
}

// showReplaced is for an object whose key another has now. It must come before that one.
func (c *Cache[T]) showReplaced(record *saved.Record) {
	c.change(keys.Cluster(record.Key), func() {
		if change, tell := c.removalOf(record); tell {
			c.publish(change)
		}
	})
}

// showVanished takes objects that a shard lacks at a version.
func (c *Cache[T]) showVanished(records []*saved.Record, shard *shardset.Shard, version string) {
	dir := c.shared.Directory
	if !dir.HasGrace() {
		c.showVanishedOnceAbsent(records)
		return
	}
	for _, record := range records {
		cluster := keys.Cluster(record.Key)
		c.change(cluster, func() {
			change, tell := c.removalOf(record)
			if !tell {
				return
			}
			if dir.Locate(cluster).Shard == nil {
				// Only the log knows that it was here, and so may be moving.
				dir.Enter(cluster, shard, c.config.Resource, false)
				defer dir.Vacate(cluster, shard)
				dir.Doubt(cluster)
			}
			c.remove(change, directory.Removal{Shard: shard, Resource: c.config.Resource, UID: record.UID, Version: version, Seen: dir.Now()})
		})
	}
}

func (c *Cache[T]) showVanishedOnceAbsent(records []*saved.Record) {
	for _, record := range records {
		c.unheard.add(record.Key)
	}
	if len(records) > 0 {
		c.shared.Running.Go(func() { c.showOnceAbsent(records) })
	}
}

// showOnceAbsent shows each delete once a read would say NotFound. It reports false if the
// cache stops first.
func (c *Cache[T]) showOnceAbsent(records []*saved.Record) bool {
	byCluster := map[string][]*saved.Record{}
	for _, record := range records {
		byCluster[keys.Cluster(record.Key)] = append(byCluster[keys.Cluster(record.Key)], record)
	}
	for cluster := range byCluster {
		c.shared.Directory.Pin(cluster)
		defer c.shared.Directory.Unpin(cluster)
	}
	changed := wakeup.NewSignal()
	defer c.Tracker.Notify("", changed)()
	for {
		for _, cluster := range slices.Sorted(maps.Keys(byCluster)) {
			c.change(cluster, func() { byCluster[cluster] = c.showAbsent(cluster, byCluster[cluster]) })
		}
		if maps.DeleteFunc(byCluster, func(_ string, left []*saved.Record) bool { return len(left) == 0 }); len(byCluster) == 0 {
			return true
		}
		select {
		case <-changed:
		case <-time.After(time.Second):
		case <-c.ctx.Done():
			return false
		}
	}
}

// showAbsent needs the cluster's lock, and returns the records that have to wait.
func (c *Cache[T]) showAbsent(cluster string, records []*saved.Record) []*saved.Record {
	dir := c.shared.Directory
	if place := dir.Locate(cluster); dir.HasGrace() && place.Shard == nil && place.Nowhere == 0 && !place.Fixed {
		dir.Confirm(cluster, c.config.Resource) // It may be between two shards.
		return records
	}
	for ; len(records) > 0; records = records[1:] {
		change, tell := c.removalOf(records[0])
		switch why := c.Tracker.WhyUnknown(cluster, change.Key); {
		case !tell, syncstate.IsElsewhereOrSkipped(why):
		case why != nil:
			return records
		case dir.HasGrace():
			c.remove(change, directory.Removal{Shard: new(shardset.Shard), Resource: c.config.Resource, UID: change.UID, Seen: dir.Now()})
		default:
			c.publish(change)
		}
		c.unheard.remove(change.Key)
	}
	return nil
}

// withoutIgnored leaves out the objects of which listeners never heard.
func (c *Cache[T]) withoutIgnored(records []*saved.Record) []*saved.Record {
	return slices.DeleteFunc(records, func(record *saved.Record) bool {
		if c.hooks.Ignore == nil || record.Object == nil {
			return false
		}
		obj, err := c.decode(record.Object)
		return err == nil && c.hooks.Ignore(obj)
	})
}
