package cache

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
)

// This file keeps the writes that the cache does not show yet. A write's own event nearly always ends
// that. Shards are asked only if someone waits for it, or after a long time.

const (
	// askAfter is how long a wait sends no request.
	askAfter = 50 * time.Millisecond
	// lookAgainAfter is for what sends no signal: a failed read of a version, and a poll of an unserved resource.
	lookAgainAfter = 2 * time.Second
	// tidyAfter is for a write that nobody waits for, and that brings no event.
	tidyAfter = 30 * time.Second
)

// The values of [PendingWrite.absence].
const (
	// expectsObject is a write whose result the store will have, or an absence that is in doubt.
	expectsObject int32 = iota
	// expectsAbsence is a write that deletes or hides its object.
	expectsAbsence
	// isAbsent is the same while the store lacks the object, so reads need not wait. If a late event
	// brings it, the write goes back to expectsObject for good.
	isAbsent
)

// PendingWrite is a write that the cache does not show yet.
type PendingWrite struct {
	Write
	cluster string
	noted   place.Tick
	// doubtsVersion says that its version counts only if a stream has brought its event.
	doubtsVersion bool
	// done is closed once the cache shows it.
	done    chan struct{}
	absence atomic.Int32
	// mayAsk says that requests may be sent for it.
	mayAsk atomic.Bool
	timer  *time.Timer
	// targets is guarded by the workspace's lock.
	targets map[*shardset.Shard]writeTarget

	// The lock of the pendingWrites guards the rest. binding says that reads must show it.
	binding     bool
	waiters     int
	firstWaitAt time.Time
}

func (w *PendingWrite) isWide() bool { return w.Key == keys.Join(w.cluster, "", "") }

// pendingWrites is safe for concurrent use, and takes no lock while it is empty.
type pendingWrites struct {
	count     atomic.Int64
	mu        sync.RWMutex
	byCluster shrink.Map[string, *clusterWrites]
}

type clusterWrites struct {
	byKey shrink.Map[string, []*PendingWrite]
	// pursued has those that each review of the workspace looks at.
	pursued shrink.Map[*PendingWrite, struct{}]
}

