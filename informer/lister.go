package informer

import (
	"context"
	"errors"
	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Lister reads the cache across all workspaces. [Informer.Lister] returns one. Lists are not sorted. The objects are shared, so
// copy one before you change it.
//
// If a write through [Factory.Config] returned before a read began, the read returns that write or a later state. If the watch
// has not delivered the write yet, the read waits for up to 3 s, and then returns [ErrNotSynced].
type Lister[T watchlist.Object] struct{ reader[T] }

// Lister returns the informer's lister.
func (i *Informer[T]) Lister() Lister[T] { return Lister[T]{reader[T]{informer: i}} }

// WithContext returns a lister whose reads wait, until ctx ends, for data that is expected soon. They wait for your own writes,
// and for everything that [ScopedLister.Wait] waits for. They do not wait for a shard that is failing.
func (l Lister[T]) WithContext(ctx context.Context) Lister[T] {
	l.patience.Context = ctx
	return l
}

// Cluster narrows the lister to one workspace. Give the name of its logical cluster. With a path or the wildcard, reads fail.
func (l Lister[T]) Cluster(cluster logicalcluster.Name) ScopedLister[T] {
	return ScopedLister[T]{reader: l.reader, cluster: cluster.String()}
}

// List returns the objects that match the selector. A nil selector matches all. If the list may lack objects, List returns
// those that it has, together with [ErrIncomplete]. That happens, for example, if a shard has not sent its snapshot yet, or an
// object does not decode. The objects of a stale shard are listed in their last known state.
func (l Lister[T]) List(selector labels.Selector) ([]T, error) {
	return l.list(store.Scope{}, selector)
}

// GetByKey is like [ScopedLister.Get], but takes a key: cluster|namespace/name.
func (l Lister[T]) GetByKey(key string) (T, error) {
	cluster, namespace, name := keys.Split(key)
	if name != key && namespace == "" && !l.informer.cache.Store.HasClusters() {
		// On a server without logical clusters, "|" is part of the name.
		if obj, found, _ := l.informer.cache.Get("", "", key); found {
			return obj, nil
		}
	}
	return l.get(cluster, namespace, name)
}

// ByIndex returns the objects that have the given value in an index. It returns the same errors as List.
func (l Lister[T]) ByIndex(index, value string) ([]T, error) {
	return l.byIndex(store.Scope{}, index, value)
}

// Wait is [ScopedLister.Wait] for all workspaces.
func (l Lister[T]) Wait(ctx context.Context) error { return l.informer.waitToList(ctx, store.Scope{}) }

// ScopedLister reads one workspace or one namespace. [Lister.Cluster] returns one. Its reads work as soon as that workspace's
// shard has responded, whatever the state of the other shards. But if the factory has seen nothing of the workspace, it could
// be on any shard, so the reads depend on all of them.
type ScopedLister[T watchlist.Object] struct {
	reader[T]
	cluster, namespace string
}

// Namespace narrows the lister to one namespace. With the empty name, a list covers all namespaces, and Get reads an object
// that has no namespace.
func (l ScopedLister[T]) Namespace(namespace string) ScopedLister[T] {
	l.namespace = namespace
	return l
}

// Get returns one object. If the object is not cached, the error says why:
//
//   - apierrors.IsNotFound: it does not exist or does not match the label selector, as of the last event from its shard.
//   - [ErrNotSynced]: it is not known whether it exists, and [ReasonOf] returns the reason. For example, its shard has not
//     responded or is stale, its workspace is moving, or it does not decode.
//   - [ErrNotCached]: the informer's options exclude its namespace or name.
//   - [ErrClaimNotAccepted]: the permission claim on the resource is not in effect in its workspace.
//   - [ErrWorkspaceGone]: it is a claimed object, and its workspace has unbound.
//   - [ErrNotOwned]: its workspace has moved to a shard outside the source.
func (l ScopedLister[T]) Get(name string) (T, error) {
	return l.get(l.cluster, l.namespace, name)
}

// List is [Lister.List] for this workspace. Like Get, it can fail with [ErrNotCached],
// [ErrClaimNotAccepted], [ErrWorkspaceGone] or [ErrNotOwned].
func (l ScopedLister[T]) List(selector labels.Selector) ([]T, error) {
	return l.list(l.scope(), selector)
}

// ByIndex returns the objects that have the given value in an index. It returns the same errors as List.
func (l ScopedLister[T]) ByIndex(index, value string) ([]T, error) {
	return l.byIndex(l.scope(), index, value)
}

// Wait returns nil once Get and List have the data that they need. Use it in a worker that reads from an informer that may just
// have started.
//
// It waits only for the first attempt to reach the source and the shard. If that attempt has failed, Wait returns List's error
// at once, so a shard that is down blocks no worker. Once no shard that it needs is down, Wait waits for their watches to catch up.
// To keep waiting after failures, use [Factory.WaitForSync].
func (l ScopedLister[T]) Wait(ctx context.Context) error {
	return l.informer.waitToList(ctx, l.scope())
}

func (i *Informer[T]) waitToList(ctx context.Context, scope store.Scope) error {
	if err := i.whyUnlistable(scope); err != nil {
		return err
	}
	return i.cache.Wait(ctx, scope)
}

func (l ScopedLister[T]) scope() store.Scope {
	if l.namespace == "" {
		return store.InCluster(l.cluster)
	}
	return store.InNamespace(l.cluster, l.namespace)
}

// AddIndex adds an index. You can call it at any time. If an index with that name exists, it is kept, and that is no error. So
// a new term of leadership can add the same indexes again.
//
// values must depend only on the object. It is called concurrently for different shards. While it runs, the changes from the
// object's shard wait. So it must not add handlers or indexes, or call WaitForWrite.
func (i *Informer[T]) AddIndex(name string, values func(T) []string) error {
	if name == "" || values == nil {
		return errors.New("an index needs a name and a function")
	}
	if _, builtIn := builtInIndexes[name]; !builtIn {
		i.cache.AddIndex(name, values)
	}
	return nil
}

func noIndex(name string) error { return fmt.Errorf("there is no index named %q", name) }
