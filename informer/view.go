package informer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/sharding"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Informer returns the informer as kcp's and client-go's interface, for generated factories, listers and controller-runtime.
// For a delete that no shard reported, handlers receive a cache.DeletedFinalStateUnknown with kcp's key. It differs from kcp's
// and client-go's informers in these ways:
//
//   - If the factory has not been started, Run starts it, and shuts it down before it returns. Otherwise Run only waits.
//   - The store is read-only. LastSyncResourceVersion is empty, because each shard has its own resource versions.
//   - Index functions and the transform are called concurrently for different shards.
//   - A transform must return a T.
//   - SetIgnoreFunc never hides a delete. If the function starts to ignore a cached object, the next snapshot removes that
//     object.
//   - The handlers, the store and HasSynced of a Cluster view cover only its workspace. The view has synced once all objects of
//     that workspace are cached, even with [WithPartialSync]. Its setters return an error, because they would affect every
//     workspace.
func (i *Informer[T]) Informer() kcpcache.ScopeableSharedIndexInformer {
	return &view[T]{informer: i, ctx: context.Background(), synced: func() <-chan struct{} { return i.tracker().Synced() }}
}

// view is an informer, or one cluster of it, behind client-go's interfaces.
type view[T watchlist.Object] struct {
	// refusedTransform is for a generated factory, which ignores the error of SetTransform.
	refusedTransform atomic.Bool

	informer *Informer[T]
	scope    store.Scope
	ctx      context.Context // its handlers leave with it
	synced   func() <-chan struct{}
}

func (v *view[T]) Cluster(cluster logicalcluster.Name) cache.SharedIndexInformer {
	return v.ClusterWithContext(v.ctx, cluster)
}

func (v *view[T]) ClusterWithContext(ctx context.Context, cluster logicalcluster.Name) cache.SharedIndexInformer {
	scope := store.InCluster(cluster.String())
	return &view[T]{informer: v.informer, scope: scope, ctx: ctx, synced: sync.OnceValue(func() <-chan struct{} { return v.informer.cache.Synced(scope) })}
}

func (v *view[T]) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return v.AddEventHandlerWithResyncPeriod(handler, v.informer.options.resync)
}

func (v *view[T]) AddEventHandlerWithOptions(handler cache.ResourceEventHandler, options cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	if options.ResyncPeriod == nil {
		return v.AddEventHandler(handler)
	}
	return v.AddEventHandlerWithResyncPeriod(handler, *options.ResyncPeriod)
}

func (v *view[T]) AddEventHandlerWithResyncPeriod(handler cache.ResourceEventHandler, resync time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	if handler == nil {
		return nil, errors.New("the handler is nil")
	}
	wants := func(kind dispatch.Kind) bool { return kind != dispatch.Release }
	registration, err := v.informer.listen(v.ctx, v.scope, resync, v.informer.cache.Decoding(wants, func(note dispatch.Note[T]) {
		switch {
		case note.Kind == dispatch.Add:
			handler.OnAdd(note.Object, note.Initial)
		case note.Kind == dispatch.Update:
			handler.OnUpdate(note.Old, note.Object)
		case note.Kind == dispatch.Release:
		case note.Inferred, note.Kind == dispatch.Unbind:
			handler.OnDelete(cache.DeletedFinalStateUnknown{Key: note.Key, Obj: note.Object})
		default:
			handler.OnDelete(note.Object)
		}
	}))
	if err != nil {
		// Some callers look for client-go's words at the end.
		return nil, fmt.Errorf("%w: handler was not added to shared informer because it has stopped already", err)
	}
	return registration, nil
}

func (v *view[T]) RemoveEventHandler(handle cache.ResourceEventHandlerRegistration) error {
	registration, ok := handle.(*Registration)
	if !ok || registration == nil || registration.remove == nil {
		return fmt.Errorf("a %T is not a registration of this informer", handle)
	}
	if owner := v.informer.tracker(); registration.owner != owner {
		return fmt.Errorf("the %s was not added to the informer of %s, and stays", registration.synced.name, owner.Name)
	}
	registration.remove()
	return nil
}

func (v *view[T]) GetStore() cache.Store { return v.GetIndexer() }
func (v *view[T]) GetIndexer() cache.Indexer {
	return indexer[T]{reader[T]{informer: v.informer}, v.scope}
}
func (v *view[T]) GetController() cache.Controller { return v }
func (v *view[T]) LastSyncResourceVersion() string { return "" }
func (v *view[T]) HasSynced() bool                 { return wakeup.IsClosed(v.synced()) }
func (v *view[T]) IsStopped() bool                 { return wakeup.IsClosed(v.informer.tracker().Stopped()) }

func (v *view[T]) HasSyncedChecker() cache.DoneChecker {
	return checker{v.informer.tracker().Name, v.synced()}
}

func (v *view[T]) AddIndexers(indexers cache.Indexers) error {
	return v.GetIndexer().AddIndexers(indexers)
}

func (v *view[T]) Run(stop <-chan struct{}) { v.RunWithContext(wait.ContextForChannel(stop)) }

func (v *view[T]) RunWithContext(ctx context.Context) {
	if ctx.Done() == probe {
		return
	}
	f, stopped := v.informer.factory, v.informer.tracker().Stopped()
	if _, scoped := v.scope.Cluster(); !scoped && f.startOnce(ctx) {
		stopped = f.ctx.Done()
		defer f.Shutdown()
	}
	select {
	case <-ctx.Done():
	case <-stopped:
	}
}

// ForceRelist takes a new snapshot of each shard that could hold the view's objects.
func (v *view[T]) ForceRelist() { v.informer.cache.Refresh(v.scope) }

func (v *view[T]) SetTransform(transform cache.TransformFunc) error {
	if transform == nil {
		return nil // kcp's generated factories call it so on every informer.
	}
	err := v.setHook(func(h *hooks[T]) { h.setTransform = transform })
	v.refusedTransform.Store(err != nil)
	return err
}

func (v *view[T]) SetIgnoreFunc(ignore func(any) bool) error {
	return v.setHook(func(h *hooks[T]) { h.ignore = ignore })
}

func (v *view[T]) SetWatchErrorHandler(handler cache.WatchErrorHandler) error {
	if handler == nil {
		return v.SetWatchErrorHandlerWithContext(nil)
	}
	return v.SetWatchErrorHandlerWithContext(func(_ context.Context, r *cache.Reflector, err error) { handler(r, err) })
}

func (v *view[T]) SetWatchErrorHandlerWithContext(handler cache.WatchErrorHandlerWithContext) error {
	return v.setHook(func(h *hooks[T]) { h.onError = handler })
}

// SetShardSelector is for client-go's sharded watches, which split objects among
// replicas and have nothing to do with kcp's shards.
func (v *view[T]) SetShardSelector(sharding.Selector) error {
	return errors.New("shard selectors are not supported: spread the work with WithReplicas")
}

func (v *view[T]) setHook(set func(*hooks[T])) error {
	if _, scoped := v.scope.Cluster(); scoped {
		return errors.New("this would affect every workspace: set it on the informer, not on a Cluster view")
	}
	i := v.informer
	i.factory.mu.Lock()
	defer i.factory.mu.Unlock()
	if i.started {
		return errors.New("the informer has already started")
	}
	set(&i.hooks)
	return nil
}
