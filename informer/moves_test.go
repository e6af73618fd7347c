package informer_test

import (
	"net/http"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
)

var (
	bindingGVR = schema.GroupVersionResource{Group: "apis.kcp.io", Version: "v1alpha2", Resource: "apibindings"}
	grace      = informer.WithMoveGrace(30 * time.Second)
)

// moving runs a test with the origin staying in the slice and leaving it, and
// with a destination that serves the resource and one that does not yet.
func moving(t *testing.T, test func(r *rig, to *fake.Shard)) {
	t.Helper()
	for _, name := range []string{"origin leaves", "origin stays", "destination is new"} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				to := r.b
				switch name {
				case "origin stays":
					r.bound(r.a, "neighbour")
				case "destination is new":
					to = r.kcp.AddShard("d")
				}
				test(r, to)
			})
		})
	}
}

func TestAMoveThatArrivesFirstIsAnUpdate(t *testing.T) {
	moving(t, func(r *rig, to *fake.Shard) {
		r.warm()
		move := r.wa.BeginMove(to)
		move.Arrive()
		r.expect(15*time.Second, "update wa|ns/x")
		move.Leave()
		r.expect(time.Hour)
	})
}

func TestAMoveThatLeavesFirstIsAnUpdateWithinTheGrace(t *testing.T) {
	moving(t, func(r *rig, to *fake.Shard) {
		r.warm(grace)
		move := r.wa.BeginMove(to)
		move.Leave()
		r.expect(29 * time.Second)
		must(r.widgets.Lister().GetByKey("wa|ns/x"))
		move.Arrive()
		r.expect(time.Hour, "update wa|ns/x")
	})
}

func TestAMoveThatOutlastsTheGraceIsADeleteAndAnAdd(t *testing.T) {
	moving(t, func(r *rig, to *fake.Shard) {
		r.warm(grace)
		move := r.wa.BeginMove(to)
		move.Leave()
		r.expect(29 * time.Second)
		r.expect(2*time.Second, "delete wa|ns/x")
		move.Arrive()
		r.expect(0, "add wa|ns/x")
	})
}

func TestAMoveIsFoundWhileNoWatchOfBindingsIsOpen(t *testing.T) {
	for _, end := range []func(*fake.Shard, ...fake.FaultOption){(*fake.Shard).Cut, (*fake.Shard).CloseWatches} {
		bubble(t, func(r *rig) {
			r.bound(r.a, "neighbour")
			r.warm(grace)
			pass(time.Minute)
			r.a.Stall(fake.Only(bindingGVR))
			end(r.a, fake.Only(bindingGVR))
			pass(0)
			move := r.wa.BeginMove(r.b)
			move.Leave()
			r.expect(5 * time.Second)
			r.a.Heal()
			r.expect(15 * time.Second)
			move.Arrive()
			r.expect(time.Hour, "update wa|ns/x")
		})
	}
}

func TestBindingsThatWereNeverReadableHoldNoDelete(t *testing.T) {
	bubble(t, func(r *rig) {
		r.a.Fail(http.StatusForbidden, fake.Only(bindingGVR))
		r.warm(grace)
		pass(time.Second)
		r.wa.Delete(gvr, "ns", "x")
		r.expect(250*time.Millisecond, "delete wa|ns/x")
		err := r.create("wa", "")
		equal(r, "a write to the emptied workspace", err, informer.ErrWorkspaceUnknown)
		mentions(r, err, "apibindings", "403")
	})
}

func TestOtherDeletesWaitOnlyForTheSign(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm(grace)
		pass(time.Second)
		r.wa.Delete(gvr, "ns", "x")
		r.wb.Unbind(r.export)
		r.expect(249 * time.Millisecond)
		r.expect(time.Millisecond, "delete wa|ns/x", "delete wb|ns/x")

		r.wc.Delete(gvr, "ns", "x")
		r.wc.Create(widgets.New("ns", "x"))
		r.expect(0, "delete wc|ns/x", "add wc|ns/x")
		r.expect(time.Hour)
	})
}

func TestWithoutAGraceNoDeleteWaitsAndNoBindingIsWatched(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		equal(r, "watches", r.a.Watches(), 1)
		r.wa.BeginMove(r.b).Leave()
		r.expect(0, "delete wa|ns/x")
	})
}

// In a bubble no time passes between two readings of the clock.
func TestAHeldDeleteIsShownOnTheRealClock(t *testing.T) {
	r := newRig(t)
	r.seed()
	r.build(grace)
	r.factory.Start(t.Context())
	must(r.events.Next(r.within(time.Minute), 3))
	r.wa.Delete(gvr, "ns", "x")
	equal(t, "events", must(r.events.Next(r.within(time.Minute), 1)), []string{"delete wa|ns/x"})
}
