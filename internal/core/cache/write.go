package cache

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
)

// This file decides whether the cache has a write. A write's version has a meaning only on the shard that assigned it. If the
// version or the shard is not known, the workspace's shard is asked, and the version of its response is used instead.

// Write is one that the cache is to show.
type Write struct {
	// Key has an empty name if the write may have changed any object of its workspace.
	Key     string
	UID     types.UID
	Version string
	// Final is true if the write removed the object. The server's response then has no version, or the version from before the
	// write.
	Final bool
	// Began is from before its request was sent, if that is known.
	Began place.Tick
}

// showsWrite needs the workspace's lock. It adds to needed what it waits for.
func (c *Cache[T]) showsWrite(ws *workspace[T], w *PendingWrite, needed reaches) bool {
	if c.storeHas(w.Write) {
		return true
	}
	v, mayAsk := c.viewOf(ws, nil, 0), w.mayAsk.Load()
	if streams, believed := c.believedStreamsOf(v.Place); believed {
		return c.Tracker.Source().Answered && c.believedHavePassed(w, streams, needed)
	}
	c.update(ws, v) // A workspace with no objects has not kept its source.
	target, found := c.targetOn(v.Home, w)
	if answer := v.Answer; answer.Asked > w.noted && answer.Shard == v.Home && (!found || answer.Version < target.version) {
		target, found = writeTarget{version: answer.Version}, true
		w.targets[v.Home] = target
	}
	switch at := target.version; {
	case v.HasEnded() && (v.Nowhere > w.noted || found && at <= v.Through), v.IsPlaced() && found && v.claim.Access.IsRefused():
		return !c.knows(ws, w.Key)
	case v.IsPlaced() && found && v.home != nil:
		verdict := v.judgeWrite(at, c.knows(ws, w.Key))
		if verdict.Action == place.Reach && mayAsk {
			needed[v.home.progress] = max(needed[v.home.progress], verdict.Version)
		}
		// A shard that was restored may never reach the target. Its answer is then below it.
		mayBeRestored := verdict.Action == place.Reach && v.Answer.Asked < w.noted
		c.pursue(ws.name, v, needs{answer: mayAsk && (verdict.Action == place.Ask || mayBeRestored)})
		return verdict.Action == place.Delete && !ws.holdsDeleteBy(w, at)
	case mayAsk && (!v.IsPlaced() || !found):
		c.directory.Want(ws.name, place.Soon)
	}
	return false
}

// judgeWrite needs a home. Even in a strict sync, a finding that nothing there binds the resource serves as an empty snapshot,
// unless the cache still knows the object.
func (v *view[T]) judgeWrite(written place.Version, known bool) place.Verdict {
	stream := v.stream
	_, stream.Gap = v.home.gaps.from(max(written, v.AnsweredFrom()))
	if unboundAt := v.home.progress.Standing().FoundUnboundAt(); unboundAt > stream.At && !known {
		stream.At, stream.Gap = unboundAt, unboundAt
	}
	return v.JudgeWrite(written, known, stream)
}

// storeHas needs no lock. It reports whether the store has the very state that was written.
func (c *Cache[T]) storeHas(w Write) bool {
	shown, found := c.Store.Get(keys.Split(w.Key))
	return found && shown.uid == w.UID && shown.version == w.Version && !w.Final && c.skipped.why(w.Key) == nil
}

// holdsDeleteBy reports whether the store may still have an object that a write at a version has removed.
func (ws *workspace[T]) holdsDeleteBy(w *PendingWrite, at place.Version) bool {
	if !w.isWide() {
		return ws.held.M[w.Key] != nil
	}
	for _, r := range ws.held.M {
		if r.since <= at {
			return true
		}
	}
	return false
}

// writeTarget is a shard's version that is no earlier than a write. exact says that the write was on that shard.
type writeTarget struct {
	version place.Version
	exact   bool
}

