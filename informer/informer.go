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
	"github.com/shardwatch/shardwatch/internal/core/cache"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/internal/private"
	"github.com/shardwatch/shardwatch/internal/saved"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Informer is the merged cache of one resource on every shard. Get one with [For].
// It is safe for concurrent use.
type Informer[T watchlist.Object] struct {
	informerSeal[T]
	factory *Factory
	options options
	filter  filter
	spelt   selection
	cache   *cache.Cache[T]
	codec   *wire.Codec[T]
	saved   savedPart // set by start
	// untypedIndexes has the cache.IndexFunc of each index that came as one.
	untypedIndexes sync.Map

	// The factory's lock guards these.
	started bool
	hooks   hooks[T]
	// users counts the calls of For that have no matching Stop yet. feeds counts the controllers that still use the informer.
	users, feeds int
}

// For returns the informer of a resource, decoded into T: a pointer to the resource's Go type, *unstructured.Unstructured, or
// *metav1.PartialObjectMetadata for metadata alone. T needs no scheme.
//
// Calls with the same T, resource and options return the same informer, unless they have a transform. It runs until each caller
// has called [Informer.Stop], or the factory stops. If the factory is running, the informer starts at once.
func For[T watchlist.Object](f *Factory, resource schema.GroupVersionResource, opts ...Option) (*Informer[T], error) {
	if f == nil || f.ctx == nil {
		return nil, errors.New("the factory is nil, or not from NewFactory")
	}
	o, filter, err := resolve(opts)
	if err != nil {
		return nil, err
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

	f.mu.Lock()
	defer f.mu.Unlock()
	return findOrAdd(f, resource, o, filter, transforms)
}

// findOrAdd needs f.mu.
func findOrAdd[T watchlist.Object](f *Factory, resource schema.GroupVersionResource, o options, filter filter, transforms []func(T) (T, error)) (*Informer[T], error) {
	if f.stopped {
		return nil, errFactoryStopped
	}
	for _, m := range f.members() {
		i, ok := m.(*Informer[T])
		if ok && i.tracker().Resource == resource && i.options.sharing == o.sharing &&
			i.options.transforms == nil && transforms == nil && !wakeup.IsClosed(i.tracker().Stopped()) {
			i.users++
			return i, nil
		}
	}
	codec, err := wire.NewCodec[T](o.example, o.kind, 0)
	if err != nil {
		return nil, err
	}
	codec.NameMetadata(resource.GroupVersion())
	i := &Informer[T]{factory: f, options: o, filter: filter, spelt: speltSelection(o, filter), codec: codec, hooks: hooks[T]{transforms: transforms}, users: 1}
	i.informerSeal = sealed.New[private.Informer[T]](privateInformer[T]{i})
	i.saved.packer.NoDictionary = resource.GroupResource() == saved.Secrets
	i.cache = cache.New(f.ctx, cache.Config[T]{
		Name: f.uniqueName(resource), Resource: resource, Shared: &f.shared, Directory: f.directory,
		Open: i.open, Codec: codec, Packer: &i.saved.packer, Keeps: filter.keeps, Compact: o.compact, Pack: o.pack, InUse: f.replica.inUse(),
	})
	f.add(i)
	return i, nil
}

// checkStream finds bad arguments before any endpoint is known, by making a
// stream that is never run.
func checkStream[T watchlist.Object](f *Factory, resource schema.GroupVersionResource, o options) error {
	client, err := watchlist.NewClient(&rest.Config{Host: "https://shard.invalid/clusters/*", Transport: new(http.Transport)})
	if err == nil {
		_, err = newStream[T](client, resource, o, f.options.limits)
	}
	return err
}

func (i *Informer[T]) tracker() *progress.Tracker { return i.cache.Tracker }

func (i *Informer[T]) merged() mergedCache { return i.cache }

func (i *Informer[T]) start() {
	i.started = true
	i.saved.claim(i.factory, i.shelf())
	i.cache.Start(i.hooks.typed(i.tracker().Name))
}

// Stop tells the informer that one caller of [For] no longer needs it. Call Stop at most once for each call of For.
//
// The informer ends when all callers have called Stop, and no controller uses it. Its handlers are then removed, but Stop does
// not wait for their running calls. Its listers still return what was cached at that time, without later writes. The next call
// of For creates a new informer.
//
// To remove your own handlers from an informer that keeps running, end their context.
func (i *Informer[T]) Stop() { i.release(&i.users) }

// release takes one off a count of users.
func (i *Informer[T]) release(count *int) {
	i.factory.mu.Lock()
	defer i.factory.mu.Unlock()
	*count = max(*count-1, 0)
	if i.users+i.feeds == 0 {
		i.stop()
	}
}

// stop needs the factory's lock.
func (i *Informer[T]) stop() {
	i.cache.Stop()
	i.saved.release() // The next informer of its kind is to get the same shelf.
	i.factory.remove(i)
}

// keyOf leaves the cluster out if the source is one cluster.
func (i *Informer[T]) keyOf(obj T) string {
	if i.factory.sourceInfo.One != nil {
		return keys.Join("", obj.GetNamespace(), obj.GetName())
	}
	return keys.Of(obj)
}
