package store

import "sync"

// fewObjects is the most that a read of one cluster copies while all writers wait.
const fewObjects = 4096

// gate makes one cluster's writers wait for a long read of it. It exists only while
// it is in use, and is taken before the store's lock.
type gate struct {
	sync.RWMutex
	users int // guarded by the lock of the gates
}

// read calls find under the read lock, and then collect, while the objects that were
// found cannot change. If they are many and of one cluster, only its writers wait. So
// what find returns for a cluster must share no map with another.
func (s *Store[T]) read(scope Scope, find func(Scope) []map[string]T, collect func(parts []map[string]T, size int)) {
	s.mu.RLock()
	if parts := find(scope); !scope.inCluster || sizeOf(parts) <= fewObjects {
		defer s.mu.RUnlock()
		collect(parts, sizeOf(parts))
		return
	}
	s.mu.RUnlock()

	g := s.gates.join(scope.cluster, true)
	defer s.gates.leave(scope.cluster, g)
	g.RLock()
	defer g.RUnlock()
	s.mu.RLock() // This waits for a writer that found no gate.
	parts := find(scope)
	size := sizeOf(parts)
	s.mu.RUnlock()
	collect(parts, size)
}

func sizeOf[T any](parts []map[string]T) (size int) {
	for _, part := range parts {
		size += len(part)
	}
	return size
}

// write calls do under the store's lock, once no read of the cluster is under way.
func (s *Store[T]) write(cluster string, do func()) {
	s.mu.Lock()
	if g := s.gates.join(cluster, false); g != nil {
		s.mu.Unlock()
		defer s.gates.leave(cluster, g)
		g.Lock()
		defer g.Unlock()
		s.mu.Lock()
	}
	defer s.mu.Unlock()
	do()
}

// gates has those that are in use, by cluster.
type gates struct {
	mu    sync.Mutex
	inUse map[string]*gate
}

// join returns nil if the cluster has no gate and none is to be created.
func (all *gates) join(cluster string, create bool) *gate {
	all.mu.Lock()
	defer all.mu.Unlock()
	g := all.inUse[cluster]
	if g == nil {
		if !create {
			return nil
		}
		if g = new(gate); all.inUse == nil {
			all.inUse = map[string]*gate{}
		}
		all.inUse[cluster] = g
	}
	g.users++
	return g
}

func (all *gates) leave(cluster string, g *gate) {
	all.mu.Lock()
	defer all.mu.Unlock()
	g.users--
	if g.users == 0 {
		delete(all.inUse, cluster)
	}
}
