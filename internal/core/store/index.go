package store

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
)

// Index is one index of a store. Writes keep it up to date from when it is added.
type Index[T Keyed] struct {
	store   *Store[T]
	values  func(T) []string
	byValue shrink.Map[string, bucket[T]] // guarded by the store's lock
}

// bucket is the objects that have one value, by cluster and key. Most values occur
// in one cluster, which then costs no map of its own.
type bucket[T any] struct {
	cluster string
	objects shrink.Map[string, T]
	others  shrink.Map[string, shrink.Map[string, T]]
}

func (b *bucket[T]) put(cluster, key string, obj T) {
	objects, filed := b.others.M[cluster]
	if !filed && (cluster == b.cluster || len(b.objects.M) == 0) {
		b.cluster = cluster
		b.objects.Put(key, obj)
		return
	}
	objects.Put(key, obj)
	b.others.Put(cluster, objects)
}

func (b *bucket[T]) delete(cluster, key string) {
	objects, filed := b.others.M[cluster]
	if !filed {
		if cluster == b.cluster { // Another cluster's map may be being read.
			b.objects.Delete(key)
		}
	} else if objects.Delete(key); len(objects.M) == 0 {
		b.others.Delete(cluster)
	} else {
		b.others.Put(cluster, objects)
	}
}

// of returns the objects of one cluster.
func (b *bucket[T]) of(cluster string) map[string]T {
	if objects, filed := b.others.M[cluster]; filed || cluster != b.cluster {
		return objects.M
	}
	return b.objects.M
}

// indexMove is one object's change of values in one index.
type indexMove[T Keyed] struct {
	index    *Index[T]
	from, to []string
}

// apply needs the store's lock.
func (m indexMove[T]) apply(key string, obj T) {
	byValue, cluster := &m.index.byValue, keys.Cluster(key)
	for _, value := range m.from {
		if slices.Equal(m.from, m.to) {
			break
		}
		b := byValue.M[value]
		b.delete(cluster, key)
		if len(b.objects.M)+len(b.others.M) == 0 {
			byValue.Delete(value)
		} else {
			byValue.Put(value, b)
		}
	}
	for _, value := range m.to {
		b := byValue.M[value]
		b.put(cluster, key, obj)
		byValue.Put(value, b)
	}
}

// AddIndex returns a new index, which lacks the objects that are there already until they are filed.
func (s *Store[T]) AddIndex(values func(T) []string) *Index[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	ix := &Index[T]{store: s, values: values}
	s.indexes = append(s.indexes, ix)
	return ix
}

// File adds an object of the store under its values. It counts as a write of its key.
func (ix *Index[T]) File(obj T, values []string) {
	ix.store.write(keys.Cluster(obj.Key()), func() { indexMove[T]{index: ix, to: values}.apply(obj.Key(), obj) })
}

// Find returns the objects in a scope that have a value.
func (ix *Index[T]) Find(scope Scope, value string) (found []T) {
	var names map[string]T // of the scope's namespace
	ix.store.read(scope, func(Scope) []map[string]T {
		names = ix.store.clusters.M[scope.cluster].M[scope.namespace].M
		b := ix.byValue.M[value]
		if scope.inCluster {
			return []map[string]T{b.of(scope.cluster)}
		}
		parts := []map[string]T{b.objects.M}
		for _, objects := range b.others.M {
			parts = append(parts, objects.M)
		}
		return parts
	}, func(parts []map[string]T, size int) {
		switch {
		case size == 0: // Another cluster may take an empty map over.
		case scope.inNamespace && len(names) < size/8: // Looking a key up costs several times as much as copying one.
			for _, obj := range names {
				if _, matches := parts[0][obj.Key()]; matches {
					found = append(found, obj)
				}
			}
		default:
			found = flatten(parts, size)
		}
	})
	if scope.inNamespace { // Writers do not wait for this.
		found = slices.DeleteFunc(found, func(obj T) bool { return !scope.Has(obj.Key()) })
	}
	return found
}

// Values returns those that objects in a scope have.
func (ix *Index[T]) Values(scope Scope) []string {
	if !scope.inCluster {
		ix.store.mu.RLock()
		defer ix.store.mu.RUnlock()
		return slices.Collect(maps.Keys(ix.byValue.M))
	}
	// The index is not filed by cluster first, so this follows the size of the scope.
	values := sets.New[string]()
	for _, obj := range ix.store.List(scope) {
		values.Insert(ix.values(obj)...)
	}
	return values.UnsortedList()
}
