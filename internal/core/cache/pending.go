package cache

import (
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

// This file keeps the writes that the cache does not show yet.

// The values of [PendingWrite.absence].
const (
	// expectsObject is a write whose result the store will have, or whose object may or may not be absent.
	expectsObject int32 = iota
	// expectsAbsence is a write that deletes or hides its object.
	expectsAbsence
	// isAbsent is expectsAbsence while the store lacks the object, so reads need not wait. If a late event adds the object, the
	// write goes back to expectsObject permanently.
	isAbsent
)

// PendingWrite is a write that the cache does not show yet.
type PendingWrite struct {
	Write
	cluster string
	noted   place.Tick
	// doubtsVersion is true if the write's version is trusted only after a stream has delivered its event.
	doubtsVersion bool
	// done is closed once the cache has the write. absent is closed when absence first becomes isAbsent.
	done, absent chan struct{}
	absence      atomic.Int32
	// mayAsk says that requests may be sent for it.
	mayAsk atomic.Bool
	// targets is guarded by the workspace's lock.
	targets map[*shardset.Shard]writeTarget

	// The lock of the pendingWrites guards the rest. binding is true if reads must wait for this write.
	binding     bool
	waiters     int
	firstWaitAt time.Time
}

func (w *PendingWrite) isWide() bool { return w.Key == keys.Join(w.cluster, "", "") }

// HoldsUpReads reports whether a read of its object would wait now.
func (w *PendingWrite) HoldsUpReads() bool {
	return w.absence.Load() != isAbsent && !wakeup.IsClosed(w.done)
}

// pendingWrites is safe for concurrent use, and takes no lock while it is empty. Its lock comes after the directory's.
type pendingWrites struct {
	count     atomic.Int64
	mu        sync.RWMutex
	byCluster shrink.Map[string, *clusterWrites]
}

type clusterWrites struct {
	byKey shrink.Map[string, []*PendingWrite]
	// pursued has the writes that each review of the workspace checks.
	pursued shrink.Map[*PendingWrite, struct{}]
	// timer calls [Cache.pursueWrites] at due. tidied is when that last looked at them all.
	timer       *time.Timer
	due, tidied time.Time
}

// finish needs the workspace's lock. It also ends the other waits for the same write, so that a read
// which follows any of them does not wait.
func (all *pendingWrites) finish(w *PendingWrite) {
	others := all.of(w.Key)
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, other := range append(slices.Clip(others), w) {
		isSame := w.Version != "" && other.UID == w.UID && other.Version == w.Version && other.Final == w.Final
		if (other == w || isSame && !other.doubtsVersion) && !wakeup.IsClosed(other.done) {
			close(other.done)
			all.drop(other)
		}
	}
}

// noteShown needs the workspace's lock, and must come before the store gets a state of the key.
func (all *pendingWrites) noteShown(key string) {
	for _, w := range all.of(key) {
		w.absence.CompareAndSwap(isAbsent, expectsObject)
	}
}

// in calls do under the read lock, if a workspace has any.
func (all *pendingWrites) in(cluster string, do func(*clusterWrites)) {
	if all.count.Load() == 0 {
		return
	}
	all.mu.RLock()
	defer all.mu.RUnlock()
	if in := all.byCluster.M[cluster]; in != nil {
		do(in)
	}
}

// of returns the writes of one key. Do not change the slice.
func (all *pendingWrites) of(key string) (found []*PendingWrite) {
	all.in(keys.Cluster(key), func(in *clusterWrites) { found = in.byKey.M[key] })
	return found
}

func (all *pendingWrites) pursuesAny(cluster string) (found bool) {
	all.in(cluster, func(in *clusterWrites) { found = len(in.pursued.M) > 0 })
	return found
}

func (all *pendingWrites) pursuedIn(cluster string) (found []*PendingWrite) {
	all.in(cluster, func(in *clusterWrites) { found = slices.Collect(maps.Keys(in.pursued.M)) })
	return found
}

func (all *pendingWrites) clusters() []string {
	all.mu.RLock()
	defer all.mu.RUnlock()
	return slices.Collect(maps.Keys(all.byCluster.M))
}

// bindingFor returns the writes that a read of a scope must show. With a name, the read is of that object alone.
func (all *pendingWrites) bindingFor(scope store.Scope, name string) (found []*PendingWrite) {
	take := func(writes []*PendingWrite) {
		for _, w := range writes {
			if w.binding && (w.isWide() || scope.Has(w.Key)) {
				found = append(found, w)
			}
		}
	}
	only, scoped := scope.Cluster()
	clusters := []string{only}
	if !scoped {
		clusters = all.clusters()
	}
	for _, cluster := range clusters {
		all.in(cluster, func(in *clusterWrites) {
			if name != "" {
				take(in.byKey.M[keys.Join(cluster, scope.Namespace(), name)])
				take(in.byKey.M[keys.Join(cluster, "", "")])
				return
			}
			for _, writes := range in.byKey.M {
				take(writes)
			}
		})
	}
	return found
}

// put, dropIfUnused and drop need the lock. A new workspace gets a timer that calls pursue.
func (all *pendingWrites) put(w *PendingWrite, pursue func(cluster string)) *clusterWrites {
	in := all.byCluster.M[w.cluster]
	if in == nil {
		cluster := w.cluster
		in = &clusterWrites{timer: time.AfterFunc(tidyAfter, func() { pursue(cluster) }), due: time.Now().Add(tidyAfter), tidied: time.Now()}
		all.byCluster.Put(cluster, in)
	}
	if writes := in.byKey.M[w.Key]; !slices.Contains(writes, w) {
		in.byKey.Put(w.Key, append(slices.Clip(writes), w))
		all.count.Add(1)
	}
	return in
}

func (all *pendingWrites) dropIfUnused(w *PendingWrite) {
	if !w.binding && w.waiters == 0 {
		all.drop(w)
	}
}

func (all *pendingWrites) drop(w *PendingWrite) {
	in := all.byCluster.M[w.cluster]
	if in == nil || !slices.Contains(in.byKey.M[w.Key], w) {
		return
	}
	all.count.Add(-1)
	in.pursued.Delete(w)
	if rest := slices.DeleteFunc(slices.Clone(in.byKey.M[w.Key]), func(other *PendingWrite) bool { return other == w }); len(rest) > 0 {
		in.byKey.Put(w.Key, rest)
		return
	}
	in.byKey.Delete(w.Key)
	if len(in.byKey.M) == 0 {
		in.timer.Stop()
		all.byCluster.Delete(w.cluster)
	}
}
