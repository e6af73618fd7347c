// Package share is where a factory meets its group of replicas. The group decides
// which shards this replica owns, and a [Gate] lets work begin only on those.
package share

import (
	"context"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
)

// All stands for every shard, where a single leader owns them all.
const All = "*"

// Member is one replica's part in a group.
type Member interface {
	// Attach refuses a second factory.
	Attach() error
	// Divides is false for a single leader, which owns all shards or none.
	Divides() bool
	// Run takes part until ctx ends, and returns once the replica has left the group.
	Run(context.Context, Host)
	Status() Status
}

// Host is what a member needs of its factory. The member calls it under no lock.
type Host interface {
	Gate() *Gate
	// Changed is sent when Shards or the gate has news.
	Changed() wakeup.Signal
	// Shards returns all that the source names or has just left out, once it has answered.
	Shards() (shards []Shard, answered bool)
	// SetOutside says why the replica has yet to join its group, or with nil that it has.
	SetOutside(why error)
	// SetOwned comes before work may begin on a shard, and after it has ended.
	SetOwned(shard string, owned bool)
	// Disputed tells of a workspace that another replica has claimed, and of the shards
	// that replica owns.
	Disputed(cluster string, theirs sets.Set[string])
	// Has reports whether a workspace is known, and has not ended.
	Has(cluster string) bool
}

// Shard is one shard, as this replica sees it.
type Shard struct {
	Name    string
	LeftOut bool
	// Tried says that each informer's first attempt there has ended, and Synced that
	// each is up to date.
	Tried, Synced bool
}

// Status is a member's view of its group. The public types describe the fields.
type Status struct {
	Identity string
	Err      *trouble.Error
	Leader   string
	Replicas []string
	Shards   []ShardStatus
}

// ShardStatus is who has one shard.
type ShardStatus struct {
	Shard, Owner, NextOwner string
	CachedBy                []string
	// Why is set if there is no owner.
	Why *trouble.Error
}
