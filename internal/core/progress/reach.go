package progress

import (
	"container/heap"
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/watchlist"
)

// This file brings a stream to a version. A shard's version also grows with the changes of other
// resources, so a quiet stream gets there only by a bookmark.

const (
	// eventWait is how long a stream gets to pass a version by its own events.
	eventWait = 100 * time.Millisecond
	// bookmarkWait is how long it gets after asking for a bookmark.
	bookmarkWait = 4 * time.Second
	// bookmarkTries is how many such waits may pass with no progress at all before
	// a snapshot is taken. Some servers send no bookmarks.
	bookmarkTries = 3
	// pollPause is the least time between two early polls of a resource that is not served.
	pollPause = time.Second
)

// reaching is the part of a [Progress] that knows who waits for it.
type reaching struct {
	waits   waitHeap
	waiting sets.Set[wait]
	// newWaits counts all that there have been, and snapshots all that the stream has delivered.
	newWaits, snapshots uint64
	chasing             bool
	changed             wakeup.Signal // for the goroutine of chase
	// pollEarly says that the next poll is to find out again whether the shard is empty.
	pollEarly bool
}

type wait struct {
	name    string
	version shardset.Version
}

type waitHeap []wait

func (h waitHeap) Len() int           { return len(h) }
func (h waitHeap) Less(a, b int) bool { return h[a].version < h[b].version }
func (h waitHeap) Swap(a, b int)      { h[a], h[b] = h[b], h[a] }
func (h *waitHeap) Push(w any)        { *h = append(*h, w.(wait)) }

func (h *waitHeap) Pop() (last any) {
	last, *h = (*h)[len(*h)-1], (*h)[:len(*h)-1]
	return last
}

// Reach reports whether the stream has reached a version. If not, it starts to bring the stream there. It then calls
// [Hooks.OnReach] with the name when the version is reached, or after any snapshot. It does not block.
func (p *Progress) Reach(version shardset.Version, name string) (reached bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	w := wait{name, version}
	if reached = p.At() >= version; reached || p.waiting.Has(w) || p.status.State == watchlist.Stopped {
		return reached
	}
	if p.waiting == nil {
		p.waiting = sets.New[wait]()
	}
	p.waiting.Insert(w)
	heap.Push(&p.waits, w)
	p.newWaits++
	p.changed.Send()
	// The stream has not stopped, so the factory's wait for its goroutines cannot have ended. It is safe to add one.
	if !p.chasing {
		p.chasing = true
		p.tracker.shared.Running.Go(p.chase)
	}
	return false
}

// takeWaits needs the lock. It returns those that the stream has reached, or all.
func (p *Progress) takeWaits(all bool) (due []wait) {
	if len(p.waits) == 0 {
		return nil
	}
	for len(p.waits) > 0 && (all || p.waits[0].version <= p.At()) {
		w := heap.Pop(&p.waits).(wait)
		p.waiting.Delete(w)
		due = append(due, w)
	}
	if len(p.waits) == 0 {
		p.waits, p.waiting = nil, nil
	}
	p.changed.Send()
	return due
}

func (p *Progress) tell(due []wait) {
	for _, w := range due {
		p.tracker.hooks.OnReach(p, w.name)
	}
}

// Present reads the shard's present version.
func (p *Progress) Present(ctx context.Context) (shardset.Version, error) {
	p.mu.Lock()
	stream := p.stream
	p.mu.Unlock()
	if stream == nil {
		return 0, errors.New("its watch has not begun")
	}
	return p.ReadVersion(func() (shardset.Version, error) { return stream.link.Version(ctx, stream.resource) })
}

// ReadVersion calls read, which returns the shard's current version. If that is below a version that a stream has already
// delivered, ReadVersion reports a restore and fails. A checked shard has one version for all its streams.
func (p *Progress) ReadVersion(read func() (shardset.Version, error)) (shardset.Version, error) {
	before := p.At()
	if p.Shard.Checked() {
		before = max(before, p.tracker.shared.Highest(p.Shard))
	}
	present, err := read()
	if err == nil && present < before {
		p.Rewind(present)
		p.tracker.shared.OnRestore(p.Shard, present)
		return 0, errRestored
	}
	return present, err
}

