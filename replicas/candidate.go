package replicas

import (
	"cmp"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/share"
)

// candidate is a replica in single-leader mode, which owns every slot or none. It needs permissions on only one Lease, which it
// polls. That Lease has the leader's report. It can also hold one follower's report, until the leader has read it.
type candidate struct {
	*member
	lock   lock
	readAt time.Time
	// others has the last report under each of the two annotations.
	others map[string]heard
	// hasTwin says that a process with this one's name renews the Lease.
	hasTwin bool
	// hadOwner is false until the Lease is found to exist, or this replica has led.
	hadOwner          bool
	readErr, writeErr *trouble.Error
	// failures counts the writes that have failed in a row. The first is tried again at once.
	failures int
	// wroteNews is true if the last report was one part of several. The next write then waits, so that followers can read this
	// one.
	wroteNews bool
}

type heard struct {
	report
	at time.Time
}

func newCandidate(m *member) *candidate {
	return &candidate{member: m, lock: lock{client: m.client, name: m.group, holder: m.self, duration: m.client.duration}, others: map[string]heard{}}
}

func (c *candidate) Run(ctx context.Context, host share.Host) {
	c.host, c.log = host, klog.FromContext(ctx)
	defer c.client.pool.Close()
	c.loop(ctx, c.step)
	c.logTasksLeftBehind()
}

func (c *candidate) step() (hasLeft bool) {
	if !c.lock.wroteLast && (c.failures == 1 && c.readErr == nil || time.Since(c.readAt) >= c.client.tick*3/4) {
		c.read()
	}
	leads := c.host.Gate.Extend(c.lock.heldUntil)
	c.judge(c.best(), time.Since(c.lock.askedAt) < c.client.deadline)
	var wanted share.Slots
	if c.Takes || c.isPutOff() {
		wanted = share.AllSlots
	}
	inUse := c.keep(wanted)
	if owned, _ := c.host.Gate.Slots(); leads && !wanted.Without(owned).IsEmpty() {
		c.host.Take(wanted.Without(owned), c.hadOwner)
		c.hadOwner = true
	}
	if c.readErr == nil {
		c.write(inUse.Union(wanted).IsEmpty())
	}
	c.setStatus()
	return c.isLeaving() && !c.waitsToPassOn() && (c.whyFailing() != nil || !c.lock.isHeld())
}

// waitsToPassOn reports whether there are tasks to pass on, and the Lease can carry them: it has no holder, or one of this kind.
func (c *candidate) waitsToPassOn() bool {
	return c.host.Backlog.HasTasksToPassOn() && (holderOf(c.lock.lease) == process{} || c.hasLeader())
}

// hasLeader reports whether the holder of the Lease is a replica of this kind.
func (c *candidate) hasLeader() bool {
	if c.lock.lease == nil {
		return false
	}
	_, err := holdersReport(c.lock.lease)
	return err == nil && c.lock.whyUnusable() == nil
}

func (c *candidate) read() {
	c.readAt = time.Now()
	before := holderOf(c.lock.lease)
	changed, err := c.lock.read()
	if c.readErr = err; err != nil {
		return
	}
	if !c.lock.isHeld() && (!c.lock.isFree() || !c.Takes) {
		c.writeErr, c.failures = nil, 0
	}
	if holder := holderOf(c.lock.lease); changed {
		c.hasTwin = holder == before && holder != c.self && holder.Name == c.self.Name
	}
	if c.lock.lease == nil {
		return
	}
	c.hadOwner = true
	for _, annotation := range []string{share.ReportAnnotation, share.FollowerAnnotation} {
		r, err := readReport(c.lock.lease, annotation)
		if last := c.others[annotation]; err == nil && r.process != c.self && (r.process != last.process || r.Number > last.Number) {
			c.others[annotation] = heard{r, time.Now()}
			c.host.Backlog.Hear(r.News)
		}
	}
}

