package informer

import (
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardwatch/shardwatch/internal/printable"
	"github.com/shardwatch/shardwatch/internal/store"
	"github.com/shardwatch/shardwatch/watchlist"
)

// latch is the part of a tracker that decides when the informer, or one cluster
// of it, has synced. The tracker's lock guards it, and the methods in this file
// that do not take that lock need it.
type latch struct {
	synced   chan struct{}
	clusters map[string]chan struct{} // those that someone waits for
	onSync   func(store.Scope)
	// complete is set while every shard has answered, to spare reads the lock.
	complete atomic.Bool

	sourced, latched bool
	impatient        bool // the wait of a partial sync is over
}

// await picks the shards that the sync waits for: those of the source's first
// answer. If one of them leaves first, its workspaces may be on any of the rest.
func (t *tracker) await(left []*progress) {
	first := !t.sourced
	if t.sourced = true; first || slices.ContainsFunc(left, func(p *progress) bool { return p.awaited }) {
		for _, p := range t.shards {
			p.awaited = true
		}
	}
	if first && t.factory.options.partial {
		t.factory.running.Go(t.losePatience)
	}
}

func (t *tracker) losePatience() {
	select {
	case <-t.synced:
		return
	case <-t.stopped:
		return
	case <-time.After(t.factory.options.partialWait):
	}
	t.mu.Lock()
	missing := t.missing()
	t.impatient = true
	t.settle()
	t.mu.Unlock()
	if len(missing) > 0 {
		t.factory.log.Info("Going on without some shards", "resource", t.name, "missing", printable.String(fmt.Sprint(missing)))
	}
}

// answered reports whether a shard has said, at some time, what it holds.
func (t *tracker) answered(p *progress) bool {
	return p.listed || p.status.State == watchlist.Unserved && !t.factory.options.strict
}

// current reports whether what a shard said still holds.
func (t *tracker) current(p *progress) bool {
	return t.answered(p) && (p.status.State == watchlist.Synced || p.status.State == watchlist.Unserved)
}

func (t *tracker) missing() (names []string) {
	for name, p := range t.shards {
		if !t.answered(p) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// blocking returns the shards that hold up the sync. A refused URL will not mend
// by waiting, so it counts only if there is nothing else to go on.
func (t *tracker) blocking() (blocking []*progress) {
	refused := func(p *progress) bool { return p.shard.link.Load().refused != nil }
	excuse := !t.factory.options.strict && !t.all(refused)
	for _, name := range t.missing() {
		if p := t.shards[name]; p.awaited && (!excuse || !refused(p)) {
			blocking = append(blocking, p)
		}
	}
	return blocking
}

// settle closes the latches that a change of state has earned.
func (t *tracker) settle() {
	t.wake()
	t.complete.Store(t.sourced && t.all(t.answered))
	if t.latched || !t.sourced {
		return
	}
	if t.latched = t.impatient || len(t.blocking()) == 0; t.latched {
		close(t.synced)
		t.onSync(store.Scope{})
	}
	for cluster, synced := range t.clusters {
		if t.latched || t.clusterAnswered(cluster) {
			delete(t.clusters, cluster)
			close(synced)
			t.onSync(store.InCluster(cluster))
		}
	}
}

// reconsider is for when a cluster has been found on a shard.
func (t *tracker) reconsider() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.wake(); len(t.clusters) > 0 {
		t.settle()
	}
}

// afterSync calls do, under the lock, once the informer has synced.
func (t *tracker) afterSync(do func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.latched {
		do()
		return
	}
	before := t.onSync
	t.onSync = func(scope store.Scope) {
		if before(scope); scope == (store.Scope{}) {
			do()
		}
	}
}

// syncOf returns a channel that is closed once a scope has synced.
func (t *tracker) syncOf(scope store.Scope) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	cluster, scoped := scope.Cluster()
	if !scoped || t.latched {
		return t.synced
	}
	synced := t.clusters[cluster]
	if synced == nil {
		synced = make(chan struct{})
		if t.sourced && t.clusterAnswered(cluster) {
			close(synced)
		} else {
			t.clusters[cluster] = synced
		}
	}
	return synced
}

func (t *tracker) clusterAnswered(cluster string) bool {
	return !slices.ContainsFunc(t.candidates(cluster), func(p *progress) bool { return !t.answered(p) })
}

// candidates returns the shards that could hold a cluster's objects: those where
// it has been seen and those of another priority, which are there to overlap. A
// cluster that has not been seen could be on any.
func (t *tracker) candidates(cluster string) []*progress {
	seen := t.factory.locations.lastSeen(cluster)
	var candidates []*progress
	located := false
	for _, p := range t.shards {
		here := slices.Contains(seen, p.shard)
		located = located || here
		if here || len(seen) > 0 && p.shard.link.Load().Priority != seen[0].link.Load().Priority {
			candidates = append(candidates, p)
		}
	}
	if !located {
		return slices.Collect(maps.Values(t.shards))
	}
	return candidates
}

// whyPending lists what holds up the sync.
func (t *tracker) whyPending() []error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.sourced {
		return []error{fmt.Errorf("%s: %w", t.name, t.factory.sourcePending())}
	}
	return convert(t.blocking(), t.problem)
}

// whyIncomplete returns nil if a scope's objects are all in the cache, as of
// some time.
func (t *tracker) whyIncomplete(scope store.Scope) error {
	if t.complete.Load() {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if cluster, scoped := scope.Cluster(); scoped {
		return t.doubt(t.candidates(cluster), t.answered)
	}
	if t.latched {
		return nil
	}
	return t.doubt(t.blocking(), t.answered)
}

// whyUnknown returns nil if a key that the cache lacks does not exist.
func (t *tracker) whyUnknown(cluster, key string) error {
	if isClosed(t.stopped) {
		return fmt.Errorf("%w: the informer of %s has %w", ErrNotSynced, t.name, ErrStopped)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	candidates := t.candidates(cluster)
	for _, p := range candidates {
		if skipped := p.skipped[key]; skipped != nil {
			return notSynced(skipped)
		}
	}
	return t.doubt(candidates, t.current)
}

func (t *tracker) doubt(shards []*progress, trusted func(*progress) bool) error {
	if !t.sourced {
		return notSynced(fmt.Errorf("%s: %w", t.name, t.factory.sourcePending()))
	}
	for _, p := range shards {
		if !trusted(p) {
			return notSynced(t.problem(p))
		}
	}
	return nil
}

// notSynced keeps only the cause's text. A shard's 404 inside the error would
// make IsNotFound take an unknown object for an absent one.
func notSynced(cause error) error {
	return fmt.Errorf("%w: %s", ErrNotSynced, cause.Error())
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
