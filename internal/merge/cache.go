// Package merge makes one cache out of the streams of all shards:
//
//	stream → ownership → holdback → store → dispatch
//
// Each shard has a reader, on a goroutine of its own, which decodes and transforms.
// One lock then makes the other four pieces change together. Reads do not take it.
// It draws no conclusions: whether a removal is a delete is up to the tracker.
package merge

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/dispatch"
	"github.com/shardwatch/shardwatch/internal/endpoints"
	"github.com/shardwatch/shardwatch/internal/holdback"
	"github.com/shardwatch/shardwatch/internal/ownership"
	"github.com/shardwatch/shardwatch/internal/store"
	"github.com/shardwatch/shardwatch/internal/syncstate"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Config is what a [Cache] needs.
type Config[T watchlist.Object] struct {
	// Name is the informer's in the status.
	Name     string
	Resource schema.GroupVersionResource
	// Open makes the stream for one shard.
	Open func(*endpoints.Link) (Stream[T], error)
	// Keeps says which keys are cached. If it is nil, all are.
	Keeps   func(key string) bool
	Compact bool
}

// Hooks is the user's code that readers call, each on its own goroutine and under
// no lock. Any may be nil.
type Hooks[T watchlist.Object] struct {
	Transform func(T) (T, error)
	Ignore    func(T) bool
	OnError   func(shard string, err error)
}

// Cache is one resource on all shards. It is safe for concurrent use. Its lock is
// taken before its tracker's.
type Cache[T watchlist.Object] struct {
	Tracker *syncstate.Tracker
	// Store is for reading only.
	Store store.Store[T]

	ctx        context.Context
	cancel     context.CancelFunc
	shared     *syncstate.Shared
	config     Config[T]
	hooks      Hooks[T] // fixed by Start
	dispatcher *dispatch.Dispatcher[T]
	reviews    *reviews
	// heldCluster is one that has a held removal, for those who take no lock.
	heldCluster atomic.Pointer[string]

	mu     sync.Mutex
	owners ownership.Table[T]
	held   *holdback.Queue[T, directory.Removal]
	// returning has the clusters that are back on a shard whose copies are ignored.
	returning sets.Set[string]
}

// New returns a cache that runs, once started, until ctx ends or Stop is called.
func New[T watchlist.Object](ctx context.Context, shared *syncstate.Shared, config Config[T]) *Cache[T] {
	c := &Cache[T]{shared: shared, config: config, dispatcher: dispatch.New[T](shared.Running), reviews: newReviews(), returning: sets.New[string]()}
	c.ctx, c.cancel = context.WithCancel(ctx)
	c.held = holdback.New[T, directory.Removal](c.publish, c.pin)
	c.Tracker = syncstate.New(c.ctx, shared, config.Name, config.Resource, syncstate.Hooks{
		OnSync: c.dispatcher.EndInitial, OnCatchUp: c.reviews.addHeld, HasObjects: c.Store.HasCluster,
	})
	return c
}

// Start must be called once, before SetShards.
func (c *Cache[T]) Start(hooks Hooks[T]) {
	c.hooks = hooks
	c.Tracker.Start()
	c.shared.Running.Go(c.review)
}

// SetShards takes a new state of the source, and returns what starts the readers
// of the shards that are new.
func (c *Cache[T]) SetShards(source endpoints.State) (launch func()) {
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
	c.dispatcher.Close()
}

// change runs a step on ownership or holdback, and then lets listeners hear of it.
func (c *Cache[T]) change(step func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	step()
	c.dispatcher.Flush()
}

// publish takes a change into the store, and then to the listeners.
func (c *Cache[T]) publish(change ownership.Change[T]) {
	note := dispatch.Note[T]{Key: change.Key, Object: change.Object, Inferred: change.Inferred}
	if change.Removed {
		c.Store.Delete(change.Key)
		note.Kind = dispatch.Delete
	} else if old, existed := c.Store.Put(change.Key, change.Object); existed {
		note.Kind, note.Old = dispatch.Update, old
	}
	c.dispatcher.Send(note)
}

// AddIndex adds an index to the store, unless it has one of that name.
func (c *Cache[T]) AddIndex(name string, values func(T) []string) {
	c.change(func() { c.Store.AddIndex(name, values) })
}

// Listen calls handle with an add for each object in a scope, and then with each
// change, until ctx ends. With a resync period, it also sends each object again.
func (c *Cache[T]) Listen(ctx context.Context, scope store.Scope, resync time.Duration, handle func(dispatch.Note[T])) (*dispatch.Listener[T], error) {
	items := func() []store.Item[T] { return c.Store.Items(scope) }
	c.mu.Lock()
	defer c.mu.Unlock()
	listener, err := c.dispatcher.Listen(ctx, scope, items(), handle)
	if err != nil {
		return nil, c.Tracker.StoppedError()
	}
	select {
	case <-c.Tracker.Synced(scope):
		listener.EndInitial()
	default:
	}
	if resync > 0 {
		listener.Resync(resync, &c.mu, items)
	}
	return listener, nil
}

// Backlog returns the number of listeners, and of notes that wait for them.
func (c *Cache[T]) Backlog() (listeners, notes int) { return c.dispatcher.Backlog() }

// Held returns the number of removals that wait for evidence, and why one of them does.
func (c *Cache[T]) Held() (removals int, cause string) {
	if removals = c.held.Len(); removals > 0 {
		cause = c.Tracker.WhyHeld(*c.heldCluster.Load())
	}
	return removals, cause
}
