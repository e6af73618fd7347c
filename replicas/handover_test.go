package replicas_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
)

func TestFourReplicasOwnThreeShardsEach(t *testing.T) {
	bubble(t, 12, func(w *world) {
		all := w.startAll(4)
		equal(w, "loads", loads(all...), []int{3, 3, 3, 3})
		equal(w, "reconciles", w.count(" reconciles "), 12)
		equal(w, "snapshots, one for each replica and shard", w.snapshots(), 48)
		for _, r := range all {
			equal(w, "readiness", r.Ready(), nil)
			equal(w, "the status on "+r.name, r.Status().Replicas.Shards, all[0].Status().Replicas.Shards)
		}
		for _, s := range all[0].Status().Replicas.Shards {
			if len(s.CachedBy) != 4 || !slices.Contains(s.CachedBy, s.Owner) || s.Reason != "" || s.NextOwner != "" {
				w.Fatalf("got %+v", s)
			}
		}
		pass(10 * time.Minute)
		equal(w, "takeovers", w.count("Took over"), 12)
	})
}

func TestATakeoverIsQuickAndNeedsNoSnapshot(t *testing.T) {
	for name, test := range map[string]struct {
		end   func(*replica)
		limit time.Duration
	}{
		"clean stop": {func(r *replica) { r.cancel() }, 5 * time.Second},
		"crash":      {(*replica).crash, 20 * time.Second},
	} {
		// The renewals come every 2 s.
		for _, offset := range []time.Duration{0, 100 * time.Millisecond, 1900 * time.Millisecond} {
			t.Run(fmt.Sprint(name, " after ", offset), func(t *testing.T) {
				bubble(t, 12, func(w *world) {
					all := w.startAll(4)
					pass(offset)
					for _, ws := range w.workspaces {
						ws.Shard().Stall(fake.Verbs("watch"))
					}
					test.end(all[0])
					took := w.until("each key of its shards", func() bool { return w.count(" reconciles ") == 15 })
					if t.Logf("took %v", took); took > test.limit {
						w.Fatalf("it took %v", took)
					}
					equal(w, "loads", loads(all[1:]...), []int{4, 4, 4})
					equal(w, "takeovers", w.count("Took over"), 15)
				})
			})
		}
	}
}

func TestANewReplicaSyncsBeforeItTakesOver(t *testing.T) {
	bubble(t, 12, func(w *world) {
		all := w.startAll(3)
		for _, ws := range w.workspaces {
			ws.Shard().Stall(fake.Verbs("watch", "list"), fake.Only(gvr))
		}
		all = append(all, w.start("new"))
		pass(time.Minute)
		equal(w, "loads while it cannot sync", loads(all...), []int{0, 4, 4, 4})
		waiting := slices.DeleteFunc(all[0].Status().Replicas.Shards, func(s informer.ShardOwnership) bool { return s.NextOwner != "new" })
		equal(w, "shards that wait for it", len(waiting), 3)

		for _, ws := range w.workspaces {
			ws.Shard().Heal()
		}
		pass(15 * time.Second)
		equal(w, "loads", loads(all...), []int{3, 3, 3, 3})
		equal(w, "takeovers", w.count("Took over"), 15)
		equal(w, "releases and deletes", []int{w.count("hears the release"), w.count("hears the delete")}, []int{0, 0})
	})
}

// blocking makes reconciles wait until the returned function is called.
func (w *world) blocking() (contexts chan context.Context, unblock func()) {
	contexts, free := make(chan context.Context, 100), make(chan struct{})
	w.reconcile = func(ctx context.Context, _ *replica, _ string) error {
		contexts <- ctx
		<-free
		return nil
	}
	return contexts, func() { close(free) }
}

func TestAHandoverWaitsForReconcilesInFlight(t *testing.T) {
	bubble(t, 2, func(w *world) {
		contexts, unblock := w.blocking()
		first := w.startAll(1)[0]
		second := w.start("second")
		pass(30 * time.Second)
		equal(w, "loads", loads(first, second), []int{0, 2})
		equal(w, "the reconciles' contexts", []error{(<-contexts).Err(), (<-contexts).Err()}, []error{nil, nil})
		for _, ws := range w.workspaces {
			equal(w, "a write in flight", first.write(ws), nil)
		}
		unblock()
		pass(time.Second)
		equal(w, "loads", loads(first, second), []int{1, 1})
		equal(w, "the new owner's reconciles", w.count("second reconciles"), 1)
	})
}

func TestAReconcileThatHangsDoesNotStopItsShard(t *testing.T) {
	bubble(t, 2, func(w *world) {
		_, unblock := w.blocking()
		defer unblock()
		first := w.startAll(1)[0]
		w.reconcile = nil
		w.start("second")
		pass(time.Second)
		for _, ws := range w.workspaces {
			ws.Create(widgets.New("default", "y"))
		}
		pass(61 * time.Second)
		equal(w, "reconciles of y", w.count("default/y"), 2)
		equal(w, "loads", loads(first), []int{2})
		mentions(w, w.transcript(), "the handover is put off")
	})
}

