// Package share is where a factory meets its group of replicas. The group decides which slots this replica
// owns, a [Gate] lets work begin only in those, and a [Backlog] has the work that must pass to the next owner.
package share

import (
	"context"

	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
)

// Member is one replica's part in a group.
type Member interface {
	// Attach refuses a second factory.
	Attach() error
	// Run takes part until ctx ends, and returns once the replica has left the group.
	Run(context.Context, Host)
	// Status does not block. Do not change its result.
	Status() *Status
}

// Host is what a member needs of its factory. Its functions do not block.
type Host struct {
	Gate    *Gate
	Backlog *Backlog
	// Changed is sent when any of the others has news.
	Changed wakeup.Signal
	// Health has no result until the source has named the shards.
	Health func() (_ Health, known bool)
	// Take opens the gate for more slots. hadOwner is false only if no process can have worked in them before.
	Take func(slots Slots, hadOwner bool)
}

// Health is how well a replica could work.
type Health struct {
	// Controllers counts those that are running, and anything else that waits to be allowed to work.
	Controllers int `json:"controllers"`
	// Shards counts those that every informer is up to date with.
	Shards int `json:"shards"`
}

// Status is a member's view of its group. The public types describe the fields.
type Status struct {
	Identity string
	Err      *trouble.Error
	// Outside is why the replica has yet to join its group, or nil.
	Outside  *trouble.Error
	Leader   string
	Replicas []string
	Slots    [SlotCount]Ownership
}

// Ownership is who has a slot.
type Ownership struct {
	Owner, NextOwner string
	// Why is set if there is no owner.
	Why *trouble.Error
}
