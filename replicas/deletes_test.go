package replicas_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/replicas"
)

// backend is what reconciles clean up after a delete.
type backend struct {
	down    atomic.Bool
	cleaned sync.Map
}

func (w *world) withBackend() *backend {
	b := new(backend)
	w.reconcile = func(_ context.Context, r *replica, key string) error {
		if err := errorOf(r.widgets.Lister().GetByKey(key)); !apierrors.IsNotFound(err) {
			return err
		}
		return b.cleanUp(key)
	}
	return b
}

func (b *backend) cleanUp(key string) error {
	if b.down.Load() {
		return errors.New("the backend is down")
	}
	b.cleaned.Store(key, nil)
	return nil
}

func (b *backend) count() (n int) {
	for range b.cleaned.Range {
		n++
	}
	return n
}

func TestAnUnfinishedDeletePassesToAReplicaThatNeverSawIt(t *testing.T) {
	for name, end := range map[string]func(*replica){"a stop": (*replica).stop, "a crash": (*replica).crash} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, 1, func(w *world, mode replicas.Option) {
				b := w.withBackend()
				b.down.Store(true)
				last := w.startAll(1, mode)[0]
				w.workspaces[0].Delete(gvr, "default", "x")
				for n := range 3 {
					pass(time.Minute)
					next := w.start(fmt.Sprint("next", n), mode)
					pass(3 * time.Second)
					end(last)
					last = next
				}
				b.down.Store(false)
				pass(time.Minute)
				equal(w, "clean-ups", b.count(), 1)
			})
		})
	}
}

// manyDeletes is more than fit in a Lease.
const manyDeletes = 1500

// withManyWidgets fills the first workspace. Only the replica named next ever finishes a reconcile.
func (w *world) withManyWidgets() *backend {
	for n := range manyDeletes - 1 {
		w.workspaces[0].Create(widgets.New("default", fmt.Sprint("y", n)))
	}
	b := w.withBackend()
	reconcile := w.reconcile
	w.reconcile = func(ctx context.Context, r *replica, key string) error {
		if r.name != "next" {
			<-ctx.Done()
			return ctx.Err()
		}
		return reconcile(ctx, r, key)
	}
	return b
}

func (w *world) deleteManyWidgets() {
	w.workspaces[0].Unbind(w.export)
	w.addWorkspace(w.workspaces[0].Shard())
}

func TestMoreDeletesThanFitInALeasePassAtAStop(t *testing.T) {
	for name, stop := range map[string]func(*replica){"the process": (*replica).stop, "only its controller": func(r *replica) { r.stopController() }} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, 1, func(w *world, mode replicas.Option) {
				b := w.withManyWidgets()
				old := w.startAll(1, mode)[0]
				w.deleteManyWidgets()
				pass(5 * time.Second)
				w.start("next", mode)
				pass(100 * time.Millisecond)
				stop(old)
				pass(2 * time.Minute)
				equal(w, "clean-ups", b.count(), manyDeletes)
			})
		})
	}
}

func TestTheDeletesOfAStoppedControllerPassToAReplicaThatStartsLater(t *testing.T) {
	inBothModes(t, 1, func(w *world, mode replicas.Option) {
		b := w.withManyWidgets()
		old := w.startAll(1, mode)[0]
		w.deleteManyWidgets()
		pass(5 * time.Second)
		old.stopController()
		pass(30 * time.Second)
		w.start("next", mode)
		pass(2 * time.Minute)
		equal(w, "clean-ups", b.count(), manyDeletes)
	})
}

func TestDeletesThatNoControllerWantsLeaveTheLeases(t *testing.T) {
	inBothModes(t, 1, func(w *world, mode replicas.Option) {
		w.withBackend().down.Store(true)
		all := w.startAll(2, mode)
		w.workspaces[0].Delete(gvr, "default", "x")
		isTold := func() bool {
			return slices.ContainsFunc(w.provider.List(leases), func(lease object) bool {
				return strings.Contains(fmt.Sprint(lease.GetAnnotations()), `"unfinished"`)
			})
		}
		w.until("a Lease with the delete", isTold)
		for _, r := range all {
			r.stopController()
		}
		pass(11 * time.Minute)
		for range 60 {
			equal(w, "a Lease has the delete", isTold(), false)
			pass(time.Second)
		}
	})
}

func TestAStopIsLoggedOnlyIfItLeavesDeletesBehind(t *testing.T) {
	for want, leasesWork := range []bool{true, false} {
		inBothModes(t, 1, func(w *world, mode replicas.Option) {
			w.withBackend().down.Store(true)
			all := w.startAll(3, mode)
			w.workspaces[0].Delete(gvr, "default", "x")
			pass(5 * time.Second)
			if !leasesWork {
				w.kcp.Shard("root").Fail(http.StatusServiceUnavailable, fake.Only(leases))
			}
			owner := ownerOf(w.workspaces[0], all...)
			without(owner, all)[0].stop()
			owner.stop()
			equal(w, "logs", w.count("stops before it has passed on"), 2*want)
		})
	}
}

