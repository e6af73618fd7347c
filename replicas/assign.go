package replicas

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/share"
	"github.com/shardwatch/shardwatch/replicas/internal/leases"
)

// afterRemoval is how long the owner of a shard that has left the source keeps it after its
// last work there, to reconcile the deletes of its objects.
const afterRemoval = time.Minute

// assignment is the part of a sharer that carries out the plan.
type assignment struct {
	plan plan
	// The plan was made from these, and the replicas have been the same since steady.
	planShards, planReplicas []string
	planHolders              map[string]string
	steady                   time.Time

	begun    bool // it has acted on a plan
	seats    map[string]*seat
	lastSeen map[string]time.Time // when the source last had each seat's shard
	// held has the shards whose Lease had a holder at the last step, and freeSince the others.
	held      sets.Set[string]
	freeSince map[string]freed
}

// freed is when a shard was first seen with no owner. wasHeld says that it had one before.
type freed struct {
	at      time.Time
	wasHeld bool
}

func (s *sharer) removeEndedSeats() {
	for shard, seat := range s.seats {
		if seat.ended.Load() {
			delete(s.seats, shard)
			delete(s.lastSeen, shard)
		}
	}
}

// replan leaves out the shards that the source no longer names, as a new replica would
// not know of them.
func (s *sharer) replan(shards []share.Shard) {
	var named []string
	holders := map[string]string{}
	for _, shard := range shards {
		if holder := s.roster.holders[shard.Name]; !shard.LeftOut {
			if named = append(named, shard.Name); s.roster.runs(holder) {
				holders[shard.Name] = holder.Identity
			}
		}
	}
	replicas := s.roster.where(func(p *peer) bool { return !p.Leaving })
	if !slices.Equal(replicas, s.planReplicas) {
		s.steady = time.Now()
	} else if slices.Equal(named, s.planShards) && maps.Equal(holders, s.planHolders) {
		return
	}
	s.plan, s.planShards, s.planReplicas, s.planHolders = makePlan(named, replicas, holders), named, replicas, holders
}

func (s *sharer) assign(ctx context.Context, shards []share.Shard) {
	s.replan(shards)
	// Replicas that start together would otherwise pass the shards on at once, and reconcile them twice.
	if !s.begun && len(s.roster.holders) == 0 && time.Since(s.steady) < s.client.Period() {
		return
	}
	s.begun = true
	s.noteFree(shards)
	for _, shard := range shards {
		s.setSeat(ctx, shard.Name, s.shouldOwn(shard.Name))
		if s.seats[shard.Name] != nil {
			s.lastSeen[shard.Name] = time.Now()
			s.seats[shard.Name].obsolete.Store(false)
		}
	}
	for shard, seat := range s.seats {
		if time.Since(s.lastSeen[shard]) > afterRemoval && !s.host.Gate().WorkedWithin(shard, afterRemoval) {
			seat.obsolete.Store(true)
			seat.setWanted(false)
		}
		if s.roster.leader != (leases.Holder{}) {
			seat.evict(errLeader)
		}
	}
}

func (s *sharer) noteFree(shards []share.Shard) {
	free := map[string]freed{}
	for _, shard := range shards {
		if _, held := s.roster.holders[shard.Name]; !held && s.roster.leader == (leases.Holder{}) {
			free[shard.Name] = cmp.Or(s.freeSince[shard.Name], freed{time.Now(), s.held.Has(shard.Name)})
		}
	}
	s.held, s.freeSince = sets.KeySet(s.roster.holders), free
}

func (s *sharer) shouldOwn(shard string) bool {
	r, self, planned := s.roster, s.client.Self, s.plan[shard]
	holder, held := r.holders[shard]
	switch {
	case r.leader != leases.Holder{}:
		return false
	case holder == self:
		return planned == "" || planned == self.Identity || !r.peers[planned].canTake(shard)
	case held:
		return false
	}
	free, inTurn := s.freeSince[shard], s.inTurn(planned)
	if waited := time.Since(free.at); planned != "" && (!free.wasHeld || waited > 2*s.client.Period()) {
		// The chosen replica may not know of the shard, so the others follow one by one.
		return waited >= time.Duration(slices.Index(inTurn, self.Identity))*s.client.Duration
	}
	// If an owner has just gone and the next has not synced yet, a replica that has steps in.
	for _, identity := range inTurn {
		if r.peers[identity].canTake(shard) {
			return identity == self.Identity
		}
	}
	return planned == self.Identity
}

// inTurn returns the replicas of the plan, with the chosen one first.
func (s *sharer) inTurn(chosen string) []string {
	at := slices.Index(s.planReplicas, chosen)
	if at < 0 {
		return s.planReplicas
	}
	return slices.Concat(s.planReplicas[at:], s.planReplicas[:at])
}

func (s *sharer) setSeat(ctx context.Context, shard string, wanted bool) {
	switch seat := s.seats[shard]; {
	case seat != nil:
		seat.setWanted(wanted)
	case wanted:
		lock := s.client.Lock(leases.Spec{
			Name: s.names.shard(shard), Labels: s.names.labels(), View: s.view,
			Annotations: func() map[string]string { return map[string]string{shardAnnotation: shard} },
		})
		s.seats[shard] = s.newSeat(ctx, shard, lock, s.current)
	}
}
