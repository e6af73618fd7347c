package informer

import (
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/merge"
	"github.com/shardwatch/shardwatch/internal/syncstate"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Informer is the merged cache of one resource on every shard. Get one with [For].
// It is safe for concurrent use.
type Informer[T watchlist.Object] struct {
	factory *Factory
	options options
	filter  keyFilter
	cache   *merge.Cache[T]
	// untypedIndexes has the cache.IndexFunc of each index that came as one.
	untypedIndexes sync.Map

	// The factory's lock guards these.
	started bool
	hooks   hooks[T]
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
	filter, err := newKeyFilter(o)
	if err != nil {
		return nil, err
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopped {
		return nil, errFactoryStopped
	}
	for _, m := range f.members() {
		i, ok := m.(*Informer[T])
		if ok && i.tracker().Resource == resource && i.options.sharing == o.sharing && i.filter.namespaces.Equal(filter.namespaces) &&
			i.options.transforms == nil && transforms == nil && !isClosed(i.tracker().Stopped()) {
			return i, nil
		}
	}
	config, err := cacheConfig[T](f, resource, o, filter)
	if err != nil {
		return nil, err
	}
	i := &Informer[T]{factory: f, options: o, filter: filter, cache: merge.New(f.ctx, &f.shared, config), hooks: hooks[T]{transforms: transforms}}
	f.add(i)
	f.watchClaims()
	return i, nil
}

// cacheConfig needs f.mu.
func cacheConfig[T watchlist.Object](f *Factory, resource schema.GroupVersionResource, o options, filter keyFilter) (merge.Config[T], error) {
	codec, err := wire.NewCodec[T](o.example, o.kind, 0)
	config := merge.Config[T]{
		Name: f.uniqueName(resource), Resource: resource, Compact: o.compact, Pack: o.pack, Codec: codec,
		Open: func(link *shardset.Link) (merge.Stream[T], error) { return newStream[T](f, link.Streams, resource, o) },
		OpenRaw: func(link *shardset.Link) (merge.RawStream, error) {
			raw := o
			raw.example = &wire.Raw{Of: codec.New()}
			return newStream[*wire.Raw](f, link.Streams, resource, raw)
		},
		Selects: o.labels != "" || o.fields != "" || len(filter.namespaces) > 0, NamedSource: f.sourceName() != "",
		Linger: max(f.options.moveGrace, shardset.MinLinger),
	}
	if len(filter.namespaces) > 0 {
		config.Keeps = filter.keeps
	}
	return config, err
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

func (i *Informer[T]) tracker() *syncstate.Tracker { return i.cache.Tracker }

func (i *Informer[T]) reconsider(cluster string, news bool) { i.cache.Reconsider(cluster, news) }

func (i *Informer[T]) claimsChanged(cluster string) { i.cache.ResendSoon(cluster) }

func (i *Informer[T]) resend(chosen func(string) bool) { i.cache.Resend(chosen) }

func (i *Informer[T]) setShards(shards shardset.State) func() { return i.cache.SetShards(shards) }

func (i *Informer[T]) start() {
	i.started = true
	i.cache.Start(i.hooks.typed(i.cache.Context(), i.tracker().Name), i.shelf())
}

// Stop ends this informer, for all who share it, and removes its handlers. It
// does not wait for their calls in progress. The cache stays readable as it is,
// and the next call of [For] makes a new informer.
func (i *Informer[T]) Stop() {
	i.cache.Stop()
	i.factory.mu.Lock()
	defer i.factory.mu.Unlock()
	i.factory.remove(i)
}
