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

// A replica may hear of a task from another that is stopping too. That must not count as having passed it on.
func TestReplicasThatStopTogetherLeaveTheirTasksForTheNext(t *testing.T) {
	const ms = time.Millisecond
	for _, drain := range []time.Duration{0, 4 * time.Second} {
		for _, ownerLater := range []time.Duration{-2500 * ms, -500 * ms, -ms, 0, ms, 500 * ms, 1500 * ms, 2500 * ms} {
			t.Run(fmt.Sprintf("a reconcile ends after %v, and the owner stops %v later", drain, ownerLater), func(t *testing.T) {
				inBothModes(t, 1, func(w *world, mode replicas.Option) {
					ws, all := w.workspaces[0], w.startAll(3, mode)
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
