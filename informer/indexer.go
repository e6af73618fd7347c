package informer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"strings"

	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	merged "github.com/shardwatch/shardwatch/internal/core/cache"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/watchlist"
)

// builtInIndexes are answered from the way the store files its objects.
var builtInIndexes = cache.Indexers{
	kcpcache.ClusterIndexName:             kcpcache.ClusterIndexFunc,
	kcpcache.ClusterAndNamespaceIndexName: kcpcache.ClusterAndNamespaceIndexFunc,
}

var errReadOnly = errors.New("an informer's store is read-only: it holds what the shards hold")

// builtInScope returns the part of the store that a value of a built-in index
// stands for, and whether that is within outer.
func builtInScope(outer store.Scope, index, value string) (part store.Scope, within bool) {
	cluster, namespace := value, ""
	if index == kcpcache.ClusterAndNamespaceIndexName {
		var ok bool
		if cluster, namespace, ok = strings.Cut(value, "/"); !ok {
			return part, false
		}
		return store.InNamespace(cluster, namespace), outer.Has(keys.Join(cluster, namespace, "-"))
	}
	if only, scoped := outer.Cluster(); scoped {
		return outer, only == cluster
	}
	return store.InCluster(cluster), true
}

// covered returns the part of a scope that can have objects with a value in an index.
func covered(scope store.Scope, index, value string) store.Scope {
	if _, builtIn := builtInIndexes[index]; builtIn {
		if part, within := builtInScope(scope, index, value); within {
			return part
		}
	}
	return scope
}

func (i *Informer[T]) indexed(scope store.Scope, index, value string) ([]store.Item[*merged.Entry[T]], error) {
	if _, builtIn := builtInIndexes[index]; builtIn {
		if part, within := builtInScope(scope, index, value); within {
			return i.cache.Store.Items(part), nil
		}
		return nil, nil
	}
	items, ok := i.cache.Store.ByIndex(scope, index, value)
	if !ok {
		return nil, noIndex(index)
	}
	return items, nil
}

// indexer is a store, or one cluster of it, as client-go's Indexer.
type indexer[T watchlist.Object] struct {
	informer *Informer[T]
	scope    store.Scope
}

func (x indexer[T]) Add(any) error                        { return errReadOnly }
func (x indexer[T]) Update(any) error                     { return errReadOnly }
func (x indexer[T]) Delete(any) error                     { return errReadOnly }
func (x indexer[T]) Replace([]any, string) error          { return errReadOnly }
func (x indexer[T]) Resync() error                        { return nil }
func (x indexer[T]) Bookmark(string)                      {}
func (x indexer[T]) LastStoreSyncResourceVersion() string { return "" }

// List cannot say that it lacks something.
func (x indexer[T]) List() []any {
	list, _ := x.informer.cache.List(x.scope, nil)
	return untyped(list)
}

func untyped[T watchlist.Object](objects []T) []any {
	return convert(objects, func(obj T) any { return obj })
}

func (x indexer[T]) ListKeys() []string { return keysOf(x.informer.cache.Store.Items(x.scope)) }

func (x indexer[T]) Get(obj any) (any, bool, error) {
	key, err := kcpcache.DeletionHandlingMetaClusterNamespaceKeyFunc(obj)
	if err != nil {
		return nil, false, cache.KeyError{Obj: obj, Err: err}
	}
	return x.GetByKey(key)
}

// GetByKey on one cluster's view also takes namespace/name, which is how
// client-go's own listers ask.
func (x indexer[T]) GetByKey(key string) (any, bool, error) {
	only, scoped := x.scope.Cluster()
	cluster, namespace, name := keys.Split(key)
	if scoped && cluster != only {
		// What looks like a cluster may be the start of a name that has a bar.
		cluster = only
		namespace, name = keys.SplitLocal(key)
	}
	obj, found, err := x.informer.find(cluster, namespace, name)
	if !found && namespace == "" && name != key {
		if barred, ok, _ := x.informer.cache.Get(only, "", key); ok {
			return barred, true, nil
		}
	}
	if !found {
		return nil, false, err
	}
	return obj, true, nil
}

func (x indexer[T]) Index(index string, obj any) ([]any, error) {
	valuesOf := x.GetIndexers()[index]
	if valuesOf == nil {
		return nil, noIndex(index)
	}
	values, err := valuesOf(obj)
	if err != nil {
		return nil, err
	}
	var found []*merged.Entry[T]
	seen := sets.New[*merged.Entry[T]]()
	for _, value := range values {
		items, err := x.informer.indexed(x.scope, index, value)
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			if !seen.Has(item.Object) {
				seen.Insert(item.Object)
				found = append(found, item.Object)
			}
		}
	}
	scope := x.scope
	if len(values) == 1 {
		scope = covered(x.scope, index, values[0])
	}
	list, err := x.informer.collect(scope, func() []*merged.Entry[T] { return found })
	return untyped(list), err
}

func (x indexer[T]) IndexKeys(index, value string) ([]string, error) {
	items, err := x.informer.indexed(x.scope, index, value)
	scope := covered(x.scope, index, value)
	return keysOf(items), cmp.Or(err, x.informer.whyUnlistable(scope), x.informer.cache.WhyIncomplete(scope))
}

func (x indexer[T]) ByIndex(index, value string) ([]any, error) {
	list, err := x.informer.byIndex(x.scope, index, value)
	return untyped(list), err
}

func (x indexer[T]) ListIndexFuncValues(index string) (values []string) {
	if _, builtIn := builtInIndexes[index]; !builtIn {
		return x.informer.cache.Store.IndexValues(x.scope, index)
	}
	for cluster, namespaces := range x.informer.cache.Store.Namespaces(x.scope) {
		if index == kcpcache.ClusterIndexName {
			values = append(values, cluster)
			continue
		}
		for _, namespace := range namespaces {
			values = append(values, kcpcache.ClusterAndNamespaceIndexKey(logicalcluster.Name(cluster), namespace))
		}
	}
	return values
}

func (x indexer[T]) GetIndexers() cache.Indexers {
	all := maps.Clone(builtInIndexes)
	for name, values := range x.informer.cache.Indexes() {
		all[name] = func(obj any) ([]string, error) {
			if typed, ok := obj.(T); ok {
				return values(typed), nil
			}
			// client-go's listers ask with an ObjectMeta that has only a namespace.
			if given, ok := x.informer.untypedIndexes.Load(name); ok {
				return given.(cache.IndexFunc)(obj) // AddIndexers stores nothing else.
			}
			return nil, fmt.Errorf("the index %q is not of a %T", name, obj)
		}
	}
	return all
}

// AddIndexers logs an index function's error and leaves the object out of that
// index, where client-go's store would panic.
func (x indexer[T]) AddIndexers(indexers cache.Indexers) error {
	i := x.informer
	for name, valuesOf := range indexers {
		if valuesOf == nil {
			return fmt.Errorf("the index %q has no function", name)
		}
		i.untypedIndexes.LoadOrStore(name, valuesOf)
		err := i.AddIndex(name, func(obj T) []string {
			values, err := valuesOf(obj)
			if err != nil {
				i.factory.log.Error(printable.Error(err), "Left an object out of an index", "resource", i.tracker().Name, "index", name)
				return nil
			}
			return values
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func keysOf[T any](items []store.Item[T]) []string {
	return convert(items, func(item store.Item[T]) string { return item.Key })
}

func convert[From, To any](from []From, each func(From) To) []To {
	to := make([]To, len(from))
	for n, element := range from {
		to[n] = each(element)
	}
	return to
}
