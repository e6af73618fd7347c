package progress

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardwatch/shardwatch/watchlist"
)

// This file tells when a watch that has resumed after a failure has delivered the changes that it missed.

const (
	// quietTime is the silence that shows the end of those changes, as a server sends them with no pause.
	quietTime = time.Second
	// longestCatchUp is the time after which any delay that is left counts as the watch's usual one.
	longestCatchUp = time.Minute
)

var errBehind = errors.New("it is delivering the changes that it missed while it failed")

// restartCatchUp needs the lock, and follows each change of state. It ends [Standing.Behind] once the stream has caught up,
// unless the state changes again before that.
func (p *Progress) restartCatchUp() {
	if p.stopCatchUp != nil {
		p.stopCatchUp()
	}
	if s := p.Standing(); s.State != watchlist.Synced || !s.Behind {
		return
	}
	ctx, stop := context.WithCancel(p.tracker.ctx)
	p.stopCatchUp = stop
	p.tracker.shared.Running.Go(func() {
		p.awaitMissed(ctx)
		p.mu.Lock()
		defer p.mu.Unlock()
		if ctx.Err() == nil {
			p.edit(func(s *Standing) { s.Behind = false })
			p.unlocked(p.announce)
		}
	})
}

// awaitMissed returns once the stream is quiet, or has passed a version that the shard had after the call began.
func (p *Progress) awaitMissed(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, longestCatchUp)
	defer cancel()
	var present atomic.Uint64
	present.Store(math.MaxUint64)
	// The request may hang, so it runs beside the wait for silence.
	startReading := sync.OnceFunc(func() {
		p.tracker.shared.Running.Go(func() {
			if version, err := p.Present(ctx); err == nil {
				if present.Store(uint64(version)); p.At() >= version {
					cancel()
				}
			}
		})
	})
	for p.staysBusy(ctx) && uint64(p.At()) < present.Load() {
		startReading()
	}
}

// staysBusy waits for quietTime, and reports whether the stream has delivered anything meanwhile. It reports false if ctx ends.
func (p *Progress) staysBusy(ctx context.Context) bool {
	before := p.lastProgress()
	select {
	case <-time.After(quietTime):
		return p.lastProgress().After(before)
	case <-ctx.Done():
		return false
	}
}

func (p *Progress) lastProgress() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.status.LastProgress
}
