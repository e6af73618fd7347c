package store

import (
	"iter"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
)

// Index is one index of a store. Writes keep it up to date from when it is added,
// and reads use it once it has been filled with what was there before.
type Index[T any] struct {
	store  *Store[T]
	name   string
	values func(T) []string
	filled sync.Once

	// The store's lock guards these.
	ready   bool
	byValue shrink.Map[string, bucket[T]]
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
type indexMove[T any] struct {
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
		if b.delete(cluster, key); len(b.objects.M)+len(b.others.M) == 0 {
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

// AddIndex returns the index of a name, which is new unless the name was taken.
func (s *Store[T]) AddIndex(name string, values func(T) []string) *Index[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, ix := range s.indexes {
		if ix.name == name {
			return ix
		}
	}
	ix := &Index[T]{store: s, name: name, values: values}
	s.indexes = append(s.indexes, ix)
	return ix
}

// Fill indexes the objects that were there before the index was added. Only the
// first call does so, and others wait for it.
//
// items must wait for the writes that began before. unchanged calls do if an item is
// still in the store, as a write of its key. The index function runs outside both.
func (ix *Index[T]) Fill(items iter.Seq[Item[T]], unchanged func(item Item[T], do func())) {
	ix.filled.Do(func() {
		s := ix.store
		for item := range items {
			move := indexMove[T]{index: ix, to: ix.values(item.Object)}
			unchanged(item, func() {
				s.write(keys.Cluster(item.Key), func() { move.apply(item.Key, item.Object) })
			})
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		ix.ready = true
	})
}

func (s *Store[T]) index(name string) *Index[T] {
	for _, ix := range s.indexes {
		if ix.name == name && ix.ready {
			return ix
		}
	}
	return nil
}

// Indexes returns each index's function, by name.
func (s *Store[T]) Indexes() map[string]func(T) []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	all := make(map[string]func(T) []string, len(s.indexes))
	for _, ix := range s.indexes {
		if ix.ready {
			all[ix.name] = ix.values
		}
	}
	return all
}

// ByIndex returns the objects in a scope that have a value, and whether the
// index exists.
func (s *Store[T]) ByIndex(scope Scope, name, value string) ([]Item[T], bool) {
	items, exists := s.matches(scope, name, value)
	if scope.inNamespace {
		items = slices.DeleteFunc(items, func(item Item[T]) bool { return !scope.Has(item.Key) })
	}
	return items, exists
}

// matches may also return objects of the scope's cluster in other namespaces. Writers
// wait for it, so it does no more than it must.
func (s *Store[T]) matches(scope Scope, name, value string) (items []Item[T], exists bool) {
	var first [1]map[string]T
	var names map[string]T // of the scope's namespace
	read(s, scope, func() (parts []map[string]T, size int) {
		ix := s.index(name)
		if exists = ix != nil; !exists {
			return nil, 0
		}
		b := ix.byValue.M[value]
		if parts = append(first[:0], b.objects.M); scope.inCluster {
			parts[0] = b.of(scope.cluster)
		} else {
			for _, objects := range b.others.M {
				parts = append(parts, objects.M)
			}
		}
		for _, part := range parts {
			size += len(part)
		}
		names = s.clusters.M[scope.cluster].M[scope.namespace].M
		return parts, size
	}, func(parts []map[string]T, size int) {
		switch {
		case size == 0: // Another cluster may take an empty map over.
		case scope.inNamespace && len(names) < size/8: // Looking a key up costs several times as much as copying one.
			for name := range names {
				key := keys.Join(scope.cluster, scope.namespace, name)
				if obj, found := parts[0][key]; found {
					items = append(items, Item[T]{key, obj})
				}
			}
		default:
			items = make([]Item[T], 0, size)
			for _, part := range parts {
				for key, obj := range part {
					items = append(items, Item[T]{key, obj})
				}
			}
		}
	})
	return items, exists
}

// IndexValues returns the values that objects in a scope have in an index.
func (s *Store[T]) IndexValues(scope Scope, name string) []string {
	s.mu.RLock()
	ix := s.index(name)
	if ix != nil && !scope.inCluster {
		defer s.mu.RUnlock()
		return slices.AppendSeq(make([]string, 0, len(ix.byValue.M)), maps.Keys(ix.byValue.M))
	}
	s.mu.RUnlock()
	if ix == nil {
		return nil
	}
	// The index is not filed by cluster first, so this follows the size of the scope.
	values := sets.New[string]()
	for _, obj := range s.List(scope) {
		values.Insert(ix.values(obj)...)
	}
	return values.UnsortedList()
}
