package progress

import (
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Standing is the state of a stream on its shard, at one moment. It does not change.
type Standing struct {
	State watchlist.State
	// Tried is true once the first attempt has ended. Listed is true once the shard has reported all its objects. Empty is true
	// if the last such report was that nothing on the shard binds the resource.
	Tried, Listed, Empty bool
	// Behind is true from a failure until the stream has delivered what it has missed. A resumed watch is Synced before that.
	Behind bool
	// Finding is why the shard does not serve the resource. It is nil in other states, and until a
	// second try has confirmed that one.
	Finding *Finding
	// ReachErr is why the shard's present version cannot be read, while someone waits for it.
	ReachErr error
}

// IsCurrent reports whether what the stream has delivered still holds, but for its usual delay.
func (s *Standing) IsCurrent() bool {
	return s.State == watchlist.Synced && !s.Behind || s.Empty && s.FoundUnboundAt() != 0
}

// IsReceiving reports whether the stream is current, or is catching up.
func (s *Standing) IsReceiving() bool { return s.State == watchlist.Synced || s.IsCurrent() }

// FoundUnboundAt returns a version at which nothing on the shard bound the resource, or zero.
func (s *Standing) FoundUnboundAt() shardset.Version {
	if s.Finding == nil || s.Finding.Reason != trouble.NotBound {
		return 0
	}
	return s.Finding.Version
}

// IsAnswered reports whether the stream has delivered all of the shard's objects, as of some time. It is false for a shard that
// was empty, and that should serve the resource but does not yet.
func (s *Standing) IsAnswered() bool {
	return s.Listed && (!s.Empty || s.Finding == nil || s.IsCurrent())
}

// Works reports whether the stream can be expected to reach a later version soon.
func (s *Standing) Works() bool { return s.ReachErr == nil && (s.IsReceiving() || s.isUnderWay()) }

func (s *Standing) isUnderWay() bool {
	return s.State == watchlist.Syncing || s.State == watchlist.Unserved && s.Finding == nil
}

// Progress is the state of one stream. The consumer of the stream reports each event here, after it has applied the event.
type Progress struct {
	Shard *shardset.Shard

	tracker     *Tracker
	predecessor <-chan struct{} // the end of a removed shard's stream with the same name, or nil
	done        chan struct{}
	awaited     atomic.Bool // by the sync
	at          atomic.Uint64
	standing    atomic.Pointer[Standing]

	mu      sync.Mutex
	stream  *attached // nil while none runs
	status  ShardStatus
	skipped shrink.Map[string, error]
	// stopCatchUp is nil before the first catch-up.
	stopCatchUp func()
	reaching
	logging
}

func newProgress(t *Tracker, shard *shardset.Shard, predecessor *Progress) *Progress {
	p := &Progress{Shard: shard, tracker: t, done: make(chan struct{})}
	p.status = ShardStatus{Shard: shard.Name, Resource: t.Name, State: watchlist.Syncing, Since: time.Now()}
	p.changed = wakeup.NewSignal()
	p.standing.Store(&Standing{State: watchlist.Syncing})
	if predecessor != nil {
		p.predecessor = predecessor.done
	}
	return p
}

// Standing returns the present one.
func (p *Progress) Standing() *Standing { return p.standing.Load() }

// At returns the version up to which the stream has delivered every change.
func (p *Progress) At() shardset.Version { return shardset.Version(p.at.Load()) }

// edit needs the lock. The caller must then call announce, without the lock.
func (p *Progress) edit(change func(*Standing)) {
	standing := *p.Standing()
	change(&standing)
	p.standing.Store(&standing)
	p.changed.Send()
}

func (p *Progress) announce() {
	p.tracker.hooks.OnChange(p)
	p.tracker.CheckSync()
}

// setState notes the stream's state, or the result of one more attempt in it.
func (p *Progress) setState(state watchlist.State, err error, finding *Finding) {
	p.mu.Lock()
	before := p.status
	if state == watchlist.Failing && before.Version != "" {
		state = watchlist.Stale // The cache still has an earlier snapshot.
	}
	if state != before.State {
		p.status.Since = time.Now()
	}
	if err != nil {
		p.status.Retries++
	}
	p.status.State, p.status.Err, p.status.Reason = state, err, reasonFor(p.Shard.Link().URL, state, err, finding)
	news := state != before.State || Cause(err) != Cause(before.Err)
	p.edit(func(s *Standing) {
		s.State, s.Finding, s.Behind = state, finding, s.Behind || err != nil
		s.Tried = s.Tried || !s.isUnderWay()
	})
	if state != before.State {
		p.restartCatchUp()
	}
	status := p.status
	if news {
		p.tracker.shared.OnStatus(p.tracker, p.copyStatus())
	}
	worthLogging := p.isWorthLogging(before.State, status, news)
	p.mu.Unlock()

	if worthLogging {
		p.log(status, finding)
	}
	p.warnIfServedNowhere(status)
	if news {
		p.announce()
	}
}

// CheckRestore reports a restore if a snapshot's version is below the stream's. Call it before the snapshot is applied.
func (p *Progress) CheckRestore(version shardset.Version) {
	if version < p.At() {
		p.at.Store(0)
		p.tracker.shared.OnRestore(p.Shard, version)
	}
}

// Rewind handles a shard whose version has gone back to version. A stream that is past it would wait for versions that do not
// come. So the stream takes a new snapshot, and is at version zero until then.
func (p *Progress) Rewind(version shardset.Version) {
	if p != nil && version < p.At() {
		p.at.Store(0)
		p.Refresh()
	}
}

// Snapshotted notes a whole snapshot, with the objects that it had to skip.
func (p *Progress) Snapshotted(at string, origin Origin, objects int, skipped map[string]error) {
	p.mu.Lock()
	p.at.Store(uint64(shardset.ParseVersion(at)))
	p.status.Objects, p.skipped = objects, shrink.Map[string, error]{M: skipped}
	switch origin {
	case FromFinding:
		p.status.Version = ""
	case FromFile:
		p.status.Version, p.status.LastProgress, p.status.Resumed = at, time.Now(), true
	default:
		p.status.Version, p.status.LastProgress = at, time.Now()
		p.status.Snapshots++
	}
	p.snapshots++
	p.edit(func(s *Standing) { s.Listed, s.Empty, s.Behind = true, origin == FromFinding, false })
	due := p.takeWaits(true)
	p.mu.Unlock()
	p.tell(due)
	p.announce()
}

// Advanced notes an event that follows the snapshot, and why its object was skipped, if it was.
// cached says that the informer keeps such objects. A bookmark has no key.
func (p *Progress) Advanced(version, key string, cached bool, objects int, skipped error) {
	p.mu.Lock()
	p.at.Store(uint64(shardset.ParseVersion(version)))
	p.status.Version, p.status.LastProgress, p.status.Objects = version, time.Now(), objects
	if cached {
		p.status.Events++
	}
	if key != "" {
		p.setSkipped(key, skipped)
	}
	due := p.takeWaits(false)
	p.mu.Unlock()
	p.tell(due)
}

// Skip notes an object that was found not to decode after its event.
func (p *Progress) Skip(key string, cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.setSkipped(key, cause)
}

func (p *Progress) setSkipped(key string, cause error) {
	if cause != nil {
		p.skipped.Put(key, cause)
	} else {
		p.skipped.Delete(key)
	}
}

// Skips reports whether an object is skipped already, for the same cause.
func (p *Progress) Skips(key string, cause error) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	known := p.skipped.M[key]
	return known != nil && Cause(known) == Cause(cause)
}

