package replicas

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/internal/share"
)

// allSharers is the holder of the group's [lock] while replicas divide the workspaces.
var allSharers = process{Name: share.AllReplicas}

// sharedLock keeps a single leader from working at the same time as sharers. A leader may lack the permission to see the
// sharers' own Leases, so together they also hold the leader's Lease. One renewal counts for all of them. It is safe for
// concurrent use.
type sharedLock struct {
	lock   lock // only for run
	wanted atomic.Bool
	wake   wakeup.Signal
	last   atomic.Pointer[lockState]
}

type lockState struct {
	heldUntil time.Time
	// leader is the name of another kind of holder, whose Lease has not expired. whyHeld is set with it.
	leader  string
	whyHeld *trouble.Error
	err     *trouble.Error
}

func (s *sharedLock) init(m *member) {
	// This Lease lasts longer than the sharers' own, because a replica learns only by polling that another has renewed it.
	s.lock, s.wake = lock{client: m.client, name: m.group, holder: allSharers, duration: 2 * m.client.duration}, wakeup.NewSignal()
	s.last.Store(new(lockState))
}

func (s *sharedLock) state() lockState { return *s.last.Load() }

func (s *sharedLock) setWanted(wanted bool) {
	if s.wanted.Swap(wanted) != wanted {
		s.wake.Send()
	}
}

// run returns when ctx ends.
func (s *sharedLock) run(ctx context.Context, host share.Host) {
	ticker := time.NewTicker(s.lock.client.period)
	defer ticker.Stop()
	for ctx.Err() == nil {
		err := s.renew(host.Backlog)
		if err == errChanged {
			_, err = s.lock.read()
		}
		state := &lockState{heldUntil: s.lock.heldUntil, err: cmp.Or(err, s.lock.whyUnusable())}
		if name := holderOf(s.lock.lease).Name; name != "" && !s.lock.isHeld() && !s.lock.isFree() && state.err == nil {
			state.leader = name
			state.whyHeld = foreign(s.lock.lease, "is not free: its holder is %q", state.leader)
		}
		s.last.Store(state)
		host.Changed.Send()
		select {
		case <-ticker.C:
		case <-s.wake:
		case <-ctx.Done():
		}
	}
}

// renew writes unless another sharer has just done so.
func (s *sharedLock) renew(backlog *share.Backlog) *trouble.Error {
	l, wanted := &s.lock, s.wanted.Load()
	if !l.wroteLast || !wanted {
		changed, err := l.read()
		if changed && l.lease != nil {
			r, _ := readReport(l.lease, share.ReportAnnotation) // There is one only from a leader, or from leaveNews.
			backlog.Hear(r.News)
		}
		left := time.Until(l.heldUntil)
		if isRenewed := changed && left > 0 || left > l.duration/2; err != nil || isRenewed {
			return err
		}
	}
	if !wanted || !l.isHeld() && !l.isFree() {
		return nil
	}
	return l.hold(func(next *lease) { delete(next.Annotations, share.ReportAnnotation) })
}

// leaveNews writes the unfinished deletes of the last sharer into the group's Lease, where the next replica of either kind
// finds them. Call it after run has returned.
func (s *sharedLock) leaveNews(m *member) {
	m.host.Backlog.TellAll()
	for range 5 {
		r, told := m.nextReport()
		if len(r.Unfinished) == 0 {
			return
		}
		if _, err := s.lock.read(); err != nil || !s.lock.isHeld() || s.lock.hold(func(l *lease) { r.writeTo(l, share.ReportAnnotation) }) != nil || !r.IsPartial {
			return
		}
		told()
		time.Sleep(2 * m.client.tick)
	}
}
