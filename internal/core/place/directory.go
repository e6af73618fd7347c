package place

import (
	"context"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/lru"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Config is what a [Directory] needs.
type Config struct {
	// Grace is how long a workspace that is on no shard is expected on one.
	Grace  time.Duration
	Shared *progress.Shared
	// Custom is the marker that the user has chosen, or nil.
	Custom *CustomMarker
	// Open makes a stream of markers, and the codec for those that come undecoded.
	Open     func(*shardset.Shard, *shardset.Link, schema.GroupVersionResource, watchlist.Object) (progress.Stream[watchlist.Object], *wire.Codec[watchlist.Object], error)
	Listener Listener
	// NamesEveryShard reports whether the source is known to do so. It is called under the directory's lock.
	NamesEveryShard func() bool
}

// CustomMarker is a resource whose objects stand for their workspaces.
type CustomMarker struct {
	Resource schema.GroupVersionResource
	Example  watchlist.Object
	Ready    func(watchlist.Object) bool
}

// Listener is the informers of a factory. Its methods must not block.
type Listener interface {
	// Changed is called under the directory's lock, so no read sees the new state before Changed has returned.
	Changed(Change)
	// CoverageChanged says that a watch of markers or a census has succeeded or failed.
	CoverageChanged()
	// Expect says that streams will have to reach a shard's version.
	Expect(*shardset.Shard, Version)
}

// Change is news of one workspace.
type Change struct {
	Cluster string
	// Before and After are equal if only a request about the workspace has failed.
	Before, After State
	// Old says that the workspace is not new, although the directory has only now found it.
	Old bool
}

// Unsettles reports whether the informers of the resource with a [ClaimName] have to call [State.Settle] again.
func (c Change) Unsettles(name string) bool {
	a, b := c.Before, c.After
	if onlyClaims := a.Phase == b.Phase && a.Home == b.Home && a.Through == b.Through && a.Claims != b.Claims; onlyClaims {
		return a.Claims.Of(name) != b.Claims.Of(name)
	}
	return a.Phase != b.Phase || a.Home != b.Home || a.From != b.From || a.Whole != b.Whole || a.Claims != b.Claims
}

// Tick is a point in the order of a directory's events. Unlike a time, no two are equal.
type Tick uint64

// Directory has the state of every workspace. It is safe for concurrent use.
type Directory struct {
	// Markers has the watches of markers.
	Markers *progress.Tracker

	ctx     context.Context
	config  Config
	clock   atomic.Uint64
	writes  writes
	waiters wakeup.Set // by name and by path
	// claimed has the [ClaimName] of each resource that a marker has had a claim on.
	claimed atomic.Pointer[sets.Set[string]]

	mu         sync.RWMutex
	closed     bool
	shards     map[*shardset.Shard]*shard
	workspaces shrink.Map[string, *workspace]
	paths      shrink.Map[string, *workspace]
	ended      []ending // oldest first
	counting
	membership
}

// shard is what the directory keeps for each shard.
type shard struct {
	*shardset.Shard
	workspaces shrink.Map[*workspace, struct{}] // those that have a sighting here
	markers    int
	// blind says that its markers cannot be watched now.
	blind bool
	lanes [laneCount]lane
	// gap is the highest [Stream.Gap] of any informer.
	gap Version
	// awaited says that it joined during the start, and that its markers have yet to be listed. Until then, a workspace can leave
	// it unseen, for a shard that the source has yet to name. If later shards counted too, they could put off deletes without end.
	awaited bool
}

// New returns an empty directory, which works from Start until ctx ends.
func New(ctx context.Context, config Config) *Directory {
	d := &Directory{ctx: ctx, config: config, writes: writes{lru.New(rememberedWrites), lru.New(rememberedWrites)}, shards: map[*shardset.Shard]*shard{}}
	d.claimed.Store(new(sets.Set[string]))
	d.due, d.grace = wakeup.NewSignal(), time.AfterFunc(math.MaxInt64, d.endGrace)
	d.sourceCaughtUp = time.AfterFunc(math.MaxInt64, d.coverageChanged)
	d.Markers = progress.New(ctx, config.Shared, "workspaces", shardset.Bindings, progress.Hooks{
		OnChange: d.markersChanged, OnReach: func(*progress.Progress, string) { d.due.Send() },
		Pending: func() *trouble.Error { return nil }, OnSync: func() {},
	})
	return d
}

// Start must be called once, before SetShards.
func (d *Directory) Start() { d.config.Shared.Running.Go(d.count) }

// Close keeps the directory from starting any more goroutines.
func (d *Directory) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	d.grace.Stop()
	d.sourceCaughtUp.Stop()
}

