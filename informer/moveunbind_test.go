package informer_test

import (
	"slices"
	"testing"
	"time"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

// This file has workspaces that move while their old shard is down, so that its events of the move come late.

// movedWhileOriginIsDown moves wa to b, where the informer confirms it. Shard a stays down.
func (r *rig) movedWhileOriginIsDown() (released *notes) {
	r.Helper()
	r.bound(r.a, "neighbour")
	r.warm()
	released = releases(r, r.widgets)
	r.a.Down()
	pass(time.Second)
	r.move(r.wa, r.b)
	r.expect(time.Minute, "update wa|ns/x")
	return released
}

func TestALateEventOfAFinishedMoveLosesNoDelete(t *testing.T) {
	for name, unbind := range map[string]func(*rig){
		"the unbind is missed": func(r *rig) {
			r.b.Down()
			pass(time.Second)
			r.wa.Unbind(r.export)
			r.b.Compact()
			r.b.Heal()
		},
		"it moves back and unbinds": func(r *rig) {
			r.move(r.wa, r.a)
			pass(time.Minute)
			r.wa.Unbind(r.export)
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				released := r.movedWhileOriginIsDown()
				unbind(r)
				pass(10 * time.Second)
				r.a.Heal()
				r.expect(2*time.Minute, "delete wa|ns/x")
				equal(r, "released", released.take(), nil)
				r.absent(errorOf(r.widgets.Lister().GetByKey("wa|ns/x")))
			})
		})
	}
}

func TestAnUnbindAfterAMoveAwayAndBackIsADelete(t *testing.T) {
	bubble(t, func(r *rig) {
		r.bound(r.a, "neighbour")
		r.warm()
		released := releases(r, r.widgets)
		r.a.Down()
		r.b.Down()
		pass(time.Second)
		r.move(r.wa, r.b)
		r.move(r.wa, r.a)
		r.wa.Unbind(r.export)
		r.a.Heal()
		r.b.Heal()
		pass(2 * time.Minute)
		isUpdate := func(event string) bool { return event == "update wa|ns/x" } // It comes if the objects' watch is first.
		equal(r, "events", slices.DeleteFunc(r.events.Take(), isUpdate), []string{"delete wa|ns/x"})
		equal(r, "released", released.take(), nil)
	})
}

func TestALateEventOfAFinishedMoveDoesNotHideAMoveOutOfTheSource(t *testing.T) {
	for name, compacted := range map[string]bool{"the old shard sends its events": false, "it sends a snapshot": true} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.source = shards.Static(r.endpoint(r.a), r.endpoint(r.b), r.endpoint(r.c))
				released := r.movedWhileOriginIsDown()
				r.move(r.wa, r.kcp.AddShard("unnamed"))
				pass(10 * time.Second)
				if compacted {
					r.a.Compact()
				}
				r.a.Heal()
				r.expect(2 * time.Minute)
				equal(r, "released", released.take(), []string{"wa|ns/x"})
				equal(r, "the read", errorOf(r.widgets.Lister().GetByKey("wa|ns/x")), informer.ErrNotOwned)
			})
		})
	}
}
