package informer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/shardwatch/shardwatch/internal/dispatch"
	"github.com/shardwatch/shardwatch/internal/holdback"
	"github.com/shardwatch/shardwatch/internal/ownership"
	"github.com/shardwatch/shardwatch/internal/store"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Informer is the merged cache of one resource on every shard. Get one with [For].
// It is safe for concurrent use.
type Informer[T watchlist.Object] struct {
	factory    *Factory
	options    options
	namespaces sets.Set[string] // empty for all
	tracker    *tracker
	ctx        context.Context
	cancel     context.CancelFunc
	wake       chan struct{} // tells releaseHeld that a delete is held
	store      store.Store[T]
	dispatcher *dispatch.Dispatcher[T]
	// untypedIndexes has the cache.IndexFunc of each index that came as one.
	untypedIndexes sync.Map

	// mu makes ownership, holdback, store and dispatch change as one. Reads of
	// the store do not take it.
	mu      sync.Mutex
	owners  ownership.Table[T]
	held    *holdback.Queue[T]
	started bool
	hooks   hooks[T] // fixed once started
	// onPublish is the factory's own, and runs under mu.
	onPublish []func(dispatch.Note[T])
}

// hooks is the code that an informer's streams call.
type hooks[T watchlist.Object] struct {
	transforms   []func(T) (T, error)
	setTransform cache.TransformFunc
	ignore       func(any) bool
	onError      cache.WatchErrorHandlerWithContext
	// observe sees one shard's events after its snapshot, and as Deleted with no
	// Version each object that a snapshot lacks. It is the factory's own.
	observe func(*shard, watchlist.Event[T])
}

// For returns the informer of a resource, decoded into T: a pointer to the
// resource's Go type, *unstructured.Unstructured, or *metav1.PartialObjectMetadata
// for metadata alone. T needs no scheme.
//
// Calls with the same T, resource and options return the same informer, unless
// they have a transform. If the factory is running, the informer starts at once.
func For[T watchlist.Object](f *Factory, resource schema.GroupVersionResource, opts ...Option) (*Informer[T], error) {
	if f == nil || f.ctx == nil {
		return nil, errors.New("the factory is nil, or not from NewFactory")
	}
	var o options
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	if err := checkStream[T](f, resource, o); err != nil {
		return nil, err
	}
	if o.resync < 0 {
		return nil, fmt.Errorf("the resync period %v is negative", o.resync)
	}
	var transforms []func(T) (T, error)
	for _, given := range o.transforms {
		transform, fits := given.(func(T) (T, error))
		if !fits {
			return nil, fmt.Errorf("the transform is a %T, but the informer is of %v", given, reflect.TypeFor[T]())
		}
		transforms = append(transforms, transform)
	}
	namespaces, err := namespaceSet(o.namespaces)
	if err != nil {
		return nil, err
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopped {
		return nil, fmt.Errorf("the factory has %w", ErrStopped)
	}
	for _, m := range f.informers {
		i, ok := m.(*Informer[T])
		if ok && i.tracker.resource == resource && i.options.sharing == o.sharing && i.namespaces.Equal(namespaces) &&
			i.options.transforms == nil && transforms == nil && i.ctx.Err() == nil {
			return i, nil
		}
	}
	i := newInformer[T](f, resource, o)
	i.namespaces, i.hooks.transforms = namespaces, transforms
	f.add(i)
	return i, nil
}

func namespaceSet(names []string) (sets.Set[string], error) {
	set := sets.New[string]()
	for _, name := range names {
		name = strings.TrimSpace(name)
		if name != "" && len(validation.IsDNS1123Label(name)) > 0 {
			return nil, fmt.Errorf("%q is not the name of a namespace", name)
		}
		set.Insert(name)
	}
	if set.Has("") {
		return nil, nil
	}
	return set, nil
}

func newStream[T watchlist.Object](f *Factory, client *watchlist.Client, resource schema.GroupVersionResource, o options) (*watchlist.Stream[T], error) {
	return watchlist.New[T](client, resource, watchlist.WithLimits(f.options.limits),
		watchlist.WithLabelSelector(o.labels), watchlist.WithFieldSelector(o.fields),
		watchlist.WithKind(o.kind), watchlist.WithType(o.example))
}

// checkStream finds bad arguments before any endpoint is known, by making a
// stream that is never run.
func checkStream[T watchlist.Object](f *Factory, resource schema.GroupVersionResource, o options) error {
	client, err := watchlist.NewClient(&rest.Config{Host: "https://shard.invalid/clusters/*", Transport: new(http.Transport)})
	if err == nil {
		_, err = newStream[T](f, client, resource, o)
	}
	return err
}

// newInformer and add need f.mu.
func newInformer[T watchlist.Object](f *Factory, resource schema.GroupVersionResource, o options) *Informer[T] {
	i := &Informer[T]{factory: f, options: o, wake: make(chan struct{}, 1), dispatcher: dispatch.New[T](&f.running)}
	i.ctx, i.cancel = context.WithCancel(f.ctx)
	i.held = holdback.New(i.publish)

	plain := strings.TrimSuffix(resource.Resource+"."+resource.Version+"."+resource.Group, ".")
	name := plain
	for n := 2; slices.ContainsFunc(f.informers, func(m member) bool { return m.tracking().name == name }); n++ {
		name = fmt.Sprintf("%s#%d", plain, n)
	}
	i.tracker = newTracker(f, name, resource, i.ctx.Done(), i.dispatcher.EndInitial)
	return i
}

func (f *Factory) add(m member) {
	if f.stopped {
		return
	}
	f.informers = append(f.informers, m)
	if f.started {
		m.start()
	}
	if f.answered {
		m.setShards(slices.Collect(maps.Values(f.shards)))()
	}
}

func (i *Informer[T]) tracking() *tracker { return i.tracker }

func (i *Informer[T]) start() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.started = true
	if i.factory.moves != nil {
		i.factory.running.Go(i.releaseHeld)
	}
}

