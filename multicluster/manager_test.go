package multicluster_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcbuilder "sigs.k8s.io/multicluster-runtime/pkg/builder"
	mc "sigs.k8s.io/multicluster-runtime/pkg/multicluster"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	mccontroller "sigs.k8s.io/multicluster-runtime/pkg/controller"
	mchandler "sigs.k8s.io/multicluster-runtime/pkg/handler"
	mcsource "sigs.k8s.io/multicluster-runtime/pkg/source"

	"github.com/shardwatch/shardwatch/fake"
)

func TestReconcilerSeesOnlyItsWorkspaceWhileShardsAreUnservedAndDown(t *testing.T) {
	for _, how := range []fake.Unserved{fake.PlainNotFound, fake.StatusNotFound, fake.Silent, fake.SilentExceptWatchList} {
		t.Run(how.String(), func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				alpha := w.bind("a", "alpha", widget("x", "red"))
				w.bind("a", "beta", widget("x", "green"), widget("y", "green"))
				w.bind("b", "gamma", widget("x", "blue"))
				w.bind("c", "delta", widget("x", "black"))
				w.kcp.Shard("b").Unserve(widgets.GVR, how)
				w.kcp.Shard("c").Down()
				w.watchWidgets()
				w.start()

				pass(time.Millisecond)
				w.heard.expect(t,
					`alpha: x is "red" among [alpha|x]`,
					`beta: x is "green" among [beta|x beta|y]`,
					`beta: y is "green" among [beta|x beta|y]`)

				// This is past the time that a controller gives its caches to sync.
				pass(5 * time.Minute)
				alpha.Delete(widgets.GVR, "default", "x")
				pass(time.Second)
				w.heard.expect(t, `alpha: x is "" among []`)

				w.kcp.Shard("b").Heal()
				w.kcp.Shard("c").Heal()
				pass(30 * time.Second)
				w.heard.expect(t, `gamma: x is "blue" among [gamma|x]`, `delta: x is "black" among [delta|x]`)
			})
		})
	}
}

func TestFailingShardHoldsNoWorker(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		alpha := w.bind("a", "alpha")
		for n := range 20 {
			w.bind("b", fmt.Sprint("beta", n), widget("x", "red"))
		}
		w.kcp.Shard("b").Fail(503, fake.Only(configMaps))
		must(t, w.controller().For(&Widget{}).Complete(mcreconcile.Func(
			func(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
				ctx, cancel := context.WithTimeout(ctx, time.Hour)
				defer cancel()
				err := w.cluster(req.ClusterName).GetClient().List(ctx, &corev1.ConfigMapList{})
				if err == nil {
					w.heard.add("%s", req.ClusterName)
				}
				return reconcile.Result{}, err
			})))
		w.start()
		pass(time.Second)

		alpha.Create(widget("x", "red"))
		pass(time.Millisecond)
		w.heard.expect(t, "alpha")

		w.kcp.Shard("b").Heal()
		pass(time.Minute)
		equal(t, len(w.heard.take()), 20)
	})
}

func TestHungShardDelaysNoOtherEngagement(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "beta", widget("x", "blue"))
		// Only discovery hangs, so beta is the first workspace to be known.
		w.kcp.Shard("b").Stall(fake.Verbs("get"))
		w.watchWidgets()
		w.start()
		pass(time.Second)

		w.bind("a", "alpha", widget("x", "red"))
		pass(time.Millisecond)
		equal(t, w.heard.has(`alpha: x is "red" among [alpha|x]`), true)
		pass(15 * time.Second)
		equal(t, w.heard.has(`beta: x is "blue" among [beta|x]`), true)
	})
}

func TestOwnedObjectWakesOnlyItsOwnersWorkspace(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		alpha := w.bind("a", "alpha", widget("x", "red"))
		w.bind("a", "beta", widget("x", "blue"))
		w.watchWidgets()
		w.start()
		pass(time.Second)
		w.heard.take()

		owned := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "paint"}}
		must(t, controllerutil.SetControllerReference(alpha.Get(widgets.GVR, "default", "x"), owned, newScheme(t)))
		alpha.Create(owned)
		pass(time.Second)
		w.heard.expect(t, `alpha: x is "red" among [alpha|x]`)
	})
}

