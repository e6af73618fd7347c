// Package store is an informer's cache: objects filed by cluster and namespace,
// with further indexes on request.
//
// Reads may run at any time, and each sees one moment. Writes of one key must
// not overlap each other. Index functions run outside the store's lock.
package store

import (
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/shardwatch/shardwatch/internal/keys"
	"github.com/shardwatch/shardwatch/internal/shrink"
)

// Store holds objects under kcp's keys. Its zero value is ready.
type Store[T any] struct {
	mu sync.RWMutex
	// The nesting is itself the index by cluster and by cluster and namespace.
	clusters shrink.Map[string, shrink.Map[string, shrink.Map[string, T]]]
	indexes  []*Index[T]
}

// Scope is a part of a store. The zero value is all of it.
type Scope struct {
	cluster, namespace     string
	inCluster, inNamespace bool
}

// InCluster is the scope of one cluster.
func InCluster(cluster string) Scope { return Scope{cluster: cluster, inCluster: true} }

// InNamespace is the scope of one namespace of one cluster. The empty namespace
// has the objects that are in none.
func InNamespace(cluster, namespace string) Scope {
	return Scope{cluster: cluster, namespace: namespace, inCluster: true, inNamespace: true}
}

// Cluster returns the scope's cluster, if it has one.
func (s Scope) Cluster() (string, bool) { return s.cluster, s.inCluster }

// Namespace returns the scope's namespace, or "" if it has none.
func (s Scope) Namespace() string { return s.namespace }

// Has reports whether a key is in the scope.
func (s Scope) Has(key string) bool {
	if !s.inCluster {
		return true
	}
	cluster, namespace, _ := keys.Split(key)
	return cluster == s.cluster && (!s.inNamespace || namespace == s.namespace)
}

// Put stores an object, and returns the one it replaced.
func (s *Store[T]) Put(key string, obj T) (old T, existed bool) {
	cluster, namespace, name := keys.Split(key)
	old, existed, indexes := s.beforeWrite(cluster, namespace, name)
	var moves []indexMove[T]
	for _, ix := range indexes {
		move := indexMove[T]{index: ix, to: ix.values(obj)}
		if existed {
			move.from = ix.values(old)
		}
		moves = append(moves, move)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	namespaces := s.clusters.M[cluster]
	objects, known := namespaces.M[namespace]
	if objects.Put(name, obj); !known {
		namespaces.Put(namespace, objects)
		s.clusters.Put(cluster, namespaces)
	}
	for _, move := range moves {
		move.apply(key, obj)
	}
	return old, existed
}

func (s *Store[T]) beforeWrite(cluster, namespace, name string) (old T, existed bool, _ []*Index[T]) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	old, existed = s.clusters.M[cluster].M[namespace].M[name]
	return old, existed, s.indexes
}

// Delete removes a key, if it is there, and returns its object.
func (s *Store[T]) Delete(key string) T {
	cluster, namespace, name := keys.Split(key)
	old, existed, indexes := s.beforeWrite(cluster, namespace, name)
	if !existed {
		return old
	}
	var moves []indexMove[T]
	for _, ix := range indexes {
		moves = append(moves, indexMove[T]{index: ix, from: ix.values(old)})
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	namespaces := s.clusters.M[cluster]
	objects := namespaces.M[namespace]
	if objects.Delete(name); len(objects.M) > 0 {
		namespaces.Put(namespace, objects)
	} else if namespaces.Delete(namespace); len(namespaces.M) > 0 {
		s.clusters.Put(cluster, namespaces)
	} else {
		s.clusters.Delete(cluster)
	}
	for _, move := range moves {
		move.apply(key, old)
	}
	return old
}

// Get returns one object.
func (s *Store[T]) Get(cluster, namespace, name string) (T, bool) {
	s.mu.RLock()
	obj, ok := s.clusters.M[cluster].M[namespace].M[name]
	s.mu.RUnlock()
	return obj, ok
}

// HasClusters reports whether any object's key has a cluster.
func (s *Store[T]) HasClusters() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.clusters.M) > 1 || len(s.clusters.M) == 1 && s.clusters.M[""].M == nil
}

// HasCluster reports whether a cluster has any object.
func (s *Store[T]) HasCluster(cluster string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.clusters.M[cluster].M != nil
}

// Clusters returns the clusters that have any object, in no order.
func (s *Store[T]) Clusters() []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.AppendSeq(make([]string, 0, len(s.clusters.M)), maps.Keys(s.clusters.M))
}

func (s *Store[T]) size(scope Scope) (size int) {
	for _, objects := range s.namespaces(scope) {
		size += len(objects)
	}
	return size
}

// List returns the objects in a scope, in no order.
func (s *Store[T]) List(scope Scope) []T { return ListAs(s, scope, func(obj T) T { return obj }) }

// ListAs is List that converts each object. Writers wait for that.
func ListAs[T, To any](s *Store[T], scope Scope, convert func(T) To) []To {
	s.mu.RLock()
	defer s.mu.RUnlock()
	list := make([]To, 0, s.size(scope))
	for _, objects := range s.namespaces(scope) {
		for _, obj := range objects {
			list = append(list, convert(obj))
		}
	}
	return list
}

// Item is an object with its key.
type Item[T any] struct {
	Key    string
	Object T
}

// Items returns the objects in a scope with their keys, in no order.
func (s *Store[T]) Items(scope Scope) []Item[T] {
	// Making the keys takes most of the time, so it is done outside the lock.
	type part struct {
		in   Scope
		size int
	}
	var parts []part
	s.mu.RLock()
	items := make([]Item[T], 0, s.size(scope))
	for in, objects := range s.namespaces(scope) {
		for name, obj := range objects {
			items = append(items, Item[T]{name, obj})
		}
		parts = append(parts, part{in, len(objects)})
	}
	s.mu.RUnlock()

	rest := items
	for _, p := range parts {
		for n := range p.size {
			rest[n].Key = keys.Join(p.in.cluster, p.in.namespace, rest[n].Key)
		}
		rest = rest[p.size:]
	}
	return items
}

// Namespaces returns, for each cluster in a scope, the namespaces with objects.
func (s *Store[T]) Namespaces(scope Scope) map[string][]string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	found := map[string][]string{}
	for in := range s.namespaces(scope) {
		found[in.cluster] = append(found[in.cluster], in.namespace)
	}
	return found
}

func (s *Store[T]) namespaces(scope Scope) iter.Seq2[Scope, map[string]T] {
	return func(yield func(Scope, map[string]T) bool) {
		each := func(cluster string) bool {
			for namespace, objects := range s.clusters.M[cluster].M {
				if !yield(InNamespace(cluster, namespace), objects.M) {
					return false
				}
			}
			return true
		}
		switch {
		case scope.inNamespace:
			if objects := s.clusters.M[scope.cluster].M[scope.namespace].M; objects != nil {
				yield(scope, objects)
			}
		case scope.inCluster:
			each(scope.cluster)
		default:
			for cluster := range s.clusters.M {
				if !each(cluster) {
					return
				}
			}
		}
	}
}
