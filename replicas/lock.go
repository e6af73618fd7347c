package replicas

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/share"
)

// lock is the Lease that has the group's name. A single leader holds it, or else all replicas that divide the
// workspaces hold it together. It follows the rules of client-go's elector, which is not used because it takes a
// deleted Lease at once, while its holder may still be working.
type lock struct {
	client *client
	name   string
	holder process
	// duration is how long it lasts when this process holds it.
	duration time.Duration

	// lease is as last read or written, and nil if it does not exist. askedAt is when that request was sent.
	lease   *lease
	askedAt time.Time
	// wroteLast says that nobody is known to have written it since this process did.
	wroteLast bool
	// The holder can rely on it until heldUntil. Anyone else may take it from freeAt.
	heldUntil, freeAt time.Time
}

func (l *lock) isHeld() bool { return holderOf(l.lease) == l.holder }

func (l *lock) isFree() bool {
	return !l.isHeld() && !l.askedAt.IsZero() && !l.askedAt.Before(l.freeAt) && l.whyUnusable() == nil
}

// whyUnusable returns an error for a Lease that must not be overwritten, even when it is old.
func (l *lock) whyUnusable() *trouble.Error {
	switch {
	case l.lease == nil:
	case l.lease.Labels[share.GroupLabel] != "" && l.lease.Labels[share.GroupLabel] != l.name:
		return foreign(l.lease, "belongs to the group %q", l.lease.Labels[share.GroupLabel])
	case holderOf(l.lease).Name != "" && durationOf(l.lease) <= 0:
		return foreign(l.lease, "is held by %q and has no leaseDurationSeconds, so it never expires", holderOf(l.lease).Name)
	}
	return nil
}

// read reports whether the Lease has been renewed, or has changed hands, since the last request.
func (l *lock) read() (changed bool, _ *trouble.Error) {
	sent := time.Now()
	now, err := l.client.get(l.name)
	if err != nil {
		return false, err
	}
	before, beforeAt := l.lease, l.askedAt
	l.lease, l.askedAt, l.wroteLast = now, sent, false
	changed = holderOf(before) != holderOf(now) || !renewTimeOf(before).Equal(renewTimeOf(now))
	switch {
	case !changed:
	case l.isHeld():
		// This is our own renewal, which was sent after the previous request. So count from the time of that request.
		l.heldUntil = beforeAt.Add(min(l.duration, durationOf(now)) * 2 / 3)
	case now == nil && time.Now().Before(l.heldUntil), isReleased(now) && (holderOf(before).Name != "" || beforeAt.IsZero()):
		l.heldUntil, l.freeAt = time.Time{}, time.Time{}
	default:
		// If the Lease was deleted or overwritten, its holder does not know that yet, so wait until it would have expired. The
		// wait is capped, because no valid Lease lasts that long.
		owed := min(max(time.Until(l.freeAt), durationOf(before)), 4*l.client.duration)
		l.heldUntil, l.freeAt = time.Time{}, time.Now().Add(max(durationOf(now), owed))
	}
	return changed, nil
}

func renewTimeOf(l *lease) *metav1.MicroTime {
	if l == nil {
		return nil
	}
	return l.Spec.RenewTime
}

// isReleased tells a Lease that its holder has given up, in client-go's way, from one that someone has emptied.
func isReleased(l *lease) bool {
	return l != nil && holderOf(l) == process{} && durationOf(l) == time.Second
}

// write changes the Lease, on condition that nobody else has.
func (l *lock) write(change func(*lease)) *trouble.Error {
	next := &lease{ObjectMeta: metav1.ObjectMeta{Name: l.name}}
	if l.lease != nil {
		next = l.lease.DeepCopy()
	}
	change(next)
	sent := time.Now()
	stored, err := l.client.put(next)
	if l.wroteLast = err == nil; err != nil {
		return err
	}
	l.lease, l.askedAt = stored, sent
	return nil
}

// hold takes or renews the Lease.
func (l *lock) hold(change func(*lease)) *trouble.Error {
	err := l.write(func(next *lease) {
		setHolder(next, l.holder, l.duration)
		change(next)
	})
	if err == nil {
		l.heldUntil = l.askedAt.Add(l.duration * 2 / 3)
	}
	return err
}

// release lets another process take the Lease at once.
func (l *lock) release(change func(*lease)) *trouble.Error {
	l.heldUntil, l.freeAt = time.Time{}, time.Time{}
	err := l.write(func(next *lease) {
		setHolder(next, process{}, time.Second)
		change(next)
	})
	l.wroteLast = false
	return err
}
