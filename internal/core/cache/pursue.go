package cache

import (
	"cmp"
	"time"

	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
)

// This file makes sure that pending writes end. Nearly always, a write's own event ends it. A shard is asked only if someone
// waits for the write, or after a long time. One request then covers all writes of a workspace.

const (
	// askAfter is how long someone waits for a write before a request is sent for it.
	askAfter = 50 * time.Millisecond
	// lookAgainAfter is how often a write is checked again. That covers what sends no signal: a failed read of a version, and a
	// poll of an unserved resource.
	lookAgainAfter = 2 * time.Second
	// tidyAfter is when a write is checked that nobody waits for, and that has caused no event.
	tidyAfter = 30 * time.Second
)

// NoteWrite records one of the factory's own writes on a shard. Later reads must include it. hides is true if the informer's
// selector excludes the written object. NoteWrite returns nil if the cache already has the write.
func (c *Cache[T]) NoteWrite(write Write, on *shardset.Shard, hides bool) *PendingWrite {
	// Read the stream's position before the store, because the store changes first.
	at, stream := shardset.ParseVersion(write.Version), c.Tracker.On(on)
	isPassed := stream != nil && stream.At() >= at
	if c.storeHas(write) {
		return nil
	}
	w := c.newPending(write)
	// If the stream has passed the write's version and the store lacks the write, the shard may have been restored from a
	// backup.
	w.doubtsVersion = isPassed
	if !isPassed && at != 0 && !write.Final {
		w.targets[on] = writeTarget{at, true}
	}
	if hides || write.Final {
		w.absence.Store(expectsAbsence)
	}
	all := &c.writes
	all.mu.Lock()
	w.binding = true
	for _, old := range all.put(w, c.pursueSoon).byKey.M[w.Key] {
		if old.noted < w.Began { // To show the later write is to show both.
			old.binding = false
			all.dropIfUnused(old)
		}
	}
	all.mu.Unlock()
	c.reviewWrite(w)
	return w
}

func (c *Cache[T]) newPending(write Write) *PendingWrite {
	return &PendingWrite{
		Write: write, cluster: keys.Cluster(write.Key), noted: c.directory.Now(),
		done: make(chan struct{}), absent: make(chan struct{}), targets: map[*shardset.Shard]writeTarget{},
	}
}

func (c *Cache[T]) reviewWrite(w *PendingWrite) {
	c.reviewLater(c.directory.Locate(w.cluster).Home, review{cluster: w.cluster, write: w})
}

// addWaiter makes each review check a write, until remove is called. It returns the time at which the first wait for the write
// began.
func (c *Cache[T]) addWaiter(w *PendingWrite) (since time.Time, remove func()) {
	all := &c.writes
	all.mu.Lock()
	if !wakeup.IsClosed(w.done) {
		in := all.put(w, c.pursueSoon)
		in.pursued.Put(w, struct{}{})
		in.lookWithin(askAfter)
	}
	w.waiters++
	w.firstWaitAt = cmp.Or(w.firstWaitAt, time.Now())
	since = w.firstWaitAt
	all.mu.Unlock()
	c.reviewWrite(w)
	return since, func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		w.waiters--
		all.dropIfUnused(w)
	}
}

// lookWithin needs the lock of the pendingWrites.
func (in *clusterWrites) lookWithin(d time.Duration) {
	if due := time.Now().Add(d); due.Before(in.due) {
		in.due = due
		in.timer.Reset(d)
	}
}

func (c *Cache[T]) pursueSoon(cluster string) { c.spawn(func() { c.pursueWrites(cluster) }) }

// pursueWrites lets requests be sent for the writes of a workspace that have brought no event so far.
func (c *Cache[T]) pursueWrites(cluster string) {
	all := &c.writes
	all.mu.Lock()
	in := all.byCluster.M[cluster]
	if in == nil {
		all.mu.Unlock()
		return
	}
	if time.Since(in.tidied) >= tidyAfter {
		in.tidied = time.Now()
		for _, writes := range in.byKey.M {
			for _, w := range writes {
				in.pursued.Put(w, struct{}{})
			}
		}
	}
	in.due = in.tidied.Add(tidyAfter)
	in.timer.Reset(time.Until(in.due))
	var overdue []*PendingWrite
	for w := range in.pursued.M {
		if waited := time.Since(w.firstWaitAt); w.waiters > 0 && waited < askAfter {
			in.lookWithin(askAfter)
			continue
		} else if w.waiters > 0 {
			in.lookWithin(lookAgainAfter)
		}
		w.mayAsk.Store(true)
		overdue = append(overdue, w)
	}
	all.mu.Unlock()
	if len(overdue) > 0 {
		c.readBelievedVersions(cluster, overdue)
		c.reviewLater(c.directory.Locate(cluster).Home, review{cluster: cluster})
	}
}

// reaches has the highest version that some writes need of each stream.
type reaches map[*progress.Progress]shardset.Version

// checkWrites finishes the writes that the cache has. It needs the workspace's lock. It waits for only one version of each
// stream, because each version that is reached starts a review of all writes.
func (c *Cache[T]) checkWrites(ws *workspace[T], writes ...*PendingWrite) {
	needed := reaches{}
	for _, w := range writes {
		switch {
		case wakeup.IsClosed(w.done):
		case c.showsWrite(ws, w, needed):
			c.writes.finish(w)
		case !c.knows(ws, w.Key) && w.absence.CompareAndSwap(expectsAbsence, isAbsent):
			close(w.absent)
		}
	}
	for stream, version := range needed {
		if stream.Reach(version, ws.name) {
			c.reviewLater(stream.Shard, review{cluster: ws.name})
		}
	}
}
