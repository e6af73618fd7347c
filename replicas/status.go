package replicas

import (
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/share"
	"github.com/shardwatch/shardwatch/replicas/internal/leases"
)

// setStatus tells the factory who has each shard, and why one has no owner.
func (s *sharer) setStatus(shards []share.Shard, inGroup bool) {
	self, r := s.client.Self, s.roster
	status := share.Status{Identity: self.Identity, Err: s.trouble(s.own), Leader: r.leader.Identity, Replicas: r.where(func(*peer) bool { return true })}
	outside := status.Err
	if holder, _ := s.own.Holder(); outside == nil && holder != self && holder != (leases.Holder{}) {
		outside = handover("another process has the identity %q, and its Lease has yet to expire", self.Identity)
	} else if outside == nil {
		outside = handover("this replica is joining its group")
	}
	if s.cached == nil {
		s.host.SetNoShare(outside)
	}

	others := sets.New[string]()
	for _, shard := range shards {
		each := share.ShardStatus{Shard: shard.Name, CachedBy: r.where(func(p *peer) bool { return p.caches(shard.Name) })}
		holder, held := r.holders[shard.Name]
		switch planned := s.plan[shard.Name]; {
		case !inGroup:
			each.Why = outside
		case r.leader != leases.Holder{}:
			each.Owner = r.leader.Identity
		case s.host.Gate().Owns(shard.Name), holder != self && r.runs(holder):
			if each.Owner = self.Identity; held {
				each.Owner = holder.Identity
			}
		case held && holder != self:
			each.Why = handover("replica %q has stopped answering, and its Lease has yet to expire", holder.Identity)
		case status.Err != nil:
			each.Why = status.Err
		case len(planned) > 0:
			each.Why = handover("replica %q has yet to take its Lease", planned[0])
		default:
			each.Why = handover("no replica has been chosen for it")
		}
		if planned := s.plan[shard.Name]; inGroup && len(planned) > 0 && planned[0] != each.Owner {
			each.NextOwner = planned[0]
		}
		if each.Owner != "" && each.Owner != self.Identity {
			others.Insert(shard.Name)
		}
		status.Shards = append(status.Shards, each)
	}
	s.host.Gate().SetOthers(others)
	s.status.Store(&status)
}
