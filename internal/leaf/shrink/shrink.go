// Package shrink has a map that gives memory back. Go's own keeps the room that it
// once needed for as long as it lives.
package shrink

import (
	"iter"
	"maps"
)

// smallest is the size below which a map is not worth making anew.
const smallest = 64

// Map is a map whose zero value is empty. If it is the value of another map, store
// it again after each change.
type Map[K comparable, V any] struct {
	// M is for reading.
	M    map[K]V
	peak int
}

// Put stores a value.
func (m *Map[K, V]) Put(key K, value V) {
	if m.M == nil {
		m.M = map[K]V{}
	}
	m.M[key] = value
}

// Delete removes a key. Once seven in eight are gone, the rest are copied to a new map.
func (m *Map[K, V]) Delete(key K) {
	m.peak = max(m.peak, len(m.M))
	if delete(m.M, key); m.peak >= smallest && len(m.M) <= m.peak/8 {
		m.M, m.peak = maps.Collect(maps.All(m.M)), 0
	}
}

// Keys is for a loop that may delete. As with range, a deleted key is not visited.
func (m *Map[K, V]) Keys() iter.Seq[K] {
	return func(yield func(K) bool) {
		for key := range m.M {
			if _, stays := m.M[key]; stays && !yield(key) {
				return
			}
		}
	}
}
