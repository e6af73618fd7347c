package watchlist

import (
	"time"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
)

// snapshot sends one attempt's objects to the consumer.
type snapshot[T Object] struct {
	m *machine[T]
	// open says that it has begun and not ended. It begins only with its first object or its end, so
	// an endpoint that fails or is silent causes no SnapshotBegin.
	open bool
}

func (s *snapshot[T]) begin() {
	if !s.open {
		s.open = true
		s.m.emit(Event[T]{Type: SnapshotBegin})
	}
}

func (s *snapshot[T]) add(frame *wire.Frame[T]) {
	s.begin()
	s.m.deliver(frame, frame.Key(), Checkpoint{})
}

// end takes the longest time for which the server kept the snapshot waiting.
func (s *snapshot[T]) end(version string, waited time.Duration) position {
	s.begin()
	m, at := s.m, positionAt(version)
	s.open, m.consumerHasSnapshot, m.watchListTimedOut = false, true, false
	m.timeout.Answered(waited)
	if !m.noWatchSinceSnapshot {
		m.retry, m.noWatchSinceSnapshot = m.limits.backoff(), true
	}
	m.emit(Event[T]{Type: SnapshotEnd, Version: version, Checkpoint: m.checkpoint(at)})
	return at
}

func (s *snapshot[T]) abort() {
	if s.open {
		s.open = false
		s.m.emit(Event[T]{Type: SnapshotAbort})
	}
}
