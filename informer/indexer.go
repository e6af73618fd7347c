package informer

import (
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

// builtInIndexes need no index of their own, because the store already groups its objects by cluster and namespace.
var builtInIndexes = cache.Indexers{
	kcpcache.ClusterIndexName:             kcpcache.ClusterIndexFunc,
	kcpcache.ClusterAndNamespaceIndexName: kcpcache.ClusterAndNamespaceIndexFunc,
}

var errReadOnly = errors.New("an informer's store is read-only: it holds what the shards hold")

// indexed returns the part of a scope in which objects can have this index value, and a function that reads those objects from
// the store. For a built-in index, every object in that part matches.
func (i *Informer[T]) indexed(scope store.Scope, index, value string) (_ store.Scope, take func() []*merged.Entry[T], _ error) {
	if builtInIndexes[index] == nil {
		for ix := range i.cache.Indexes {
			if ix.Name == index {
				return scope, func() []*merged.Entry[T] { return ix.Find(scope, value) }, nil
			}
		}
		return scope, nil, noIndex(index)
	}
	only, scoped := scope.Cluster()
	part, within := store.InCluster(value), !scoped || only == value
	if index == kcpcache.ClusterAndNamespaceIndexName {
		cluster, namespace, isPair := strings.Cut(value, "/")
		part, within = store.InNamespace(cluster, namespace), isPair && scope.Has(keys.Join(cluster, namespace, "-"))
	} else if scoped {
		part = scope
	}
	if !within {
		return scope, func() []*merged.Entry[T] { return nil }, nil
	}
	return part, func() []*merged.Entry[T] { return i.cache.Store.List(part) }, nil
}

// indexer is a store, or one cluster of it, as client-go's Indexer.
type indexer[T watchlist.Object] struct {
	reader[T]
	scope store.Scope
}

func (x indexer[T]) Add(any) error                        { return errReadOnly }
func (x indexer[T]) Update(any) error                     { return errReadOnly }
func (x indexer[T]) Delete(any) error                     { return errReadOnly }
func (x indexer[T]) Replace([]any, string) error          { return errReadOnly }
func (x indexer[T]) Resync() error                        { return nil }
func (x indexer[T]) Bookmark(string)                      {}
func (x indexer[T]) LastStoreSyncResourceVersion() string { return "" }

// List has no error result, so it cannot report that the list is incomplete.
func (x indexer[T]) List() []any {
	list, _ := x.list(x.scope, nil)
	return untyped(list)
}

func untyped[T watchlist.Object](objects []T) []any {
	return convert(objects, func(obj T) any { return obj })
}

func (x indexer[T]) ListKeys() []string {
	found, _ := x.keys(x.scope, func() []*merged.Entry[T] { return x.informer.cache.Store.List(x.scope) })
	return found
}

func (x indexer[T]) keys(scope store.Scope, take func() []*merged.Entry[T]) ([]string, error) {
	return readList(x.reader, scope, func() ([]string, error) {
		return convert(take(), (*merged.Entry[T]).Key), x.informer.cache.WhyIncomplete(scope)
	})
}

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
		// What looks like a cluster may be the start of a name that contains "|".
		cluster = only
		namespace, name = keys.SplitLocal(key)
	}
	obj, found, err := x.find(cluster, namespace, name)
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
	var takers []func() []*merged.Entry[T]
	covered := x.scope
	for _, value := range values {
		scope, take, err := x.informer.indexed(x.scope, index, value)
		if err != nil {
			return nil, err
		}
		if takers = append(takers, take); len(values) == 1 {
			covered = scope
		}
	}
	list, err := x.collect(covered, func() []*merged.Entry[T] {
		found := sets.New[*merged.Entry[T]]()
		for _, take := range takers {
			found.Insert(take()...)
		}
		return found.UnsortedList()
	})
	return untyped(list), err
}

func (x indexer[T]) IndexKeys(index, value string) ([]string, error) {
	scope, take, err := x.informer.indexed(x.scope, index, value)
	if err != nil {
		return nil, err
	}
	return x.keys(scope, take)
}

func (x indexer[T]) ByIndex(index, value string) ([]any, error) {
	list, err := x.byIndex(x.scope, index, value)
	return untyped(list), err
}

func (x indexer[T]) ListIndexFuncValues(index string) []string {
	for ix := range x.informer.cache.Indexes {
		if ix.Name == index {
			values, _ := readList(x.reader, x.scope, func() ([]string, error) { return ix.Values(x.scope), nil })
			return values
		}
	}
	values := sets.New[string]()
	for _, key := range x.ListKeys() {
		switch cluster, namespace, _ := keys.Split(key); index {
		case kcpcache.ClusterIndexName:
			values.Insert(cluster)
		case kcpcache.ClusterAndNamespaceIndexName:
			values.Insert(kcpcache.ClusterAndNamespaceIndexKey(logicalcluster.Name(cluster), namespace))
		}
	}
	return values.UnsortedList()
}

func (x indexer[T]) GetIndexers() cache.Indexers {
	all := maps.Clone(builtInIndexes)
	for ix := range x.informer.cache.Indexes {
		all[ix.Name] = func(obj any) ([]string, error) {
			if typed, ok := obj.(T); ok {
				return ix.Of(typed), nil
			}
			// client-go's listers ask with an ObjectMeta that has only a namespace.
			if given, ok := x.informer.untypedIndexes.Load(ix.Name); ok {
				return given.(cache.IndexFunc)(obj) // AddIndexers stores nothing else.
			}
			return nil, fmt.Errorf("the index %q is not of a %T", ix.Name, obj)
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

func convert[From, To any](from []From, each func(From) To) []To {
	to := make([]To, len(from))
	for n, element := range from {
		to[n] = each(element)
	}
	return to
}
