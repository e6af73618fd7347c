package place

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
)

// This file takes the census: it reads each shard's current version, and waits until the watch of that shard's markers has
// reached it. At all times, some shard stores a workspace's marker. So if no marker of a workspace was added or removed
// meanwhile, the known markers are all that it had.

const (
	// censusTimeout is how long the watches get to reach the present.
	censusTimeout = 10 * time.Second
	// censusPause is the shortest time between two censuses that look for lost workspaces.
	censusPause = time.Second
	// sourceCatchUp is how long a source that works again gets to name the shards that have joined meanwhile.
	sourceCatchUp = 5 * time.Second
)

// counting is the part of the directory that this file keeps.
type counting struct {
	due wakeup.Signal
	// gaps counts the changes in which a marker event may have been missed: snapshots, and shards that joined or left.
	gaps uint64
	// countsWanted counts the calls of Count, and countsDone those that a census has served.
	countsWanted, countsDone uint64
	// graceEnds is the time from which a workspace that was never seen may be reported as absent. grace fires one grace period
	// after the last call of beginGrace or the last join.
	graceEnds time.Time
	grace     *time.Timer
	// sourceCatchUpEnds is sourceCatchUp after the source has last begun to work again. sourceCaughtUp fires then.
	sourceCatchUpEnds time.Time
	sourceCaughtUp    *time.Timer
	// startEnds is one grace period after the source's first response, and zero before that.
	startEnds time.Time
	// joined says that a checked shard has joined since the last census that succeeded.
	joined bool
	// lost has the workspaces that need a census because no shard has their marker, each with the end of its grace period. None
	// of those times is before lostDue.
	lost    shrink.Map[*workspace, time.Time]
	lostDue time.Time
	// censusErr is why the last census failed.
	censusErr error
}

// census is one attempt.
type census struct {
	began    Tick
	beganAt  time.Time
	gaps     uint64
	serves   uint64 // the value of countsWanted
	counts   bool   // it is for Count, and not only for lost workspaces
	readings []*reading
}

// reading is one shard's part of a census.
type reading struct {
	markers       *progress.Progress
	base, present Version
}

// Count asks for a census, which places each workspace that has one marker. It gives them a
// [State.Counted] that is no lower than the gaps noted so far.
func (d *Directory) Count() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.countsWanted++
	d.due.Send()
}

// NoteGap takes a new [Stream.Gap] of an informer.
func (d *Directory) NoteGap(on *shardset.Shard, gap Version) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if s := d.shards[on]; s != nil {
		s.gap = max(s.gap, gap)
	}
}

// Counting reports whether a call of Count is still open, and whether its census can be expected to succeed.
func (d *Directory) Counting() (open, expected bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	why := d.WhyUnwatched()
	hasFailed := func(p *progress.Progress) bool { return !p.Standing().Works() }
	return d.countsDone < d.countsWanted, d.censusErr == nil && (why == nil || why.Brief && !slices.ContainsFunc(d.Markers.All(), hasFailed))
}

// WhyUnwatched returns nil if a marker that appears on any shard would be seen. It takes no lock.
func (d *Directory) WhyUnwatched() *trouble.Error {
	if why := cmp.Or(d.Markers.WhyNoSource(), progress.FirstProblem(d.Markers.All(), (*progress.Standing).IsCurrent)); why != nil {
		return why
	}
	if err := d.Markers.Source().Err; err != nil {
		return trouble.New(trouble.SourcePending, "there may be a new shard, and the source of shards is failing: %w", err)
	}
	return nil
}

// planCensus needs the lock.
func (d *Directory) planCensus(ws *workspace) {
	needsOne := ws.state.Phase == Unsure || ws.state.HasEnded() && ws.wanted != notWanted
	if !needsOne || ws.markedShards() > 0 {
		d.lost.Delete(ws)
	} else if _, known := d.lost.M[ws]; !known {
		due := time.Now().Add(d.config.Grace)
		d.lost.Put(ws, due)
		if d.lostDue.IsZero() {
			d.lostDue = due
			d.due.Send()
		}
	}
}

// beginGrace needs the lock. It begins the grace period of the start, or begins it again. That of each lost workspace lasts at
// least as long.
func (d *Directory) beginGrace() {
	if d.closed {
		return
	}
	d.extendGrace(time.Now().Add(d.config.Grace))
	d.grace.Reset(d.config.Grace)
}

// extendGrace needs the lock. Until that time, no workspace counts as absent merely because no shard shows it.
func (d *Directory) extendGrace(until time.Time) {
	if d.graceEnds.Before(until) {
		d.graceEnds = until
	}
	for ws, due := range d.lost.M {
		if due.Before(until) {
			d.lost.M[ws] = until
		}
	}
}

// count runs one census after another, whenever one is needed and can succeed.
func (d *Directory) count() {
	first := wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.25, Steps: math.MaxInt32, Cap: 16 * time.Second}
	for retry := first; d.ctx.Err() == nil; {
		c, next := d.beginCensus()
		if c == nil {
			d.sleep(next, d.due)
			continue
		}
		err := d.take(c)
		d.endCensus(c, err)
		if err == nil {
			retry = first
		} else if !errors.Is(err, errGap) {
			d.sleep(time.Now().Add(retry.Step()), nil)
		}
	}
}