// targetOn returns the version that a shard's stream must reach for a write, if that is known. It is known for the factory's
// own writes, and for those that a stream has just delivered.
func (c *Cache[T]) targetOn(shard *shardset.Shard, w *PendingWrite) (writeTarget, bool) {
	target, found := w.targets[shard]
	if target.exact || shard == nil {
		return target, found
	}
	var at place.Version
	if !w.Final && !w.doubtsVersion && c.directory.WrittenOn(w.UID, w.Version) == shard {
		at = shardset.ParseVersion(w.Version)
	} else if r := c.readerOn(shard); r != nil {
		at = r.recent.versionOf(w.Write)
	}
	if at != 0 && (!found || at <= target.version) {
		target, found = writeTarget{at, true}, true
		w.targets[shard] = target
	}
	return target, found
}

// believedStreamsOf returns those that could have a workspace, if it is on no checked shard.
func (c *Cache[T]) believedStreamsOf(p place.Place) (_ []*progress.Progress, believed bool) {
	switch {
	case place.IsFixed(p.Name):
		return c.Tracker.All(), true
	case p.Home != nil && !p.Home.Checked(), p.Home == nil && c.isOnlyBelieved(p.Name):
		return c.believedStreams(p), true
	}
	return nil, false
}

// believedHavePassed reports whether the streams of unchecked shards have reached a write. If the write's shard is known, only
// that stream has to reach it.
func (c *Cache[T]) believedHavePassed(w *PendingWrite, streams []*progress.Progress, needed reaches) bool {
	mayAsk := w.mayAsk.Load()
	passed := mayAsk
	for _, stream := range streams {
		target, found := c.targetOn(stream.Shard, w)
		reached := found && stream.At() >= target.version
		if found && !reached && mayAsk {
			needed[stream] = max(needed[stream], target.version)
		}
		if reached && target.exact {
			return true
		}
		passed = passed && reached
	}
	return passed
}

// readBelievedVersions sends requests, and must be called under no lock.
func (c *Cache[T]) readBelievedVersions(cluster string, writes []*PendingWrite) {
	streams, _ := c.believedStreamsOf(c.directory.Locate(cluster))
	for _, stream := range streams {
		var lacking []*PendingWrite
		c.workspaces.with(cluster, func(*workspace[T]) {
			lacking = slices.DeleteFunc(slices.Clone(writes), func(w *PendingWrite) bool {
				_, found := c.targetOn(stream.Shard, w)
				return found
			})
		})
		from := stream
		if markers := c.directory.Markers.On(stream.Shard); stream.Standing().Finding != nil && markers != nil {
			from = markers // The shard has one version for all resources, and does not serve this one.
		}
		if len(lacking) == 0 {
			continue
		}
		if present, err := from.Present(c.ctx); err == nil {
			c.workspaces.with(cluster, func(*workspace[T]) {
				for _, w := range lacking {
					w.targets[stream.Shard] = writeTarget{version: present}
				}
			})
		}
	}
}

// whyWriteIsPending says why the cache lacks a write. The error is marked as brief while nothing has failed.
func (c *Cache[T]) whyWriteIsPending(w *PendingWrite) error {
	if err := c.whyUnknown(w.cluster, forAbsence); errors.Is(err, trouble.ErrNotSynced) {
		return err
	}
	p := c.directory.Locate(w.cluster)
	streams, believed := c.believedStreamsOf(p)
	if home := c.Tracker.On(p.Home); !believed && (p.Err != nil || home == nil || p.HasEnded()) {
		return trouble.NotSynced(c.directory.WhyUnsure(p))
	} else if !believed {
		streams = append(streams, home)
	}
	why := &trouble.Error{Reason: trouble.Waiting, Err: errors.New("no watch has brought it yet"), Brief: true}
	for _, stream := range streams {
		if stream.Standing().ReachErr != nil {
			return trouble.NotSynced(stream.Problem())
		}
		why.Err = fmt.Errorf("shard %s is at version %q", printable.String(stream.Shard.Name), stream.At())
	}
	return trouble.NotSynced(why)
}
