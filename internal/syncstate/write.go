package syncstate

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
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
	foundOn *shardset.Shard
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
// have been called, and the key's removal must not be held.
//
// A version means something only on the shard that gave it, so this first needs
// proof of which shard has the workspace.
func (t *Tracker) HasWrite(w *Write, shown types.UID) (bool, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	place := t.shared.Directory.Locate(w.Cluster)
	if place.State == directory.Elsewhere {
		return true, NotOwned(w.Cluster, place)
	}
	e := t.evidenceOf(w, place, shown)
	w.awaitVersionOn(e.home)

	done := e.streamsArePast()
	// A shard that has stopped sending may still show an earlier object of that name.
	done = done && (shown == "" || e.passed || !e.homeIsSilent())
	if !e.confirmIfMissed(done) {
		return false, nil
	}
	for _, p := range e.candidates {
		if skipped := p.skipped.M[w.Key]; skipped != nil {
			return true, skipped
		}
	}
	return true, nil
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
	unlisted := slices.IndexFunc(t.all, func(p *Progress) bool {
		return p.versionErr != nil && (p.Shard == place.Shard || w.refused > place.Confirmed)
	})
	switch p := t.shards[place.Shard]; {
	case place.Err != nil:
		return errors.New(place.Err.Error())
	case place.Confirmed < w.doubted && doubt != nil:
		return doubt
	case unlisted >= 0:
		p = t.all[unlisted]
		return fmt.Errorf("shard %s does not tell its present version: %s", printable.String(p.Shard.Name), p.versionErr.Error())
	case p != nil:
		return fmt.Errorf("shard %s is at version %q", printable.String(p.Shard.Name), p.status.Version)
	}
	return errors.New("no shard has its workspace")
}
