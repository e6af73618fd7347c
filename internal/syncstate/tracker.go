// Package syncstate knows how far each shard of one informer has come, and what
// may be concluded from that.
//
// It is the one place that calls an object absent. A delete, a NotFound, a
// complete list, a synced view and a finished wait for a write all come from a
// [Tracker], which needs evidence for each. Without evidence its answer is an
// error that names a [Reason].
package syncstate

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Policy says which shards a sync waits for.
type Policy struct {
	// Strict counts only snapshots.
	Strict bool
	// Partial goes on without the missing shards, PartialWait after the source has answered.
	Partial     bool
	PartialWait time.Duration
}

// Shared is what all trackers of a factory have in common.
type Shared struct {
	Policy
	// Divided says that other replicas may cache some of the shards in place of this one.
	Divided   bool
	Directory *directory.Directory
	// Running counts the goroutines.
	Running *sync.WaitGroup
	// Log is first called after [Tracker.Start].
	Log func() klog.Logger
	// OnStatus hears each change of a shard's state or cause, under the tracker's lock.
	OnStatus func(*Tracker, ShardStatus)
}

// Hooks connect a tracker to its informer. They are called under the tracker's
// lock, and may be nil.
type Hooks struct {
	// OnSync hears that the informer, or one cluster that someone waits for, has synced.
	OnSync func(store.Scope)
	// OnCatchUp hears that [Tracker.Judge] or [Progress.HasArrived] may now have
	// another answer for a cluster.
	OnCatchUp func(cluster string)
	// HasObjects reports whether anything is cached for a cluster.
	HasObjects func(cluster string) bool
}

// Tracker follows the shards of one informer. It is safe for concurrent use. Its
// lock is taken before the directory's.
type Tracker struct {
	// Name is the informer's in the status, and Resource what it watches.
	Name     string
	Resource schema.GroupVersionResource

	ctx     context.Context // ends with the informer
	shared  *Shared
	hooks   Hooks
	waiters wakeup.Set // by cluster and by key

	mu      sync.Mutex
	started bool
	source  shardset.State
	shards  map[*shardset.Shard]*Progress
	ending  map[string]*Progress // of removed shards whose readers still run
	// all has the shards by name, and byPriority by that too. troubled has those that
	// are not Synced or that skip objects: only they can make a read unknown.
	all, troubled []*Progress
	byPriority    map[int][]*Progress
	catchingUp    byShard
	warned        bool // that no shard serves the resource
	latches
}

// New returns the tracker of an informer that stops when ctx ends.
func New(ctx context.Context, shared *Shared, name string, resource schema.GroupVersionResource, hooks Hooks) *Tracker {
	return &Tracker{
		Name: name, Resource: resource, ctx: ctx, shared: shared, hooks: hooks,
		shards: map[*shardset.Shard]*Progress{}, ending: map[string]*Progress{},
		catchingUp: byShard{}, latches: latches{synced: make(chan struct{}), blocked: byShard{}},
	}
}

// Start notes that the factory runs, so that the source's answer can be expected.
func (t *Tracker) Start() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.started = true
}

// Stopped is closed once the informer has stopped.
func (t *Tracker) Stopped() <-chan struct{} { return t.ctx.Done() }