func TestAStopWaitsForReconcilesBeforeItReleases(t *testing.T) {
	bubble(t, 1, func(w *world) {
		contexts, unblock := w.blocking()
		all := w.startAll(2)
		owner := ownerOf(w.workspaces[0], all...)
		owner.cancel()
		pass(10 * time.Second)
		equal(w, "the context", (<-contexts).Err(), context.Canceled)
		equal(w, "reconciles", w.count(" reconciles "), 1)
		unblock()
		pass(time.Second)
		equal(w, "reconciles", w.count(" reconciles "), 2)
	})
}

func TestAStandbyReconcilesADeleteThatTheCrashedOwnerMissed(t *testing.T) {
	bubble(t, 1, func(w *world) {
		all := w.startAll(2)
		owner := ownerOf(w.workspaces[0], all...)
		owner.crash()
		w.workspaces[0].Delete(gvr, "default", "x")
		pass(20 * time.Second)
		equal(w, "its reconciles", w.count(without(owner, all)[0].name+" reconciles w0|default/x"), 1)
	})
}

func TestAStandbyForgetsOldKeys(t *testing.T) {
	bubble(t, 1, func(w *world) {
		all := w.startAll(2)
		w.workspaces[0].Delete(gvr, "default", "x")
		pass(3 * time.Minute)
		ownerOf(w.workspaces[0], all...).stop()
		pass(20 * time.Second)
		equal(w, "reconciles, for the add and the delete", w.count(" reconciles "), 2)
	})
}

func TestAReplicaThatOwnsNothingIsReady(t *testing.T) {
	bubble(t, 1, func(w *world) {
		all := w.startAll(3)
		equal(w, "loads", loads(all...), []int{0, 0, 1})
		for _, r := range all {
			equal(w, "readiness", r.Ready(), nil)
			equal(w, "the sync", r.WaitForSync(context.Background()), nil)
		}
	})
}

func TestTheOwnerReconcilesTheDeletesOfAShardThatLeaves(t *testing.T) {
	bubble(t, 2, func(w *world) {
		owner := ownerOf(w.workspaces[0], w.startAll(2)...)
		w.workspaces[0].Shard().Remove()
		pass(11 * time.Minute) // A shard that does not answer stays for ten.
		equal(w, "reconciles, for the add and the delete", w.count(owner.name+" reconciles w0|default/x"), 2)
	})
}

func TestDeletesThatComeAfterTheirShardsLeaseHasGoneAreReconciled(t *testing.T) {
	bubble(t, 3, func(w *world) {
		w.startAll(3)
		other := w.workspaces[1].Shard()
		other.Down() // The workspace may be there, so its deletes are held.
		w.workspaces[0].Shard().Remove()
		pass(15 * time.Minute)
		equal(w, "reconciles, for the add", w.count(" reconciles w0|default/x"), 1)
		other.Heal()
		pass(2 * time.Minute)
		equal(w, "reconciles, for the add and the delete", w.count(" reconciles w0|default/x"), 2)
	})
}

func TestAShardThatLeavesIsKeptUntilItsDeletesAreReconciled(t *testing.T) {
	for _, shards := range []int{2, 4} {
		bubble(t, shards, func(w *world) {
			for n := range 500 {
				w.workspaces[0].Create(widgets.New("default", fmt.Sprint("y", n)))
			}
			w.startAll(2)
			var done sync.Map
			w.reconcile = func(_ context.Context, r *replica, key string) error {
				time.Sleep(time.Second)
				err := errorOf(r.widgets.Lister().GetByKey(key))
				if apierrors.IsNotFound(err) {
					done.Store(key, nil)
					return nil
				}
				return err
			}
			w.workspaces[0].Unbind(w.export)
			pass(10 * time.Minute)
			deletes := 0
			for range done.Range {
				deletes++
			}
			equal(w, fmt.Sprint("deletes reconciled, with ", shards, " shards"), deletes, 501)
		})
	}
}

func TestAHandoverThatIsCalledOffHoldsUpNoKey(t *testing.T) {
	bubble(t, 2, func(w *world) {
		w.reconcile = func(_ context.Context, _ *replica, key string) error {
			if strings.HasSuffix(key, "/slow") {
				time.Sleep(55 * time.Second)
			}
			return nil
		}
		w.startAll(1)
		for _, ws := range w.workspaces {
			ws.Create(widgets.New("default", "slow"))
		}
		second := w.start("second")
		pass(5 * time.Second)
		second.stop()
		for _, ws := range w.workspaces {
			ws.Create(widgets.New("default", "y"))
		}
		equal(w, "reconciles", w.count("|default/y"), 2)
		pass(time.Minute)
		equal(w, "shards given up", w.count("Gave up"), 0)
	})
}