// chase runs for as long as anyone waits. It and the methods that it calls hold the lock, except
// while they wait.
func (p *Progress) chase() {
	p.mu.Lock()
	defer p.mu.Unlock()
	var polledFor uint64
	done := func() bool { return len(p.waits) == 0 }
	canPoll := func() bool { return p.stream != nil && p.Standing().Finding != nil && polledFor != p.newWaits }
	for failingSince := time.Now(); p.await(nil, func() bool { return done() || canPoll() || p.canAskForBookmark() }) && !done(); {
		if canPoll() {
			polledFor = p.newWaits
			p.poll()
		} else if p.await(time.After(eventWait), done) {
			break
		} else if err := p.reachPresent(); err == nil {
			failingSince = time.Now()
		} else {
			// The version may not be needed any more, so the pause grows until there is a new waiter.
			pause, before := min(time.Since(failingSince)/10, time.Minute), p.newWaits
			p.await(time.After(bookmarkWait), done)
			p.await(time.After(pause-bookmarkWait), func() bool { return done() || p.newWaits != before })
		}
	}
	p.chasing = false
	p.setReachErr(nil)
}

// canAskForBookmark is false during a catch-up too, because the request would close the watch.
func (p *Progress) canAskForBookmark() bool {
	return p.status.State == watchlist.Synced && !p.Standing().Behind
}

// poll makes a stream that is not served try again now. A shard begins to serve with a binding,
// which is also what makes someone wait for it.
func (p *Progress) poll() {
	retries := p.status.Retries
	p.pollEarly = true
	p.stream.Refresh()
	p.await(nil, func() bool { return p.status.Retries != retries || p.status.State != watchlist.Unserved })
	p.await(time.After(pollPause), func() bool { return p.status.State != watchlist.Unserved })
}

var errRestored = errors.New("the shard's version has gone back, as after a restore from a backup")

// reachPresent asks for a bookmark. The server sends one only up to a version that it has been
// asked to list.
func (p *Progress) reachPresent() error {
	if p.stream == nil || len(p.waits) == 0 {
		return nil
	}
	stream, lowest, snapshots := p.stream, p.waits[0].version, p.snapshots
	var present shardset.Version
	var err error
	p.unlocked(func() { present, err = p.Present(p.tracker.ctx) })
	p.setReachErr(err)
	if err != nil {
		return err
	}
	if present < lowest {
		due := p.takeWaits(true)
		p.unlocked(func() {
			p.tracker.shared.OnRestore(p.Shard, present)
			p.tell(due)
		})
		return errRestored
	}

	over := func() bool {
		return len(p.waits) == 0 || p.At() >= present || p.snapshots != snapshots || !p.canAskForBookmark()
	}
	for idle := 0; !over(); idle++ {
		if idle == bookmarkTries {
			stream.Refresh()
			p.await(nil, over)
			break
		}
		before := p.At()
		stream.RequestBookmark(present.String())
		p.await(time.After(bookmarkWait), over)
		if p.At() != before {
			idle = -1
		}
	}
	return nil
}

func (p *Progress) setReachErr(err error) {
	if (err == nil) != (p.Standing().ReachErr == nil) {
		p.edit(func(s *Standing) { s.ReachErr = err })
		p.unlocked(p.announce)
	}
}

func (p *Progress) unlocked(do func()) {
	p.mu.Unlock()
	defer p.mu.Lock()
	do()
}

// await reports false if the timeout comes or the stream stops before a condition holds.
func (p *Progress) await(timeout <-chan time.Time, holds func() bool) bool {
	for waiting := true; p.status.State != watchlist.Stopped; {
		if holds() {
			return true
		}
		if !waiting {
			break
		}
		p.unlocked(func() {
			select {
			case <-p.changed:
			case <-timeout:
				waiting = false
			}
		})
	}
	return false
}
