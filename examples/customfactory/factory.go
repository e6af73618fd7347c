package main

import (
	"context"
	"errors"
	"reflect"
	"sync"

	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/watchlist"
)

// SharedInformerFactory has the methods of a generated factory. It watches only
// the types that are asked for, on every shard.
type SharedInformerFactory struct {
	shardwatch *informer.Factory

	mu        sync.Mutex
	informers map[reflect.Type]kcpcache.ScopeableSharedIndexInformer
}

// NewSharedInformerFactory wraps a factory, and takes over starting and stopping it.
func NewSharedInformerFactory(shardwatch *informer.Factory) *SharedInformerFactory {
	return &SharedInformerFactory{shardwatch: shardwatch, informers: map[reflect.Type]kcpcache.ScopeableSharedIndexInformer{}}
}

// Start runs the informers until stop is closed. Unlike a generated factory, it
// need not be called again for those that are asked for later.
func (f *SharedInformerFactory) Start(stop <-chan struct{}) {
	f.shardwatch.Start(wait.ContextForChannel(stop))
}

// WaitForSync waits for the informers asked for so far. Where a generated
// WaitForCacheSync returns false, its error names the shard and the cause.
func (f *SharedInformerFactory) WaitForSync(ctx context.Context) error {
	return f.shardwatch.WaitForSync(ctx)
}

// WaitForCacheSync waits until stop is closed at most, and reports which types
// have synced.
func (f *SharedInformerFactory) WaitForCacheSync(stop <-chan struct{}) map[reflect.Type]bool {
	if err := f.WaitForSync(wait.ContextForChannel(stop)); err != nil {
		klog.Background().Error(err, "Some caches have not synced")
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	synced := make(map[reflect.Type]bool, len(f.informers))
	for objectType, shared := range f.informers {
		synced[objectType] = shared.HasSynced()
	}
	return synced
}

// Shutdown stops the informers and waits for their goroutines.
func (f *SharedInformerFactory) Shutdown() { f.shardwatch.Shutdown() }

// informerFor returns the one informer of a type. Generated accessors have no
// error to return, so a T that does not fit its resource panics.
func informerFor[T watchlist.Object](f *SharedInformerFactory, resource schema.GroupVersionResource) kcpcache.ScopeableSharedIndexInformer {
	f.mu.Lock()
	defer f.mu.Unlock()
	objectType := reflect.TypeFor[T]()
	if shared := f.informers[objectType]; shared != nil {
		return shared
	}
	typed, err := informer.For[T](f.shardwatch, resource)
	if errors.Is(err, informer.ErrStopped) {
		typed, err = stoppedInformer[T](resource)
	}
	utilruntime.Must(err)
	shared := typed.Informer()
	// client-go's listers look for this index.
	utilruntime.Must(shared.AddIndexers(cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}))
	f.informers[objectType] = shared
	return shared
}

// stoppedInformer is for a caller that races with the shutdown. As from a
// generated factory, it gets an empty informer that never syncs.
func stoppedInformer[T watchlist.Object](resource schema.GroupVersionResource) (*informer.Informer[T], error) {
	idle, err := informer.NewFactory(&rest.Config{}, shards.Static())
	if err != nil {
		return nil, err
	}
	defer idle.Shutdown()
	return informer.For[T](idle, resource)
}
