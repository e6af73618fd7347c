package syncstate

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/watchlist"
)

// warnAfter is how long every shard must be unserved for that to look like a
// mistake. After a first binding, kcp takes some seconds to serve.
const warnAfter = 10 * time.Second

// repeatAfter is how long a trouble that passes at the next try, as a load balancer's
// reset does, is not logged again.
const repeatAfter = time.Hour

// Stream is what a tracker can ask of a shard's stream.
type Stream interface {
	// Refresh and RequestBookmark do not block.
	Refresh()
	RequestBookmark(version string)
	// Version asks the shard for its present version.
	Version(context.Context) (string, error)
}

// Progress is one informer's standing on one shard. That shard's reader reports
// to it, after it has changed the cache.
type Progress struct {
	Shard *shardset.Shard

	tracker     *Tracker
	predecessor <-chan struct{}
	done        chan struct{}
	changed     wakeup.Signal // for the goroutine that proves a catch-up

	// The tracker's lock guards the rest.
	stream    Stream // nil while none runs
	status    ShardStatus
	announced bool
	skipped   shrink.Map[string, error]
	writes    []*Write // that wait for a version, lowest first
	recent    recentEvents
	// awaited says that the sync waits for it, and answered that it has said, at
	// some time, all that it holds.
	awaited, answered bool
	// finding is why it does not serve the resource. It is nil in other states,
	// and until a second try has confirmed that one.
	finding *Finding
	// failures counts the failed tries since it last sent a snapshot or was Synced.
	failures int
	catchUp

	// logged is the last reason that was logged as a failure, at loggedAt. unlogged
	// says that the present failure was not, as it seemed to be that one again.
	logged   Reason
	loggedAt time.Time
	unlogged bool

	polled          time.Time // when PollEarly last had an effect
	polledAtRetries uint64
}

// Begin waits for the reader of a removed shard of the same name to end, since
// that one's deletes come first.
func (p *Progress) Begin() {
	if p.predecessor != nil {
		<-p.predecessor
	}
	p.SetState(watchlist.Syncing, nil)
}

// End is the reader's last call.
func (p *Progress) End() {
	t := p.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	p.stream, p.status.Objects = nil, 0
	p.setState(watchlist.Stopped, nil, nil)
	if t.ending[p.Shard.Name] == p {
		delete(t.ending, p.Shard.Name)
	}
	close(p.done)
}

// Attach notes a new stream, which starts with a snapshot.
func (p *Progress) Attach(stream Stream) {
	p.tracker.mu.Lock()
	defer p.tracker.mu.Unlock()
	if p.stream = stream; p.status.State != watchlist.Syncing {
		p.setState(watchlist.Syncing, nil, nil)
	}
}

// SetState notes the stream's state, or the result of one more attempt in it.
func (p *Progress) SetState(state watchlist.State, err error) { p.report(state, err, nil) }

// SetUnserved is SetState for a resource that was found unserved more than once.
func (p *Progress) SetUnserved(err error, finding Finding) {
	if failure, ok := errors.AsType[*watchlist.Error](err); ok {
		explained := *failure
		explained.Err = fmt.Errorf("%w: %s", failure.Err, finding.Detail)
		err = &explained
	}
	p.report(watchlist.Unserved, err, &finding)
}

func (p *Progress) report(state watchlist.State, err error, finding *Finding) {
	t := p.tracker
	t.mu.Lock()
	wasSynced := p.status.State == watchlist.Synced
	news := p.setState(state, err, finding)
	status := p.status
	if status.State == watchlist.Stale && (news || p.unlogged) {
		p.unlogged = wasSynced && status.Reason == p.logged && time.Since(p.loggedAt) < repeatAfter
		if news = !p.unlogged; news && !hasExpired(err) {
			p.logged, p.loggedAt = status.Reason, time.Now()
		}
	}
	nowhere := state == watchlist.Unserved && !t.warned && every(t.all, func(p *Progress) bool {
		return p.status.State == watchlist.Unserved && p.status.Snapshots == 0 && time.Since(p.status.Since) >= warnAfter
	})
	t.warned = t.warned || nowhere
	t.mu.Unlock()

	if !news && !nowhere {
		return
	}
	log := t.shared.Log().WithValues("resource", t.Name)
	if status.Reason != "" {
		log = log.WithValues("reason", string(status.Reason), "advice", status.Reason.Advice())
	}
	if nowhere {
		log.Error(err, "No shard serves the resource")
	}
	log = log.WithValues("shard", printable.String(p.Shard.Name), "state", string(status.State))
	switch {
	case !news:
	case hasExpired(err):
		log.V(2).Info("A shard's version has expired; taking a new snapshot")
	case status.State == watchlist.Failing, status.State == watchlist.Stale:
		log.Error(err, "Cannot follow a shard; retrying")
	case finding != nil && (finding.Reason == NotBound || finding.Reason == NotServedYet):
		log.Info("A shard does not serve the resource; polling", "cause", Cause(err))
	case finding != nil:
		log.Error(err, "A shard does not serve the resource, although it may hold objects; polling")
	default:
		log.V(2).Info("A shard changed state")
	}
}

func hasExpired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }

