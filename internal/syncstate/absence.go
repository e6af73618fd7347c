package syncstate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/watchlist"
)

// This file has the rule: an object is absent only on evidence. Its unexported
// methods need the tracker's lock.

// holdsNothing reports whether a shard that does not serve the resource is known
// to have no objects of it.
func (p *Progress) holdsNothing() bool { return !p.tracker.shared.Strict && p.hasNoBinding() }

func (p *Progress) hasNoBinding() bool {
	return p.finding != nil && p.finding.Reason == NotBound && !p.tracker.shared.Directory.Binds(p.Shard, p.finding.Resource)
}

// refusalCounts reports whether a shard's 403 for a workspace shows that it does not have
// it. One that refuses everything says the same, so something else must work there.
func (w *Write) refusalCounts(p *Progress) bool {
	return p.status.State == watchlist.Synced || w.isStillListed(p) || w.foundNoBinding(p) ||
		!p.Shard.Link().Service.SeesMoves() || p.tracker.shared.Directory.FollowsBindings(p.Shard)
}

// failuresBetweenLists is how many tries fail between two lists of a shard that cannot
// be watched: a watch and a WatchList.
const failuresBetweenLists = 2

// isStillListed reports whether a shard has caught up since the refusals, and no list has
// failed there since. An older success shows nothing: the workspace may have come after it.
func (w *Write) isStillListed(p *Progress) bool {
	return p.caughtUp > w.refused && p.failures <= failuresBetweenLists
}

// foundNoBinding reports whether a shard was found to bind nothing after the write. That
// counts under a strict sync too, as such a shard will never send a snapshot to end the wait.
func (w *Write) foundNoBinding(p *Progress) bool {
	return p.hasNoBinding() && p.finding.Began > w.Began
}

// isCurrent reports whether what the cache has from a shard still holds.
func (p *Progress) isCurrent() bool { return p.status.State == watchlist.Synced || p.holdsNothing() }

// hasUnbound reports whether a workspace has left an export for good. The export's
// virtual workspace then has nothing to say about it, whatever state its stream is in.
func hasUnbound(place directory.Place) bool {
	return place.StaysUnbound && place.Shard.Link().Service.Kind == shardset.Export
}

func (t *Tracker) shardsOf(scope store.Scope) []*Progress {
	if cluster, scoped := scope.Cluster(); scoped {
		return t.candidates(t.shared.Directory.Locate(cluster))
	}
	return t.all
}

// candidates returns the shards that could hold a workspace's objects: those whose
// copies of it count, and those of another priority, which are there to overlap. A
// workspace that has not been seen could be on any.
func (t *Tracker) candidates(place directory.Place) (candidates []*Progress) {
	if t.shards[place.Shard] == nil {
		return t.all
	}
	priority := place.Shard.Priority()
	candidates = append(candidates, t.shards[place.Shard])
	for _, shard := range place.Others {
		if p := t.shards[shard]; p != nil && shard.Priority() == priority {
			candidates = append(candidates, p)
		}
	}
	for other, shards := range t.byPriority {
		for _, p := range shards {
			if other == priority {
				break
			}
			// The source may have changed a priority and not yet said so.
			if p.Shard.Priority() != priority && p.Shard != place.Shard {
				candidates = append(candidates, p)
			}
		}
	}
	slices.SortFunc(candidates, func(a, b *Progress) int { return cmp.Compare(a.Shard.Name, b.Shard.Name) })
	return candidates
}

// widen is for a workspace of which nothing is cached any more. It can have moved
// unseen, to a shard that is in trouble, so then its last shard has to be asked.
func (t *Tracker) widen(cluster string, place directory.Place, candidates []*Progress) []*Progress {
	if !place.Unverified || every(t.troubled, (*Progress).isCurrent) {
		return candidates
	}
	t.shared.Directory.Verify(cluster)
	return t.all
}

