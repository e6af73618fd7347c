// Package progress runs one resource's stream to each shard, and knows each stream's position and errors. It draws no
// conclusions about objects.
package progress

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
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
	// Running counts the goroutines.
	Running *sync.WaitGroup
	// Started says that the factory runs, so that the source's answer can be expected.
	Started atomic.Bool
	// Log is not called before that.
	Log func() klog.Logger
	// OnStatus receives each change of a stream's state or cause, in order.
	OnStatus func(*Tracker, ShardStatus)
	// OnRestore is called when a shard's version has gone back to the given one.
	OnRestore func(*shardset.Shard, shardset.Version)
	// Highest returns the highest version that any stream of a checked shard is at.
	Highest func(*shardset.Shard) shardset.Version
}

// Hooks connect a tracker to its owner. They are called under no lock of this package.
type Hooks struct {
	// OnChange is called when a stream's [Standing] has changed.
	OnChange func(*Progress)
	// OnReach is called with the name that was given to [Progress.Reach].
	OnReach func(p *Progress, name string)
	// Pending returns what holds up the sync once the streams no longer do, or nil. Call
	// [Tracker.CheckSync] when that may have changed.
	Pending func() *trouble.Error
	// OnSync is called once, when the tracker has synced.
	OnSync func()
}

// Tracker has the streams of one resource. It is safe for concurrent use, and reads take no lock.
type Tracker struct {
	// Name is the one in the status.
	Name     string
	Resource schema.GroupVersionResource

	ctx     context.Context
	shared  *Shared
	hooks   Hooks
	streams atomic.Pointer[streams]

	impatient atomic.Bool // the wait of a partial sync is over
	warned    atomic.Bool // that no shard serves the resource
	synced    chan struct{}
	syncOnce  sync.Once

	mu     sync.Mutex
	ending map[string]*Progress // of removed shards, until their streams have ended
}

// streams does not change.
type streams struct {
	source  shardset.State
	all     []*Progress
	byShard map[*shardset.Shard]*Progress
}

// New returns a tracker that stops when ctx ends.
func New(ctx context.Context, shared *Shared, name string, resource schema.GroupVersionResource, hooks Hooks) *Tracker {
	t := &Tracker{Name: name, Resource: resource, ctx: ctx, shared: shared, hooks: hooks, synced: make(chan struct{}), ending: map[string]*Progress{}}
	t.streams.Store(new(streams))
	return t
}

// Stopped is closed once the tracker has stopped.
func (t *Tracker) Stopped() <-chan struct{} { return t.ctx.Done() }

// StoppedError is the error for a call on an informer that has stopped.
func (t *Tracker) StoppedError() error {
	return fmt.Errorf("the informer of %s has %w", t.Name, trouble.ErrStopped)
}

// SetShards takes a new state of the source, and returns the shards that are new. The caller must
// then call [Follow] for each, and [Tracker.CheckSync]. Calls must not overlap.
func (t *Tracker) SetShards(source shardset.State) (joined []*Progress) {
	t.mu.Lock()
	defer t.mu.Unlock()
	before, now := t.streams.Load(), &streams{source: source, byShard: make(map[*shardset.Shard]*Progress, len(source.Shards))}
	for _, p := range before.all {
		if p.Shard.Removed() {
			t.ending[p.Shard.Name] = p
		}
	}
	for _, shard := range source.Shards {
		p := before.byShard[shard]
		if p == nil {
			p = newProgress(t, shard, t.ending[shard.Name])
			joined = append(joined, p)
		}
		now.all, now.byShard[shard] = append(now.all, p), p
	}
	// The sync waits for the shards of the first answer. If one of them is left out, its
	// workspaces may be on any other.
	first := source.Answered && !before.source.Answered
	if first || slices.ContainsFunc(now.all, func(p *Progress) bool { return p.awaited.Load() && p.Shard.LeftOut() }) {
		for _, p := range now.all {
			p.awaited.CompareAndSwap(false, !p.Shard.LeftOut())
		}
	}
	t.streams.Store(now)
	if first && t.shared.Partial {
		t.shared.Running.Go(t.endPartialWait)
	}
	return joined
}

func (t *Tracker) endPartialWait() {
	select {
	case <-t.ctx.Done():
		return
	case <-time.After(t.shared.PartialWait):
	}
	t.impatient.Store(true)
	if missing := t.Missing(); len(missing) > 0 {
		t.shared.Log().Info("Going on without some shards", "resource", t.Name, "missing", printable.String(fmt.Sprint(missing)))
	}
	t.CheckSync()
}

// Source returns the state that SetShards last took.
func (t *Tracker) Source() shardset.State { return t.streams.Load().source }

// All returns the streams by the names of their shards. Do not change the slice.
func (t *Tracker) All() []*Progress { return t.streams.Load().all }

