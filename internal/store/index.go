package store

import (
	"iter"
	"slices"
	"sync"

	"github.com/shardwatch/shardwatch/internal/keys"
	"github.com/shardwatch/shardwatch/internal/shrink"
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
		b.objects.Delete(key)
	} else if objects.Delete(key); len(objects.M) == 0 {
		b.others.Delete(cluster)
	} else {
		b.others.Put(cluster, objects)
	}
}

func (b bucket[T]) in(scope Scope) iter.Seq2[string, T] {
	return func(yield func(string, T) bool) {
		each := func(objects map[string]T) bool {
			for key, obj := range objects {
				if (!scope.inNamespace || scope.Has(key)) && !yield(key, obj) {
					return false
				}
			}
			return true
		}
		if (!scope.inCluster || scope.cluster == b.cluster) && !each(b.objects.M) {
			return
		}
		if scope.inCluster {
			each(b.others.M[scope.cluster].M)
			return
		}
		for _, objects := range b.others.M {
			if !each(objects.M) {
				return
			}
		}
	}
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
				s.mu.Lock()
				defer s.mu.Unlock()
				move.apply(item.Key, item.Object)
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
	s.mu.RLock()
	defer s.mu.RUnlock()
	ix := s.index(name)
	if ix == nil {
		return nil, false
	}
	var items []Item[T]
	for key, obj := range ix.byValue.M[value].in(scope) {
		items = append(items, Item[T]{key, obj})
	}
	return items, true
}

// IndexValues returns the values that objects in a scope have in an index.
func (s *Store[T]) IndexValues(scope Scope, name string) []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	ix := s.index(name)
	if ix == nil {
		return nil
	}
	var values []string
	for value, b := range ix.byValue.M {
		for range b.in(scope) {
			values = append(values, value)
			break
		}
	}
	return values
}
