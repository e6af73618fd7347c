package progress

import (
	"time"

	"github.com/shardwatch/shardwatch/watchlist"
)

// This file tells when a stream is current again after an outage. A resumed watch is Synced as soon as it is open, but
// has yet to deliver all that it has missed. So its [Standing] is Syncing until it has reached the shard's present version.
// All methods here need the lock.

// usualDelay is the longest outage that needs no such proof. Any watch can be that late, and proxies cut connections often.
const usualDelay = time.Second

// isBehind reports whether the stream works, but may still lack changes from an outage.
func (p *Progress) isBehind() bool {
	return !p.outageBegan.IsZero() && p.status.State == watchlist.Synced
}

// noteOutage follows a change of the status.
func (p *Progress) noteOutage() {
	switch {
	case p.status.Err != nil && p.outageBegan.IsZero():
		p.outageBegan = time.Now()
	case p.isBehind() && time.Since(p.outageBegan) <= usualDelay:
		p.outageBegan = time.Time{}
	case p.isBehind():
		p.startChase()
	}
}

// caughtUp ends an outage. The caller must then call announce, without the lock.
func (p *Progress) caughtUp() {
	p.outageBegan = time.Time{}
	p.edit(func(s *Standing) { s.State = p.standingState() })
}

func (p *Progress) standingState() watchlist.State {
	if p.isBehind() {
		return watchlist.Syncing
	}
	return p.status.State
}