// SetShards takes a new state of the source, and returns the shards that are new.
// The caller runs a reader for each, which must call [Progress.End].
func (t *Tracker) SetShards(source shardset.State) (joined []*Progress) {
	t.mu.Lock()
	defer t.mu.Unlock()
	first := source.Answered && !t.source.Answered
	t.source = source
	current := make(map[*shardset.Shard]bool, len(source.Shards))
	for _, shard := range source.Shards {
		current[shard] = true
	}
	for shard, p := range t.shards {
		if !current[shard] {
			delete(t.shards, shard)
			t.ending[shard.Name] = p
		}
	}
	t.all, t.byPriority = nil, map[int][]*Progress{}
	for _, shard := range source.Shards {
		if t.shards[shard] == nil {
			p := &Progress{Shard: shard, tracker: t, done: make(chan struct{}), changed: wakeup.NewSignal()}
			p.status = ShardStatus{Shard: shard.Name, Resource: t.Name, State: watchlist.Syncing, Since: time.Now()}
			if before := t.ending[shard.Name]; before != nil {
				p.predecessor = before.done
			}
			t.shards[shard], joined = p, append(joined, p)
		}
		p, priority := t.shards[shard], shard.Priority()
		t.all, t.byPriority[priority] = append(t.all, p), append(t.byPriority[priority], p)
	}
	t.chooseAwaited(first)
	t.updateSynced(nil)
	for shard := range t.catchingUp {
		t.notifyCatchUp(shard)
	}
	return joined
}

// Source returns the state that SetShards last took.
func (t *Tracker) Source() shardset.State {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.source
}

// findTroubled needs t.mu.
func (t *Tracker) findTroubled() {
	t.troubled = t.troubled[:0]
	for _, p := range t.all {
		if p.status.State != watchlist.Synced || len(p.skipped.M) > 0 {
			t.troubled = append(t.troubled, p)
		}
	}
}

// mayBeTroubled spares a loop over all shards those that have nothing wrong. It needs t.mu.
func (t *Tracker) mayBeTroubled(shards []*Progress) []*Progress {
	if len(shards) == len(t.all) {
		return t.troubled
	}
	return shards
}

func every(shards []*Progress, holds func(*Progress) bool) bool {
	return !slices.ContainsFunc(shards, func(p *Progress) bool { return !holds(p) })
}

// Refresh starts a new snapshot on each shard that could hold a scope's objects.
func (t *Tracker) Refresh(scope store.Scope) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.shardsOf(scope) {
		if p.stream != nil {
			p.stream.Refresh()
		}
	}
}

// PollEarly makes a shard that does not serve the resource be asked again now:
// not more than once a second, and not while the last such poll is under way.
func (t *Tracker) PollEarly(shard *shardset.Shard) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.shards[shard]
	if p == nil || p.stream == nil || p.status.State != watchlist.Unserved ||
		p.status.Retries == p.polledAtRetries || time.Since(p.polled) < time.Second {
		return
	}
	p.polled, p.polledAtRetries = time.Now(), p.status.Retries
	p.stream.Refresh()
}

// Status is the state of one informer.
type Status struct {
	Synced  bool
	Missing []string
	Shards  []ShardStatus
}

// ShardStatus is the state of one informer on one shard. The public type of the
// same name describes the fields.
type ShardStatus struct {
	Shard, URL, Resource       string
	State                      watchlist.State
	Since                      time.Time
	Err                        error
	Reason                     Reason
	LeftOut, Resumed           bool
	Version                    string
	LastProgress               time.Time
	Objects                    int
	Skipped                    map[string]error
	Events, Retries, Snapshots uint64
}

// Status returns the present state, with the shards by name.
func (t *Tracker) Status() Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	status := Status{Synced: t.latched, Missing: t.missing()}
	for _, p := range t.all {
		status.Shards = append(status.Shards, p.copyStatus())
	}
	return status
}

func (p *Progress) copyStatus() ShardStatus {
	status := p.status
	status.URL, status.LeftOut = kcpurl.Redact(p.Shard.Link().URL), p.Shard.LeftOut()
	if status.Resumed && status.Snapshots > 0 {
		status.Snapshots-- // The shard sent none.
	}
	if len(p.skipped.M) > 0 {
		status.Skipped = maps.Clone(p.skipped.M)
	}
	if status.Err == nil {
		// Such an object is sent in vain with each change, and may grow until it cannot be skipped.
		first := ""
		for key, err := range p.skipped.M {
			if errors.Is(err, watchlist.ErrTooLarge) && (status.Err == nil || key < first) {
				first, status.Err, status.Reason = key, err, Undecodable
			}
		}
	}
	return status
}
