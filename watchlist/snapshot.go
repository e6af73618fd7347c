package watchlist

import (
	"time"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
)

// attempts is what the steps that take a snapshot know from the attempts before.
type attempts struct {
	// failures counts those of this step in a row.
	failures int
	// excused is how many more 404s are put down to replicas behind one address that
	// disagree, because a probe has just found the resource served. Going back to
	// the probe could meet one replica there and the other here, for good.
	excused int
	// polling says that watches keep failing, so this snapshot stands in for them.
	polling bool
	// pollsFail says that lists of one item have long been getting a 404. That then shows
	// nothing, and a LIST asks for no pages.
	pollsFail bool
	// fallback is the position that was given up, if it has not expired. Should no way
	// to a snapshot work, watching from there is still worth another try, also after a
	// 404: only the watch's own says that the position is of no use.
	fallback position
	// unchecked is that of the watch that was given up.
	unchecked int
}

// doubts404 reports whether a 404 may be for one kind of request alone.
func (a attempts) doubts404() bool { return a.pollsFail || a.fallback.resume != "" }

var justServed = attempts{excused: 2}

// startOver returns the first step towards a new snapshot.
func (m *machine[T]) startOver(a attempts) step {
	if m.client.prefersList(m.resource) {
		return listing{attempts: a}
	}
	return streaming{attempts: a}
}

// snapshot sends one attempt's objects to the consumer.
type snapshot[T Object] struct {
	m *machine[T]
	// open says that it has begun and not ended. Beginning is put off until there is
	// something to show, so that an endpoint that fails or is silent begins none.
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
	s.open, m.holding, m.watchListHung = false, true, false
	if m.patience.Answered(waited); !m.unproven {
		m.retry, m.unproven = m.limits.backoff(), true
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
