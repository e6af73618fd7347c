package replicas_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/shardwatch/shardwatch/replicas"
)

// withSlowCleanUps makes each reconcile of the first replicas hang until some time after their stop. Only the replica named
// next finishes one.
func (w *world) withSlowCleanUps(drain time.Duration) *backend {
	b := w.withBackend()
	reconcile := w.reconcile
	w.reconcile = func(ctx context.Context, r *replica, key string) error {
		if r.name == "next" {
			return reconcile(ctx, r, key)
		}
		<-ctx.Done()
		time.Sleep(drain)
		return ctx.Err()
	}
	return b
}

func distant(all []*replica) []*replica {
	for _, r := range all {
		r.network.isDistant.Store(true)
	}
	return all
}

// A replica may hear of a task from another that is stopping too. That must not count as having passed it on.
func TestReplicasThatStopTogetherLeaveTheirTasksForTheNext(t *testing.T) {
	const ms = time.Millisecond
	for _, drain := range []time.Duration{0, 4 * time.Second} {
		for _, ownerLater := range []time.Duration{-2500 * ms, -500 * ms, -ms, 0, ms, 500 * ms, 1500 * ms, 2500 * ms} {
			t.Run(fmt.Sprintf("a reconcile ends after %v, and the owner stops %v later", drain, ownerLater), func(t *testing.T) {
				inBothModes(t, 1, func(w *world, mode replicas.Option) {
					ws, all := w.workspaces[0], distant(w.startAll(3, mode))
					b := w.withSlowCleanUps(drain)
					ws.Delete(gvr, "default", "x")
					pass(5 * time.Second)
					var stopping sync.WaitGroup
					owner := ownerOf(ws, all...)
					for _, r := range all {
						stopping.Go(func() {
							if r == owner {
								time.Sleep(ownerLater)
							} else {
								time.Sleep(-ownerLater)
							}
							r.controller.Queue().AddAndForward(keyIn(ws, "only-known-to-"+r.name))
							r.stop()
						})
					}
					stopping.Wait()
					w.start("next", mode)
					pass(time.Minute)
					equal(w, "clean-ups", b.count(), 1+len(all))
					equal(w, "logs", w.count("stops before it has passed on"), 0)
				})
			})
		}
	}
}

func TestTheLastReplicaLeavesAsManyDeletesAsFitInALease(t *testing.T) {
	inBothModes(t, 1, func(w *world, mode replicas.Option) {
		b := w.withManyWidgets()
		last := w.startAll(1, mode)[0]
		w.deleteManyWidgets()
		pass(5 * time.Second)
		last.stop()
		w.start("next", mode)
		pass(2 * time.Minute)
		if got := b.count(); got < 600 {
			w.Fatalf("got %d clean-ups, want at least 600", got)
		}
	})
}

func TestADeleteOutlastsTheLastReplica(t *testing.T) {
	type ending func(w *world, mode replicas.Option, owner *replica, others []*replica)
	stopAll := func(all []*replica) {
		var stopping sync.WaitGroup
		for _, r := range all {
			stopping.Go(r.stop)
		}
		stopping.Wait()
	}
	endings := map[string]ending{
		"all stop at once": func(w *world, _ replicas.Option, owner *replica, others []*replica) {
			stopAll(append(others, owner))
			equal(w, "logs", w.count("stops before it has passed on"), 0)
		},
		"the others have just crashed": func(_ *world, _ replicas.Option, owner *replica, others []*replica) {
			for _, r := range others {
				r.crash()
			}
			pass(time.Second)
			owner.stop()
		},
		"the next replica finds no shard, and stops": func(w *world, mode replicas.Option, owner *replica, others []*replica) {
			stopAll(append(others, owner))
			brief := w.start("brief", mode)
			brief.network.set(noShards)
			pass(3 * time.Second)
			brief.stop()
		},
	}
	for after := time.Duration(0); after <= 8*time.Millisecond; after += 2 * time.Millisecond {
		endings[fmt.Sprint("the Leases fail for a moment, after ", after)] = func(_ *world, _ replicas.Option, owner *replica, others []*replica) {
			stopAll(others)
			pass(5 * time.Second)
			owner.cancel()
			pass(after)
			owner.network.set(noLeases)
			pass(100 * time.Millisecond)
			owner.network.set(everything)
			owner.stop()
		}
	}
	for name, end := range endings {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, 1, func(w *world, mode replicas.Option) {
				b := w.withBackend()
				b.down.Store(true)
				all := distant(w.startAll(7, mode))
				w.workspaces[0].Delete(gvr, "default", "x")
				pass(5300 * time.Millisecond)
				owner := ownerOf(w.workspaces[0], all...)
				end(w, mode, owner, without(owner, all))
				b.down.Store(false)
				w.start("next", mode)
				pass(time.Minute)
				equal(w, "clean-ups", b.count(), 1)
			})
		})
	}
}

func TestAStoppingReplicaWaitsForTheLeasesToReturn(t *testing.T) {
	for _, outage := range []time.Duration{time.Second, 7 * time.Second, 12 * time.Second} {
		t.Run(outage.String(), func(t *testing.T) {
			inBothModes(t, 1, func(w *world, mode replicas.Option) {
				b := w.withBackend()
				b.down.Store(true)
				last := w.startAll(1, mode)[0]
				last.network.set(noLeases)
				w.workspaces[0].Delete(gvr, "default", "x")
				pass(500 * time.Millisecond)
				last.cancel()
				pass(outage)
				last.network.set(everything)
				last.stop()
				b.down.Store(false)
				w.start("next", mode)
				pass(2 * time.Minute)
				equal(w, "clean-ups", b.count(), 1)
				equal(w, "logs", w.count("stops before it has passed on"), 0)
			})
		})
	}
}

func TestAFollowerStopsWhileOthersKeepForwardingKeys(t *testing.T) {
	bubble(t, 1, func(w *world) {
		all := distant(w.startAll(4, replicas.WithSingleLeader()))
		followers := without(ownerOf(w.workspaces[0], all...), all)
		var forwarding sync.WaitGroup
		forwarding.Go(func() {
			for n := range 100 {
				followers[1+n%2].controller.Queue().AddAndForward(keyIn(w.workspaces[0], fmt.Sprint("k", n)))
				time.Sleep(310 * time.Millisecond)
			}
		})
		pass(7 * time.Second)
		followers[0].stop()
		forwarding.Wait()
		equal(w, "logs", w.count("stops before it has passed on"), 0)
	})
}
