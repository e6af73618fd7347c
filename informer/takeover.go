package informer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/internal/share"
)

const (
	// takeoverWait is how long after a takeover reads wait for it. Later they fail at once.
	takeoverWait = 3 * time.Second
	// rereadAfter is when a shard's version is read again, in case the shard was restored.
	rereadAfter = 10 * time.Second
)

// takeover makes sure that a replica sees the writes of the previous owner of its new slots. On each shard, work in those slots
// waits until every informer has reached the resource version that the shard had after the takeover. It is safe for concurrent
// use.
type takeover struct {
	factory *Factory
	// count is the length of runs.
	count atomic.Int64
	// begun counts the calls of begin.
	begun atomic.Int64

	mu   sync.Mutex
	runs map[*shardset.Shard]*catchUp
}

// catchUp is the wait for the informers to catch up with one shard. Only reached and hasFailed change.
type catchUp struct {
	shard  *shardset.Shard
	slots  share.Slots
	began  time.Time
	cancel context.CancelFunc
	// ended is closed when the shard is reached, or another catchUp has taken its place.
	ended <-chan struct{}
	// reached has the trackers of the informers that have caught up.
	reached sync.Map
	// hasFailed is true if all informers that have not caught up are failing. Work then begins, and only reads of those
	// informers fail.
	hasFailed atomic.Bool
}

func newTakeover(f *Factory) takeover {
	return takeover{factory: f, runs: map[*shardset.Shard]*catchUp{}}
}

// begin must come before work can begin in the slots. It calls allow when a shard has been reached.
func (t *takeover) begin(slots share.Slots, allow func(cluster string)) {
	f, shards := t.factory, t.factory.state().Shards
	t.begun.Add(1)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, shard := range shards {
		ctx, cancel := context.WithCancel(f.ctx)
		run := &catchUp{shard: shard, slots: slots, began: time.Now(), cancel: cancel, ended: ctx.Done()}
		if earlier := t.runs[shard]; earlier != nil {
			run.slots = slots.Union(earlier.slots)
			earlier.cancel()
		}
		t.runs[shard] = run
		f.running.Go(func() {
			defer cancel()
			if t.reach(ctx, run, allow) && t.end(run) {
				allow("")
			}
		})
	}
	t.count.Store(int64(len(t.runs)))
}

func (t *takeover) end(run *catchUp) (wasLatest bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if wasLatest = t.runs[run.shard] == run; wasLatest {
		delete(t.runs, run.shard)
		t.count.Store(int64(len(t.runs)))
	}
	return wasLatest
}

// reach reports false if ctx ends first.
func (t *takeover) reach(ctx context.Context, run *catchUp, allow func(cluster string)) bool {
	type target struct {
		version shardset.Version
		readAt  time.Time
	}
	targets := map[*progress.Progress]target{}
	retries := map[*progress.Progress]uint64{}
	isThere := func(stream *progress.Progress) bool {
		to, isKnown := targets[stream]
		switch standing := stream.Standing(); {
		case standing.Empty:
			return true // It has nothing that could be old.
		case !standing.Listed:
			// After a failed attempt, the next snapshot starts after the takeover, so it includes the previous owner's writes.
			if _, isCounted := retries[stream]; !isCounted {
				retries[stream] = stream.Status().Retries
			}
			return stream.Status().Retries > retries[stream] && !stream.Standing().Listed
		case (standing.IsCurrent() || standing.Works()) && time.Since(to.readAt) > rereadAfter:
			present, err := stream.Present(ctx)
			if err != nil {
				return false
			}
			if !isKnown || present < to.version {
				to.version = present
			}
			targets[stream] = target{to.version, time.Now()}
		case !isKnown:
			return false
		}
		return stream.Reach(to.version, "")
	}
	backoff := wait.Backoff{Duration: 10 * time.Millisecond, Factor: 1.15, Steps: math.MaxInt, Cap: 2 * time.Second}
	return backoff.DelayFunc().Until(ctx, true, true, func(context.Context) (bool, error) {
		trackers, _ := t.factory.awaited()
		var reached []*progress.Tracker
		done, hasFailed := true, true
		for _, tracker := range slices.DeleteFunc(trackers, run.hasReached) {
			if stream := tracker.On(run.shard); stream == nil || wakeup.IsClosed(tracker.Stopped()) || isThere(stream) {
				reached = append(reached, tracker)
			} else {
				done, hasFailed = false, hasFailed && !stream.Standing().Works()
			}
		}
		if len(reached) > 0 {
			t.noteOldWrites(run.shard)
		}
		for _, tracker := range reached {
			run.reached.Store(tracker, nil)
		}
		if !done && hasFailed && !run.hasFailed.Swap(true) {
			allow("")
		}
		return done, nil
	}) == nil
}

