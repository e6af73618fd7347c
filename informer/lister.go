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

// Lister reads the cache across all workspaces; [Informer.Lister] returns one. Lists
// are in no order, and their objects are shared: copy one before changing it.
//
// A read shows each write through [Factory.Config] that had returned when the read began, or a later state. If
// the watch has yet to bring one, the read waits for up to 3 s, and then gives [ErrNotSynced].
type Lister[T watchlist.Object] struct{ reader[T] }

// Lister returns the informer's lister.
func (i *Informer[T]) Lister() Lister[T] { return Lister[T]{reader[T]{informer: i}} }

// WithContext returns a lister whose reads wait until ctx ends for an answer that is on its way: for
// your own writes, and as [ScopedLister.Wait] does. They do not wait for a shard that is failing.
func (l Lister[T]) WithContext(ctx context.Context) Lister[T] {
	l.patience.Context = ctx
	return l
}

// Cluster narrows the lister to one workspace. Reads fail for a path or the
// wildcard in place of a name.
func (l Lister[T]) Cluster(cluster logicalcluster.Name) ScopedLister[T] {
	return ScopedLister[T]{reader: l.reader, cluster: cluster.String()}
}

// List returns the objects that match; a nil selector matches all. If it may lack some, it
// returns what it has with [ErrIncomplete]: a shard has yet to say what it holds, say, or an
// object does not decode. A stale shard's objects are listed as they were last seen.
func (l Lister[T]) List(selector labels.Selector) ([]T, error) {
	return l.list(store.Scope{}, selector)
}

// GetByKey is [ScopedLister.Get] for a key, cluster|namespace/name.
func (l Lister[T]) GetByKey(key string) (T, error) {
	cluster, namespace, name := keys.Split(key)
	if name != key && namespace == "" && !l.informer.cache.Store.HasClusters() {
		// On a server without clusters, a bar is part of the name.
		if obj, found, _ := l.informer.cache.Get("", "", key); found {
			return obj, nil
		}
	}
	return l.get(cluster, namespace, name)
}

// ByIndex returns the objects that have a value in an index, with List's errors.
func (l Lister[T]) ByIndex(index, value string) ([]T, error) {
	return l.byIndex(store.Scope{}, index, value)
}

// Wait is [ScopedLister.Wait] for all workspaces.
func (l Lister[T]) Wait(ctx context.Context) error { return l.informer.waitToList(ctx, store.Scope{}) }

// ScopedLister reads one workspace or one namespace; [Lister.Cluster] returns one.
// It answers as soon as that workspace's shard has, whatever the others do. A
// workspace of which the factory has seen nothing could be on any shard.
type ScopedLister[T watchlist.Object] struct {
	reader[T]
	cluster, namespace string
}

// Namespace narrows the lister to one namespace. The empty name means all for a
// list, and none for Get.
func (l ScopedLister[T]) Namespace(namespace string) ScopedLister[T] {
	l.namespace = namespace
	return l
}

// Get returns one object. If the cache lacks it, the error tells why:
//
//   - apierrors.IsNotFound: it is absent, as of the last event from its shard.
//   - [ErrNotSynced]: that is unknown, and [ReasonOf] tells why. For example, its
//     shard has not answered or is stale, its workspace is moving, or it does not decode.
//   - [ErrNotCached]: the informer's options leave out its namespace or name.
//   - [ErrClaimNotAccepted]: its workspace hides the resource from the export.
//   - [ErrWorkspaceGone]: the resource is a claimed one, and its workspace has unbound.
//   - [ErrNotOwned]: its workspace has moved to a shard outside the source.
func (l ScopedLister[T]) Get(name string) (T, error) {
	return l.get(l.cluster, l.namespace, name)
}

// List is [Lister.List] for this workspace. Like Get, it can fail with [ErrNotCached],
// [ErrClaimNotAccepted], [ErrWorkspaceGone] or [ErrNotOwned].
func (l ScopedLister[T]) List(selector labels.Selector) ([]T, error) {
	return l.list(l.scope(), selector)
}

// ByIndex returns the objects that have a value in an index, with List's errors.
func (l ScopedLister[T]) ByIndex(index, value string) ([]T, error) {
	return l.byIndex(l.scope(), index, value)
}

// Wait returns nil once Get and List can answer. It is for a worker that reads from an
// informer that may just have started, so it waits only for first attempts: if
// the source's or the shard's has failed, it returns List's error at once, and a
// shard that is down holds no worker. To wait through failures, use
// [Factory.WaitForSync].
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

// AddIndex adds an index at any time. If the name is taken, the index that has
// it stays, so a new term of leadership can add the same ones again.
//
// values must depend on the object alone, and shards call it concurrently. While it
// runs, the changes from the object's shard wait, so it must not add handlers or
// indexes, or call WaitForWrite.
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
