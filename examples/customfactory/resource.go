package main

import (
	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/shardwatch/shardwatch/watchlist"
)

// ClusterInformer is what kcp's generator writes for each resource, such as
// ConfigMapClusterInformer. L is client-go's lister of T.
type ClusterInformer[T watchlist.Object, L any] struct {
	factory   *SharedInformerFactory
	resource  schema.GroupVersionResource
	newLister func(cache.Indexer) L
}

// Informer returns the informer of all workspaces.
func (i ClusterInformer[T, L]) Informer() kcpcache.ScopeableSharedIndexInformer {
	return informerFor[T](i.factory, i.resource)
}

// Lister returns the lister of all workspaces.
func (i ClusterInformer[T, L]) Lister() ClusterLister[T, L] {
	return ClusterLister[T, L]{i.Informer(), i.newLister}
}

// Cluster narrows the informer to one workspace. It opens no further watch.
func (i ClusterInformer[T, L]) Cluster(name logicalcluster.Name) ScopedInformer[L] {
	return ScopedInformer[L]{i.Informer().Cluster(name), i.Lister().Cluster(name)}
}

// ClusterLister reads all workspaces.
type ClusterLister[T watchlist.Object, L any] struct {
	informer  kcpcache.ScopeableSharedIndexInformer
	newLister func(cache.Indexer) L
}

// List returns the objects that match, which must not be changed.
func (l ClusterLister[T, L]) List(selector labels.Selector) (list []T, err error) {
	err = cache.ListAll(l.informer.GetIndexer(), selector, func(obj any) { list = append(list, obj.(T)) })
	return list, err
}

// Cluster returns client-go's own lister, over one workspace.
func (l ClusterLister[T, L]) Cluster(name logicalcluster.Name) L {
	return l.newLister(l.informer.Cluster(name).GetIndexer())
}

// ScopedInformer is one workspace's informer. It satisfies client-go's interface
// for the resource, such as ConfigMapInformer, so it can be given to a controller
// that knows nothing of kcp.
type ScopedInformer[L any] struct {
	informer cache.SharedIndexInformer
	lister   L
}

// Informer returns the informer, whose handlers hear of this workspace alone.
func (i ScopedInformer[L]) Informer() cache.SharedIndexInformer { return i.informer }

// Lister returns the lister.
func (i ScopedInformer[L]) Lister() L { return i.lister }
