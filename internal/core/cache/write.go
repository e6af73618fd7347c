package cache

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
)

// This file waits for a write. Its version means something only on the shard that gave it. If that
// shard is not known, the workspace is asked for, and the version of the answer takes its place.

const (
	// askAfter is how long a wait sends no request. The write's own event nearly always ends it sooner.
	askAfter = 50 * time.Millisecond
	// lookAgainAfter is for what sends no signal: a failed read of a version, and a poll of an unserved resource.
	lookAgainAfter = 2 * time.Second
)

// Write is one that someone waits to see in the cache.
type Write struct {
	Key     string
	UID     types.UID
	Version string
	// Final says that it removed the last finalizer. The server then answers with the version
	// from before the write.
	Final bool
}

// writeWait is one call of WaitForWrite.
type writeWait struct {
	Write
	cluster string
	began   place.Tick
	mayAsk  bool
	// targets has, for some shards, a version that is no earlier than the write.
	targets map[*shardset.Shard]place.Version
}

// WaitForWrite waits until the cache shows a write or something later.
func (c *Cache[T]) WaitForWrite(ctx context.Context, write Write) error {
	w := &writeWait{Write: write, cluster: keys.Cluster(write.Key), began: c.directory.Now(), targets: map[*shardset.Shard]place.Version{}}
	ask := time.NewTimer(askAfter)
	defer ask.Stop()
	changed := wakeup.NewSignal()
	defer c.waiters.Add(w.cluster, changed)()
	defer c.waiters.Add(w.Key, changed)()
	for {
		var done bool
		c.change(w.cluster, func(ws *workspace[T]) { done = c.showsWrite(ws, w) })
		if why := c.skipped.why(w.Key); done && why != nil {
			return why.Err
		} else if done {
			return nil
		}
		select {
		case <-changed:
		case <-ask.C:
			w.mayAsk = true
			c.readBelievedVersions(ctx, w)
			ask.Reset(lookAgainAfter)
		case <-c.ctx.Done():
			return c.Tracker.StoppedError()
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s %q at version %q: %w: %w", c.Tracker.Name, w.Key, w.Version, ctx.Err(), c.whyWriteIsPending(w))
		}
	}
}

// showsWrite needs the workspace's lock.
func (c *Cache[T]) showsWrite(ws *workspace[T], w *writeWait) bool {
	shown := c.stored(ws, w.Key)
	if shown != nil && shown.uid == w.UID && shown.version == w.Version && !w.Final && c.skipped.why(w.Key) == nil {
		return true
	}
	v := c.viewOf(ws, nil, 0)
	if streams, believed := c.believedStreamsOf(v.Place); believed {
		return c.Tracker.Source().Answered && c.believedHavePassed(w, streams)
	}
	c.update(ws, v) // A workspace with no objects has not kept its source.
	target, found := c.targetOn(v.Home, w)
	if answer := v.Answer; answer.Asked > w.began && answer.Shard == v.Home && (!found || answer.Version < target) {
		w.targets[v.Home], target, found = answer.Version, answer.Version, true
	}
	var unboundAt place.Version // A strict sync does not take that finding for a snapshot.
	if v.home != nil {
		unboundAt = v.home.progress.Standing().FoundUnboundAt()
	}
	switch {
	case v.HasEnded() && (v.Nowhere > w.began || found && target <= v.Through):
		return !c.knows(ws, w.Key)
	case v.IsPlaced() && found && v.claim.Access.IsRefused():
		return !c.knows(ws, w.Key)
	case v.IsPlaced() && found && unboundAt >= max(target, 1) && !c.knows(ws, w.Key):
		if unboundAt <= v.Through { // Otherwise the workspace may have moved away before.
			return true
		}
		c.pursue(w.cluster, v, needs{answer: w.mayAsk})
	case v.IsPlaced() && found && v.home != nil && ws.source == v.home && v.stream.At >= target:
		// A snapshot from a later time may lack the object because of a move.
		if ws.held.M[w.Key] == nil && (c.knows(ws, w.Key) || v.stream.Gap <= max(target, v.Through)) {
			return true
		}
		c.pursue(w.cluster, v, needs{answer: w.mayAsk && v.stream.Gap > v.Through})
	case w.mayAsk && found && v.IsPlaced():
		// Only a shard that was restored gives an answer below the target.
		c.pursue(w.cluster, v, needs{version: max(target, v.From), answer: v.Answer.Asked < w.began})
	case w.mayAsk:
		c.directory.Want(w.cluster, place.Soon)
	}
	return false
}

// targetOn knows the shard of the factory's own writes, and of those that a stream has just delivered.
func (c *Cache[T]) targetOn(shard *shardset.Shard, w *writeWait) (place.Version, bool) {
	if target, found := w.targets[shard]; found || shard == nil {
		return target, found
	}
	r := c.readerOn(shard)
	if !w.Final && (c.directory.WrittenOn(w.UID, w.Version) == shard || r != nil && r.recent.has(w.Key, w.Version)) {
		w.targets[shard] = shardset.ParseVersion(w.Version)
	}
	target, found := w.targets[shard]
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

// believedHavePassed needs only the shard of the write, if that is known.
func (c *Cache[T]) believedHavePassed(w *writeWait, streams []*progress.Progress) bool {
	passed := w.mayAsk
	for _, stream := range streams {
		target, found := c.targetOn(stream.Shard, w)
		reached := found && (stream.At() >= target || w.mayAsk && stream.Reach(target, w.cluster))
		if reached && !w.Final && target == shardset.ParseVersion(w.Version) {
			return true
		}
		passed = passed && reached
	}
	return passed
}

func (c *Cache[T]) readBelievedVersions(ctx context.Context, w *writeWait) {
	streams, _ := c.believedStreamsOf(c.directory.Locate(w.cluster))
	for _, stream := range streams {
		if _, found := w.targets[stream.Shard]; found {
			continue
		}
		from := stream
		if markers := c.directory.Markers.On(stream.Shard); stream.Standing().Finding != nil && markers != nil {
			from = markers // The shard has one version for all resources, and does not serve this one.
		}
		if present, err := from.Present(ctx); err == nil {
			w.targets[stream.Shard] = present
		}
	}
}

func (c *Cache[T]) whyWriteIsPending(w *writeWait) error {
	if err := c.whyUnknown(w.cluster, forAbsence); err != nil {
		return err
	}
	p := c.directory.Locate(w.cluster)
	stream := c.Tracker.On(p.Home)
	switch {
	case p.Err != nil || stream == nil || p.HasEnded():
		return trouble.NotSynced(c.directory.WhyUnsure(p))
	case stream.Standing().ReachErr != nil:
		return trouble.NotSynced(stream.Problem())
	}
	return fmt.Errorf("shard %s is at version %q", printable.String(p.Home.Name), stream.At())
}

// recentLimit is how many of a stream's events are remembered. A wait for an earlier
// write has to ask the shard.
const recentLimit = 128

// recentEvents has a stream's last events, in no order. It is safe for concurrent use.
type recentEvents struct {
	mu     sync.Mutex
	events []keyVersion
	oldest int
}

type keyVersion struct{ key, version string }

func (r *recentEvents) add(key, version string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.events) < recentLimit {
		r.events = append(r.events, keyVersion{key, version})
		return
	}
	r.events[r.oldest], r.oldest = keyVersion{key, version}, (r.oldest+1)%recentLimit
}

func (r *recentEvents) has(key, version string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Contains(r.events, keyVersion{key, version})
}