// WhyUnknown returns nil if a key that the cache lacks does not exist.
func (t *Tracker) WhyUnknown(cluster, key string) error {
	if t.ctx.Err() != nil {
		return fmt.Errorf("%w: %w", ErrNotSynced, t.StoppedError())
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	place := t.shared.Directory.Locate(cluster)
	if err := t.whyOutside(cluster, place); err != nil {
		return err
	}
	candidates := t.candidates(place)
	if err := t.whySkipped(key, candidates); err != nil || hasUnbound(place) {
		return err
	}
	problem := t.firstProblem(t.widen(cluster, place, candidates), (*Progress).isCurrent)
	if problem != nil && place.State != directory.Moving {
		return problem
	}
	return t.whyInTransit(cluster, place)
}

// WhySkipped returns an error for a key whose object exists, and does not decode.
func (t *Tracker) WhySkipped(key string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.whySkipped(key, t.candidates(t.shared.Directory.Locate(keys.Cluster(key))))
}

func (t *Tracker) whySkipped(key string, candidates []*Progress) error {
	for _, p := range t.mayBeTroubled(candidates) {
		if skipped := p.skipped.M[key]; skipped != nil {
			return notSynced(&Error{Undecodable, skipped})
		}
	}
	return nil
}

// whyInTransit returns nil unless some of a workspace's objects may be on their way
// from one shard to another.
func (t *Tracker) whyInTransit(cluster string, place directory.Place) error {
	switch p := t.shards[place.Shard]; {
	case place.State == directory.Moving:
		return notSynced(WhyMoving(fmt.Sprintf("workspace %q", cluster), place))
	case p == nil || hasUnbound(place) || p.hasCaughtUp(place.Arrived):
		return nil
	case !p.isCurrent():
		return notSynced(p.problem())
	}
	return notSynced(&Error{Moving, fmt.Errorf("workspace %q has just come to shard %s, whose watch of %s may be behind", cluster, printable.String(place.Shard.Name), t.Name)})
}

// LagsAClaim reports whether a workspace's claim on the resource has been accepted, or has
// changed, and the stream may not have delivered the objects that it shows.
func (t *Tracker) LagsAClaim(cluster string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.lagsAClaim(cluster, t.shards[t.shared.Directory.Locate(cluster).Shard])
}

func (t *Tracker) lagsAClaim(cluster string, p *Progress) bool {
	state, changed := t.shared.Directory.ClaimOn(cluster, t.Resource.GroupResource())
	return state == directory.Accepted && p != nil && !p.holdsNothing() && !p.hasCaughtUp(changed)
}

// HasArrived reports whether a shard's stream has delivered the objects with which
// a workspace came there. If not, [Hooks.OnCatchUp] will tell when to ask again.
func (p *Progress) HasArrived(cluster string, place directory.Place) bool {
	p.tracker.mu.Lock()
	defer p.tracker.mu.Unlock()
	arrived := place.State != directory.Moving && p.hasCaughtUp(place.Arrived)
	if !arrived {
		p.tracker.catchingUp.add(p.Shard, cluster)
	}
	return arrived
}

// WhyShardsUnknown returns nil if each shard that could hold a cluster is up to date.
func (t *Tracker) WhyShardsUnknown(cluster string) error {
	if t.ctx.Err() != nil {
		return fmt.Errorf("%w: %w", ErrNotSynced, t.StoppedError())
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	shards := t.all
	if place := t.shared.Directory.Locate(cluster); place.State != directory.Unknown {
		shards = t.candidates(place)
	}
	return t.firstProblem(shards, (*Progress).isCurrent)
}

// WhyMoving explains a place whose state is Moving.
func WhyMoving(subject string, place directory.Place) *Error {
	err := fmt.Errorf("%s may be moving, and no shard has answered for it yet", subject)
	if place.Err != nil {
		err = fmt.Errorf("%w: %s", err, place.Err.Error())
	}
	return &Error{Moving, err}
}

// WhyIncomplete returns nil if a scope's objects are all in the cache, as of some time.
func (t *Tracker) WhyIncomplete(scope store.Scope) error {
	cluster, scoped := scope.Cluster()
	if t.allAnswered.Load() && (!scoped || !t.shared.Divided && t.hasObjects(cluster)) {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case scoped:
		_, err := t.whyClusterIncomplete(cluster)
		return err
	case t.listable:
		return nil
	}
	return t.firstProblem(t.lacking(t.countsForList()), hasAnswered)
}

func (t *Tracker) hasObjects(cluster string) bool {
	return t.hooks.HasObjects != nil && t.hooks.HasObjects(cluster)
}

// whyClusterIncomplete also returns the shard to wait for, or nil if that could be any.
func (t *Tracker) whyClusterIncomplete(cluster string) (blocker *shardset.Shard, err error) {
	place := t.shared.Directory.Locate(cluster)
	if t.shards[place.Shard] != nil {
		blocker = place.Shard
	}
	if err := t.whyOutside(cluster, place); err != nil {
		return nil, err
	}
	candidates, test := t.candidates(place), hasAnswered
	hasObjects := t.hasObjects(cluster)
	switch {
	case hasUnbound(place):
		return nil, nil
	case hasObjects:
	case t.allAnswered.Load():
		candidates = nil
	default:
		// It may have come from the silent shard since its own last answered.
		candidates, test = t.widen(cluster, place, candidates), (*Progress).isCurrent
	}
	if err := t.firstProblem(candidates, test); err != nil || hasObjects {
		if p := t.firstFailing(candidates, test); p != nil && blocker != nil {
			blocker = p.Shard
		}
		return blocker, err
	}
	// An informer that started during the move has none of its objects to keep.
	return blocker, t.whyInTransit(cluster, place)
}

// WhyHeld says why a cluster's removals are not known to be deletes.
func (t *Tracker) WhyHeld(cluster string) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	place := t.shared.Directory.Locate(cluster)
	if why, ok := errors.AsType[*Error](t.whyInTransit(cluster, place)); ok {
		return why.Err.Error()
	}
	if place.Err != nil {
		return fmt.Sprintf("workspace %q: %v", cluster, place.Err)
	}
	return fmt.Sprintf("no shard has answered for workspace %q yet", cluster)
}

func (t *Tracker) firstProblem(shards []*Progress, test func(*Progress) bool) error {
	if !t.source.Answered {
		return notSynced(t.whyNoSource())
	}
	if p := t.firstFailing(shards, test); p != nil {
		return notSynced(p.problem())
	}
	return nil
}

// firstFailing takes a test that every Synced shard passes.
func (t *Tracker) firstFailing(shards []*Progress, test func(*Progress) bool) *Progress {
	for _, p := range t.mayBeTroubled(shards) {
		if !test(p) {
			return p
		}
	}
	return nil
}

// notSynced keeps only the cause's text and reason. A shard's 404 inside the error
// would make IsNotFound take an unknown object for an absent one.
func notSynced(cause *Error) error {
	return fmt.Errorf("%w: %w", ErrNotSynced, &Error{cause.Reason, errors.New(cause.Err.Error())})
}

// NotDecoded is the error of a read whose object is cached, and does not decode.
func NotDecoded(cause error) error { return notSynced(&Error{Undecodable, printable.Error(cause)}) }

// IsElsewhereOrSkipped reports whether an error of [Tracker.WhyUnknown] is for an object
// that is another replica's, or that exists and does not decode.
func IsElsewhereOrSkipped(err error) bool {
	why, explained := errors.AsType[*Error](err)
	return errors.Is(err, ErrNotOwned) || explained && why.Reason == Undecodable
}

// Fate is what an object's removal from a shard means.
type Fate int

const (
	// Undecided is a removal that may be part of a move.
	Undecided Fate = iota
	// Deleted is an object that is absent.
	Deleted
	// Released is an object that has left this replica's share.
	Released
)

// Judge returns a removal's fate. If it is undecided, ask again when the directory has
// news of the cluster, or after [Hooks.OnCatchUp]. The cluster must be pinned for that
// to come.
//
// If the workspace has moved and its new shard lacks the object too, r is changed
// into a removal from that shard, as the workspace may have moved on from there.
func (t *Tracker) Judge(cluster string, r *directory.Removal) Fate {
	dir := t.shared.Directory
	verdict := dir.Judge(cluster, *r)
	switch {
	case verdict.Released:
		return Released
	case verdict.After == 0 && verdict.Real:
		return Deleted
	case verdict.After == 0:
		return Undecided
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.shards[verdict.Shard]
	switch {
	case p == nil || !p.hasCaughtUp(verdict.After):
	case verdict.Real:
		return Deleted
	case p.isCurrent():
		r.Shard, r.Version, r.Seen = p.Shard, "", dir.Now()
		if again := dir.Judge(cluster, *r); again.Real && p.hasCaughtUp(again.After) {
			return Deleted
		}
	}
	t.catchingUp.add(verdict.Shard, cluster)
	return Undecided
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
