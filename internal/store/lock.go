package store

import "sync"

// fewObjects is the most that a read of one cluster copies while all writers wait.
const fewObjects = 4096

// gate makes one cluster's writers wait for a long read of it. It exists only while
// it is in use, and is taken before the store's lock.
type gate struct {
	sync.RWMutex
	users int // guarded by the store's lock
}

// read calls find under the read lock, and then collect, while the objects that were
// found cannot change. If they are many and of one cluster, only its writers wait. So
// what find returns for a cluster must share no map with another.
func read[T, Found any](s *Store[T], scope Scope, find func() (_ Found, size int), collect func(_ Found, size int)) {
	s.mu.RLock()
	if found, size := find(); !scope.inCluster || size <= fewObjects {
		defer s.mu.RUnlock()
		collect(found, size)
		return
	}
	s.mu.RUnlock()

	g := s.openGate(scope.cluster)
	g.RLock()
	defer func() {
		g.RUnlock()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.leave(scope.cluster, g)
	}()
	s.mu.RLock()
	found, size := find()
	s.mu.RUnlock()
	collect(found, size)
}

// write calls do under the store's lock, once no read of the cluster is under way.
func (s *Store[T]) write(cluster string, do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g := s.gates[cluster]; g != nil {
		g.users++
		s.mu.Unlock()
		g.Lock()
		s.mu.Lock()
		defer s.leave(cluster, g)
		defer g.Unlock()
	}
	do()
}

func (s *Store[T]) openGate(cluster string) *gate {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gates == nil {
		s.gates = map[string]*gate{}
	}
	if s.gates[cluster] == nil {
		s.gates[cluster] = new(gate)
	}
	s.gates[cluster].users++
	return s.gates[cluster]
}

// leave needs the store's lock.
func (s *Store[T]) leave(cluster string, g *gate) {
	if g.users--; g.users == 0 {
		delete(s.gates, cluster)
	}
}
