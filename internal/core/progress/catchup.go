package progress

import (
	"context"
	"errors"
	"time"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
)

// This file tells when a watch that has resumed after a failure has delivered the changes that it missed.

const (
	// quietTime is the silence that shows the end of those changes, as a server sends them with no pause.
	quietTime = time.Second
	// longestCatchUp is the time after which any delay that is left counts as the watch's usual one.
	longestCatchUp = time.Minute
)

var errBehind = errors.New("it is delivering the changes that it missed while it failed")

// catchUp takes a watch that has just opened, and ends [Standing.Behind] once that has caught up. Call stop when it closes.
func (p *Progress) catchUp(ctx context.Context) (stop func()) {
	if !p.Standing().Behind {
		return func() {}
	}
	ctx, stop = context.WithCancel(ctx)
	p.tracker.shared.Running.Go(func() {
		p.awaitMissed(ctx)
		p.mu.Lock()
		defer p.mu.Unlock()
		if ctx.Err() == nil {
			p.edit(func(s *Standing) { s.Behind = false })
			p.unlocked(p.announce)
		}
	})
	return stop
}

// awaitMissed returns once the stream is quiet, or has passed a version that the shard had after the call began.
func (p *Progress) awaitMissed(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, longestCatchUp)
	defer cancel()
	for present := shardset.Version(0); present == 0 || p.At() < present; {
		before := p.Status().LastProgress
		select {
		case <-time.After(quietTime):
		case <-ctx.Done():
			return
		}
		if p.Status().LastProgress.Equal(before) {
			return
		}
		if present == 0 {
			present, _ = p.Present(ctx) // It stays zero after a failure.
		}
	}
}