func (c *candidate) best() (best rank) {
	for _, other := range c.others {
		if other.Takes && time.Since(other.at) < 3*c.client.period && other.compareRank(best) > 0 {
			best = other.rank
		}
	}
	return best
}

// write sends what is due, if anything. isIdle says that the replica has no slot, and wants none.
func (c *candidate) write(isIdle bool) {
	age := time.Since(c.writtenAt)
	isRead := age >= 2*c.client.tick
	isDue := age >= c.client.period || isRead && c.host.Backlog.IsUrgent()
	// If no leader is left, a follower that stops writes its tasks as a leader would. It first lets others read the last report.
	isLast := c.lock.isFree() && c.host.Backlog.HasTasksToPassOn() && time.Since(c.others[share.ReportAnnotation].at) >= 2*c.client.tick
	switch isHeld := c.lock.isHeld(); {
	case c.failures > 1 && age < c.client.tick, c.wroteNews && !isRead:
	case isHeld && isIdle, isLast:
		if news, _ := c.host.Backlog.News(); news.IsPartial {
			c.send(c.lock.hold, share.ReportAnnotation)
		} else {
			c.send(c.lock.release, share.ReportAnnotation)
		}
	case isHeld && (isDue || !c.lock.wroteLast), c.Takes && c.lock.isFree():
		c.send(c.lock.hold, share.ReportAnnotation)
	case !isHeld && isDue && c.hasRoom():
		if news, _ := c.host.Backlog.News(); len(news.Unfinished)+len(news.Finished) > 0 || c.Takes && c.compareRank(c.others[share.ReportAnnotation].rank) > 0 {
			c.send(c.lock.write, share.FollowerAnnotation)
			c.lock.wroteLast, c.writeErr, c.failures = false, nil, 0 // It is tried again, and the Lease does not depend on it.
		}
	}
}

// hasRoom reports whether a follower may leave its report. So at most one comes between two renewals.
func (c *candidate) hasRoom() bool {
	return c.hasLeader() && c.lock.lease.Annotations[share.FollowerAnnotation] == ""
}

func (c *candidate) send(write func(func(*lease)) *trouble.Error, annotation string) {
	r, told := c.nextReport()
	c.writeErr = write(func(l *lease) {
		delete(l.Annotations, share.FollowerAnnotation)
		r.writeTo(l, annotation)
	})
	c.failures++
	c.wroteNews = c.writeErr == nil && r.IsPartial
	if c.writeErr == nil {
		c.failures = 0
		told()
	}
	c.host.Changed.Send()
}

func (c *candidate) whyFailing() *trouble.Error {
	if c.writeErr == errChanged && c.failures < 5 {
		return c.readErr
	}
	return cmp.Or(c.readErr, c.writeErr)
}

func (c *candidate) setStatus() {
	err, holder := cmp.Or(c.whyFailing(), c.lock.whyUnusable()), holderOf(c.lock.lease)
	if err == nil && c.hasTwin {
		err = c.duplicate()
	} else if err == nil && holder == allSharers && !c.lock.isFree() {
		err = foreign(c.lock.lease, "is held by replicas that divide the workspaces")
	}
	each := share.Ownership{Why: cmp.Or(err, handover("nobody is known to hold the Lease %s", c.group))}
	owned, _ := c.host.Gate.Slots()
	switch isOthers := holder != c.self && holder.Name != "" && c.readErr == nil && !c.lock.isFree(); {
	case !owned.IsEmpty():
		each = share.Ownership{Owner: c.self.Name}
	case isOthers && c.lock.whyUnusable() == nil:
		each = share.Ownership{Owner: holder.Name}
	}
	// Followers leave no trace, so only the leader is known.
	status := &share.Status{Identity: c.self.Name, Err: err, Leader: each.Owner, Replicas: sets.List(sets.New(c.self.Name, each.Owner).Delete(""))}
	status.Outside = each.Why
	for slot := range status.Slots {
		status.Slots[slot] = each
	}
	c.publish(status, each.Owner != "")
}
