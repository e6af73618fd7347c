package replicas

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/share"
)

// sharer is a replica that owns some of the slots.
//
// To take a slot, it lists the slot in its own Lease. It owns the slot once its watch has delivered that write, and no other
// Lease lists the slot. All watches have the same order, so of two replicas that try, the later one sees the earlier. Nothing
// else is needed for safety: replicas that disagree about the plan only wait.
type sharer struct {
	*member
	view    *view
	own     ownLease
	shared  sharedLock
	running sync.WaitGroup

	// claims has the slots that this replica has listed in its Lease, but does not own yet. Every report from the number
	// claimsFrom on lists all of them.
	claims     share.Slots
	claimsFrom time.Duration
	// behindSince is the time since when the watch has not delivered one of this replica's writes. The other times are for
	// throttling.
	behindSince, refreshedAt, tidiedAt time.Time
	// lapsedAt is the last time at which this replica's Lease was not valid, after it had first joined.
	lapsedAt  time.Time
	hasJoined bool
}

func newSharer(m *member) (_ *sharer, err error) {
	s := &sharer{member: m, own: ownLease{member: m, limiter: flowcontrol.NewTokenBucketRateLimiter(10, 20)}}
	s.shared.init(m)
	s.view, err = newView(m.client, m.group)
	return s, err
}

func (s *sharer) Run(ctx context.Context, host share.Host) {
	s.host, s.log = host, klog.FromContext(ctx)
	defer s.client.pool.Close()
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	s.running.Go(func() { s.shared.run(life, host) })
	s.running.Go(func() {
		s.view.run(life, func(reports []report) {
			for _, r := range reports {
				if r.process != s.self {
					host.Backlog.Hear(r.News)
				}
			}
			host.Changed.Send()
		})
	})
	s.loop(ctx, s.step)
	end()
	s.running.Wait()
	if s.own.lease != nil && s.written.Slots.IsEmpty() {
		s.own.discard(s.own.lease)
	}
	if len(s.survey(s.view.roster()).takers) == 0 {
		host.Backlog.Leave() // A single leader may come next, which has seen nothing of what the sharers' own Leases said.
	}
	s.shared.leaveNews(s.member)
	s.logTasksLeftBehind()
}

// survey is what the other replicas' Leases say.
type survey struct {
	// shown is this replica's own Lease, as far as the watch has come. It is zero if there is none.
	shown peer
	// isOwnGone says that its last write was deleted or overwritten.
	isOwnGone bool
	// live has the other replicas that may be working. takers has those that are to have slots, and is in the order of the plan.
	live, takers []peer
	// taken has the slots in which another replica may be working, and missing is for [standing.Missing].
	taken, missing share.Slots
	best           rank
}

// isAnswering reports whether a peer keeps renewing its Lease. Slots are not planned for one that may have crashed.
func (p peer) isAnswering() bool { return !p.isGone && time.Since(p.at) < durationOf(p.lease)/3 }

func (s *sharer) survey(r roster) (all survey) {
	for _, p := range r.peers {
		switch {
		case p.process == s.self && p.isGone:
			all.isOwnGone = p.Number == s.number
		case p.process == s.self:
			all.shown = p
		case !p.hasExpired():
			all.live, all.taken = append(all.live, p), all.taken.Union(p.Slots)
			if p.isGone {
				all.missing = all.missing.Union(p.Slots)
			} else if p.isAnswering() {
				all.taken = all.taken.Union(p.Missing)
			}
			if p.Takes && p.isAnswering() {
				all.takers, all.best = append(all.takers, p), slices.MaxFunc([]rank{all.best, p.rank}, rank.compareRank)
			}
		}
	}
	return all
}

func (s *sharer) step() (hasLeft bool) {
	roster, lock := s.view.roster(), s.shared.state()
	all := s.survey(roster)
	blocked, othersWork := roster.whyBlocked()
	s.shared.setWanted(roster.listed && blocked == nil)
	isValid := s.host.Gate.Extend(s.validUntil(all.shown, lock, blocked))
	if s.hasJoined = s.hasJoined || isValid; s.hasJoined && !isValid {
		s.lapsedAt = time.Now()
	}
	s.judge(all.best, isValid)
	plan := s.assign(&all)

	s.own.collect()
	_, isKnown := s.host.Health()
	isDue := s.standing != s.written || s.host.Backlog.IsUrgent() || all.isOwnGone
	// A replica that cannot find the shards stays out, and so does one that leaves before it has joined.
	mayWrite := roster.listed && (s.number > 0 || isKnown && !s.isLeaving())
	if mayWrite && s.own.isIdle() && (time.Since(s.writtenAt) >= s.client.period || isDue && s.own.err == nil) {
		s.running.Go(s.own.beginWrite())
	}
	if isValid && s.isSettled() {
		s.tidy(roster)
	}
	failure := cmp.Or(s.own.err, roster.err, s.checkWatch(all.shown), lock.err)
	status := s.statusOf(all, plan, lock.leader, cmp.Or(failure, blocked, lock.whyHeld), isValid)
	// A rolling update goes on only if the new replicas are ready while the old ones work.
	if failure == nil && (isValid || othersWork || lock.leader != "") {
		status.Outside = nil
	}
	s.publish(status, isValid)
	return s.isLeaving() && s.own.isIdle() && (s.own.err != nil || s.written.Slots.IsEmpty())
}

