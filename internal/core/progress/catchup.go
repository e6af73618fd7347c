package progress

import (
	"errors"
	"time"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
)

// This file tells when a watch that has resumed after a failure has delivered the changes that it missed.

const (
	// quietTime is the silence that shows the end of those changes, as a server sends them with no pause.
	quietTime = time.Second
	// versionTries is how often the shard's version is requested for a watch that is never quiet. If all fail, the watch has
	// worked for a minute, and any delay that is left counts as its usual one.
	versionTries = 60
)

var errBehind = errors.New("it is delivering the changes that it missed while it failed")

// catchUp runs beside a resumed watch, and ends [Standing.Behind] once that watch is quiet, or has passed a version that the shard
// had after it resumed. resumed is the status at that time.
func (p *Progress) catchUp(resumed ShardStatus) {
	// The watch may fail again. Its successor then catches up by itself.
	isSameWatch := func(now ShardStatus) bool { return now.Retries == resumed.Retries && now.State == resumed.State }
	var present shardset.Version
	for last, tries := resumed, 0; tries < versionTries; {
		select {
		case <-time.After(quietTime):
		case <-p.tracker.ctx.Done():
			return
		}
		p.mu.Lock()
		now := p.status
		p.mu.Unlock()
		if !isSameWatch(now) || now.LastProgress.Equal(last.LastProgress) {
			break
		}
		last = now
		if present == 0 {
			present, _ = p.Present(p.tracker.ctx) // It is zero after a failure.
			tries++
		}
		if present != 0 && p.At() >= present {
			break
		}
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if isSameWatch(p.status) {
		p.edit(func(s *Standing) { s.Behind = false })
		p.unlocked(p.announce)
	}
}