// pending returns the shards that have not been reached for some slots, by name.
func (t *takeover) pending(slots share.Slots) []*catchUp {
	if t.count.Load() == 0 {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	runs := slices.SortedFunc(maps.Values(t.runs), func(a, b *catchUp) int { return cmp.Compare(a.shard.Name, b.shard.Name) })
	return slices.DeleteFunc(runs, func(run *catchUp) bool { return run.slots.Intersection(slots).IsEmpty() })
}

// holdingUp returns the run that a workspace has to wait for, or nil. That is the one for its shard, or for the shard that it
// is moving from, if that is given. A workspace whose shard is not known waits for every shard that is not failing.
func (t *takeover) holdingUp(p place.Place, from *shardset.Shard, runs []*catchUp) *catchUp {
	if len(runs) == 0 {
		return nil
	}
	home := t.factory.shardOf(p)
	for _, run := range runs {
		markers := t.factory.directory.Markers.On(run.shard)
		if run.shard == home || run.shard == from || home == nil && (markers == nil || markers.Standing().Works()) {
			return run
		}
	}
	return nil
}

func (run *catchUp) hasReached(tracker *progress.Tracker) bool {
	_, has := run.reached.Load(tracker)
	return has
}

func (run *catchUp) why() *trouble.Error {
	return trouble.New(trouble.Handover, "this replica has taken over from another, and its cache of shard %s may lack that one's writes", printable.String(run.shard.Name))
}

// noteOldWrites must come before an informer counts as having reached a shard. If a workspace is moving or has held deletes, the
// cache can still have an earlier state. Its reads then wait as they would after a write of this replica's own.
func (t *takeover) noteOldWrites(on *shardset.Shard) {
	behind := sets.New[string]()
	for _, m := range t.factory.members() {
		behind.Insert(m.merged().Behind(on)...)
	}
	for cluster := range behind {
		t.factory.noteUnknownWrite(t.factory.directory.Locate(cluster))
	}
}

// isTakingOver and awaitTakeover take a nil replica.
func (r *replica) isTakingOver() bool { return r != nil && r.takeover.count.Load() > 0 }

// awaitTakeover waits for the informer to catch up after a takeover. Every read calls it, because the previous owner may have
// written to any workspace. ctx may be nil.
func (r *replica) awaitTakeover(ctx context.Context, c mergedCache, scope store.Scope) error {
	for r.isTakingOver() && r.factory.ctx.Err() == nil {
		owned, _ := r.host.Gate.Slots()
		runs := slices.DeleteFunc(r.takeover.pending(owned), func(run *catchUp) bool { return run.hasReached(c.Streams()) })
		if cluster, scoped := scope.Cluster(); scoped {
			runs = []*catchUp{r.takeover.holdingUp(r.factory.directory.Locate(cluster), c.MovingFrom(cluster), runs)}
		}
		if len(runs) == 0 || runs[0] == nil {
			break
		}
		left := time.Until(runs[0].began.Add(takeoverWait))
		if left <= 0 {
			return trouble.NotSynced(runs[0].why())
		}
		select {
		case <-runs[0].ended:
		case <-time.After(left):
		case <-cmp.Or(ctx, context.Background()).Done():
			return fmt.Errorf("%w: %w", ctx.Err(), trouble.NotSynced(runs[0].why()))
		}
	}
	return nil
}