// Refresh starts a new snapshot.
func (p *Progress) Refresh() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stream != nil {
		p.stream.Refresh()
	}
}

// Problem says why the stream is not current, or has not reached a version.
func (p *Progress) Problem() *trouble.Error {
	p.mu.Lock()
	defer p.mu.Unlock()
	s, resource := p.Standing(), p.tracker.Resource
	if p.stream != nil {
		resource = p.stream.resource
	}
	why := &trouble.Error{Reason: p.status.Reason, Err: p.status.Err, Brief: s.Works()}
	switch {
	case why.Err != nil:
	case s.ReachErr != nil:
		why.Err = &watchlist.Error{Shard: p.Shard.Name, Resource: resource, Phase: watchlist.PhaseProbe, Err: s.ReachErr}
		why.Reason = ReasonOfRequest(why.Err)
	case s.State == watchlist.Synced && s.Behind:
		why.Reason, why.Err = trouble.Waiting, &watchlist.Error{Shard: p.Shard.Name, Resource: resource, Phase: watchlist.PhaseWatch, Err: errBehind}
	default:
		why.Reason, why.Err = trouble.Waiting, &watchlist.Error{
			Shard: p.Shard.Name, Resource: resource, Phase: watchlist.PhaseWatchList,
			Err: fmt.Errorf("%s for %v", s.State, time.Since(p.status.Since).Round(time.Millisecond)),
		}
	}
	return why
}

// Status returns the present one.
func (p *Progress) Status() ShardStatus {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.copyStatus()
}

// copyStatus needs the lock.
func (p *Progress) copyStatus() ShardStatus {
	status := p.status
	status.URL, status.LeftOut, status.DeletesUnchecked = kcpurl.Redact(p.Shard.Link().URL), p.Shard.LeftOut(), !p.Shard.Checked()
	if len(p.skipped.M) > 0 {
		status.Skipped = maps.Clone(p.skipped.M)
	}
	if status.Err == nil {
		// Such an object is sent in vain with each change, and may grow until it cannot be skipped.
		first := ""
		for key, err := range p.skipped.M {
			if errors.Is(err, watchlist.ErrTooLarge) && (status.Err == nil || key < first) {
				first, status.Err, status.Reason = key, err, trouble.Undecodable
			}
		}
	}
	return status
}
