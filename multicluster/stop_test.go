package multicluster_test

import (
	"cmp"
	"context"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/shardwatch/shardwatch/informer"
)

// finish writes the status of a request's widget, reads it back and records Events.
func (w *world) finish(ctx context.Context, req mcreconcile.Request) error {
	cl, err := w.manager.GetCluster(ctx, req.ClusterName)
	if err != nil {
		return err
	}
	c, x := cl.GetClient(), &Widget{}
	err = c.Get(ctx, req.NamespacedName, x)
	x.Status.Color = "done"
	err = cmp.Or(err, c.Status().Update(ctx, x), c.Get(ctx, req.NamespacedName, x))
	w.heard.add("%s is %s", x.Name, x.Status.Color)
	recordBoth(cl, x)
	return err
}

func TestAReconcileInFlightFinishesAtAStop(t *testing.T) {
	for name, guarded := range map[string]bool{"with a context of its own": false, "guarded": true} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.claimEvents()
				beta := w.bind("b", "beta", widget("x", "red"))
				var r mcreconcile.Reconciler = mcreconcile.Func(func(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
					if !guarded {
						ctx = context.WithoutCancel(ctx)
					}
					time.Sleep(4 * time.Second)
					if err := w.finish(ctx, req); err != nil {
						t.Error(err)
					}
					return reconcile.Result{}, nil
				})
				if guarded {
					r = w.provider.Guard(r)
				}
				must(t, w.controller().For(&Widget{}).Complete(r))
				stop := w.start()
				pass(time.Second)
				w.refuseEventsOnce("b")
				stop()
				w.heard.expect(t, "x is done")
				equal(t, []int{len(beta.List(coreEvents)), len(beta.List(newEvents))}, []int{1, 1})
				is(t, w.provider.Factory().Ready(), informer.ErrStopped, true)
			})
		})
	}
}

func TestAGuardedReconcileEndsSoonAfterAStopAndNoOtherBegins(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "beta", widget("x", "red"), widget("y", "red"))
		must(t, w.controller().For(&Widget{}).Complete(w.provider.Guard(mcreconcile.Func(func(ctx context.Context, _ mcreconcile.Request) (reconcile.Result, error) {
			<-ctx.Done()
			w.heard.add("ended")
			return reconcile.Result{}, nil
		}))))
		stop := w.start()
		pass(time.Second)
		began := time.Now()
		stop()
		equal(t, time.Since(began), 5*time.Second)
		equal(t, w.heard.take(), []string{"ended"})
	})
}

func TestAReconcileCannotWriteLongAfterAStop(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		beta := w.bind("b", "beta", widget("x", "red"))
		must(t, w.controller().For(&Widget{}).Complete(mcreconcile.Func(func(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
			c := w.cluster(req.ClusterName).GetClient()
			<-ctx.Done()
			time.Sleep(11 * time.Second)
			w.heard.add("failed: %t", c.Create(context.WithoutCancel(ctx), widget("y", "red")) != nil)
			return reconcile.Result{}, nil
		})))
		stop := w.start()
		pass(time.Second)
		stop()
		w.heard.expect(t, "failed: true")
		equal(t, len(beta.List(widgets.GVR)), 1)
	})
}
