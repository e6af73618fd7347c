package place

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
)

// This file reads the state of workspaces, and changes nothing.

// Place is where a workspace is, at one moment.
type Place struct {
	State
	Name string
	// Known is false for a workspace that was never seen, or that ended long ago.
	Known bool
	// Bound says that its marker allows it to have objects.
	Bound bool
	// Dismissed says that [Directory.Admit] has ended its membership.
	Dismissed bool
	// Asking says that a shard is being asked for it, and Err is why that has failed so far.
	Asking bool
	Err    error
	// Answer is the last confirmation from a shard. Nowhere is the start of the last census that found no marker.
	Answer  Answer
	Nowhere Tick
	// Unbound identifies its last marker if that is known to have been deleted by an unbind. The state may not show that.
	Unbound string
}

// Locate finds a workspace by its cluster's name.
func (d *Directory) Locate(cluster string) Place {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.placeOf(d.workspaces.M[cluster], cluster)
}

// Find is Locate that also takes a path.
func (d *Directory) Find(nameOrPath string) Place {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.placeOf(d.find(nameOrPath), nameOrPath)
}

func (d *Directory) find(nameOrPath string) *workspace {
	return cmp.Or(d.paths.M[nameOrPath], d.workspaces.M[nameOrPath])
}

func (d *Directory) placeOf(ws *workspace, name string) Place {
	if ws == nil {
		return Place{Name: name}
	}
	return Place{
		State: ws.state, Name: ws.name, Known: true, Bound: ws.marker == nil || ws.marker.Bound,
		Dismissed: ws.dismissed, Asking: len(ws.questions) > 0, Err: ws.err, Answer: ws.answer, Nowhere: ws.nowhere,
		Unbound: d.unboundOf(ws),
	}
}

// WorkspacesOn calls each, under the lock, with the workspaces that a shard may have.
func (d *Directory) WorkspacesOn(on *shardset.Shard, each func(cluster string)) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if s := d.shards[on]; s != nil {
		for ws := range s.workspaces.M {
			if !ws.state.HasEnded() && (ws.state.Home != nil || s.blind) {
				each(ws.name)
			}
		}
	}
}

// CountOn returns the number of markers on a shard.
func (d *Directory) CountOn(on *shardset.Shard) int {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if s := d.shards[on]; s != nil {
		return s.markers
	}
	return 0
}

// ClaimOn returns what a workspace says about the resource with a [ClaimName]. If other workspaces
// have a claim on it and this one has none, the export has no access here either.
func (d *Directory) ClaimOn(s State, name string) Claim {
	if name == shardset.Bindings.Resource+"."+shardset.Bindings.Group {
		return Claim{} // An export always sees the bindings to itself.
	}
	claim := s.Claims.Of(name)
	isOnExport := s.Home != nil && s.Home.Link().Service.Kind == shardset.Export || s.Home == nil && s.HasEnded()
	claimsAreKnown := s.From != 0 || s.HasEnded()
	if claim.Access == Owned && isOnExport && claimsAreKnown && d.IsClaimed(name) {
		claim.Access = Unanswered
	}
	return claim
}

// IsClaimed reports whether any workspace has had a claim on the resource with a [ClaimName]. It takes no lock.
func (d *Directory) IsClaimed(name string) bool { return d.claimed.Load().Has(name) }

// WhyUnwatchedOn returns nil if a shard's markers are up to date, or if it has none.
func (d *Directory) WhyUnwatchedOn(on *shardset.Shard) *trouble.Error {
	if p := d.Markers.On(on); p != nil && !p.Standing().IsCurrent() {
		return p.Problem()
	}
	return nil
}

// WhyMayBeBack returns nil if a workspace that has ended cannot have come back unnoticed. If its unbind was not seen, it could
// appear on any shard, also on one that joined during a failure of the source.
func (d *Directory) WhyMayBeBack(s State) *trouble.Error {
	if why := d.WhyUnwatchedFor(s); why != nil || s.Whole != 0 || d.timeUntil(&d.sourceCatchUpEnds) <= 0 {
		return why
	}
	return trouble.New(trouble.Waiting, "the source of shards has only just begun to work again, and may still name a shard that has the workspace")
}

// WhyUnwatchedFor returns nil if the markers are up to date on each known shard to which an ended workspace could come back.
func (d *Directory) WhyUnwatchedFor(s State) *trouble.Error {
	if s.Whole == 0 {
		return d.WhyUnwatched()
	}
	all := d.Markers.All()
	if at := slices.IndexFunc(all, func(p *progress.Progress) bool { return p.Shard.Name == s.Home.Name }); at >= 0 {
		return d.WhyUnwatchedOn(all[at].Shard)
	}
	return nil
}

// WhyMayExist returns nil if a workspace that was never seen is known to be on no shard. That takes a while after the start and
// after a failure of the source, because the workspace may be on a shard that the source has not named yet.
func (d *Directory) WhyMayExist(cluster string) *trouble.Error {
	why, left := d.WhyUnwatched(), d.timeUntil(&d.graceEnds)
	if why != nil || left <= 0 {
		return cmp.Or(why, d.WhyOneMayBeUnseen())
	}
	return trouble.New(trouble.Waiting, "no shard has reported workspace %q; it may be moving or on a new shard, so the wait goes on for %v", cluster, left.Round(time.Second))
}

// timeUntil reads a deadline of the directory. Look at the source first: when that works again, the deadline has moved already.
func (d *Directory) timeUntil(deadline *time.Time) time.Duration {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return time.Until(*deadline)
}

// WhyUnsure explains a workspace for which no shard has answered yet.
func (d *Directory) WhyUnsure(p Place) *trouble.Error {
	why := trouble.New(trouble.Moving, "workspace %q may be moving, and no shard has confirmed that it has it", p.Name)
	cause := p.Err
	if !p.Asking {
		d.mu.RLock()
		cause = d.censusErr
		d.mu.RUnlock()
		if unwatched := d.WhyUnwatched(); unwatched != nil {
			cause, why.Brief = unwatched.Err, unwatched.Brief
		}
	}
	if cause != nil {
		why.Err = fmt.Errorf("%w: %s", why.Err, cause.Error())
	} else {
		why.Brief = p.Asking
	}
	return why
}

// WhyMarkersPending returns nil once each checked shard that the source names has shown its markers, or has failed to.
func (d *Directory) WhyMarkersPending() *trouble.Error {
	for _, p := range d.Markers.All() {
		if p.Standing().Listed || !p.Shard.Checked() || p.Shard.LeftOut() {
			continue
		}
		d.mu.RLock()
		s := d.shards[p.Shard]
		pending := s != nil && !s.blind
		d.mu.RUnlock()
		if pending {
			return p.Problem()
		}
	}
	return nil
}

// WhyOneMayBeUnseen returns nil if no workspace can have been missed. A workspace is missed if it moves from a shard that was
// not listed yet to a shard whose watch is behind. Only a census rules that out.
func (d *Directory) WhyOneMayBeUnseen() *trouble.Error {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if !d.joined {
		return nil
	}
	cause := cmp.Or(d.censusErr, errors.New("the shards have yet to confirm which workspaces they have"))
	return cmp.Or(d.WhyUnwatched(), &trouble.Error{Reason: trouble.Waiting, Err: cause, Brief: d.censusErr == nil})
}
