package syncstate

import (
	"errors"
	"fmt"
	"slices"

	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/endpoints"
	"github.com/shardwatch/shardwatch/internal/printable"
	"github.com/shardwatch/shardwatch/internal/store"
	"github.com/shardwatch/shardwatch/watchlist"
)

// This file has the rule: an object is absent only on evidence. Its unexported
// methods need the tracker's lock.

// holdsNothing reports whether a shard that does not serve the resource is known
// to have no objects of it.
func (p *Progress) holdsNothing() bool {
	shared := p.tracker.shared
	return p.finding != nil && p.finding.Reason == NotBound && !shared.Strict && !shared.Directory.Binds(p.Shard, p.finding.Resource)
}

// isCurrent reports whether what the cache has from a shard still holds.
func (p *Progress) isCurrent() bool { return p.status.State == watchlist.Synced || p.holdsNothing() }

// hasUnbound reports whether a workspace has left an export for good. The export's
// virtual workspace then has nothing to say about it, whatever state its stream is in.
func hasUnbound(place directory.Place) bool {
	return place.State == directory.Gone && place.Unbound && !place.Shard.Removed() && place.Shard.Link().Service.Kind == endpoints.Export
}

func (t *Tracker) shardsOf(scope store.Scope) []*Progress {
	if cluster, scoped := scope.Cluster(); scoped {
		return t.candidates(t.shared.Directory.Locate(cluster))
	}
	return t.all()
}

// candidates returns the shards that could hold a workspace's objects: those whose
// copies of it count, and those of another priority, which are there to overlap. A
// workspace that has not been seen could be on any.
func (t *Tracker) candidates(place directory.Place) (candidates []*Progress) {
	if t.shards[place.Shard] == nil {
		return t.all()
	}
	priority := place.Shard.Link().Priority
	for _, shard := range t.source.Shards {
		if shard == place.Shard || shard.Link().Priority != priority || slices.Contains(place.Others, shard) {
			candidates = append(candidates, t.shards[shard])
		}
	}
	return candidates
}

// WhyUnknown returns nil if a key that the cache lacks does not exist.
func (t *Tracker) WhyUnknown(cluster, key string) error {
	if t.ctx.Err() != nil {
		return fmt.Errorf("%w: %w", ErrNotSynced, t.StoppedError())
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	place := t.shared.Directory.Locate(cluster)
	candidates := t.candidates(place)
	for _, p := range candidates {
		if skipped := p.skipped[key]; skipped != nil {
			return notSynced(&Error{Undecodable, skipped})
		}
	}
	switch {
	case hasUnbound(place):
		return nil
	case place.State == directory.Moving:
		return notSynced(WhyMoving(cluster, place))
	}
	if err := t.firstProblem(candidates, (*Progress).isCurrent); err != nil {
		return err
	}
	if p := t.shards[place.Shard]; p != nil && !p.hasCaughtUp(place.Arrived) {
		return notSynced(&Error{Moving, fmt.Errorf("workspace %q has just come to shard %s, whose watch of %s may be behind", cluster, printable.String(p.Shard.Name), t.Name)})
	}
	return nil
}

// WhyShardsUnknown returns nil if each shard that could hold a cluster is up to date.
func (t *Tracker) WhyShardsUnknown(cluster string) error {
	if t.ctx.Err() != nil {
		return fmt.Errorf("%w: %w", ErrNotSynced, t.StoppedError())
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.firstProblem(t.shardsOf(store.InCluster(cluster)), (*Progress).isCurrent)
}

// WhyMoving explains a place whose state is Moving.
func WhyMoving(cluster string, place directory.Place) *Error {
	err := fmt.Errorf("workspace %q may be moving, and no shard has answered for it yet", cluster)
	if place.Err != nil {
		err = fmt.Errorf("%w: %s", err, place.Err.Error())
	}
	return &Error{Moving, err}
}

// WhyIncomplete returns nil if a scope's objects are all in the cache, as of some time.
func (t *Tracker) WhyIncomplete(scope store.Scope) error {
	if t.allAnswered.Load() {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if cluster, scoped := scope.Cluster(); scoped {
		return t.firstProblem(t.completeness(cluster))
	}
	if t.listable {
		return nil
	}
	return t.firstProblem(t.lacking(t.countsForList()), hasAnswered)
}

func (t *Tracker) isComplete(cluster string) bool {
	return t.allAnswered.Load() || t.source.Answered && every(t.completeness(cluster))
}

// completeness returns the shards on which a cluster's list depends, and what each
// must have done, at a time when some shard has not answered.
func (t *Tracker) completeness(cluster string) ([]*Progress, func(*Progress) bool) {
	place := t.shared.Directory.Locate(cluster)
	switch {
	case hasUnbound(place):
		return nil, hasAnswered
	case t.hooks.HasObjects != nil && t.hooks.HasObjects(cluster):
		return t.candidates(place), hasAnswered
	}
	// It may have come from the silent shard since its own last answered.
	return t.candidates(place), (*Progress).isCurrent
}

func (t *Tracker) firstProblem(shards []*Progress, test func(*Progress) bool) error {
	if !t.source.Answered {
		return notSynced(t.whyNoSource())
	}
	for _, p := range shards {
		if !test(p) {
			return notSynced(p.problem())
		}
	}
	return nil
}

// notSynced keeps only the cause's text and reason. A shard's 404 inside the error
// would make IsNotFound take an unknown object for an absent one.
func notSynced(cause *Error) error {
	return fmt.Errorf("%w: %w", ErrNotSynced, &Error{cause.Reason, errors.New(cause.Err.Error())})
}

// IsDelete reports whether an object's removal from a shard means that it is
// absent. If not, ask again when the directory has news of the cluster, or after
// [Hooks.OnCatchUp]. The cluster must be pinned for that to come.
//
// If the workspace has moved and its new shard lacks the object too, r is changed
// into a removal from that shard, as the workspace may have moved on from there.
func (t *Tracker) IsDelete(cluster string, r *directory.Removal) bool {
	dir := t.shared.Directory
	verdict := dir.Judge(cluster, *r)
	if verdict.After == 0 {
		return verdict.Real
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.shards[verdict.Shard]
	switch {
	case p == nil || !p.hasCaughtUp(verdict.After):
	case verdict.Real:
		return true
	case p.isCurrent():
		r.Shard, r.Version, r.Seen = p.Shard, "", dir.Now()
		verdict = dir.Judge(cluster, *r)
		return verdict.Real && p.hasCaughtUp(verdict.After)
	}
	return false
}

// MayDrop reports whether a cluster's cached objects are absent, while their shard
// does not serve the resource. graceOver says that this has lasted for the whole
// of the unserved grace, and that the shard was checked again since.
func (p *Progress) MayDrop(cluster string, graceOver bool) bool {
	t := p.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	place := t.shared.Directory.Locate(cluster)
	return graceOver && p.holdsNothing() || hasUnbound(place) && place.Shard == p.Shard
}
