// Package directory knows where each workspace is, and what its binding says.
//
// It answers one question: a workspace is on this shard, moving, gone or unknown.
// It learns from three things: the objects that informers hold, the APIBindings
// if the factory watches them, and the shards' answers when it asks them.
//
// It asks because watches cannot tell a move from a delete in time. kcp refuses
// requests for a moving workspace from before the origin deletes anything. So a
// request that succeeds on a shard after a delete proves that the delete was real,
// and of two shards that hold a workspace, the one that answers has it.
package directory

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/lru"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
)

// remembered is how many workspaces are kept after their last object and binding
// have gone, to tell them from those that were never seen.
const remembered = 4096

// Tick is a point in the order of a factory's events. Unlike a time, no two are
// equal. Zero is before all others.
type Tick uint64

// Config is what a [Directory] needs. Its functions are called under
// no lock, except for OnChange, which must not call the directory.
type Config struct {
	// Grace is the least time for which a workspace that has left a shard is
	// expected on another. With zero, a shard's deletes are taken as real.
	Grace time.Duration
	// Ask is [shardset.Link.Ask].
	Ask func(ctx context.Context, shard *shardset.Shard, cluster string, resource schema.GroupVersionResource) (version string, err error)
	// HasBinding is [shardset.Link.HasBinding].
	HasBinding func(ctx context.Context, shard *shardset.Shard, cluster string) (bool, error)
	// ListBindings lists one APIBinding of a whole shard, to see whether that is allowed.
	ListBindings func(ctx context.Context, shard *shardset.Shard) error
	// OnStuck hears, once, that no shard has answered for a workspace for a long time.
	OnStuck func(cluster string, cause error)
	// Running counts the goroutines that ask.
	Running *sync.WaitGroup
	// OnChange hears that something new is known about a workspace. Without news, a
	// round of asking has only failed again, and no [Verdict] has changed.
	OnChange func(cluster string, news bool)
	// OnClaims hears, under the lock, that a workspace's claims have changed. It may be nil.
	OnClaims func(cluster string)
}

// Directory is safe for concurrent use.
type Directory struct {
	ctx     context.Context
	config  Config
	clock   atomic.Uint64
	writes  writes
	waiters wakeup.Set // by name and by path

	mu       sync.Mutex
	source   shardset.State
	shards   map[*shardset.Shard]*shard
	active   shrink.Map[string, *workspace]
	inactive *lru.Cache // of *workspace, by name
	paths    shrink.Map[string, *workspace]
	closed   bool
	// anyClaims is those of the last binding that was read, to tell what the export claims.
	anyClaims *Claims
	watch     *BindingWatch // nil unless the bindings are watched
	onBound   func(old, now *Bound, released bool)
}

// shard is what the directory keeps for each shard.
type shard struct {
	*shardset.Shard
	joined, lastNamed Tick
	// link and priority are as of the source's last state.
	link       *shardset.Link
	priority   int
	workspaces shrink.Map[*workspace, struct{}]

	// listed says that its bindings have been seen whole, and following that they
	// are up to date.
	listed, following bool
	resources         map[Resource]int // how many of its bindings list each

	// Each channel has a slot for every request that may be under way. Requests
	// about a moving workspace can hang, and must not delay ordinary deletes.
	ordinary, slow, lasting chan struct{}
}

// New returns an empty directory, which asks shards until ctx ends.
func New(ctx context.Context, config Config) *Directory {
	d := &Directory{
		ctx: ctx, config: config, writes: newWrites(),
		shards: map[*shardset.Shard]*shard{},
	}
	d.inactive = lru.NewWithEvictionFunc(remembered, func(_ lru.Key, value any) {
		if ws := value.(*workspace); d.active.M[ws.name] != ws {
			d.forget(ws)
		}
	})
	return d
}

// Close keeps the directory from starting any more goroutines.
func (d *Directory) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
}

// HasGrace reports whether moves are told from deletes.
func (d *Directory) HasGrace() bool { return d.config.Grace > 0 }

// Now returns a tick that is later than all before it.
func (d *Directory) Now() Tick { return Tick(d.clock.Add(1)) }

// Notify sends a signal whenever something is learnt that bears on a workspace,
// until stop is called.
func (d *Directory) Notify(nameOrPath string, signal wakeup.Signal) (stop func()) {
	return d.waiters.Add(nameOrPath, signal)
}

func (d *Directory) wake(ws *workspace) {
	if d.waiters.Wake(ws.name); ws.path != "" {
		d.waiters.Wake(ws.path)
	}
}

// SetShards takes a new state of the source. It must be called before anything
// else mentions a new shard.
func (d *Directory) SetShards(source shardset.State) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.source = source
	now := d.Now()
	for _, given := range slices.Concat(source.Shards, source.Remote) {
		s := d.shards[given]
		if s == nil {
			s = &shard{
				Shard: given, joined: now, resources: map[Resource]int{},
				ordinary: make(chan struct{}, ordinarySlots), slow: make(chan struct{}, slowSlots), lasting: make(chan struct{}, lastingSlots),
			}
			d.shards[given] = s
		}
		if !s.LeftOut() {
			s.lastNamed = now
		}
	}
	for given, s := range d.shards {
		switch {
		case s.Removed() && s.Elsewhere():
			delete(d.shards, given)
			for ws := range s.workspaces.Keys() {
				d.shardReleased(ws, s)
			}
		case s.Removed():
			delete(d.shards, given)
			othersFollow := d.allFollowing()
			for ws := range s.workspaces.Keys() {
				d.shardRemoved(ws, s, othersFollow)
			}
		case s.link != s.Link(), s.priority != s.Priority():
			// A new priority can change which copies count.
			s.link, s.priority = s.Link(), s.Priority()
			for ws := range s.workspaces.Keys() {
				if len(ws.on) > 1 {
					d.update(ws)
				}
			}
		}
	}
	d.waiters.WakeAll()
}

// find returns a workspace's record, or nil.
func (d *Directory) find(cluster string) *workspace {
	if ws := d.active.M[cluster]; ws != nil {
		return ws
	}
	value, _ := d.inactive.Get(cluster)
	ws, _ := value.(*workspace)
	return ws
}

// findOrAdd must be followed by file or update.
func (d *Directory) findOrAdd(cluster string) *workspace {
	if ws := d.find(cluster); ws != nil {
		return ws
	}
	return &workspace{name: cluster}
}

// update finishes any change to a workspace, and tells those who listen.
func (d *Directory) update(ws *workspace) {
	ws.tidy()
	d.announce(ws)
	d.startAsking(ws)
	d.file(ws)
	d.config.OnChange(ws.name, true)
	d.wake(ws)
}

// file keeps a workspace for as long as it is in use, and then among the last
// that were.
func (d *Directory) file(ws *workspace) {
	switch {
	case ws.inUse():
		if d.active.M[ws.name] == nil {
			d.active.Put(ws.name, ws)
			d.inactive.Remove(ws.name)
		}
	case ws.home == nil:
		d.active.Delete(ws.name)
	default:
		d.active.Delete(ws.name)
		d.inactive.Add(ws.name, ws)
	}
}

func (d *Directory) forget(ws *workspace) {
	for _, p := range ws.on {
		p.shard.workspaces.Delete(ws)
	}
	if d.paths.M[ws.path] == ws {
		d.paths.Delete(ws.path)
	}
}
