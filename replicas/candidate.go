package replicas

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/share"
	"github.com/shardwatch/shardwatch/replicas/internal/leases"
)

// candidate is a replica that owns every shard or none.
type candidate struct {
	*member
	lock *leases.Lock
}

func (c *candidate) Divides() bool { return false }

func (c *candidate) Run(ctx context.Context, host share.Host) {
	c.host, c.log = host, klog.FromContext(ctx)
	defer c.client.Close()
	var s *seat
	c.loop(ctx, func() bool {
		shards, answered := host.Shards()
		// A replica that cannot find the shards must not take the Lease from one that can.
		prepared := s != nil || answered && !slices.ContainsFunc(shards, func(s share.Shard) bool { return !s.Tried })
		if prepared && ctx.Err() == nil && (s == nil || s.ended.Load()) {
			s = c.newSeat(ctx, share.All, c.lock, nil)
		}
		c.setStatus(shards)
		return ctx.Err() == nil || s != nil && !s.ended.Load()
	})
}

func (c *candidate) setStatus(shards []share.Shard) {
	self := c.client.Self
	status := share.Status{Identity: self.Identity, Err: c.trouble(c.lock)}
	each, others := share.ShardStatus{Why: handover("nobody is known to hold the Lease %s", c.names.group)}, sets.New[string]()
	switch holder, _ := c.lock.Holder(); {
	case c.host.Gate().Owns(share.All):
		each = share.ShardStatus{Owner: self.Identity}
	case c.client.Trouble() != nil:
		each.Why = status.Err
	case holder != self && holder != leases.Holder{}:
		each, others = share.ShardStatus{Owner: holder.Identity}, sets.New(share.All)
	}
	// Followers leave no trace, so only the leader is known.
	status.Leader, status.Replicas = each.Owner, sets.List(sets.New(self.Identity, each.Owner).Delete(""))
	for _, shard := range shards {
		each.Shard, each.CachedBy = shard.Name, status.Replicas
		status.Shards = append(status.Shards, each)
	}
	c.host.Gate().SetOthers(others)
	c.status.Store(&status)
}