func TestAReplicaThatOwnsNothingPassesOnItsDeletesAtAStop(t *testing.T) {
	inBothModes(t, 1, func(w *world, mode replicas.Option) {
		b := w.withManyWidgets()
		owner := w.startAll(1, mode)[0]
		witness := w.start("witness", mode)
		pass(time.Second)
		witness.stopController()
		pass(time.Minute)
		w.deleteManyWidgets()
		pass(10 * time.Second)
		owner.crash()
		next := w.start("next", mode)
		w.until("the takeover", func() bool { return next.slots() == 256 })
		witness.stop()
		pass(2 * time.Minute)
		equal(w, "clean-ups", b.count(), manyDeletes)
	})
}

func TestADeleteThatTheCrashedOwnerMissedIsReconciled(t *testing.T) {
	for _, restarts := range []bool{false, true} {
		inBothModes(t, 1, func(w *world, mode replicas.Option) {
			w.populate(8)
			b := w.withBackend()
			all := w.startAll(2, mode)
			ownerOf(w.workspaces[0], all...).crash()
			for _, ws := range w.workspaces {
				ws.Delete(gvr, "default", "x")
			}
			if pass(time.Second); restarts {
				w.start("again", mode)
			}
			pass(time.Minute)
			equal(w, "clean-ups", b.count(), 8)
		})
	}
}

func TestAnOwnerWithALateWatchDoesNotFinishADeleteThatItHasNotSeen(t *testing.T) {
	inBothModes(t, 1, func(w *world, mode replicas.Option) {
		b := w.withBackend()
		all := w.startAll(2, mode)
		owner := ownerOf(w.workspaces[0], all...)
		owner.network.set(lateWatches)
		w.workspaces[0].Delete(gvr, "default", "x")
		pass(20 * time.Second)
		owner.crash()
		pass(time.Minute)
		equal(w, "clean-ups", b.count(), 1)
	})
}

func TestAFinishedDeleteIsForgottenEverywhere(t *testing.T) {
	inBothModes(t, 1, func(w *world, mode replicas.Option) {
		all := w.startAll(2, mode)
		before := w.count(" reconciles ")
		w.workspaces[0].Delete(gvr, "default", "x")
		pass(3 * time.Minute)
		ownerOf(w.workspaces[0], all...).stop()
		pass(time.Minute)
		equal(w, "reconciles of the delete", w.count(" reconciles ")-before, 1)
		for _, lease := range w.provider.List(leases) {
			equal(w, "whether a Lease is small", len(lease.GetAnnotations()["shardwatch/report"]) < 300, true)
		}
	})
}

func TestTheDeletesOfARemovedShardAreReconciledAfterTheirOwnerStops(t *testing.T) {
	bubble(t, 3, func(w *world) {
		b := w.withBackend()
		all := w.startAll(3, replicas.WithLeaseDuration(time.Minute))
		other := w.workspaces[1].Shard()
		other.Down() // The workspace may be there, so its deletes are held.
		w.workspaces[0].Shard().Remove()
		pass(5 * time.Second)
		ownerOf(w.workspaces[0], all...).stop()
		w.start("new", replicas.WithLeaseDuration(time.Minute))
		pass(15 * time.Minute)
		equal(w, "clean-ups", b.count(), 0)
		other.Heal()
		pass(3 * time.Minute)
		equal(w, "clean-ups", b.count(), 1)
	})
}

func TestTheCleanUpOfATenantPassesToTheNextOwner(t *testing.T) {
	bubble(t, 1, func(w *world) {
		w.populate(2)
		b := new(backend)
		b.down.Store(true)
		start := func(name string) *replica {
			r := w.start(name)
			c := must(controller.NewForWorkspaces(r.Factory, "tenants", func(context.Context, informer.Workspace) error { return nil },
				func(_ context.Context, name logicalcluster.Name) error { return b.cleanUp(name.String()) }))
			r.running.Go(func() { _ = c.Run(context.Background()) }) // It ends with the factory.
			pass(10 * time.Second)
			return r
		}
		old := start("old")
		w.workspaces[0].Unbind(w.export)
		pass(time.Second)
		start("next")
		old.crash()
		b.down.Store(false)
		pass(3 * time.Minute)
		equal(w, "clean-ups", b.count(), 1)
	})
}