// On returns a shard's stream, or nil.
func (t *Tracker) On(shard *shardset.Shard) *Progress { return t.streams.Load().byShard[shard] }

// AllTried reports whether the first attempt on each shard has ended.
func (t *Tracker) AllTried() bool {
	return !slices.ContainsFunc(t.All(), func(p *Progress) bool { return !p.Standing().Tried })
}

// IsImpatient reports whether the wait of a partial sync is over.
func (t *Tracker) IsImpatient() bool { return t.impatient.Load() }

// Synced is closed once the tracker has synced.
func (t *Tracker) Synced() <-chan struct{} { return t.synced }

// HasSynced reports whether Synced is closed.
func (t *Tracker) HasSynced() bool { return wakeup.IsClosed(t.synced) }

// CheckSync ends the sync if nothing holds it up.
func (t *Tracker) CheckSync() {
	if t.HasSynced() || !t.Source().Answered {
		return
	}
	if t.IsImpatient() || !slices.ContainsFunc(t.All(), t.holdsUpSync) && t.hooks.Pending() == nil {
		t.syncOnce.Do(func() {
			close(t.synced)
			t.hooks.OnSync()
		})
	}
}

// holdsUpSync reports whether the sync has to wait for a shard. It does not wait for a shard that fails and that the source has
// left out. Unless the sync is strict, it also does not wait for a shard that does not serve the resource, whatever the reason.
// Nor does it wait for a rejected URL, because waiting cannot fix that, unless there is no other shard.
func (t *Tracker) holdsUpSync(p *Progress) bool {
	switch s := p.Standing(); {
	case !p.awaited.Load(), s.Listed, s.Tried && p.Shard.LeftOut():
		return false
	case t.shared.Strict:
		return true
	case p.Shard.Link().Refused != nil:
		return !slices.ContainsFunc(t.All(), func(p *Progress) bool { return p.Shard.Link().Refused == nil && !p.Shard.LeftOut() })
	default:
		return s.Finding == nil
	}
}

// LacksOnlyFailedShards reports whether some shard has answered, and all that hold up the sync have failed.
func (t *Tracker) LacksOnlyFailedShards() bool {
	works := func(p *Progress) bool { return p.Standing().Listed }
	underWay := func(p *Progress) bool { return t.holdsUpSync(p) && !p.Standing().Tried }
	return slices.ContainsFunc(t.All(), works) && !slices.ContainsFunc(t.All(), underWay)
}

// WhyNotSynced lists what holds up the sync. Each shard's error unwraps to its *watchlist.Error.
func (t *Tracker) WhyNotSynced() (causes []error) {
	if t.HasSynced() {
		return nil
	}
	if why := t.WhyNoSource(); why != nil {
		return []error{why}
	}
	for _, p := range t.All() {
		if t.holdsUpSync(p) {
			causes = append(causes, p.Problem())
		}
	}
	if why := t.hooks.Pending(); why != nil && causes == nil {
		return []error{why}
	}
	return causes
}

// WhyNoSource returns nil once the source has answered.
func (t *Tracker) WhyNoSource() *trouble.Error {
	switch source := t.Source(); {
	case source.Answered:
		return nil
	case !t.shared.Started.Load():
		return trouble.New(trouble.SourcePending, "%s: the factory has not been started", t.Name)
	case source.Err != nil:
		return trouble.New(trouble.SourcePending, "%s: the source of shards has not responded: %w", t.Name, source.Err)
	}
	return &trouble.Error{Reason: trouble.SourcePending, Err: fmt.Errorf("%s: the source of shards has not responded", t.Name), Brief: true}
}

// FirstProblem returns the problem of a stream that fails a test, or nil if all pass. It prefers a first attempt, so that a
// caller waits until all have ended. Next it prefers a failure to a catch-up: those can follow each other without end, and
// a shard that is down must block no caller.
func FirstProblem(streams []*Progress, test func(*Standing) bool) *trouble.Error {
	var failing *Progress
	for _, p := range streams {
		switch s := p.Standing(); {
		case test(s):
		case s.isUnderWay():
			return p.Problem()
		case failing == nil || failing.Standing().Works():
			failing = p
		}
	}
	if failing == nil {
		return nil
	}
	return failing.Problem()
}

// ShardStatus is the state of one stream. The public type of the same name describes the fields.
type ShardStatus struct {
	Shard, URL, Resource               string
	State                              watchlist.State
	Since                              time.Time
	Err                                error
	Reason                             trouble.Reason
	LeftOut, Resumed, DeletesUnchecked bool
	Version                            string
	LastProgress                       time.Time
	Objects                            int
	Skipped                            map[string]error
	Events, Retries, Snapshots         uint64
}

// Missing names the shards that have yet to say what they hold.
func (t *Tracker) Missing() (names []string) {
	for _, p := range t.All() {
		if !p.Standing().IsAnswered() {
			names = append(names, p.Shard.Name)
		}
	}
	return names
}