// NoteWrite takes a write of the factory's own on a shard, which later reads must show. hides says that the
// informer's selector leaves its result out. It returns nil if the cache shows the write already.
func (c *Cache[T]) NoteWrite(write Write, on *shardset.Shard, hides bool) *PendingWrite {
	if c.storeHas(write) {
		return nil
	}
	w := c.newPending(write)
	// A stream that is past the write and does not show it may be that of a shard which was restored from a backup.
	at, stream := shardset.ParseVersion(write.Version), c.Tracker.On(on)
	w.doubtsVersion = stream != nil && stream.At() >= at
	if !w.doubtsVersion && at != 0 && !write.Final {
		w.targets[on] = writeTarget{at, true}
	}
	if hides || write.Final {
		w.absence.Store(expectsAbsence)
	}
	all := &c.writes
	all.mu.Lock()
	w.binding = true
	for _, old := range all.put(w).byKey.M[w.Key] {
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
	w := &PendingWrite{
		Write: write, cluster: keys.Cluster(write.Key), noted: c.directory.Now(),
		done: make(chan struct{}), targets: map[*shardset.Shard]writeTarget{},
	}
	w.timer = time.AfterFunc(tidyAfter, func() { c.spawn(func() { c.pursueWrite(w) }) })
	return w
}

// addWaiter has a write pursued until remove is called. It returns when the first wait for it began.
func (c *Cache[T]) addWaiter(w *PendingWrite) (since time.Time, remove func()) {
	all := &c.writes
	all.mu.Lock()
	if !wakeup.IsClosed(w.done) && w.waiters == 0 {
		all.put(w).pursued.Put(w, struct{}{})
		w.timer.Reset(askAfter)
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

// reviewWrite must be called without the lock of the pendingWrites, which comes after the directory's.
func (c *Cache[T]) reviewWrite(w *PendingWrite) {
	c.reviewLater(c.directory.Locate(w.cluster).Home, review{cluster: w.cluster, write: w})
}

// pursueWrite is for a write that has brought no event so far.
func (c *Cache[T]) pursueWrite(w *PendingWrite) {
	w.mayAsk.Store(true)
	c.readBelievedVersions(w)
	all, pause := &c.writes, tidyAfter
	all.mu.Lock()
	if w.waiters > 0 {
		pause = lookAgainAfter
	}
	if all.has(w) {
		all.put(w).pursued.Put(w, struct{}{})
		w.timer.Reset(pause)
	}
	all.mu.Unlock()
	c.reviewWrite(w)
}

// checkWrites needs the workspace's lock.
func (c *Cache[T]) checkWrites(ws *workspace[T], writes ...*PendingWrite) {
	for _, w := range writes {
		switch {
		case wakeup.IsClosed(w.done):
		case c.showsWrite(ws, w):
			c.writes.finish(w)
		case !c.knows(ws, w.Key):
			w.absence.CompareAndSwap(expectsAbsence, isAbsent)
		}
	}
}

// finish needs the workspace's lock. It also ends the other waits for the same write, so that a read
// which follows any of them does not wait.
func (all *pendingWrites) finish(w *PendingWrite) {
	others := all.of(w.Key)
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, same := range append(slices.Clip(others), w) {
		isSame := same == w || w.Version != "" && same.UID == w.UID && same.Version == w.Version && same.Final == w.Final && !same.doubtsVersion
		if isSame && !wakeup.IsClosed(same.done) {
			close(same.done)
			all.drop(same)
		}
	}
}

// noteShown needs the workspace's lock, and must come before the store gets a state of the key.
func (all *pendingWrites) noteShown(key string) {
	for _, w := range all.of(key) {
		w.absence.CompareAndSwap(isAbsent, expectsObject)
	}
}

// of returns the writes of one key. Do not change the slice.
func (all *pendingWrites) of(key string) []*PendingWrite {
	if all.count.Load() == 0 {
		return nil
	}
	all.mu.RLock()
	defer all.mu.RUnlock()
	if in := all.byCluster.M[keys.Cluster(key)]; in != nil {
		return in.byKey.M[key]
	}
	return nil
}

// bindingFor returns the writes that a read of a scope must show. With a name, the read is of that object alone.
func (all *pendingWrites) bindingFor(scope store.Scope, name string) (found []*PendingWrite) {
	all.mu.RLock()
	defer all.mu.RUnlock()
	take := func(writes []*PendingWrite) {
		for _, w := range writes {
			if w.binding && (w.isWide() || scope.Has(w.Key)) {
				found = append(found, w)
			}
		}
	}
	clusters := all.byCluster.M
	if cluster, scoped := scope.Cluster(); scoped {
		in := clusters[cluster]
		if in == nil {
			return nil
		} else if name != "" {
			take(in.byKey.M[keys.Join(cluster, scope.Namespace(), name)])
			take(in.byKey.M[keys.Join(cluster, "", "")])
			return found
		}
		clusters = map[string]*clusterWrites{cluster: in}
	}
	for _, in := range clusters {
		for _, writes := range in.byKey.M {
			take(writes)
		}
	}
	return found
}

// pursuedIn returns the writes that a review of a workspace looks at.
func (all *pendingWrites) pursuedIn(cluster string) []*PendingWrite {
	if all.count.Load() == 0 {
		return nil
	}
	all.mu.RLock()
	defer all.mu.RUnlock()
	if in := all.byCluster.M[cluster]; in != nil {
		return slices.Collect(maps.Keys(in.pursued.M))
	}
	return nil
}

// pursuedClusters returns the workspaces that have such writes.
func (all *pendingWrites) pursuedClusters() (found []string) {
	all.mu.RLock()
	defer all.mu.RUnlock()
	for cluster, in := range all.byCluster.M {
		if len(in.pursued.M) > 0 {
			found = append(found, cluster)
		}
	}
	return found
}

// put, has, dropIfUnused and drop need the lock.
func (all *pendingWrites) put(w *PendingWrite) *clusterWrites {
	if all.byCluster.M[w.cluster] == nil {
		all.byCluster.Put(w.cluster, new(clusterWrites))
	}
	in := all.byCluster.M[w.cluster]
	if !all.has(w) {
		in.byKey.Put(w.Key, append(slices.Clip(in.byKey.M[w.Key]), w))
		all.count.Add(1)
	}
	return in
}

func (all *pendingWrites) has(w *PendingWrite) bool {
	in := all.byCluster.M[w.cluster]
	return in != nil && slices.Contains(in.byKey.M[w.Key], w)
}

func (all *pendingWrites) dropIfUnused(w *PendingWrite) {
	if !w.binding && w.waiters == 0 {
		all.drop(w)
	}
}

func (all *pendingWrites) drop(w *PendingWrite) {
	if !all.has(w) {
		return
	}
	w.timer.Stop()
	all.count.Add(-1)
	in := all.byCluster.M[w.cluster]
	in.pursued.Delete(w)
	if rest := slices.DeleteFunc(slices.Clone(in.byKey.M[w.Key]), func(other *PendingWrite) bool { return other == w }); len(rest) > 0 {
		in.byKey.Put(w.Key, rest)
		return
	}
	in.byKey.Delete(w.Key)
	if len(in.byKey.M) == 0 {
		all.byCluster.Delete(w.cluster)
	}
}