func TestAQueueOfYourOwnPassesItsDeletes(t *testing.T) {
	bubble(t, 1, func(w *world) {
		b := new(backend)
		b.down.Store(true)
		start := func(name string) *replica {
			r := w.start(name)
			queue := must(controller.NewQueue(r.Factory, controller.QueueConfig[string]{Name: "own"}))
			w.Cleanup(queue.ShutDown)
			must(r.widgets.Enqueue(context.Background(), queue))
			go func() {
				for key, shutDown := queue.Get(); !shutDown; key, shutDown = queue.Get() {
					if err := errorOf(r.widgets.Lister().GetByKey(key)); err != nil && (!apierrors.IsNotFound(err) || b.cleanUp(key) != nil) {
						queue.AddRateLimited(key)
					}
					queue.Done(key)
				}
			}()
			pass(10 * time.Second)
			return r
		}
		old := start("old")
		w.workspaces[0].Delete(gvr, "default", "x")
		pass(time.Second)
		start("next")
		old.stop()
		b.down.Store(false)
		pass(time.Minute)
		equal(w, "clean-ups", b.count(), 1)
	})
}

func TestAKeyThatNoObjectHasPassesToTheNextOwner(t *testing.T) {
	for name, cause := range map[string]func(*world, *replica){
		"it was forwarded on its owner": func(w *world, r *replica) { r.controller.Queue().AddAndForward(keyIn(w.workspaces[0], "mirror")) },
		"an object has left a selector twice": func(w *world, _ *replica) {
			for _, on := range []string{"yes", "no", "yes", "no"} {
				obj := w.workspaces[0].Get(gvr, "default", "x")
				obj.SetLabels(map[string]string{"on": on})
				w.workspaces[0].Update(obj)
				pass(5 * time.Second)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, 1, func(w *world, mode replicas.Option) {
				key := keyIn(w.workspaces[0], "mirror")
				w.sources = func(r *replica) []controller.Option {
					selected := must(informer.For[object](r.Factory, gvr, informer.WithLabelSelector("on=yes")))
					return []controller.Option{controller.Watches(selected, func(context.Context, object) ([]string, error) { return []string{key}, nil })}
				}
				old := w.startAll(1, mode)[0]
				began := time.Now()
				w.reconcile = func(_ context.Context, r *replica, _ string) error {
					if isLast := strings.Contains(name, "forwarded") || time.Since(began) >= 15*time.Second; r == old && isLast {
						return controller.RequeueAfter(time.Minute) // The clean-up goes on.
					}
					return nil
				}
				cause(w, old)
				w.start("next", mode)
				pass(3 * time.Second)
				old.stop()
				pass(time.Minute)
				equal(w, "its reconciles", w.has("next reconciles "+key), true)
			})
		})
	}
}

func TestAMappedKeyInAnotherWorkspaceComesAgainAfterATakeover(t *testing.T) {
	bubble(t, 1, func(w *world) {
		const low, high = "delta|default/mirror", "beta|default/mirror" // Two replicas have one each.
		w.sources = func(r *replica) []controller.Option {
			return []controller.Option{controller.Watches(r.widgets, func(context.Context, object) ([]string, error) { return []string{low, high}, nil })}
		}
		all := w.startAll(2)
		pass(5 * time.Minute)
		owner := ownerOf(w.workspaces[0], all...)
		before := []int{w.count(owner.name + " reconciles " + low), w.count(owner.name + " reconciles " + high)}
		without(owner, all)[0].stop()
		pass(time.Minute)
		equal(w, "whether both have come", w.count(owner.name+" reconciles "+low) > before[0] && w.count(owner.name+" reconciles "+high) > before[1], true)
	})
}

func TestNoTaskStaysInTheLeasesWithoutNeed(t *testing.T) {
	bubble(t, 1, func(w *world) {
		w.reconcile = func(context.Context, *replica, string) error { return controller.RequeueAfter(time.Minute) }
		all := w.startAll(2)
		ws := w.workspaces[0]
		ws.Delete(gvr, "default", "x")
		pass(5 * time.Second)
		ws.Create(widgets.New("default", "x"))
		for n := range 40 {
			all[0].controller.Queue().AddAndForward(fmt.Sprint("root:nowhere|default/", n, strings.Repeat("&", 1900)))
		}
		largest := func() (size int) {
			for range 15 {
				pass(time.Second)
				for _, lease := range w.provider.List(leases) {
					size = max(size, len(lease.GetAnnotations()["shardwatch/report"]))
				}
			}
			return size
		}
		equal(w, "whether the reports fit", largest() < 70<<10, true)
		pass(5 * time.Minute)
		equal(w, "whether they are small again", largest() < 300, true)
	})
}

func TestDeletesPassBetweenTheTwoKindsOfReplicaAndThroughARestart(t *testing.T) {
	bubble(t, 1, func(w *world) {
		b := w.withBackend()
		b.down.Store(true)
		last := w.startAll(1)[0]
		w.workspaces[0].Delete(gvr, "default", "x")
		for n, mode := range []replicas.Option{nil, replicas.WithSingleLeader(), replicas.WithSingleLeader(), nil} {
			pass(time.Minute)
			last.stop()
			last = w.start(fmt.Sprint("next", n), mode)
		}
		b.down.Store(false)
		pass(time.Minute)
		equal(w, "clean-ups", b.count(), 1)
	})
}
