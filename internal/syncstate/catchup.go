package syncstate

import (
	"time"

	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/watchlist"
)

const (
	// eventWait is how long a stream gets to pass a version by its own events.
	eventWait = 100 * time.Millisecond
	// bookmarkWait is how long it gets after asking for a bookmark.
	bookmarkWait = 4 * time.Second
	// bookmarkTries is how many such waits may pass with no progress at all before
	// a snapshot is taken. Some servers send no bookmarks.
	bookmarkTries = 3
)

// catchUp proves that a stream has delivered all that happened on its shard before
// some point. A stream that looks healthy can still be behind, by any amount.
type catchUp struct {
	// caughtUp is the latest such point that has been proved, and wanted the latest
	// that someone needs.
	caughtUp, wanted directory.Tick
	proving          bool
	// versionErr is why the shard's present version cannot be had, or nil, and failingSince when that began.
	versionErr   error
	failingSince time.Time
	// lastSnapshot is when the last snapshot ended, or zero, and snapshotVersion its version.
	lastSnapshot    directory.Tick
	snapshotVersion string
}

// hasCaughtUp reports whether the stream has delivered all that happened before a
// tick. If that is not known, it starts to find out. It needs the tracker's lock.
func (p *Progress) hasCaughtUp(tick directory.Tick) bool {
	if tick == 0 || p.caughtUp > tick {
		return true
	}
	if tick > p.wanted {
		p.wanted = tick
		p.changed.Send()
	}
	// Until the reader ends, the group of goroutines cannot have been waited for.
	if !p.proving && p.status.State != watchlist.Stopped {
		p.proving = true
		p.tracker.shared.Running.Go(p.prove)
	}
	return false
}

func (p *Progress) caughtUpAt(tick directory.Tick) {
	if tick <= p.caughtUp {
		return
	}
	p.caughtUp = tick
	p.tracker.updateSynced(p)
	p.tracker.notifyCatchUp(p.Shard)
}

// caughtUpBySnapshot is the only proof for a shard that is listed and cannot be watched.
// A snapshot was asked for after the one before it ended, so it has all from before then.
func (p *Progress) caughtUpBySnapshot() {
	p.caughtUpAt(p.lastSnapshot)
	p.lastSnapshot, p.snapshotVersion = p.tracker.shared.Directory.Now(), p.status.Version
}

func (p *Progress) prove() {
	t := p.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	defer func() { p.proving, p.versionErr = false, nil }()
	needless := func() bool { return p.caughtUp > p.wanted }
	for p.await(nil, func() bool { return needless() || p.status.State == watchlist.Synced }) && !needless() {
		began := t.shared.Directory.Now()
		if p.reachPresent() {
			p.caughtUpAt(began)
		}
	}
}

// reachPresent asks for the shard's present version, and waits for the stream to
// get there. It reports false if it has to be tried again.
func (p *Progress) reachPresent() bool {
	t := p.tracker
	stream, before, snapshots := p.stream, p.status.Version, p.status.Snapshots
	t.mu.Unlock()
	present, err := stream.Version(t.ctx)
	t.mu.Lock()
	if p.versionErr == nil {
		p.failingSince = time.Now()
	}
	if p.versionErr = err; err != nil {
		// Nobody may be waiting any more, so the pause grows with the trouble's length, until someone new is.
		pause, wanted := min(time.Since(p.failingSince)/10, time.Minute), p.wanted
		p.await(time.After(bookmarkWait), func() bool { return false })
		p.await(time.After(pause-bookmarkWait), func() bool { return p.wanted != wanted })
		return false
	}

	// After a new snapshot, versions may start anywhere.
	over := func() bool { return p.status.Snapshots != snapshots || p.reached(present) }
	// A shard that is behind its own stream was restored, and the watch is deaf.
	if directory.AtLeast(present, before) {
		p.await(time.After(eventWait), over)
		for idle := 0; !over() && idle < bookmarkTries && p.status.State == watchlist.Synced; idle++ {
			last := p.status.Version
			stream.RequestBookmark(present)
			if p.await(time.After(bookmarkWait), over); p.status.Version != last {
				idle = -1
			}
		}
		if over() {
			return p.reached(present)
		}
	}
	if p.status.State != watchlist.Synced || p.stream != stream || p.status.Snapshots != snapshots {
		return false
	}
	stream.Refresh()
	return p.await(nil, func() bool { return p.status.Snapshots != snapshots || p.caughtUp > p.wanted }) && p.status.Snapshots != snapshots
}

// await waits until a condition holds, and gives up the tracker's lock meanwhile.
// It reports false if the timeout comes or the stream stops first.
func (p *Progress) await(timeout <-chan time.Time, holds func() bool) bool {
	t := p.tracker
	for waiting := true; p.status.State != watchlist.Stopped; {
		if holds() {
			return true
		}
		if !waiting {
			break
		}
		t.mu.Unlock()
		select {
		case <-p.changed:
		case <-timeout:
			waiting = false
		}
		t.mu.Lock()
	}
	return false
}
