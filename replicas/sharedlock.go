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
			_, err = s.read(host.Backlog)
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
		changed, err := s.read(backlog)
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

// read is [lock.read], and hears the report that a leader or leaveNews has left.
func (s *sharedLock) read(backlog *share.Backlog) (changed bool, err *trouble.Error) {
	before := s.lock.lease
	changed, err = s.lock.read()
	if now := s.lock.lease; now != nil && (before == nil || now.ResourceVersion != before.ResourceVersion) {
		r, _ := readReport(now, share.ReportAnnotation)
		backlog.Hear(r.News)
	}
	return changed, err
}

// leaveNews adds a sharer's unfinished deletes to those in the group's Lease, where the next replica of either kind finds them.
// Every sharer does so, as it cannot know whether it is the last. Call it after run has returned.
func (s *sharedLock) leaveNews(m *member) {
	backlog := m.host.Backlog
	// Leases that fail get the time which [member.loop] did not use, and at least a third of a Lease's duration.
	patience := max(m.client.duration-time.Since(m.leavingSince), m.client.duration/3)
	for began := time.Now(); !backlog.IsEmpty() && time.Since(began) < patience; {
		_, err := s.read(backlog)
		if err == nil && !s.lock.isHeld() {
			return
		}
		r, told := m.nextReport()
		if err == nil {
			err = s.lock.hold(func(l *lease) { r.writeTo(l, share.ReportAnnotation) })
		}
		if err == nil {
			if told(); !backlog.HasTasksToPassOn() {
				return
			}
		}
		if err != errChanged { // Of the sharers that stop together, one wins each round.
			time.Sleep(2 * m.client.tick)
		}
	}
}
