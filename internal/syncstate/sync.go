package syncstate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/watchlist"
)

// latches is the part of a tracker that says what has synced. None of it reverts,
// except for allAnswered. The tracker's lock guards it, and the unexported methods
// in this file need that lock.
type latches struct {
	synced   chan struct{}
	clusters shrink.Map[string, chan struct{}] // those that someone waits for
	// blocked has those clusters by the shard that holds each up, or by nil if they
	// could be on any.
	blocked byShard
	// allAnswered is set while every shard has answered, to spare lists the lock.
	allAnswered atomic.Bool

	latched bool // synced is closed
	// listable says that a list of all workspaces is complete. It comes later than
	// the sync if a shard is unserved although it may hold objects.
	listable  bool
	impatient bool // the wait of a partial sync is over
}

// chooseAwaited picks the shards that the sync waits for: those of the source's
// first answer. If one of them is left out, its workspaces may be on any other.
func (t *Tracker) chooseAwaited(firstAnswer bool) {
	all := t.all
	if firstAnswer || slices.ContainsFunc(all, func(p *Progress) bool { return p.awaited && p.Shard.LeftOut() }) {
		for _, p := range all {
			p.awaited = p.awaited || !p.Shard.LeftOut()
		}
	}
	if firstAnswer && t.shared.Partial {
		t.shared.Running.Go(t.endPartialWait)
	}
}

func (t *Tracker) endPartialWait() {
	select {
	case <-t.ctx.Done():
		return
	case <-time.After(t.shared.PartialWait):
	}
	t.mu.Lock()
	missing, late := t.missing(), !t.listable
	t.impatient = true
	t.updateSynced(nil)
	t.mu.Unlock()
	if late {
		t.shared.Log().Info("Going on without some shards", "resource", t.Name, "missing", printable.String(fmt.Sprint(missing)))
	}
}

func hasAnswered(p *Progress) bool { return p.answered }

// countsForSync is weaker than hasAnswered. A shard that does not serve the resource
// holds up no other, whatever the reason. Nor does one that fails and that the
// source no longer names, as a restart would not wait for it either.
func countsForSync(p *Progress) bool {
	return p.answered || p.finding != nil && !p.tracker.shared.Strict || p.Shard.LeftOut() && p.status.Err != nil && p.status.Reason != Waiting
}

// countsForList returns the test for a list of all workspaces. If another shard
// serves the resource, one that has yet to serve a new binding is only late, and
// must not fail the list. Otherwise the request is wrong, and the list would look
// empty although objects exist.
func (t *Tracker) countsForList() func(*Progress) bool {
	served := slices.ContainsFunc(t.all, func(p *Progress) bool { return p.status.Snapshots > 0 })
	return func(p *Progress) bool {
		return p.answered || served && countsForSync(p) && p.status.Reason == NotServedYet
	}
}

func (t *Tracker) missing() (names []string) {
	for _, p := range t.all {
		if !p.answered {
			names = append(names, p.Shard.Name)
		}
	}
	return names
}

// lacking returns the awaited shards that fail a test. Waiting will not fix a
// refused URL, so that counts only if there is no other shard.
func (t *Tracker) lacking(test func(*Progress) bool) (lacking []*Progress) {
	all := t.all
	refused := func(p *Progress) bool { return p.Shard.Link().Refused != nil }
	excuse := !t.shared.Strict && !every(all, func(p *Progress) bool { return refused(p) || p.Shard.LeftOut() })
	for _, p := range t.troubled {
		if p.awaited && !test(p) && (!excuse || !refused(p)) {
			lacking = append(lacking, p)
		}
	}
	return lacking
}

// updateSynced marks the informer and each waiting workspace as synced, if they now
// are. changed is the one shard that has changed, or nil if any may have.
func (t *Tracker) updateSynced(changed *Progress) {
	t.findTroubled()
	t.waiters.WakeAll()
	if changed != nil {
		changed.changed.Send()
	}
	if !t.source.Answered {
		return
	}
	answered := every(t.troubled, hasAnswered)
	justAnswered := !t.allAnswered.Swap(answered) && answered
	t.listable = t.listable || t.impatient || len(t.lacking(t.countsForList())) == 0
	if !t.latched && (t.listable || len(t.lacking(countsForSync)) == 0) {
		t.latched = true
		close(t.synced)
		t.notifySync(store.Scope{})
	}

	var due []*shardset.Shard
	switch {
	case changed == nil, justAnswered:
		due = slices.Collect(maps.Keys(t.blocked))
	case answered || every(t.troubled, (*Progress).isCurrent):
		due = []*shardset.Shard{changed.Shard, nil}
	default:
		due = []*shardset.Shard{changed.Shard}
	}
	for _, shard := range due {
		for cluster := range t.blocked.take(shard) {
			t.updateClusterSynced(cluster)
		}
	}
}

