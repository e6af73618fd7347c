// Package merge makes one cache out of the streams of all shards:
//
//	stream → ownership → holdback → store → dispatch
//
// Each shard has a reader, on a goroutine of its own, which decodes and transforms.
// A lock for each cluster then makes the other four pieces change together, so a huge
// workspace or a slow index function holds up no other. Reads do not take it.
// It draws no conclusions: whether a removal is a delete is up to the tracker.
package merge

import (
	"context"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/workqueue"

	"github.com/shardwatch/shardwatch/internal/codec/pack"
	"github.com/shardwatch/shardwatch/internal/codec/wire"
	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/holdback"
	"github.com/shardwatch/shardwatch/internal/leaf/weigh"
	"github.com/shardwatch/shardwatch/internal/ownership"
	"github.com/shardwatch/shardwatch/internal/saved"
	"github.com/shardwatch/shardwatch/internal/syncstate"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Config is what a [Cache] needs.
type Config[T watchlist.Object] struct {
	// Name is the informer's in the status.
	Name     string
	Resource schema.GroupVersionResource
	// Open makes the stream for one shard.
	Open func(*shardset.Link) (Stream[T], error)
	// OpenRaw and Codec take its place if objects are packed or saved.
	OpenRaw func(*shardset.Link) (RawStream, error)
	Codec   *wire.Codec[T]
	// Keeps says which keys are cached. If it is nil, all are.
	Keeps         func(key string) bool
	Compact, Pack bool

	// The rest is for a saved cache. Selects says that not every object is cached.
	Selects bool
	// NamedSource says that the shelf's name tells this source from others. Otherwise the log
	// of a shard that it does not name may be another source's.
	NamedSource bool
	// Linger is how long a shard must be left out for its objects to count as gone.
	Linger time.Duration
}

// Hooks is the user's code that readers call, each on its own goroutine and under
// no lock. Any may be nil.
type Hooks[T watchlist.Object] struct {
	Transform func(T) (T, error)
	Ignore    func(T) bool
	OnError   func(shard string, err error)
}

// Cache is one resource on all shards. It is safe for concurrent use. A cluster's
// lock is taken before the tracker's.
type Cache[T watchlist.Object] struct {
	Tracker *syncstate.Tracker
	// Store is for reading only.
	Store store.Store[Value[T]]

	ctx        context.Context
	cancel     context.CancelFunc
	shared     *syncstate.Shared
	config     Config[T]
	hooks      Hooks[T] // fixed by Start
	dispatcher *dispatch.Dispatcher[Value[T]]
	reviews    *workqueue.Typed[review]

	packer  pack.Packer
	size    weigh.Average
	indexes indexes[T]
	shelf   saved.Shelf            // fixed by Start; nil if nothing is saved
	release atomic.Pointer[func()] // the shelf's, for Stop
	orphans orphans
	// unheard has the keys of removals that are not held, and that no listener has heard of.
	unheard keySet

	locks  clusterLocks
	owners ownership.Table[Value[T]]
	held   *holdback.Queue[Value[T], directory.Removal]
}

var everything store.Scope

// New returns a cache that runs, once started, until ctx ends or Stop is called.
func New[T watchlist.Object](ctx context.Context, shared *syncstate.Shared, config Config[T]) *Cache[T] {
	c := &Cache[T]{shared: shared, config: config, dispatcher: dispatch.New[Value[T]](shared.Running), reviews: workqueue.NewTyped[review]()}
	c.packer.NoDictionary = config.Resource.GroupResource() == saved.Secrets
	c.ctx, c.cancel = context.WithCancel(ctx)
	c.held = holdback.New[Value[T], directory.Removal](c.publish, c.pin)
	c.Tracker = syncstate.New(c.ctx, shared, config.Name, config.Resource, syncstate.Hooks{
		OnSync: c.dispatcher.EndInitial, HasObjects: c.Store.HasCluster,
		OnCatchUp: func(cluster string) { c.Reconsider(cluster, true) },
	})
	return c
}

// Start must be called once, before SetShards. The shelf may be nil.
func (c *Cache[T]) Start(hooks Hooks[T], shelf saved.Shelf) {
	if c.hooks, c.shelf = hooks, shelf; shelf != nil {
		unread := c.config.NamedSource && c.shared.Directory.HasGrace() && len(shelf.Unopened()) > 0
		c.orphans.change(func() { c.orphans.unread = unread })
		c.release.Store(new(shelf.Release))
		c.shared.Running.Go(func() {
			defer shelf.Release()
			c.clearOrphans()
			<-c.ctx.Done()
		})
	}
	c.Tracker.Start()
	c.shared.Running.Go(c.runReviews)
	c.shared.Running.Go(c.endReviews)
}

// SetShards takes a new state of the source, and returns what starts the readers
// of the shards that are new.
func (c *Cache[T]) SetShards(source shardset.State) (launch func()) {
	joined := c.Tracker.SetShards(source)
	return func() {
		for _, p := range joined {
			c.shared.Running.Go((&reader[T]{cache: c, progress: p}).run)
		}
	}
}

// Context ends when the cache stops.
func (c *Cache[T]) Context() context.Context { return c.ctx }

// Stop ends the streams and removes the listeners. The store stays as it is.
func (c *Cache[T]) Stop() {
	c.cancel()
	if release := c.release.Load(); release != nil {
		(*release)() // The next informer of its kind is to get the same shelf.
	}
	c.dispatcher.Close()
}

// change runs a step on a cluster's ownership or holdback, and then lets listeners
// hear of it.
func (c *Cache[T]) change(cluster string, step func()) {
	c.locks.with(cluster, step)
	c.dispatcher.Flush()
}

// publish takes a change into the store, and then to the listeners.
func (c *Cache[T]) publish(change ownership.Change[Value[T]]) {
	note := dispatch.Note[Value[T]]{Key: change.Key, Object: change.Object, Inferred: change.Inferred, Initial: change.Initial}
	if change.Removed {
		note.Old = c.Store.Delete(change.Key)
		if note.Kind = dispatch.Delete; change.Released {
			note.Kind = dispatch.Release
		}
	} else if old, existed := c.Store.Put(change.Key, change.Object); existed {
		note.Kind, note.Old = dispatch.Update, old
	}
	c.dispatcher.Send(note)
}

// Backlog returns the number of listeners, and of notes that wait for them.
func (c *Cache[T]) Backlog() (listeners, notes int) { return c.dispatcher.Backlog() }

// Bytes estimates the heap that so many objects take.
func (c *Cache[T]) Bytes(objects int) int64 { return c.size.Times(objects) }

// Held returns the number of removals that wait for evidence, and why one of them does.
func (c *Cache[T]) Held() (removals int, cause string) {
	if removals = c.held.Len(); removals > 0 {
		cause = c.Tracker.WhyHeld(c.held.AnyCluster())
	}
	return removals, cause
}
