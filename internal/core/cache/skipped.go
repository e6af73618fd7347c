package cache

import (
	"sync/atomic"

	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/watchlist"
)

// skipped has the objects whose present state does not decode. The cache's store may still have an
// earlier one. Reads take no lock while it is empty.
type skipped[T watchlist.Object] struct {
	count   atomic.Int64
	entries store.Store[*Entry[T]]
}

// add and remove need the workspace's lock.
func (s *skipped[T]) add(e *Entry[T]) {
	if !s.entries.Put(e) {
		s.count.Add(1)
	}
}

func (s *skipped[T]) remove(key string) {
	if s.count.Load() > 0 && s.entries.Delete(key) != nil {
		s.count.Add(-1)
	}
}

func (s *skipped[T]) why(key string) *trouble.Error {
	if s.count.Load() > 0 {
		if e, found := s.entries.Get(keys.Split(key)); found {
			return &trouble.Error{Reason: trouble.Undecodable, Err: e.failure}
		}
	}
	return nil
}

func (s *skipped[T]) in(scope store.Scope) []*Entry[T] {
	if s.count.Load() == 0 {
		return nil
	}
	return s.entries.List(scope)
}
