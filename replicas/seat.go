package replicas

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/internal/share"
	"github.com/shardwatch/shardwatch/replicas/internal/leases"
)

// drainPatience is how long a handover waits for the work in flight. One reconcile that
// hangs must not stop a whole shard, so its owner then goes on for as long again.
const drainPatience = time.Minute

var (
	errLeaving = fmt.Errorf("%w: it is stopping", trouble.ErrNotOwned)
	errLeader  = fmt.Errorf("%w: a single leader has taken over", trouble.ErrNotOwned)
)

// seat is one attempt to own a shard, or all of them, and the term that follows. It has
// a goroutine of its own.
type seat struct {
	*member
	shard string
	lock  *leases.Lock
	// alive is the replica's own Lease, without which the term ends too. A single
	// leader has none.
	alive *leases.Hold

	withdraw context.CancelFunc // ends the campaign, but not a term
	evict    context.CancelCauseFunc
	changed  wakeup.Signal
	// unwanted asks for a handover, and obsolete for the Lease to be deleted after it.
	unwanted, obsolete atomic.Bool
	ended              atomic.Bool
}

// newSeat starts the campaign. When ctx ends, work is cancelled and the Lease is released.
func (m *member) newSeat(ctx context.Context, shard string, lock *leases.Lock, alive *leases.Hold) *seat {
	s := &seat{member: m, shard: shard, lock: lock, alive: alive, changed: wakeup.NewSignal()}
	work, evict := context.WithCancelCause(context.WithoutCancel(ctx))
	campaign, withdraw := context.WithCancel(work)
	s.evict, s.withdraw = evict, withdraw
	go func() {
		defer m.client.Changed.Send()
		defer s.ended.Store(true)
		defer lock.Close()
		defer evict(nil)
		defer context.AfterFunc(ctx, func() { evict(errLeaving) })()
		if alive != nil {
			defer s.endWith(alive)()
		}
		s.run(campaign, work)
	}()
	return s
}

func (s *seat) endWith(hold *leases.Hold) (stop func() bool) {
	return context.AfterFunc(hold.Context, func() { s.evict(context.Cause(hold.Context)) })
}

// setWanted begins or, if that is still possible, ends a handover.
func (s *seat) setWanted(wanted bool) {
	if s.unwanted.Swap(!wanted) == wanted {
		s.changed.Send()
	}
	if !wanted {
		s.withdraw()
	}
}

func (s *seat) run(campaign, work context.Context) {
	release := true
	if hold := s.lock.Campaign(campaign); hold != nil {
		release = s.own(work, hold)
		hold.Stop()
	}
	// After a lost Lease, leaving its name there gets the shard back when the server is.
	if release && (s.alive == nil || s.alive.Valid()) {
		if err := s.lock.Release(context.WithoutCancel(work), s.obsolete.Load()); err != nil {
			s.log.V(2).Info("Could not release a Lease; it will expire", "shard", printable.String(s.shard), "cause", err)
		}
	}
}

// own runs the term, and reports whether it ended with no work left and the Lease still held.
func (s *seat) own(work context.Context, hold *leases.Hold) (clean bool) {
	defer s.endWith(hold)()
	valid := func() bool { return hold.Valid() && (s.alive == nil || s.alive.Valid()) }
	began, ended, log := "Started leading", "Stopped leading", s.log
	if s.shard != share.All {
		began, ended, log = "Took over a shard", "Gave up a shard", log.WithValues("shard", printable.String(s.shard))
	}
	log.Info(began)
	s.host.SetOwned(s.shard, true)
	term := s.host.Gate().Open(work, s.shard, valid)
	s.client.Changed.Send()
	defer func() {
		term.Close()
		s.host.SetOwned(s.shard, false)
		log.Info(ended, "lostLease", !valid())
	}()

	for work.Err() == nil {
		if !s.unwanted.Load() {
			select {
			case <-s.changed:
			case <-work.Done():
			}
			continue
		}
		began := time.Now()
		switch drained := drain(work, term, drainPatience, s.changed); {
		case work.Err() != nil:
		case !s.unwanted.Load():
			term.Resume()
		case drained:
			return valid()
		case time.Since(began) >= drainPatience:
			log.Error(nil, "A reconcile does not end, so the handover is put off", "waited", drainPatience)
			term.Resume()
			select {
			case <-time.After(drainPatience):
			case <-work.Done():
			}
		}
	}
	// If work outlasts this, the Lease is left to expire.
	return valid() && drain(hold.Context, term, s.client.Duration, nil) && valid()
}

func drain(ctx context.Context, term *share.Term, patience time.Duration, interrupt wakeup.Signal) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return term.Drain(ctx, interrupt)
}