// Now returns a tick that is later than all before it.
func (d *Directory) Now() Tick { return Tick(d.clock.Add(1)) }

// Checks reports whether any shard can be checked.
func (d *Directory) Checks() bool { return d.config.Grace > 0 }

// IsFixed reports whether a cluster never moves, and may be on every shard. That holds for
// kcp's system clusters, and for the objects of a server that has no clusters.
func IsFixed(cluster string) bool { return cluster == "" || strings.HasPrefix(cluster, "system:") }

// SetShards takes a new state of the source, and returns what starts the watches of the shards
// that are new. It must be called before anything else mentions one.
func (d *Directory) SetShards(source shardset.State) (launch func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, given := range source.Shards {
		if d.shards[given] == nil {
			d.shards[given] = &shard{Shard: given, awaited: d.startEnds.IsZero() || time.Now().Before(d.startEnds)}
			d.joined = d.joined || given.Checked()
			d.gaps++
			d.grace.Reset(d.config.Grace)
		}
	}
	if source.Answered && d.startEnds.IsZero() {
		d.beginGrace()
		d.startEnds = d.graceEnds
	}
	if source.Err == nil && d.Markers.Source().Err != nil {
		d.sourceCatchUpEnds = time.Now().Add(sourceCatchUp)
		d.extendGrace(d.sourceCatchUpEnds)
		d.sourceCaughtUp.Reset(sourceCatchUp)
	}
	source.Shards = slices.DeleteFunc(slices.Clone(source.Shards), func(s *shardset.Shard) bool {
		return s.Link().Service.Kind == shardset.Other && d.config.Custom == nil
	})
	joined := d.Markers.SetShards(source)
	for given, s := range d.shards {
		if s.Removed() {
			delete(d.shards, given)
			d.gaps++
			for ws := range s.workspaces.Keys() {
				d.setMarkers(ws, s, markerNews{at: ^Version(0), bySnapshot: true})
			}
		}
	}
	return func() {
		for _, p := range joined {
			progress.Follow(p, &markerReader{directory: d, progress: p})
		}
		d.Markers.CheckSync()
		d.coverageChanged()
	}
}

// coverageChanged must be called without the lock.
func (d *Directory) coverageChanged() {
	d.due.Send()
	d.waiters.WakeAll()
	d.config.Listener.CoverageChanged()
}

// markersChanged handles a change of a shard's watch of markers. If that watch fails, the shard is asked for the workspaces
// whose objects were seen there.
func (d *Directory) markersChanged(p *progress.Progress) {
	d.mu.Lock()
	standing := p.Standing()
	blind := !standing.IsCurrent() && !standing.Works()
	if s := d.shards[p.Shard]; s != nil && s.blind != blind {
		s.blind = blind
		for ws := range s.workspaces.Keys() {
			d.noteSighting(ws, s)
		}
	}
	d.mu.Unlock()
	d.coverageChanged()
}

// Occupancy is for a shard that the source has left out.
func (d *Directory) Occupancy(given *shardset.Shard) shardset.Occupancy {
	d.mu.RLock()
	defer d.mu.RUnlock()
	switch p, s := d.Markers.On(given), d.shards[given]; {
	case p == nil || s == nil || given.Link().Refused != nil:
		return shardset.Vacant
	case s.markers > 0 && p.Standing().IsReceiving():
		return shardset.Occupied
	case !p.Standing().IsCurrent():
		return shardset.Silent
	}
	return shardset.Vacant
}

// Restored takes the version to which a checked shard has gone back.
func (d *Directory) Restored(given *shardset.Shard, version Version) {
	d.Markers.On(given).Rewind(version)
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.shards[given]
	if s == nil {
		return
	}
	s.gap = min(s.gap, version)
	d.gaps++
	for ws := range s.workspaces.Keys() {
		d.stopAsking(ws)
		d.apply(ws, input{Kind: restored, Shard: given, At: version}, nil, false)
	}
}

// Notify sends a signal when there is news of a workspace or of any watch of markers, until stop is called.
func (d *Directory) Notify(nameOrPath string, signal wakeup.Signal) (stop func()) {
	return d.waiters.Add(nameOrPath, signal)
}
