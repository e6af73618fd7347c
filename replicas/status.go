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
	if s.begun {
		s.host.SetOutside(nil)
	} else {
		s.host.SetOutside(outside)
	}

	others := sets.New[string]()
	for _, shard := range shards {
		each := share.ShardStatus{Shard: shard.Name, CachedBy: r.where(func(p *peer) bool { return p.hasSynced(shard.Name) })}
		holder, held := r.holders[shard.Name]
		planned := s.plan[shard.Name]
		switch {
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
		case planned != "":
			each.Why = handover("replica %q has yet to take its Lease", planned)
		default:
			each.Why = handover("no replica has been chosen for it")
		}
		if inGroup && planned != "" && planned != each.Owner {
			each.NextOwner = planned
		}
		if each.Owner != "" && each.Owner != self.Identity {
			others.Insert(shard.Name)
		}
		status.Shards = append(status.Shards, each)
	}
	// A shard that has left the source keeps its owner until the deletes are reconciled.
	for shard, holder := range r.holders {
		if inGroup && holder != self && r.runs(holder) {
			others.Insert(shard)
		}
	}
	s.host.Gate().SetOthers(others)
	s.status.Store(&status)
}
