// Package store is an informer's cache: objects filed by cluster and namespace,
// with further indexes on request.
//
// Reads may run at any time, and each sees one moment. Writes must not overlap
// each other. Index functions run outside the lock that reads take.
package store

import (
	"iter"
	"sync"

	"github.com/shardwatch/shardwatch/internal/keys"
)

// Store holds objects under kcp's keys. Its zero value is ready.
type Store[T any] struct {
	mu sync.RWMutex
	// The nesting is itself the index by cluster and by cluster and namespace.
	clusters map[string]map[string]map[string]T
	indexes  []*index[T]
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
	objects := s.clusters[cluster][namespace]
	old, existed = objects[name]
	var moves []indexMove[T]
	for _, ix := range s.indexes {
		move := indexMove[T]{index: ix, to: ix.values(obj)}
		if existed {
			move.from = ix.values(old)
		}
		moves = append(moves, move)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if objects == nil {
		objects = map[string]T{}
		if s.clusters == nil {
			s.clusters = map[string]map[string]map[string]T{}
		}
		if s.clusters[cluster] == nil {
			s.clusters[cluster] = map[string]map[string]T{}
		}
		s.clusters[cluster][namespace] = objects
	}
	objects[name] = obj
	for _, move := range moves {
		move.apply(key, obj)
	}
	return old, existed
}

// Delete removes a key, if it is there.
func (s *Store[T]) Delete(key string) {
	cluster, namespace, name := keys.Split(key)
	namespaces := s.clusters[cluster]
	old, existed := namespaces[namespace][name]
	if !existed {
		return
	}
	var moves []indexMove[T]
	for _, ix := range s.indexes {
		moves = append(moves, indexMove[T]{index: ix, from: ix.values(old)})
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(namespaces[namespace], name); len(namespaces[namespace]) == 0 {
		if delete(namespaces, namespace); len(namespaces) == 0 {
			delete(s.clusters, cluster)
		}
	}
	for _, move := range moves {
		move.apply(key, old)
	}
}

// Get returns one object.
func (s *Store[T]) Get(cluster, namespace, name string) (T, bool) {
	s.mu.RLock()
	obj, ok := s.clusters[cluster][namespace][name]
	s.mu.RUnlock()
	return obj, ok
}

// HasClusters reports whether any object's key has a cluster.
func (s *Store[T]) HasClusters() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.clusters) > 1 || len(s.clusters) == 1 && s.clusters[""] == nil
}

// HasCluster reports whether a cluster has any object.
func (s *Store[T]) HasCluster(cluster string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.clusters[cluster] != nil
}

// List returns the objects in a scope, in no order.
func (s *Store[T]) List(scope Scope) []T {
	s.mu.RLock()
	defer s.mu.RUnlock()
	size := 0
	for _, objects := range s.namespaces(scope) {
		size += len(objects)
	}
	list := make([]T, 0, size)
	for _, objects := range s.namespaces(scope) {
		for _, obj := range objects {
			list = append(list, obj)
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
	s.mu.RLock()
	defer s.mu.RUnlock()
	var items []Item[T]
	for in, objects := range s.namespaces(scope) {
		for name, obj := range objects {
			items = append(items, Item[T]{keys.Join(in.cluster, in.namespace, name), obj})
		}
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
			for namespace, objects := range s.clusters[cluster] {
				if !yield(InNamespace(cluster, namespace), objects) {
					return false
				}
			}
			return true
		}
		switch {
		case scope.inNamespace:
			if objects := s.clusters[scope.cluster][scope.namespace]; objects != nil {
				yield(scope, objects)
			}
		case scope.inCluster:
			each(scope.cluster)
		default:
			for cluster := range s.clusters {
				if !each(cluster) {
					return
				}
			}
		}
	}
}
