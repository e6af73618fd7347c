package syncstate

import (
	"cmp"

	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/watchlist"
)

// evidence is what is known about a write at one moment. Its methods need the tracker's
// lock, and start the requests that would tell more.
type evidence struct {
	*Write
	tracker *Tracker
	dir     *directory.Directory
	place   directory.Place
	// home is the stream of the workspace's shard, or nil. candidates are those that could have the object.
	home       *Progress
	candidates []*Progress

	// cached says that the cache has the object, in any state.
	cached bool
	// located says that the workspace was found on its shard after the write, or cannot move.
	located bool
	// passed says that home has reached the write's version. That shows nothing if the version is
	// another shard's: the workspace may have moved before it was first seen, or away and back.
	passed bool
	// delivered says that home has sent the write's own event.
	delivered bool
	// writtenThere says that the version is from the shard in place, and madeHere that the
	// workspace is also there now.
	writtenThere, madeHere bool
}

func (t *Tracker) evidenceOf(w *Write, place directory.Place, shown types.UID) evidence {
	e := evidence{
		Write: w, tracker: t, dir: t.shared.Directory, place: place,
		home: t.shards[place.Shard], candidates: t.candidates(place), cached: shown != "" && shown == w.UID,
	}
	here := place.State == directory.Here && !e.wasDisowned()
	e.located = place.Fixed || here && place.Confirmed > w.Began
	e.passed = e.home != nil && e.home.reached(w.Version) && (!w.Final || !e.cached) && len(place.Others) == 0
	e.delivered = e.home != nil && e.home.recent.has(w.Key, w.Version)
	e.writtenThere = e.delivered || e.dir.WrittenOn(w.UID, w.Version) == place.Shard
	e.madeHere = here && e.writtenThere
	return e
}

func (e *evidence) homeIsUnserved() bool {
	return e.home != nil && e.home.status.State == watchlist.Unserved
}

func (e *evidence) homeIsSilent() bool {
	return e.home == nil && e.place.Shard != nil || e.homeIsUnserved()
}

// streamsArePast reports whether the streams that could deliver the write are past it.
func (e *evidence) streamsArePast() bool {
	outlived, byRefusals := e.outlivedWorkspace()
	if outlived && byRefusals && e.refused <= e.place.Confirmed {
		e.refused = e.dir.Now()
	}
	versionCounts := e.madeHere || e.located && (e.Final || e.place.Fixed)
	switch {
	case !e.tracker.source.Answered:
	case e.passed && versionCounts && e.home.hasCaughtUp(e.place.Arrived):
		return true
	case e.located:
		if e.home != nil && !e.place.Fixed {
			e.candidates = []*Progress{e.home}
		}
		// A shard that does not serve the resource keeps its objects for a while.
		return everyOf(e.candidates, func(p *Progress) bool { return e.caughtUp(p) && (!e.cached || p.status.State != watchlist.Unserved) })
	case !outlived:
		e.askShards()
	case byRefusals && e.tracker.firstFailing(e.tracker.all, e.refusalCounts) != nil:
		e.doubted = e.dir.Now()
	case byRefusals && !everyOf(e.tracker.all, e.hasShownAllItRefused):
	default:
		return e.nothingEarlierCanCome()
	}
	return false
}

// hasShownAllItRefused reports whether a shard's stream has caught up since the refusals. A shard
// that forbids every new request may have the workspace, and its open watch may be late.
func (e *evidence) hasShownAllItRefused(p *Progress) bool {
	return e.foundNoBinding(p) || e.place.Err == nil && p.status.State != watchlist.Synced || p.hasCaughtUp(e.refused)
}

// nothingEarlierCanCome is streamsArePast for a workspace that has gone since the write.
func (e *evidence) nothingEarlierCanCome() bool {
	switch {
	case e.passed && e.place.Arrived == 0:
		return true
	case e.cached:
		// A claimed object outlasts its binding, so no delete may ever come.
		return len(e.place.Others) == 0 && e.home != nil && e.home.status.State == watchlist.Synced && e.caughtUp(e.home)
	case e.home == nil && e.writtenThere && directory.AtLeast(e.place.UnboundAt, e.Version):
		return true // It unbound after the write, on a shard that is no longer watched.
	}
	// A 404 and a refusal are no evidence together, as neither is alone.
	left := e.place.Unbound || e.place.Nowhere > e.Began
	return everyOf(e.candidates, func(p *Progress) bool {
		return left && p.status.State == watchlist.Unserved || e.foundNoBinding(p) || e.caughtUp(p)
	})
}

