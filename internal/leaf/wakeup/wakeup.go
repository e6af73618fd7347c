// Package wakeup wakes only those who wait for what has changed.
package wakeup

import "sync"

// Signal tells one goroutine to look again. Wake-ups that come before it looks merge.
type Signal chan struct{}

// NewSignal returns a signal that has not been sent.
func NewSignal() Signal { return make(Signal, 1) }

// Send does not block.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Set has signals by the keys that they wait for. Its zero value is ready, and it
// is safe for concurrent use under any lock.
type Set struct {
	mu    sync.Mutex
	byKey map[string]map[Signal]struct{}
}

// Add sends a signal at each Wake of a key and each WakeAll, until remove is called.
func (s *Set) Add(key string, signal Signal) (remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byKey == nil {
		s.byKey = map[string]map[Signal]struct{}{}
	}
	if s.byKey[key] == nil {
		s.byKey[key] = map[Signal]struct{}{}
	}
	s.byKey[key][signal] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if delete(s.byKey[key], signal); len(s.byKey[key]) == 0 {
			if delete(s.byKey, key); len(s.byKey) == 0 {
				s.byKey = nil
			}
		}
	}
}

// Wake sends the signals that wait for a key.
func (s *Set) Wake(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for signal := range s.byKey[key] {
		signal.Send()
	}
}

// WakeAll sends every signal.
func (s *Set) WakeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, signals := range s.byKey {
		for signal := range signals {
			signal.Send()
		}
	}
}