func TestMetadataWatchHasTheRealKind(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "beta", widget("x", "blue"))
		note := predicate.NewPredicateFuncs(func(obj client.Object) bool {
			w.heard.add("%T %s", obj, obj.GetObjectKind().GroupVersionKind())
			return false
		})
		must(t, w.controller().
			For(&Widget{}, mcbuilder.OnlyMetadata, mcbuilder.WithPredicates(note)).Complete(mcreconcile.Func(w.reconcile)))
		w.start()
		pass(time.Second)
		w.heard.expect(t, "*v1.PartialObjectMetadata demo.example/v1, Kind=Widget")
	})
}

// engagements is a runnable that notes when workspaces come and go.
type engagements struct {
	journal
	refuse func(mc.ClusterName) error
}

func (e *engagements) Start(context.Context) error { return nil }

func (e *engagements) Engage(ctx context.Context, name mc.ClusterName, _ cluster.Cluster) error {
	e.add("engage %s", name)
	context.AfterFunc(ctx, func() { e.add("release %s", name) })
	if e.refuse != nil {
		return e.refuse(name)
	}
	return nil
}

func (w *world) engagements() *engagements {
	e := &engagements{}
	must(w.t, w.manager.Add(e))
	return e
}

func TestWorkspaceIsEngagedFromReadyUntilGone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		e := w.engagements()
		alpha := w.kcp.Shard("b").Workspace("root:alpha")
		alpha.BeginBind(w.export)
		w.bind("b", "beta")
		stop := w.start()
		pass(time.Minute)
		equal(t, e.take(), []string{"engage beta"})

		alpha.Bind(w.export)
		pass(time.Second)
		equal(t, e.take(), []string{"engage alpha"})

		w.kcp.Shard("b").Down()
		pass(10 * time.Minute)
		w.kcp.Shard("b").Heal()
		pass(time.Minute)
		equal(t, e.take(), nil)

		alpha.Unbind(w.export)
		pass(time.Second)
		equal(t, e.take(), []string{"release alpha"})

		stop()
		pass(time.Second)
		equal(t, e.take(), []string{"release beta"})
	})
}

func TestUnbindWaitsForTheControllersFinalizer(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		e := w.engagements()
		held := widget("x", "red")
		held.Finalizers = []string{"demo.example/paint"}
		alpha := w.bind("b", "alpha", held)
		w.start()
		pass(time.Second)
		alpha.Unbind(w.export)
		pass(time.Minute)
		equal(t, e.take(), []string{"engage alpha"})

		c := w.cluster("alpha").GetClient()
		must(t, c.Get(t.Context(), key("x"), held))
		held.Finalizers = nil
		must(t, c.Update(t.Context(), held))
		pass(time.Second)
		equal(t, e.take(), []string{"release alpha"})
	})
}

func TestFailedEngagementIsUndoneAndRetried(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		e, failures := w.engagements(), 2
		e.refuse = func(mc.ClusterName) error {
			if failures--; failures >= 0 {
				return errors.New("not now")
			}
			return nil
		}
		w.bind("b", "alpha")
		w.start()
		pass(time.Minute)
		equal(t, e.take(), []string{"engage alpha", "release alpha", "engage alpha", "release alpha", "engage alpha"})
	})
}

func TestWatchOfAnUnclaimedKindWaitsForTheClaim(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		e := w.engagements()
		must(t, w.controller().For(&Widget{}).Owns(&corev1.Secret{}).Complete(mcreconcile.Func(w.reconcile)))
		w.start()
		pass(time.Second)
		w.bind("b", "beta", widget("x", "red"))
		pass(time.Hour)
		equal(t, e.take(), []string{"engage beta", "release beta"})
		failsWith(t, w.cluster("beta").GetClient().List(t.Context(), &corev1.SecretList{}), "Secret", "neither has nor claims")

		w.heard.take()
		w.export.Claim(corev1.SchemeGroupVersion.WithResource("secrets"))
		pass(2 * time.Minute)
		equal(t, e.take(), []string{"engage beta"})
		w.heard.expect(t, `beta: x is "red" among [beta|x]`)
	})
}

