// Package cache makes one cache out of the streams of all shards:
//
//	stream → the shard's copy → store → dispatch
//
// Each shard has a reader, on a goroutine of its own, which decodes, transforms, and keeps a copy
// of what the shard holds. The workspace's [place.State] decides which copy the store follows, and
// what an object's absence from it means. Until that is known, the delete is held.
//
// A lock for each workspace makes its copies, the store and the listeners change together, so a
// huge workspace or a slow index function holds up no other. Reads do not take it. It comes before
// the directory's lock, and all other locks of this package come after that.
package cache

import (
	"context"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/codec/pack"
	"github.com/shardwatch/shardwatch/internal/codec/wire"
	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/internal/leaf/weigh"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Config is what a [Cache] needs.
type Config[T watchlist.Object] struct {
	// Name is the informer's in the status.
	Name      string
	Resource  schema.GroupVersionResource
	Shared    *progress.Shared
	Directory *place.Directory
	// Open makes the stream for one shard. If [Cache.Packs], it must not decode.
	Open   func(*shardset.Shard, *shardset.Link) (progress.Stream[T], error)
	Codec  *wire.Codec[T]
	Packer *pack.Packer
	// Keeps says which keys are cached.
	Keeps         func(key string) bool
	Compact, Pack bool
	// InUse, if set, also turns on packing, unless there is a transform. The objects of the clusters for which it returns true
	// are kept decoded as well.
	InUse func(cluster string) bool
}

// Hooks is the user's code that readers call, each on its own goroutine and under
// no lock. Any may be nil.
type Hooks[T watchlist.Object] struct {
	Transform func(T) (T, error)
	Ignore    func(T) bool
	OnError   func(ctx context.Context, shard string, err error)
}

// Cache is one resource on all shards. It is safe for concurrent use.
type Cache[T watchlist.Object] struct {
	Tracker *progress.Tracker
	// Store is for reading only.
	Store store.Store[*Entry[T]]

	ctx        context.Context
	cancel     context.CancelFunc
	config     Config[T]
	directory  *place.Directory
	claimName  string
	hooks      Hooks[T] // fixed by Start
	dispatcher *dispatch.Dispatcher[*Entry[T]]
	readers    sync.Map // *shardset.Shard to *reader[T]

	workspaces workspaces[T]
	held       atomic.Int64 // the removals of all workspaces
	remembered sync.Map     // the objects of calls of remember, until every shard has answered
	skipped    skipped[T]
	unsettled  unsettled
	reviews    reviews
	views      views
	writes     pendingWrites
	waiters    wakeup.Set // by cluster
	// countsDue counts the first snapshots that need a census. The census starts once every shard has been tried.
	countsDue atomic.Int64
	// demands counts the workspaces that reads have asked for while that census is waiting.
	demands atomic.Int64

	size    weigh.Average
	indexes indexes[T]
}

// New returns a cache that runs, once started, until ctx ends or Stop is called.
func New[T watchlist.Object](ctx context.Context, config Config[T]) *Cache[T] {
	c := &Cache[T]{
		config: config, directory: config.Directory, claimName: place.ClaimName(config.Resource.GroupResource()),
		dispatcher: dispatch.New[*Entry[T]](config.Shared.Running),
	}
	c.ctx, c.cancel = context.WithCancel(ctx)
	c.Tracker = progress.New(c.ctx, config.Shared, config.Name, config.Resource, progress.Hooks{
		OnChange: c.streamChanged,
		OnReach:  func(p *progress.Progress, cluster string) { c.reviewLater(p.Shard, review{cluster: cluster}) },
		Pending:  c.whySyncWaits,
		OnSync:   func() { c.dispatcher.EndInitial(store.Scope{}) },
	})
	return c
}

// Start must be called once, before SetShards.
func (c *Cache[T]) Start(hooks Hooks[T]) { c.hooks = hooks }

// Packs reports whether the cache keeps its objects packed. It is fixed by Start.
func (c *Cache[T]) Packs() bool {
	return c.config.Pack || c.config.InUse != nil && c.hooks.Transform == nil
}

// SetShards applies a new state of the source. It returns a function that starts the readers of the new shards.
func (c *Cache[T]) SetShards(source shardset.State) (launch func()) {
	joined := c.Tracker.SetShards(source)
	return func() {
		for _, p := range joined {
			r := &reader[T]{cache: c, progress: p, priority: p.Shard.Priority()}
			c.readers.Store(p.Shard, r)
			progress.Follow(p, r)
		}
		if c.notePriorities(source) {
			for _, cluster := range c.workspaces.names() {
				c.reviewLater(nil, review{cluster: cluster})
			}
		}
		c.streamChanged(nil)
		c.Tracker.CheckSync()
	}
}

// notePriorities reports whether the priority of an unchecked shard has changed, so that another copy may win. Calls must not
// overlap.
func (c *Cache[T]) notePriorities(source shardset.State) (changed bool) {
	for _, shard := range source.Believed {
		if r := c.readerOn(shard); r != nil && r.priority != shard.Priority() {
			r.priority, changed = shard.Priority(), true
		}
	}
	return changed
}

func (c *Cache[T]) readerOn(shard *shardset.Shard) *reader[T] {
	stored, _ := c.readers.Load(shard)
	r, _ := stored.(*reader[T])
	return r
}

// Streams returns the Tracker, for callers that do not know T.
func (c *Cache[T]) Streams() *progress.Tracker { return c.Tracker }

// Stop ends the streams and removes the listeners. The store stays as it is.
func (c *Cache[T]) Stop() {
	c.cancel()
	c.reviews.close()
	c.dispatcher.Close()
}

// Refresh starts a new snapshot on each shard that could hold a scope's objects.
func (c *Cache[T]) Refresh(scope store.Scope) {
	cluster, _ := scope.Cluster()
	p := c.directory.Locate(cluster)
	for _, stream := range c.Tracker.All() {
		if !p.IsPlaced() || stream.Shard == p.Home || !stream.Shard.Checked() {
			stream.Refresh()
		}
	}
}

// Ledger is [dispatch.Dispatcher.Ledger].
func (c *Cache[T]) Ledger(consumer string) *dispatch.Ledger[*Entry[T]] {
	return c.dispatcher.Ledger(consumer)
}

// Backlog returns the number of listeners, and of notes that wait for them.
func (c *Cache[T]) Backlog() (listeners, notes int) { return c.dispatcher.Backlog() }

// Bytes estimates the heap that so many objects take.
func (c *Cache[T]) Bytes(objects int) int64 { return c.size.Times(objects) }
