package replicas

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shardwatch/shardwatch/internal/share"
)

func size(slots share.Slots) (n int) {
	for slot := range share.SlotCount {
		if slots.Has(slot) {
			n++
		}
	}
	return n
}

func TestAPlanIsEvenMovesLittleAndStaysTheSameAsItIsCarriedOut(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var held []share.Slots
	for range 300 {
		if at := random.IntN(len(held) + 1); len(held) < 2 || len(held) < 40 && random.IntN(3) > 0 {
			held = slices.Insert(held, at, share.Slots{})
		} else {
			held = slices.Delete(held, at%len(held), at%len(held)+1)
		}
		plan := makePlan(held)
		var all share.Slots
		total := 0
		for n, slots := range plan {
			all, total = all.Union(slots), total+size(slots)
			if least := share.SlotCount / len(held); size(slots) < least || size(slots) > least+1 {
				t.Fatalf("one of %d replicas has %d slots", len(held), size(slots))
			}
			if kept := size(slots.Intersection(held[n])); kept != min(size(slots), size(held[n])) {
				t.Fatalf("a replica that goes from %d slots to %d keeps only %d", size(held[n]), size(slots), kept)
			}
		}
		if all != share.AllSlots || total != share.SlotCount {
			t.Fatalf("the plan has %d slots, of which %d differ", total, size(all))
		}
		for _, step := range []func(a, b share.Slots) share.Slots{share.Slots.Intersection, share.Slots.Union} {
			for _, n := range random.Perm(len(held)) {
				held[n] = step(held[n], plan[n])
				if !slices.Equal(makePlan(held), plan) {
					t.Fatal("the plan has changed on the way")
				}
			}
		}
	}
}
