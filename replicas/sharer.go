package replicas

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/internal/share"
	"github.com/shardwatch/shardwatch/replicas/internal/leases"
)

// sharer is a replica that owns some of the shards. One goroutine, in step, makes all
// its decisions. Others only hold Leases.
type sharer struct {
	*member
	view    *leases.View
	barrier *leases.Barrier
	own     *leases.Lock
	// alive is the hold of its own Lease, or nil before the first.
	alive atomic.Pointer[leases.Hold]
	// text is its report, and urgent asks for that to be written before the next renewal.
	text    atomic.Pointer[string]
	urgent  wakeup.Signal
	running sync.WaitGroup

	// The rest is step's.
	current *leases.Hold // alive, as of the last step
	roster  roster
	report  report
	assignment
	lastClaim uint64
	cleaned   time.Time
}

func newSharer(m *member) (_ *sharer, err error) {
	s := &sharer{member: m, barrier: m.client.Barrier(m.names.group), urgent: wakeup.NewSignal()}
	s.seats, s.lastSeen = map[string]*seat{}, map[string]time.Time{}
	s.text.Store(new("{}"))
	name := m.names.replica(m.client.Self.Identity)
	s.view, err = m.client.View(groupLabel+"="+m.names.group, name)
	s.own = m.client.Lock(leases.Spec{
		Name: name, Labels: m.names.labels(), View: s.view,
		Annotations: func() map[string]string { return map[string]string{reportAnnotation: *s.text.Load()} },
	})
	return s, err
}

func (s *sharer) Divides() bool { return true }

func (s *sharer) Run(ctx context.Context, host share.Host) {
	s.host, s.log = host, klog.FromContext(ctx)
	defer s.client.Close()
	// The replica stays in the group until its last shard is released.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	s.running.Go(func() { s.view.Run(life) })
	s.running.Go(func() { s.barrier.Run(life) })
	s.running.Go(func() { s.writeReports(life) })
	joined := false
	s.loop(ctx, func() bool {
		shards, answered := host.Shards()
		// A replica that cannot find the shards must not be given any.
		if _, known := s.barrier.Leader(); !joined && known && answered && s.view.Listed() && ctx.Err() == nil {
			joined = true
			s.running.Go(func() { s.stayAlive(life) })
		}
		s.step(ctx, life, shards)
		return ctx.Err() == nil || len(s.seats) > 0
	})
	end()
	s.running.Wait()
	if err := s.own.Release(context.WithoutCancel(ctx), true); err != nil {
		s.log.V(2).Info("Could not remove the replica's Lease; it will expire", "cause", err)
	}
	s.status.Store(nil)
}

func (s *sharer) stayAlive(ctx context.Context) {
	for hold := s.own.Campaign(ctx); hold != nil; hold = s.own.Campaign(ctx) {
		s.alive.Store(hold)
		s.client.Changed.Send()
		select {
		case <-hold.Context.Done():
		case <-ctx.Done():
		}
		hold.Stop()
		s.client.Changed.Send()
	}
}

func (s *sharer) writeReports(ctx context.Context) {
	limiter := flowcontrol.NewTokenBucketRateLimiter(20, 20)
	for limiter.Wait(ctx) == nil {
		select {
		case <-s.urgent:
			s.own.Renew(ctx)
		case <-ctx.Done():
		}
	}
}

// step acts on what the Leases and the factory say now. The replica is leaving if ctx
// has ended.
func (s *sharer) step(ctx, life context.Context, shards []share.Shard) {
	if alive := s.alive.Load(); alive != s.current {
		s.current, s.report.Claim = alive, claim{}
		s.host.Gate().DropClaims()
	}
	var since time.Time
	if s.current != nil {
		if since = s.current.Since(); !s.current.Valid() {
			s.report.Claim = claim{}
		}
	}
	all, upToDate := s.view.Leases(since)
	leader, _ := s.barrier.Leader()
	s.roster = s.roster.next(all, leader)
	s.removeEndedSeats()

	// Without its own Lease a replica cannot tell who else runs, and changes nothing.
	inGroup := s.current != nil && s.current.Valid() && upToDate
	before := s.report
	s.answerClaims()
	if s.report.Leaving = ctx.Err() != nil; inGroup && !s.report.Leaving {
		s.assign(ctx, shards)
		s.claim()
		s.cleanUp(life, shards)
	} else {
		clear(s.freeSince)
	}
	s.report.Synced = nil
	for _, shard := range shards {
		if shard.Synced {
			s.report.Synced = append(s.report.Synced, shard.Name)
		}
	}
	slices.Sort(s.report.Synced)
	s.publish(before)
	s.setStatus(shards, inGroup)
}

// publish hurries only what another replica may be waiting for.
func (s *sharer) publish(before report) {
	text, _ := json.Marshal(s.report, json.Deterministic(true)) // It is plain data.
	s.text.Store(new(string(text)))
	now := s.report
	urgent := now.Leaving != before.Leaving || !slices.Equal(now.Synced, before.Synced) || now.Claim.Number > before.Claim.Number
	for holder, answer := range now.Answers {
		urgent = urgent || answer.Number != before.Answers[holder].Number
	}
	if urgent {
		s.urgent.Send()
	}
}

// cleanUp frees the Leases that have expired, and deletes those of replicas and shards
// that are gone.
func (s *sharer) cleanUp(ctx context.Context, shards []share.Shard) {
	for _, free := range s.view.FreeExpired() {
		s.running.Go(func() { free(ctx) })
	}
	// One replica is enough.
	if first := s.roster.where(func(*peer) bool { return true }); time.Since(s.cleaned) < s.client.Duration || len(first) == 0 || first[0] != s.client.Self.Identity {
		return
	}
	s.cleaned = time.Now()
	for name, lease := range s.roster.leases {
		shard, isShard := lease.Annotations[shardAnnotation]
		_, isReplica := lease.Annotations[reportAnnotation]
		gone := isReplica || isShard && !slices.ContainsFunc(shards, func(s share.Shard) bool { return s.Name == shard })
		if gone && lease.Holder == (leases.Holder{}) && lease.Idle > 4*s.client.Duration {
			s.running.Go(func() { _ = s.client.Delete(ctx, name, lease.Version) }) // The client notes a failure.
		}
	}
}
