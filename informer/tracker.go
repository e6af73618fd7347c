package informer

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/printable"
	"github.com/shardwatch/shardwatch/internal/store"
	"github.com/shardwatch/shardwatch/watchlist"
)

// warnAfter is how long every shard must be unserved for that to look like a
// mistake. After a first binding, kcp takes some seconds to serve.
const warnAfter = 10 * time.Second

// tracker knows how far each shard of one informer has come.
type tracker struct {
	factory  *Factory
	name     string
	resource schema.GroupVersionResource
	stopped  <-chan struct{}

	mu      sync.Mutex
	shards  map[string]*progress     // those that the source names now
	leaving map[string]chan struct{} // the done of those that it named before
	changed chan struct{}            // nil unless someone waits
	warned  bool
	latch
}

// progress is one informer's standing on one shard. The tracker's lock guards
// what follows done.
type progress struct {
	shard       *shard
	predecessor <-chan struct{}
	done        chan struct{}

	status    ShardStatus
	announced bool
	awaited   bool // the sync waits for it
	listed    bool // it has sent a snapshot
	skipped   map[string]error
	refresh   func()
	nudged    time.Time // when a binding last brought a poll forward
	nudgedAt  uint64    // status.Retries then
}

// nudge reports whether to poll an unserved shard now: not more than once a
// second, and not while the last such poll is under way.
func (p *progress) nudge() bool {
	if p.status.State != watchlist.Unserved || p.status.Retries == p.nudgedAt || time.Since(p.nudged) < time.Second {
		return false
	}
	p.nudged, p.nudgedAt = time.Now(), p.status.Retries
	return true
}

func newTracker(f *Factory, name string, resource schema.GroupVersionResource, stopped <-chan struct{}, onSync func(store.Scope)) *tracker {
	return &tracker{
		factory: f, name: name, resource: resource, stopped: stopped,
		shards: map[string]*progress{}, leaving: map[string]chan struct{}{},
		latch: latch{synced: make(chan struct{}), clusters: map[string]chan struct{}{}, onSync: onSync},
	}
}

// setShards takes the source's answer, and returns the shards that are new.
func (t *tracker) setShards(list []*shard) (joined []*progress) {
	t.mu.Lock()
	defer t.mu.Unlock()
	before := t.shards
	t.shards = make(map[string]*progress, len(list))
	for _, s := range list {
		p := before[s.name]
		delete(before, s.name)
		if p == nil {
			p = &progress{shard: s, predecessor: t.leaving[s.name], done: make(chan struct{})}
			p.status = ShardStatus{Shard: s.name, Resource: t.name, State: watchlist.Syncing, Since: time.Now()}
			joined = append(joined, p)
		}
		t.shards[s.name] = p
	}
	for name, p := range before {
		t.leaving[name] = p.done
	}
	t.await(slices.Collect(maps.Values(before)))
	t.settle()
	return joined
}

// end is the last step of a shard's feed.
func (t *tracker) end(p *progress) {
	t.mu.Lock()
	p.refresh, p.status.Objects = nil, 0
	t.mu.Unlock()
	t.setState(p, watchlist.Stopped, nil)

	t.mu.Lock()
	defer t.mu.Unlock()
	if t.leaving[p.shard.name] == p.done {
		delete(t.leaving, p.shard.name)
	}
	close(p.done)
}

// attach notes a shard's new stream, and reports whether it replaces another.
func (t *tracker) attach(p *progress, refresh func()) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	p.refresh = refresh
	return p.status.State != watchlist.Syncing
}

// refresh starts a new snapshot on the shards that match.
func (t *tracker) refresh(matches func(*progress) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.shards {
		if p.refresh != nil && matches(p) {
			p.refresh()
		}
	}
}

func (t *tracker) setState(p *progress, state watchlist.State, err error) {
	t.mu.Lock()
	if state == watchlist.Failing && p.status.Version != "" {
		state = watchlist.Stale // The snapshot came over an earlier link.
	}
	news := !p.announced || state != p.status.State || cause(err) != cause(p.status.Err)
	if state != p.status.State {
		p.status.Since = time.Now()
	}
	if err != nil {
		p.status.Retries++
	}
	p.announced, p.status.State, p.status.Err = true, state, err
	if news {
		t.factory.events.publish(t, p.snapshot())
	}
	t.settle()
	nowhere := state == watchlist.Unserved && !t.warned && t.all(func(p *progress) bool {
		return p.status.State == watchlist.Unserved && !p.listed && time.Since(p.status.Since) >= warnAfter
	})
	t.warned = t.warned || nowhere
	t.mu.Unlock()

	if nowhere {
		t.factory.log.Error(watchlist.ErrUnserved, "No shard serves the resource: check its spelling, "+
			"and that the export has or claims it and a workspace binds it", "resource", t.name)
	}
	if !news {
		return
	}
	log := t.factory.log.WithValues("shard", printable.String(p.shard.name), "resource", t.name, "state", string(state))
	switch {
	case apierrors.IsResourceExpired(err) || apierrors.IsGone(err):
		log.V(2).Info("A shard's version has expired; taking a new snapshot")
	case state == watchlist.Failing, state == watchlist.Stale:
		log.Error(err, "Cannot follow a shard; retrying")
	case state == watchlist.Unserved:
		log.Info("A shard does not serve the resource; polling", "cause", cause(err))
	default:
		log.V(2).Info("A shard changed state")
	}
}

// cause is an error's text without the phase, which changes from try to try.
func cause(err error) string {
	if failure, ok := errors.AsType[*watchlist.Error](err); ok {
		return printable.String(failure.Err.Error())
	}
	return ""
}

func (t *tracker) all(holds func(*progress) bool) bool {
	for _, p := range t.shards {
		if !holds(p) {
			return false
		}
	}
	return true
}

// snapshotted notes a snapshot, or with no version that the objects were dropped.
func (t *tracker) snapshotted(p *progress, version string, objects int, skipped map[string]error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p.status.Version, p.status.Objects, p.skipped = version, objects, skipped
	if version != "" {
		p.listed, p.status.LastProgress = true, time.Now()
		p.status.Snapshots++
	}
	t.wake()
}

// advanced notes an event, or with no key a bookmark.
func (t *tracker) advanced(p *progress, version string, objects int, key string, skipped error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p.status.Version, p.status.Objects, p.status.LastProgress = version, objects, time.Now()
	if key != "" {
		p.status.Events++
	}
	if skipped != nil {
		p.skipped[key] = skipped
	} else {
		delete(p.skipped, key)
	}
	t.wake()
}

// changes returns a channel that closes when anything next happens.
func (t *tracker) changes() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.changed == nil {
		t.changed = make(chan struct{})
	}
	return t.changed
}

func (t *tracker) announce() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.wake()
}

// wake needs t.mu.
func (t *tracker) wake() {
	if t.changed != nil {
		close(t.changed)
		t.changed = nil
	}
}

// standing returns a shard's version, and why it skipped a key, if it did.
func (t *tracker) standing(s *shard, key string) (version string, skipped error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.shards[s.name]; p != nil && p.shard == s {
		return p.status.Version, p.skipped[key]
	}
	return "", nil
}

// problem says why a shard has not answered. It needs t.mu.
func (t *tracker) problem(p *progress) error {
	if p.status.Err != nil {
		return p.status.Err
	}
	return &watchlist.Error{
		Shard: p.shard.name, Resource: t.resource, Phase: watchlist.PhaseWatchList,
		Err: fmt.Errorf("%s for %v", p.status.State, time.Since(p.status.Since).Round(time.Millisecond)),
	}
}