// setState needs the tracker's lock. It reports whether the state or cause is new.
func (p *Progress) setState(state watchlist.State, err error, finding *Finding) (news bool) {
	t := p.tracker
	if state == watchlist.Failing && p.status.Version != "" {
		state = watchlist.Stale // The cache still has an earlier snapshot.
	}
	news = !p.announced || state != p.status.State || Cause(err) != Cause(p.status.Err)
	if state != p.status.State {
		p.status.Since = time.Now()
	}
	if err != nil {
		p.status.Retries++
		p.failures++
	} else if state == watchlist.Synced {
		p.failures = 0
	}
	p.announced, p.finding = true, finding
	p.status.State, p.status.Err, p.status.Reason = state, err, reasonFor(p.Shard.Link().URL, state, err, finding)
	if p.holdsNothing() {
		p.answered = true
		p.caughtUpAt(finding.Began)
	} else if state == watchlist.Synced {
		t.notifyCatchUp(p.Shard)
	}
	if news {
		t.shared.OnStatus(t, p.copyStatus())
	}
	t.updateSynced(p)
	return news
}

// Cause is the text of a stream's error without its shard and phase. The phase
// changes from try to try.
func Cause(err error) string {
	if failure, ok := errors.AsType[*watchlist.Error](err); ok {
		return printable.String(failure.Err.Error())
	}
	return ""
}

// Snapshotted notes a whole snapshot, with the objects that it had to skip.
func (p *Progress) Snapshotted(version string, objects int, skipped map[string]error) {
	p.tracker.mu.Lock()
	defer p.tracker.mu.Unlock()
	p.status.Version, p.status.Objects, p.status.LastProgress = version, objects, time.Now()
	p.answered, p.skipped = true, shrink.Map[string, error]{M: skipped}
	p.status.Snapshots++
	p.failures = 0
	p.caughtUpBySnapshot()
	p.tracker.findTroubled()
	p.changed.Send()
	p.tracker.waiters.WakeAll()
}

// Resumed says that the next snapshot comes from the saved cache.
func (p *Progress) Resumed() {
	p.tracker.mu.Lock()
	defer p.tracker.mu.Unlock()
	p.status.Resumed = true
}

// Dropped notes that objects were taken out while the resource is unserved.
func (p *Progress) Dropped(objectsLeft int) {
	p.tracker.mu.Lock()
	defer p.tracker.mu.Unlock()
	if p.status.Objects = objectsLeft; objectsLeft == 0 {
		p.status.Version, p.skipped = "", shrink.Map[string, error]{}
	}
	p.tracker.waiters.WakeAll()
}

// Advanced notes an event, and why its object was skipped, if it was.
func (p *Progress) Advanced(version string, objects int, key string, skipped error) {
	p.tracker.mu.Lock()
	defer p.tracker.mu.Unlock()
	p.status.Objects = objects
	p.status.Events++
	p.advance(version, key, skipped)
}

// PassedOver is Advanced for an object that is not cached, or with no key for a bookmark.
func (p *Progress) PassedOver(version, key string, skipped error) {
	p.tracker.mu.Lock()
	defer p.tracker.mu.Unlock()
	p.advance(version, key, skipped)
}

func (p *Progress) advance(version, key string, skipped error) {
	p.status.Version, p.status.LastProgress = version, time.Now()
	p.changed.Send()
	if p.wakeWrites(); key == "" {
		return
	}
	p.recent.add(key, version)
	p.tracker.waiters.Wake(key)
	p.setSkipped(key, skipped)
}

// Skip notes an object that was found not to decode after its event.
func (p *Progress) Skip(key string, cause error) {
	p.tracker.mu.Lock()
	defer p.tracker.mu.Unlock()
	p.setSkipped(key, cause)
}

func (p *Progress) setSkipped(key string, skipped error) {
	skippedAny := len(p.skipped.M) > 0
	if skipped != nil {
		p.skipped.Put(key, skipped)
	} else {
		p.skipped.Delete(key)
	}
	if skippedAny != (len(p.skipped.M) > 0) {
		p.tracker.findTroubled()
	}
}

// Skips reports whether an object is skipped already, for the same cause.
func (p *Progress) Skips(key string, cause error) bool {
	p.tracker.mu.Lock()
	defer p.tracker.mu.Unlock()
	known := p.skipped.M[key]
	return known != nil && Cause(known) == Cause(cause)
}

// problem says why a shard's answer is missing or out of date. It needs the
// tracker's lock.
func (p *Progress) problem() *Error {
	err, reason := p.status.Err, p.status.Reason
	if err == nil {
		err, reason = &watchlist.Error{
			Shard: p.Shard.Name, Resource: p.tracker.Resource, Phase: watchlist.PhaseWatchList,
			Err: fmt.Errorf("%s for %v", p.status.State, time.Since(p.status.Since).Round(time.Millisecond)),
		}, Waiting
	}
	if reason == NotBound && !p.tracker.shared.Strict && !p.hasNoBinding() {
		reason = NotServedYet // A binding has come since the shard was checked.
	}
	return &Error{reason, err}
}

func (p *Progress) reached(version string) bool { return directory.AtLeast(p.status.Version, version) }
