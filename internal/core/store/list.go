package store

import (
	"iter"

	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
)

// List returns the objects in a scope, in no order.
func (s *Store[T]) List(scope Scope) []T { return ListAs(s, scope, func(obj T) T { return obj }) }

// ListAs is List that converts each object. Writers wait for that.
func ListAs[T, To any](s *Store[T], scope Scope, convert func(T) To) (list []To) {
	s.readScope(scope, func(found section[T], size int) {
		list = make([]To, 0, size)
		for _, objects := range found.namespaces() {
			for _, obj := range objects {
				list = append(list, convert(obj))
			}
		}
	})
	return list
}

// Item is an object with its key.
type Item[T any] struct {
	Key    string
	Object T
}

// Items returns the objects in a scope with their keys, in no order.
func (s *Store[T]) Items(scope Scope) (items []Item[T]) {
	// Making the keys takes most of the time, so it is done outside the lock.
	type part struct {
		in   Scope
		size int
	}
	var parts []part
	s.readScope(scope, func(found section[T], size int) {
		items = make([]Item[T], 0, size)
		for in, objects := range found.namespaces() {
			for name, obj := range objects {
				items = append(items, Item[T]{name, obj})
			}
			parts = append(parts, part{in, len(objects)})
		}
	})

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
	names := map[string][]string{}
	s.readScope(scope, func(found section[T], _ int) {
		for in := range found.namespaces() {
			names[in.cluster] = append(names[in.cluster], in.namespace)
		}
	})
	return names
}

func (s *Store[T]) readScope(scope Scope, collect func(found section[T], size int)) {
	read(s, scope, func() (found section[T], size int) {
		found = section[T]{scope, s.clusters.M, s.clusters.M[scope.cluster].M}
		for _, objects := range found.namespaces() {
			size += len(objects)
		}
		return found, size
	}, collect)
}

// section is the objects in a scope. That of a cluster reads only ofCluster.
type section[T any] struct {
	scope     Scope
	all       map[string]shrink.Map[string, shrink.Map[string, T]]
	ofCluster map[string]shrink.Map[string, T]
}

func (s section[T]) namespaces() iter.Seq2[Scope, map[string]T] {
	return func(yield func(Scope, map[string]T) bool) {
		each := func(cluster string, namespaces map[string]shrink.Map[string, T]) bool {
			for namespace, objects := range namespaces {
				if !yield(InNamespace(cluster, namespace), objects.M) {
					return false
				}
			}
			return true
		}
		switch {
		case s.scope.inNamespace:
			if objects := s.ofCluster[s.scope.namespace].M; objects != nil {
				yield(s.scope, objects)
			}
		case s.scope.inCluster:
			each(s.scope.cluster, s.ofCluster)
		default:
			for cluster, namespaces := range s.all {
				if !each(cluster, namespaces.M) {
					return
				}
			}
		}
	}
}
