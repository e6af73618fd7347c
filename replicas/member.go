package replicas

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/share"
)

// drainPatience is how long a handover waits for running work. One reconcile that hangs must not block the other keys, so the
// owner then resumes work for the same time before it tries again.
const drainPatience = time.Minute

var errLeaving = fmt.Errorf("the workspace is %w by this replica any more: it is stopping", trouble.ErrNotOwned)

// member is what both kinds of replica have in common. One goroutine makes all its decisions, and uses the fields below status.
type member struct {
	client   *client
	group    string
	self     process
	epoch    time.Time
	attached atomic.Bool
	status   atomic.Pointer[share.Status]

	host share.Host
	log  klog.Logger
	standing
	// number is that of the last report, and written is what that said.
	number    time.Duration
	written   standing
	writtenAt time.Time
	// Each is the time since when that condition has held, or zero while it does not hold.
	steadySince, outrankedSince, drainingSince, leavingSince time.Time
	// putOff has the slots whose handover waits until putOffUntil.
	putOff      share.Slots
	putOffUntil time.Time
	// logged is the reason of the error that has been logged.
	logged trouble.Reason
}

func newMember(c *client, group, name string) *member {
	m := &member{client: c, group: group, self: process{name, strings.ToLower(rand.Text()[:10])}, epoch: time.Now()}
	m.status.Store(m.statusWithout(handover("this replica is not running")))
	return m
}

func (m *member) Attach() error {
	if m.attached.Swap(true) {
		return errors.New("the group of replicas already belongs to a factory: make one for each, with a name of its own")
	}
	return nil
}

func (m *member) Status() *share.Status { return m.status.Load() }

// statusWithout is the status of a replica that knows no owners.
func (m *member) statusWithout(why *trouble.Error) *share.Status {
	status := &share.Status{Identity: m.self.Name, Outside: why}
	for slot := range status.Slots {
		status.Slots[slot].Why = why
	}
	return status
}

// loop calls step after each change and each tick. Once ctx has ended, it goes on until step says that
// the replica has left, or for as long as a Lease lasts.
func (m *member) loop(ctx context.Context, step func() (hasLeft bool)) {
	ticker, ended := time.NewTicker(m.client.tick), ctx.Done()
	defer ticker.Stop()
	for !step() && (!m.isLeaving() || time.Since(m.leavingSince) < m.client.duration) {
		select {
		case <-m.host.Changed:
		case <-ticker.C:
		case <-ended:
			ended, m.leavingSince = nil, time.Now()
			m.host.Gate.Interrupt(errLeaving)
			m.host.Backlog.Leave()
		}
	}
	m.host.Gate.Extend(time.Time{})
	m.status.Store(m.statusWithout(handover("this replica has stopped")))
}

func (m *member) logTasksLeftBehind() {
	if m.host.Backlog.HasTasksToPassOn() {
		m.log.Error(nil, "This replica stops before it has passed on all its unfinished deletes; those that no other replica knows are lost")
	}
}

func (m *member) isLeaving() bool { return !m.leavingSince.IsZero() }

// since keeps the time from which a condition has held, and returns for how long it has.
func since(began *time.Time, holds bool) time.Duration {
	if !holds {
		*began = time.Time{}
		return 0
	}
	if began.IsZero() {
		*began = time.Now()
	}
	return time.Since(*began)
}

// judge sets the replica's rank, and decides whether it takes slots. best is the highest rank among the other replicas that
// take slots.
func (m *member) judge(best rank, isConnected bool) {
	health, known := m.host.Health()
	isQuick := !m.client.wasSlow.Swap(false) && isConnected
	m.rank = rank{health, since(&m.steadySince, isQuick) >= m.client.duration/3}
	isOutranked := m.compareRank(best) < 0
	// Replicas do not notice a shard's return at the same moment, and that is no reason to move slots.
	mayRecover := since(&m.outrankedSince, isOutranked) < m.client.duration && m.Takes && m.Controllers > 0
	m.Takes = known && isConnected && !m.isLeaving() && (!isOutranked || mayRecover)
}

func (m *member) isPutOff() bool { return time.Now().Before(m.putOffUntil) && !m.isLeaving() }

// keep hands over all slots except the given ones, and returns those that are still in use.
func (m *member) keep(slots share.Slots) (inUse share.Slots) {
	if m.isPutOff() {
		slots = slots.Union(m.putOff)
	}
	inUse = m.host.Gate.Keep(slots)
	if draining := inUse.Without(slots); since(&m.drainingSince, !draining.IsEmpty()) >= drainPatience {
		m.log.Error(nil, "A reconcile does not end, so the handover is put off", "waited", drainPatience)
		m.putOff, m.putOffUntil, m.drainingSince = draining, time.Now().Add(drainPatience), time.Time{}
	}
	return inUse
}

// nextReport returns the report to write. Call told after the write has succeeded.
func (m *member) nextReport() (_ report, told func()) {
	m.number, m.written, m.writtenAt = max(m.number+1, time.Since(m.epoch)), m.standing, time.Now()
	news, told := m.host.Backlog.News()
	return report{process: m.self, Number: m.number, standing: m.standing, News: news}, told
}

// publish sets the status, and logs when a problem begins and ends. A replica that has once joined stays ready.
func (m *member) publish(status *share.Status, works bool) {
	if m.Status().Outside == nil {
		status.Outside = nil
	}
	m.status.Store(status)
	switch why := status.Err; {
	case why == nil && works && m.logged != "":
		m.log.Info("The Leases work again")
		m.logged = ""
	case why != nil && why.Reason != m.logged:
		m.log.Error(why.Err, "Cannot use the Leases; retrying", "reason", string(why.Reason), "advice", why.Reason.Advice())
		m.logged = why.Reason
	}
}

func (m *member) duplicate() *trouble.Error {
	return trouble.New(trouble.DuplicateReplica, "another running replica has the name %q", m.self.Name)
}

func handover(format string, args ...any) *trouble.Error {
	return trouble.New(trouble.Handover, format, args...)
}