// endGrace takes the census that a new shard needs, if no informer has asked for it.
func (d *Directory) endGrace() {
	d.mu.Lock()
	if d.joined {
		d.countsWanted++
	}
	d.mu.Unlock()
	d.coverageChanged()
}

// sleep takes the zero time for no limit.
func (d *Directory) sleep(until time.Time, signal wakeup.Signal) {
	var timeout <-chan time.Time
	if !until.IsZero() {
		timeout = time.After(time.Until(until))
	}
	select {
	case <-timeout:
	case <-signal:
	case <-d.ctx.Done():
	}
}

// beginCensus returns nil if none is to be taken now, and then the time at which one will be, if that is known.
func (d *Directory) beginCensus() (_ *census, next time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.lost.M) == 0 {
		d.lostDue = time.Time{}
	}
	c := &census{began: d.Now(), beganAt: time.Now(), gaps: d.gaps, serves: d.countsWanted, counts: d.countsDone < d.countsWanted}
	if d.WhyUnwatched() != nil {
		return nil, time.Time{}
	}
	if !c.counts && (d.lostDue.IsZero() || d.lostDue.After(c.beganAt)) {
		d.censusErr = nil
		return nil, d.lostDue
	}
	for _, p := range d.Markers.All() {
		if p.Shard.Checked() {
			c.readings = append(c.readings, &reading{markers: p, base: d.shards[p.Shard].gap})
		}
	}
	return c, time.Time{}
}

var errGap = errors.New("a watch of markers has begun again")

// shardFailure is an error with the shard that has caused it.
type shardFailure struct {
	error
	shard *shardset.Shard
}

func (d *Directory) take(c *census) error {
	if err := d.readVersions(c); err != nil {
		return err
	}
	for deadline := time.Now().Add(censusTimeout); ; d.sleep(deadline, d.due) {
		var behind *progress.Progress
		for _, r := range c.readings {
			if !r.markers.Reach(r.present, "") {
				behind = r.markers
			}
		}
		d.mu.RLock()
		gaps := d.gaps
		d.mu.RUnlock()
		switch {
		case gaps != c.gaps:
			return errGap
		case behind == nil:
			return nil
		case d.ctx.Err() != nil || !behind.Standing().Works() || !time.Now().Before(deadline):
			return shardFailure{fmt.Errorf("the watch of workspaces on shard %s does not reach the present", printable.String(behind.Shard.Name)), behind.Shard}
		}
	}
}

// readVersions first asks the shard that failed last. While that one still fails, the other shards get no requests.
func (d *Directory) readVersions(c *census) error {
	last, _ := errors.AsType[shardFailure](d.censusErr) // Only this goroutine writes it.
	for _, failedLast := range []bool{true, false} {
		group, ctx := errgroup.WithContext(d.ctx)
		group.SetLimit(64)
		for _, r := range c.readings {
			if (r.markers.Shard == last.shard) == failedLast {
				group.Go(func() error { return d.readVersion(ctx, c, r) })
			}
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
	return nil
}

func (d *Directory) readVersion(ctx context.Context, c *census, r *reading) (err error) {
	shard := r.markers.Shard
	r.present, err = r.markers.Present(ctx)
	if err != nil {
		return shardFailure{fmt.Errorf("shard %s does not tell its present version: %s", printable.String(shard.Name), err.Error()), shard}
	}
	if c.counts {
		d.config.Listener.Expect(shard, r.present)
	}
	return nil
}

func (d *Directory) endCensus(c *census, err error) {
	defer d.coverageChanged()
	d.mu.Lock()
	defer d.mu.Unlock()
	if errors.Is(err, errGap) || d.gaps != c.gaps {
		return
	}
	d.censusErr = err
	if err != nil {
		return
	}
	present := map[*shardset.Shard]Version{}
	for _, r := range c.readings {
		present[r.markers.Shard] = r.present
		if c.counts {
			d.countOn(c, r)
		}
	}
	d.countsDone, d.joined, d.lostDue = c.serves, false, time.Time{}
	for ws := range d.lost.Keys() {
		due := d.lost.M[ws]
		if ws.news < c.began && !due.After(c.beganAt) {
			ws.nowhere = c.began
			elsewhere := ws.mayBeElsewhere(d.Markers.Source().Partial)
			d.apply(ws, input{Kind: countedNone, At: present[ws.state.Home], MayBeElsewhere: elsewhere}, nil, false)
		} else if d.lostDue.IsZero() || due.Before(d.lostDue) {
			d.lostDue = due
		}
	}
	if soonest := time.Now().Add(censusPause); !d.lostDue.IsZero() && d.lostDue.Before(soonest) {
		d.lostDue = soonest
	}
}

func (d *Directory) countOn(c *census, r *reading) {
	s := d.shards[r.markers.Shard]
	for ws := range s.workspaces.Keys() {
		in := input{Kind: countedOne, Shard: s.Shard, At: r.base, Present: r.present}
		switch {
		case ws.news > c.began || ws.markedShards() != 1 || len(d.markersOn(ws.name, s)) == 0:
		case ws.state.Phase == Here && ws.wanted == notWanted:
			ws.state, _ = step(ws.state, in) // Informers that wait for the census hear of its end, once for all workspaces.
		default:
			d.apply(ws, in, nil, false)
		}
	}
}