// validUntil counts only the renewals that the watch has delivered. Without a working watch, the replica would not see the
// Lease of another kind of process.
func (s *sharer) validUntil(shown peer, lock lockState, blocked *trouble.Error) time.Time {
	if shown.lease == nil || blocked != nil {
		return time.Time{}
	}
	return slices.MinFunc([]time.Time{s.epoch.Add(shown.Number + s.client.deadline), lock.heldUntil}, time.Time.Compare)
}

// isSettled is false just after an outage, so that the first replica to come back does not take every slot.
func (s *sharer) isSettled() bool { return time.Since(s.lapsedAt) > s.client.period*3/2 }

// assign takes and gives up slots, and sets those to report. It returns the plan, for the takers and this replica.
func (s *sharer) assign(all *survey) (plan []share.Slots) {
	at, _ := slices.BinarySearchFunc(all.takers, s.self, func(p peer, self process) int { return p.compare(self) })
	if s.Takes {
		all.takers = slices.Insert(all.takers, at, peer{report: report{process: s.self, standing: s.standing}})
	}
	for _, p := range all.takers {
		plan = append(plan, p.Slots)
	}
	plan = makePlan(plan)
	var planned share.Slots
	if s.Takes {
		planned = plan[at]
	}

	free := planned.Without(all.taken)
	if won := s.claims.Intersection(free).Intersection(all.shown.Slots); !won.IsEmpty() && all.shown.Number >= s.claimsFrom {
		s.host.Take(won, true)
	}
	inUse := s.keep(planned)
	owned, _ := s.host.Gate.Slots()
	// Of two that have listed a slot at once, only the one that the plan chooses keeps it.
	claims := free.Union(planned.Intersection(s.claims)).Without(owned)
	if !s.isSettled() {
		claims = share.Slots{}
	}
	if !claims.Without(s.claims).IsEmpty() {
		s.claimsFrom, s.writtenAt = s.number+1, time.Time{}
	}
	s.claims, s.Slots, s.Missing = claims, inUse.Union(claims), all.missing
	return plan
}

var errDeaf = errors.New("the watch does not deliver this replica's own writes")

// checkWatch starts a new snapshot if the watch seems to be stuck, and returns an error if that has not helped.
func (s *sharer) checkWatch(shown peer) *trouble.Error {
	late := min(since(&s.behindSince, shown.Number < s.own.stored), time.Since(s.epoch.Add(shown.Number)))
	if late > 2*s.client.period && time.Since(s.refreshedAt) > max(s.client.period, late/4) {
		s.refreshedAt = time.Now()
		s.view.stream.Refresh()
	}
	if late > s.client.deadline {
		return s.client.failure("list and watch", errDeaf)
	}
	return nil
}

// tidy deletes the Leases of replicas that are gone. It first removes their slots. Otherwise a replica that has just started
// would wait for a whole Lease duration before it takes those slots.
func (s *sharer) tidy(r roster) {
	peers := slices.DeleteFunc(r.peers, func(p peer) bool { return p.isGone || !p.hasExpired() || p.process == s.self })
	others := slices.DeleteFunc(r.strangers, func(other stranger) bool {
		return other.isGone || !other.hasExpired() || other.lease.Annotations[share.ProcessAnnotation] == "" // No replica has made that.
	})
	if len(peers)+len(others) == 0 || time.Since(s.tidiedAt) < s.client.period {
		return
	}
	s.tidiedAt = time.Now()
	// What fails is tried again by each replica.
	s.running.Go(func() {
		for _, p := range peers {
			l := p.lease.DeepCopy()
			report{process: p.process, Number: p.Number + 1}.writeTo(l, share.ReportAnnotation)
			if p.Slots.IsEmpty() {
				s.own.discard(p.lease)
			} else if l, err := s.client.put(l); err == nil {
				s.own.discard(l)
			}
		}
		for _, other := range others {
			s.own.discard(other.lease)
		}
	})
}
