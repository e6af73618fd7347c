package watchlist

import (
	"context"
	"sync"
	"time"
)

const (
	// snapshotsAtOnce bounds the work that one client asks of a server, which is at
	// its greatest when the server has just restarted.
	snapshotsAtOnce = 8
	// quietSnapshot is how long a snapshot keeps its slot after the server has
	// responded, while no data comes.
	quietSnapshot = 500 * time.Millisecond
	// longestSlot is how long it keeps its slot at most.
	longestSlot = 2 * time.Minute
)

// slots has an element for each snapshot that is being taken.
type slots chan struct{}

// slot is the right to take a snapshot. A snapshot that makes no progress, or takes very long, loses its slot
// and continues without it. So a resource that hangs, or a slow consumer, does not delay other streams for long.
// The methods of a nil slot do nothing.
type slot struct {
	stall           time.Duration
	timer, deadline *time.Timer
	release         func()
}

// take waits for a slot. stall is how long it is kept with no response, or no read.
func (s slots) take(ctx context.Context, stall time.Duration) (*slot, error) {
	select {
	case s <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	release := sync.OnceFunc(func() { <-s })
	return &slot{stall, time.AfterFunc(stall, release), time.AfterFunc(longestSlot, release), release}, nil
}

func (s *slot) beforeRead() {
	if s != nil {
		s.timer.Reset(quietSnapshot)
	}
}

func (s *slot) afterRead() {
	if s != nil {
		s.timer.Reset(s.stall)
	}
}

func (s *slot) giveBack() {
	if s != nil {
		s.timer.Stop()
		s.deadline.Stop()
		s.release()
	}
}
