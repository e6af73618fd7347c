package replicas

import "github.com/shardwatch/shardwatch/internal/share"

// makePlan gets the slots that each replica has, and returns those that each should have. Each gets the same number, give or
// take one, and few slots move. The plan stays the same while it is carried out, so replicas agree on it if they list the
// replicas in the same order.
func makePlan(held []share.Slots) []share.Slots {
	plan, room := make([]share.Slots, len(held)), make([]int, len(held))
	for n := range room {
		room[n] = (share.SlotCount + len(held) - 1 - n) / len(held)
	}
	var planned share.Slots
	for _, onlyHeld := range []bool{true, false} {
		for n := range plan {
			for slot := 0; slot < share.SlotCount && room[n] > 0; slot++ {
				if !planned.Has(slot) && (held[n].Has(slot) || !onlyHeld) {
					plan[n].Add(slot)
					planned.Add(slot)
					room[n]--
				}
			}
		}
	}
	return plan
}
