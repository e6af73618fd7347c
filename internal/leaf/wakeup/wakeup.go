// Package wakeup wakes only those who wait for what has changed.
package wakeup

import (
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
)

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

// IsClosed is for a channel on which nothing is sent.
func IsClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Set has signals by the keys that they wait for. Its zero value is ready, and it
// is safe for concurrent use under any lock.
type Set struct {
	mu    sync.Mutex
	byKey shrink.Map[string, sets.Set[Signal]]
}

// Add sends a signal at each Wake of a key and each WakeAll, until remove is called.
func (s *Set) Add(key string, signal Signal) (remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byKey.M[key] == nil {
		s.byKey.Put(key, sets.New[Signal]())
	}
	s.byKey.M[key].Insert(signal)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.byKey.M[key].Delete(signal).Len() == 0 {
			s.byKey.Delete(key)
		}
	}
}

// Wake sends the signals that wait for a key.
func (s *Set) Wake(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for signal := range s.byKey.M[key] {
		signal.Send()
	}
}

// WakeAll sends every signal.
func (s *Set) WakeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, signals := range s.byKey.M {
		for signal := range signals {
			signal.Send()
		}
	}
}
