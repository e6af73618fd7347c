package replicas

import (
	"cmp"
	"slices"

	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/share"
)

// statusOf says who has each slot, or why nobody does.
func (s *sharer) statusOf(all survey, plan []share.Slots, leader string, err *trouble.Error, isValid bool) *share.Status {
	status := s.statusWithout(cmp.Or(err, handover("this replica is waiting for the Lease %s and for its own", s.group)))
	status.Replicas, status.Leader = []string{s.self.Name}, leader
	for _, p := range all.live {
		if p.isAnswering() {
			status.Replicas = append(status.Replicas, p.Name)
		}
		if p.isAnswering() && p.isRenewed && p.Takes && p.Name == s.self.Name {
			err = cmp.Or(err, s.duplicate())
		}
	}
	slices.Sort(status.Replicas)
	status.Err = err
	switch {
	case leader != "":
		fill(status, share.AllSlots, func(o *share.Ownership) { *o = share.Ownership{Owner: leader} })
	case isValid:
		s.fillOwners(status, all, plan)
	}
	return status
}

func (s *sharer) fillOwners(status *share.Status, all survey, plan []share.Slots) {
	lacksOwner := func(slots share.Slots, why *trouble.Error) {
		fill(status, slots, func(o *share.Ownership) { o.Owner, o.Why = "", why })
	}
	hasOwner := func(slots share.Slots, name string) {
		fill(status, slots, func(o *share.Ownership) { o.Owner, o.Why = name, nil })
	}
	lacksOwner(share.AllSlots, handover("no replica is ready to take it"))
	for n, p := range all.takers {
		lacksOwner(plan[n], handover("replica %q has yet to take it", p.Name))
	}
	lacksOwner(all.taken, handover("its owner's Lease was deleted or overwritten, and has yet to expire"))
	for _, p := range all.live {
		if p.isAnswering() {
			hasOwner(p.Slots, p.Name)
		} else if !p.isGone {
			lacksOwner(p.Slots, handover("replica %q has stopped answering, and its Lease has yet to expire", p.Name))
		}
	}
	owned, _ := s.host.Gate.Slots()
	hasOwner(owned, s.self.Name)
	for n, p := range all.takers {
		fill(status, plan[n], func(o *share.Ownership) {
			if o.Owner != p.Name {
				o.NextOwner = p.Name
			}
		})
	}
}

func fill(status *share.Status, slots share.Slots, change func(*share.Ownership)) {
	for slot := range status.Slots {
		if slots.Has(slot) {
			change(&status.Slots[slot])
		}
	}
}