func (i *Informer[T]) setShards(list []*shard) func() {
	joined := i.tracker.setShards(list)
	return func() {
		for _, p := range joined {
			i.factory.running.Go((&feed[T]{informer: i, progress: p}).run)
		}
	}
}

// Stop ends this informer, for all who share it, and removes its handlers. It
// does not wait for their calls in progress. The cache stays readable as it is,
// and the next call of [For] makes a new informer.
func (i *Informer[T]) Stop() {
	i.cancel()
	i.dispatcher.Close()
	f := i.factory
	f.mu.Lock()
	defer f.mu.Unlock()
	f.informers = slices.DeleteFunc(f.informers, func(m member) bool { return m == member(i) })
}

// change runs a step on ownership, and then lets handlers hear of it.
func (i *Informer[T]) change(step func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	step()
	i.dispatcher.Flush()
}

// publish takes a change into the store, and then to the handlers.
func (i *Informer[T]) publish(c ownership.Change[T]) {
	note := dispatch.Note[T]{Key: c.Key, Object: c.Object, Inferred: c.Inferred}
	if c.Removed {
		i.store.Delete(c.Key)
		note.Kind = dispatch.Delete
	} else if old, existed := i.store.Put(c.Key, c.Object); existed {
		note.Kind, note.Old = dispatch.Update, old
	}
	i.dispatcher.Send(note)
	for _, hear := range i.onPublish {
		hear(note)
	}
}

// releaseHeld shows held deletes as they fall due.
func (i *Informer[T]) releaseHeld() {
	var due <-chan time.Time
	for {
		select {
		case <-i.ctx.Done():
			return
		case <-i.wake:
		case <-due:
		}
		i.change(func() {
			due = nil
			if next := i.held.Release(time.Now()); !next.IsZero() {
				due = time.After(time.Until(next))
			}
		})
		i.tracker.announce()
	}
}