func TestSlowEngagementHoldsUpOnlyItsOwnWorkspace(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		e, proceed := w.engagements(), make(chan struct{})
		e.refuse = func(name mc.ClusterName) error {
			if name == "alpha" {
				<-proceed
			}
			return nil
		}
		alpha := w.bind("a", "alpha")
		w.start()
		pass(time.Second)
		w.bind("a", "beta")
		pass(time.Second)
		alpha.Unbind(w.export)
		pass(time.Second)
		alpha.Bind(w.export)
		pass(time.Second)
		equal(t, e.take(), []string{"engage alpha", "engage beta", "release alpha"})

		close(proceed)
		pass(time.Second)
		equal(t, e.take(), []string{"engage alpha"})
	})
}

func TestWorkspaceThatMovesStaysEngaged(t *testing.T) {
	for name, steps := range map[string][2]func(*fake.Move){
		"arrives first": {(*fake.Move).Arrive, (*fake.Move).Leave},
		"leaves first":  {(*fake.Move).Leave, (*fake.Move).Arrive},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				e := w.engagements()
				alpha := w.bind("b", "alpha", widget("x", "red"))
				w.watchWidgets()
				w.start()
				pass(time.Second)
				before := w.cluster("alpha")

				move := alpha.BeginMove(w.kcp.Shard("c"))
				steps[0](move)
				pass(6 * time.Second)
				must(t, before.GetClient().Get(t.Context(), key("x"), &Widget{}))
				if err := before.GetClient().Create(t.Context(), widget("y", "red"), client.DryRunAll); errors.Is(err, mc.ErrClusterNotFound) {
					t.Errorf("a write during the move would be dropped: %v", err)
				}
				steps[1](move)
				pass(time.Minute)

				equal(t, e.take(), []string{"engage alpha"})
				w.heard.expect(t, `alpha: x is "red" among [alpha|x]`)
				equal(t, w.cluster("alpha") == before, true)
				must(t, before.GetClient().Create(t.Context(), widget("y", "red")))
				equal(t, len(w.kcp.Shard("c").List(widgets.GVR)), 2)
			})
		})
	}
}

// failsOnce stands for a manager in which a later component fails the first engagement.
type failsOnce struct {
	first mc.Aware
	done  atomic.Bool
}

func (a *failsOnce) Engage(ctx context.Context, name mc.ClusterName, cl cluster.Cluster) error {
	if err := a.first.Engage(ctx, name, cl); err != nil || a.done.Swap(true) {
		return err
	}
	return errors.New("another component has failed")
}

func TestAFailedEngagementEndsNoControllerThatIsStarting(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "alpha", widget("x", "red"))
		w.kcp.Shard("b").Stall(fake.Only(widgets.GVR))
		c, err := mccontroller.NewUnmanaged("widgets", w.manager, mccontroller.Options{
			SkipNameValidation: new(true), UsePriorityQueue: new(false),
			Reconciler: mcreconcile.Func(func(context.Context, mcreconcile.Request) (reconcile.Result, error) { return reconcile.Result{}, nil }),
		})
		must(t, err)
		must(t, c.MultiClusterWatch(mcsource.Kind[client.Object](&Widget{}, mchandler.EnqueueRequestForObject)))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go func() { _ = w.provider.Start(ctx, &failsOnce{first: c}) }()
		pass(time.Second)
		ended := make(chan error, 1)
		go func() { ended <- c.Start(ctx) }()
		pass(time.Second)
		select {
		case err := <-ended:
			t.Errorf("the controller, and so its manager, has ended: %v", err)
		default:
		}
	})
}
