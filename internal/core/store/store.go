// Package store is an informer's cache: objects filed by cluster and namespace,
// with further indexes on request.
//
// Reads may run at any time, and each sees one moment. Writes of one key must
// not overlap each other. Index functions run outside the store's lock.
package store

import (
	"maps"
	"slices"
	"sync"

	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
)

// Keyed is an object that knows its key, which is kcp's.
type Keyed interface{ Key() string }

// Store holds objects. Its zero value is ready.
type Store[T Keyed] struct {
	mu sync.RWMutex
	// The nesting is itself the index by cluster and by cluster and namespace.
	clusters shrink.Map[string, shrink.Map[string, shrink.Map[string, T]]]
	indexes  []*Index[T]
	gates    gates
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

// Put stores an object, and reports whether it has replaced one.
func (s *Store[T]) Put(obj T) (existed bool) {
	key := obj.Key()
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

	s.write(cluster, func() {
		namespaces := s.clusters.M[cluster]
		objects, known := namespaces.M[namespace]
		objects.Put(name, obj)
		if !known {
			namespaces.Put(namespace, objects)
			s.clusters.Put(cluster, namespaces)
		}
		for _, move := range moves {
			move.apply(key, obj)
		}
	})
	return existed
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

	s.write(cluster, func() {
		namespaces := s.clusters.M[cluster]
		objects := namespaces.M[namespace]
		objects.Delete(name)
		if len(objects.M) > 0 {
			namespaces.Put(namespace, objects)
		} else if namespaces.Delete(namespace); len(namespaces.M) > 0 {
			s.clusters.Put(cluster, namespaces)
		} else {
			s.clusters.Delete(cluster)
		}
		for _, move := range moves {
			move.apply(key, old)
		}
	})
	return old
}

// Get returns one object.
func (s *Store[T]) Get(cluster, namespace, name string) (T, bool) {
	s.mu.RLock()
	obj, ok := s.clusters.M[cluster].M[namespace].M[name]
	s.mu.RUnlock()
	return obj, ok
}

// List returns the objects in a scope, in no order.
func (s *Store[T]) List(scope Scope) (list []T) {
	s.read(scope, s.namespaces, func(parts []map[string]T, size int) { list = flatten(parts, size) })
	return list
}

// namespaces needs the lock. It returns the objects of each one in a scope.
func (s *Store[T]) namespaces(scope Scope) (parts []map[string]T) {
	if scope.inNamespace {
		return []map[string]T{s.clusters.M[scope.cluster].M[scope.namespace].M}
	}
	clusters := s.clusters.M
	if scope.inCluster {
		clusters = map[string]shrink.Map[string, shrink.Map[string, T]]{scope.cluster: clusters[scope.cluster]}
	}
	for _, namespaces := range clusters {
		for _, objects := range namespaces.M {
			parts = append(parts, objects.M)
		}
	}
	return parts
}

func flatten[T any](parts []map[string]T, size int) []T {
	list := make([]T, 0, size)
	for _, part := range parts {
		list = slices.AppendSeq(list, maps.Values(part))
	}
	return list
}

// HasClusters reports whether any object's key has a cluster.
func (s *Store[T]) HasClusters() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.clusters.M) > 1 || len(s.clusters.M) == 1 && s.clusters.M[""].M == nil
}

// HasNamespaces reports whether the objects are in namespaces. An empty store does not know.
func (s *Store[T]) HasNamespaces() (has, known bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, namespaces := range s.clusters.M {
		return namespaces.M[""].M == nil, true
	}
	return false, false
}

// HasCluster reports whether a cluster has any object.
func (s *Store[T]) HasCluster(cluster string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.clusters.M[cluster].M != nil
}
