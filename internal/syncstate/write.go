package syncstate

import (
	"cmp"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/endpoints"
	"github.com/shardwatch/shardwatch/internal/printable"
	"github.com/shardwatch/shardwatch/internal/wakeup"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Write is a write that someone waits to see in the cache.
type Write struct {
	Cluster, Key string
	UID          types.UID
	Version      string
	// Final says that it removed the last finalizer. The server then answers with
	// the version from before the write.
	Final bool
	// Began is when the wait began, which is after the write.
	Began directory.Tick
	// MayAsk allows requests to shards. The cluster must then be pinned.
	MayAsk bool

	// found is when the workspace was found on foundOn, after the wait began.
	found   directory.Tick
	foundOn *endpoints.Shard
	// missed is when the stream was found to have passed it without the object, or zero.
	missed directory.Tick
	// doubted is when a shard's refusal was last found not to count, or zero. All must be asked again.
	doubted directory.Tick
	// refused is when the shards were first found to refuse the workspace, since one last had it.
	refused directory.Tick

	signal  wakeup.Signal
	filedOn *Progress
}

// HasWrite reports whether the streams have delivered a write, or made up for it,
// so that the cache will never show an earlier state. shown is the UID that
// the cache has under the write's key now, or empty. [Tracker.NotifyWrite] must
// have been called.
//
// A version means something only on the shard that gave it, so this first needs
// proof of which shard has the workspace.
func (t *Tracker) HasWrite(w *Write, shown types.UID) (bool, error) {
	cached := shown != "" && shown == w.UID
	t.mu.Lock()
	defer t.mu.Unlock()
	dir := t.shared.Directory
	place := dir.Locate(w.Cluster)
	if place.State == directory.Elsewhere {
		return true, NotOwned(w.Cluster, place)
	}
	home, candidates := t.shards[place.Shard], t.candidates(place)
	here := place.State == directory.Here && !w.wasDisowned(home, place, dir)
	located := place.Fixed || here && place.Confirmed > w.Began
	passed := home != nil && home.reached(w.Version) && (!w.Final || !cached) && len(place.Others) == 0

	w.awaitVersionOn(home)

	// caughtUp is for when versions cannot tell.
	caughtUp := func(p *Progress) bool {
		if w.found == 0 || w.foundOn != place.Shard {
			w.found, w.foundOn = dir.Now(), place.Shard
		}
		// Under a strict sync, a shard that binds nothing never catches up.
		since := max(w.found, place.Arrived)
		return w.MayAsk && (p.hasNoBinding() && p.finding.Began > since || p.hasCaughtUp(since))
	}
	var done bool
	// A version shows nothing if it is another shard's. The workspace may have moved
	// before it was first seen, or away and back.
	delivered := home != nil && home.recent.has(w.Key, w.Version)
	writtenThere := delivered || dir.WrittenOn(w.UID, w.Version) == place.Shard
	madeHere := here && writtenThere
	versionCounts := madeHere || located && (w.Final || place.Fixed)
	outlived, byRefusals := w.outlivedWorkspace(place, dir, writtenThere)
	if outlived && byRefusals && w.refused <= place.Confirmed {
		w.refused = dir.Now()
	}
	switch {
	case !t.source.Answered:
	case passed && versionCounts && home.hasCaughtUp(place.Arrived):
		done = true
	case located:
		if home != nil && !place.Fixed {
			candidates = []*Progress{home}
		}
		// A shard that does not serve the resource keeps its objects for a while.
		done = everyOf(candidates, func(p *Progress) bool { return caughtUp(p) && (!cached || p.status.State != watchlist.Unserved) })
	case !outlived:
		if w.MayAsk {
			dir.Confirm(w.Cluster, t.Resource)
		}
	case byRefusals && t.firstFailing(t.all, w.refusalCounts) != nil:
		w.doubted = dir.Now()
	case passed && place.Arrived == 0:
		done = true
	case cached:
	default:
		// A 404 and a refusal are no evidence together, as neither is alone.
		left := place.Unbound || place.Nowhere > w.Began
		done = everyOf(candidates, func(p *Progress) bool {
			return left && p.status.State == watchlist.Unserved || w.foundNoBinding(p) || caughtUp(p)
		})
	}
	// A shard that has stopped sending may still show an earlier object of that name.
	silent := home == nil && place.Shard != nil || home != nil && home.status.State == watchlist.Unserved
	done = done && (shown == "" || passed || !silent)

	// The stream also lacks the object if the workspace left before the stream saw
	// it. So the shard must still have the workspace afterwards.
	watched := delivered || passed && w.ranOverByWatch(home, writtenThere, located)
	if done && (located || madeHere) && !cached && !w.Final && !place.Fixed && (!watched || dir.HasGrace()) {
		if w.missed = cmp.Or(w.missed, dir.Now()); place.Confirmed < w.missed {
			if done = false; w.MayAsk {
				dir.Confirm(w.Cluster, t.Resource)
			}
		}
	} else if !w.wasDisowned(home, place, dir) {
		w.missed = 0
	}
	for _, p := range candidates {
		if skipped := p.skipped.M[w.Key]; done && skipped != nil {
			return true, skipped
		}
	}
	return done, nil
}

// ranOverByWatch reports, for a shard that has passed the write, whether no snapshot can have
// skipped it. A watch leaves out only what a selector hides.
func (w *Write) ranOverByWatch(p *Progress, writtenThere, located bool) bool {
	return writtenThere && !directory.AtLeast(p.snapshotVersion, w.Version) ||
		located && p.status.State == watchlist.Synced && p.lastSnapshot < w.Began
}

// wasDisowned reports whether a shard that has stopped serving the resource was asked again after
// its stream missed the write, and did not answer for the workspace. With a grace, the watch of
// bindings tells what became of it.
func (w *Write) wasDisowned(home *Progress, place directory.Place, dir *directory.Directory) bool {
	unserved := home != nil && home.status.State == watchlist.Unserved
	return unserved && !dir.HasGrace() && w.missed != 0 && place.Confirmed < w.missed && place.Asked > w.missed
}

// everyOf is every for a test that must see each shard, as it starts work.
func everyOf(shards []*Progress, test func(*Progress) bool) bool {
	all := true
	for _, p := range shards {
		all = test(p) && all
	}
	return all
}

// outlivedWorkspace reports whether the workspace went after the write, so that
// no shard will answer for it. byRefusals says that this rests on the shards refusing it.
func (w *Write) outlivedWorkspace(place directory.Place, dir *directory.Directory, writtenThere bool) (outlived, byRefusals bool) {
	since := max(w.Began, w.doubted)
	switch {
	case place.GoneSince > w.Began && (place.UnboundAt != "" || place.Shard.Removed()):
		return true, false
	case place.Nowhere > since && (place.Shard == nil || place.GoneSince != 0): // It has not turned up since.
		return true, true
	case place.Shard == nil || place.State == directory.Moving:
		return false, false
	}
	// The versions compare only if the write was on that shard. The workspace may
	// have bound again on another, which would then answer for it.
	disowned := place.Asked > since && place.Err == nil
	if place.Arrived == 0 && directory.AtLeast(place.UnboundAt, w.Version) {
		return writtenThere || disowned, !writtenThere
	}
	// Without a grace, a workspace that every shard disowns is not expected elsewhere.
	return disowned && !dir.HasGrace() && !place.Shard.Removed(), true
}

// WhyWriteIsPending explains a write that HasWrite has not reported yet.
func (t *Tracker) WhyWriteIsPending(w *Write) error {
	if why := t.WhyUnknown(w.Cluster, w.Key); why != nil {
		return why
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	place := t.shared.Directory.Locate(w.Cluster)
	doubt := t.firstProblem(t.all, w.refusalCounts)
	switch p := t.shards[place.Shard]; {
	case place.Err != nil:
		return errors.New(place.Err.Error())
	case place.Confirmed < w.doubted && doubt != nil:
		return doubt
	case p != nil:
		return fmt.Errorf("shard %s is at version %q", printable.String(p.Shard.Name), p.status.Version)
	}
	return errors.New("no shard has its workspace")
}
