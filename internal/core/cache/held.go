package cache

import (
	"slices"

	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/watchlist"
)

// This file keeps the objects that have left their shard, until their fate is known.

// removal is a held delete.
type removal[T watchlist.Object] struct {
	// reader is the reader whose shard has lacked the object from the version since. It is nil if no shard has reported that.
	reader *reader[T]
	since  place.Version
	// final is the state from the delete event, or nil.
	final *Entry[T]
	// earlier is set for an object that only an earlier process has seen. It is not in the store.
	// checked says that this was on a checked shard.
	earlier *Entry[T]
	checked bool
}

// note records that a reader's shard lacks the object at a version. final is the state from the delete event, or nil if a
// snapshot lacks the object.
func (r *removal[T]) note(by *reader[T], at place.Version, final *Entry[T]) {
	r.reader, r.since = by, at
	if r.final == nil && final != nil && final.failure == nil {
		r.final = final
	}
}

// lastState returns the object's entry in the store, or else what an earlier process saw, or nil.
func (ws *workspace[T]) lastState(key string, stored *Entry[T]) *Entry[T] {
	if r := ws.held.M[key]; stored == nil && r != nil {
		return r.earlier
	}
	return stored
}

// hold and unhold need the workspace's lock.
func (c *Cache[T]) hold(ws *workspace[T], key string) *removal[T] {
	r := ws.held.M[key]
	if r == nil {
		r = new(removal[T])
		ws.held.Put(key, r)
		c.held.Add(1)
	}
	return r
}

func (c *Cache[T]) unhold(ws *workspace[T], key string) {
	if ws.held.M[key] != nil {
		ws.held.Delete(key)
		c.held.Add(-1)
	}
}

// Restored handles a shard whose version has gone back to version. An object that the shard lacked before counts as absent
// since that version at the latest.
func (c *Cache[T]) Restored(shard *shardset.Shard, version place.Version) {
	restored := c.readerOn(shard)
	if restored == nil {
		return
	}
	restored.progress.Rewind(version)
	restored.gaps.lowerTo(version)
	for _, cluster := range c.workspaces.names() {
		c.workspaces.with(cluster, func(ws *workspace[T]) {
			for _, r := range ws.held.M {
				if r.reader == restored {
					r.since = min(r.since, version)
				}
			}
		})
	}
}

// Remember records a packed object that an earlier process saw on a shard, and that the shard does not have any more. The
// object never enters the store. Listeners receive its delete, once the delete is confirmed.
func (c *Cache[T]) Remember(shard *shardset.Shard, event *progress.Event[T]) {
	cluster := keys.Cluster(event.Key)
	if event.Packed == nil || c.ignores(event) {
		return // No listener has heard of it.
	}
	c.workspaces.with(cluster, func(ws *workspace[T]) {
		c.remember(ws, shard, &Entry[T]{key: event.Key, uid: event.UID, version: event.Version, packed: event.Packed})
	})
}

// remember needs the workspace's lock. After a move, the saved cache can have an object on two shards.
func (c *Cache[T]) remember(ws *workspace[T], shard *shardset.Shard, e *Entry[T]) {
	if c.knows(ws, e.key) {
		return
	}
	if _, again := c.remembered.LoadOrStore(e.key+"/"+string(e.uid), nil); again {
		return
	}
	r := c.hold(ws, e.key)
	r.earlier, r.checked = e, isChecked(shard, ws.name)
	c.unsettled.add(ws.name, nil, nil, arriving, arriving)
	c.reviewLater(shard, review{cluster: ws.name})
}

// Holds reports whether an object has left a shard, and listeners have not yet been told what happened to it, or have not
// finished its delete.
func (c *Cache[T]) Holds(key string) (holds bool) {
	c.workspaces.with(keys.Cluster(key), func(ws *workspace[T]) {
		shown := c.stored(ws, key)
		hasShown := func(held *shardCopy[T]) bool {
			e := held.entries.M[key]
			return e != nil && e.uid == shown.uid && e.version == shown.version && !held.reader.progress.Shard.Removed()
		}
		holds = shown == nil && ws.held.M[key] != nil || shown != nil && !slices.ContainsFunc(ws.copies, hasShown)
	})
	return holds || c.dispatcher.Owes(key)
}

// Held returns the number of held deletes, and why one of them is held.
func (c *Cache[T]) Held() (removals int, cause string) {
	if removals = int(c.held.Load()); removals == 0 {
		return 0, ""
	}
	for _, cluster := range c.workspaces.names() {
		if c.workspaces.mayHold(cluster, false) {
			p := c.directory.Locate(cluster)
			why := c.directory.WhyUnsure(p)
			if stream := c.Tracker.On(p.Home); p.Phase != place.Unsure && !p.Asking && stream != nil {
				why = c.whyBehind(p, stream)
			}
			return removals, why.Err.Error()
		}
	}
	return removals, ""
}

// mayHold reports whether a workspace has held deletes. If the workspace is locked, it returns ifBusy instead of waiting.
func (all *workspaces[T]) mayHold(cluster string, ifBusy bool) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	ws := all.byName.M[cluster]
	if ws == nil || !ws.mu.TryLock() {
		return ws != nil && ifBusy
	}
	defer ws.mu.Unlock()
	return len(ws.held.M) > 0
}
