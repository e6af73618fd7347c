package informer_test

import (
	"slices"
	"testing"
	"time"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"

	"github.com/shardwatch/shardwatch/fake"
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
		r.whileDown([]*fake.Shard{r.a, r.b}, func() {
			r.move(r.wa, r.b)
			r.move(r.wa, r.a)
			r.wa.Unbind(r.export)
		})
		equal(r, "events", r.eventsButUpdates(), []string{"delete wa|ns/x"})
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

func TestAnUnbindThatIsSeenIsADeleteWhateverCameBefore(t *testing.T) {
	for name, between := range map[string]func(*rig){
		"on the same shard": func(*rig) {},
		"on another shard":  func(r *rig) { r.move(r.wa, r.c) },
	} {
		t.Run("it binds and unbinds again "+name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.bound(r.a, "neighbour")
				r.warm()
				released := releases(r, r.widgets)
				r.whileDown([]*fake.Shard{r.a, r.b, r.c}, func() {
					r.move(r.wa, r.b)
					r.move(r.wa, r.a)
					r.wa.Unbind(r.export)
					r.wa.Bind(r.export)
					between(r)
					r.wa.Unbind(r.export)
				})
				equal(r, "events", r.eventsButUpdates(), []string{"delete wa|ns/x"})
				equal(r, "released", released.take(), nil)
				r.absent(errorOf(r.widgets.Lister().GetByKey("wa|ns/x")))
			})
		})
	}
}

func TestASecondBindingToTheExportLosesNoDelete(t *testing.T) {
	bubble(t, func(r *rig) {
		r.bound(r.a, "neighbour")
		bindings := apisv1alpha2.SchemeGroupVersion.WithResource("apibindings")
		second := fake.Resource{GVR: bindings, Kind: "APIBinding"}.New("", "zz")
		second.Object["spec"] = r.wa.Get(bindings, "", "widgets").Object["spec"]
		r.wa.Create(second)
		r.warm()
		r.whileDown([]*fake.Shard{r.a, r.b}, func() {
			r.move(r.wa, r.b)
			r.wa.Delete(bindings, "", "zz")
			r.wa.Unbind(r.export)
		})
		equal(r, "events", r.eventsButUpdates(), []string{"delete wa|ns/x"})
	})
}

// In each history the informer misses one step of the workspace's way, but sees the last.
func TestAMoveOutOfTheSourceThatIsSeenIsNoDeleteWhateverCameBefore(t *testing.T) {
	for name, history := range map[string]func(r *rig, outside *fake.Shard){
		"the first move is missed": func(r *rig, outside *fake.Shard) {
			r.move(r.wa, r.b)
			r.move(r.wa, outside)
			r.a.Compact()
		},
		"the move back is missed": func(r *rig, outside *fake.Shard) {
			r.move(r.wa, r.b)
			r.move(r.wa, r.a)
			r.move(r.wa, outside)
			r.b.Compact()
		},
		"it has bound again on another shard": func(r *rig, outside *fake.Shard) {
			r.move(r.wa, r.b)
			r.wa.Unbind(r.export)
			r.wa.Bind(r.export)
			r.wa.Create(widgets.New("ns", "x"))
			r.move(r.wa, outside)
			r.a.Compact()
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.source = shards.Static(r.endpoint(r.a), r.endpoint(r.b), r.endpoint(r.c))
				r.bound(r.a, "neighbour")
				r.warm()
				released, outside := releases(r, r.widgets), r.kcp.AddShard("unnamed")
				r.whileDown([]*fake.Shard{r.a, r.b}, func() { history(r, outside) })
				equal(r, "events", r.eventsButUpdates(), nil)
				equal(r, "released", released.take(), []string{"wa|ns/x"})
				equal(r, "the read", errorOf(r.widgets.Lister().GetByKey("wa|ns/x")), informer.ErrNotOwned)
			})
		})
	}
}

// whileDown also waits until the informer has dealt with what happened meanwhile.
func (r *rig) whileDown(down []*fake.Shard, history func()) {
	for _, s := range down {
		s.Down()
	}
	pass(time.Second)
	history()
	for _, s := range down {
		s.Heal()
	}
	pass(2 * time.Minute)
}

// eventsButUpdates leaves out the update of a move back, which comes only if the objects' watch is first.
func (r *rig) eventsButUpdates() []string {
	return slices.DeleteFunc(r.events.Take(), func(event string) bool { return event == "update wa|ns/x" })
}