func (t *Tracker) updateClusterSynced(cluster string) {
	synced := t.clusters.M[cluster]
	if synced == nil {
		return
	}
	if blocker, err := t.whyClusterIncomplete(cluster); err != nil {
		t.blocked.add(blocker, cluster)
		return
	}
	t.clusters.Delete(cluster)
	close(synced)
	t.notifySync(store.InCluster(cluster))
}

func (t *Tracker) notifySync(scope store.Scope) {
	if t.hooks.OnSync != nil {
		t.hooks.OnSync(scope)
	}
}

// AfterSync calls do, under the tracker's lock, once the informer has synced. It
// is for a tracker that has no OnSync hook, and may be called once.
func (t *Tracker) AfterSync(do func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.latched {
		do()
		return
	}
	t.hooks.OnSync = func(store.Scope) { do() }
}

// Reconsider is for when the directory has learnt something about a cluster.
func (t *Tracker) Reconsider(cluster string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.waiters.Wake(cluster)
	t.updateClusterSynced(cluster)
	// Reads depend on this after a move or a change of claims, so do not wait for one.
	place := t.shared.Directory.Locate(cluster)
	if p := t.shards[place.Shard]; p != nil {
		p.hasCaughtUp(place.Arrived)
		if t.Resource.GroupResource() != shardset.Bindings.GroupResource() {
			t.lagsAClaim(cluster, p)
		}
	}
}

// Synced returns a channel that is closed once a scope has synced. A cluster has
// synced once its list is complete, whatever the other shards do.
func (t *Tracker) Synced(scope store.Scope) <-chan struct{} {
	cluster, scoped := scope.Cluster()
	if !scoped {
		return t.synced
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	synced := t.clusters.M[cluster]
	if synced == nil {
		synced = make(chan struct{})
		if blocker, err := t.whyClusterIncomplete(cluster); err == nil {
			close(synced)
		} else {
			t.clusters.Put(cluster, synced)
			t.blocked.add(blocker, cluster)
		}
	}
	return synced
}

// WhyNotSynced lists what holds up the sync. Each shard's error unwraps to its
// *watchlist.Error.
func (t *Tracker) WhyNotSynced() (causes []error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.latched:
		return nil
	case !t.source.Answered:
		return []error{t.whyNoSource()}
	}
	for _, p := range t.lacking(countsForSync) {
		causes = append(causes, p.problem())
	}
	return causes
}

// ErrNotStarted is the cause of everything until the factory runs.
var ErrNotStarted = errors.New("the factory has not been started")

func (t *Tracker) whyNoSource() *Error {
	cause := ErrNotStarted
	if t.started {
		cause = t.source.WhyUnanswered()
	}
	why := WhyNoShards(cause)
	return &Error{why.Reason, fmt.Errorf("%s: %w", t.Name, why.Err)}
}

// WhyNoShards gives the reason SourcePending to a cause that has no other.
func WhyNoShards(cause error) *Error {
	if why, ok := errors.AsType[*Error](cause); ok {
		return why
	}
	return &Error{SourcePending, cause}
}

// FirstAttemptsEnded reports whether the source and each shard that bears on a
// scope have been tried, so that waiting would show nothing soon.
func (t *Tracker) FirstAttemptsEnded(scope store.Scope) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.started || t.ctx.Err() != nil || !t.source.Answered {
		return !t.started || t.ctx.Err() != nil || t.source.Err != nil || t.source.NoShare != nil && WhyNoShards(t.source.NoShare).Reason != Handover
	}
	return every(t.mayBeTroubled(t.shardsOf(scope)), (*Progress).tried)
}

func (p *Progress) tried() bool {
	return p.status.State != watchlist.Syncing && (p.status.State != watchlist.Unserved || p.finding != nil)
}

// Retry calls try after each change, until it succeeds or the first attempts
// that bear on a scope have ended.
func (t *Tracker) Retry(ctx context.Context, scope store.Scope, try func() error) error {
	if try() == nil {
		return nil // Most calls end here, and take no lock.
	}
	changed := wakeup.NewSignal()
	cluster, _ := scope.Cluster()
	defer t.Notify(cluster, changed)()
	for {
		ended := t.FirstAttemptsEnded(scope)
		err := try()
		switch {
		case err == nil:
			return nil
		case t.ctx.Err() != nil:
			return fmt.Errorf("%w: %w", ErrNotSynced, t.StoppedError())
		case ctx.Err() != nil:
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		case ended:
			return err
		}
		select {
		case <-changed:
		case <-t.ctx.Done():
		case <-ctx.Done():
		}
	}
}

// StoppedError is the error for a call on an informer that has stopped.
func (t *Tracker) StoppedError() error {
	return fmt.Errorf("the informer of %s has %w", t.Name, ErrStopped)
}