// caughtUp is for when versions cannot tell.
func (e *evidence) caughtUp(p *Progress) bool {
	if e.found == 0 || e.foundOn != e.place.Shard {
		e.found, e.foundOn = e.dir.Now(), e.place.Shard
	}
	// Under a strict sync, a shard that binds nothing never catches up.
	since := max(e.found, e.place.Arrived, e.place.GoneSince)
	return e.MayAsk && (p.hasNoBinding() && p.finding.Began > since || p.hasCaughtUp(since))
}

func (e *evidence) askShards() {
	if e.MayAsk {
		e.dir.Confirm(e.Cluster, e.tracker.Resource)
	}
}

// confirmIfMissed returns past, unless the stream is past the write and lacks its object. That
// also happens if the workspace left before the stream saw the write, so the shard must first
// say that it still has the workspace.
func (e *evidence) confirmIfMissed(past bool) bool {
	watched := e.delivered || e.passed && e.ranOverByWatch()
	if past && (e.located || e.madeHere) && !e.cached && !e.Final && !e.place.Fixed && (!watched || e.dir.HasGrace()) {
		if e.missed = cmp.Or(e.missed, e.dir.Now()); e.place.Confirmed < e.missed {
			e.askShards()
			return false
		}
	} else if !e.wasDisowned() {
		e.missed = 0
	}
	return past
}

// ranOverByWatch reports, for a shard that has passed the write, whether no snapshot can have
// skipped it. A watch leaves out only what a selector hides.
func (e *evidence) ranOverByWatch() bool {
	return e.writtenThere && !directory.AtLeast(e.home.snapshotVersion, e.Version) ||
		e.located && e.home.status.State == watchlist.Synced && e.home.lastSnapshot < e.Began
}

// wasDisowned reports whether the shard was asked again after its stream missed the write, and did
// not answer for the workspace. If it still serves the resource, no other may have answered either.
// With a grace, the watch of bindings tells what became of the workspace.
func (e *evidence) wasDisowned() bool {
	refused := e.missed != 0 && e.place.Confirmed < e.missed && e.place.Asked > e.missed
	return refused && !e.dir.HasGrace() && (e.homeIsUnserved() || e.place.RefusedByAll > e.missed)
}

// outlivedWorkspace reports whether the workspace went after the write, so that
// no shard will answer for it. byRefusals says that this rests on the shards refusing it.
func (e *evidence) outlivedWorkspace() (outlived, byRefusals bool) {
	place, since := e.place, max(e.Began, e.doubted)
	switch {
	case place.GoneSince > e.Began && (place.UnboundAt != "" || place.Shard.Removed()):
		return true, false
	case place.Nowhere > since && (place.Shard == nil || place.GoneSince != 0): // It has not turned up since.
		return true, true
	case place.Shard == nil || place.State == directory.Moving:
		return false, false
	}
	// The versions compare only if the write was on that shard. The workspace may
	// have bound again on another, which would then answer for it.
	disowned := place.Asked > since && place.Err == nil || (e.missed != 0 || e.cached) && place.RefusedByAll > max(since, e.missed, place.Confirmed)
	if place.Arrived == 0 && directory.AtLeast(place.UnboundAt, e.Version) {
		return e.writtenThere || disowned, !e.writtenThere
	}
	// Without a grace, a workspace that every shard disowns is not expected elsewhere.
	return disowned && !e.dir.HasGrace() && !place.Shard.Removed(), true
}

// everyOf is every for a test that must see each shard, as it starts work.
func everyOf(shards []*Progress, test func(*Progress) bool) bool {
	all := true
	for _, p := range shards {
		all = test(p) && all
	}
	return all
}
