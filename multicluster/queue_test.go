package multicluster_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcbuilder "sigs.k8s.io/multicluster-runtime/pkg/builder"
	mccontroller "sigs.k8s.io/multicluster-runtime/pkg/controller"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"
)

// queued adds a controller of widgets with the provider's queue, whose backoff doubles from a second.
func (w *world) queued(workers int, r mcreconcile.Func) {
	must(w.t, mcbuilder.ControllerManagedBy(w.manager).For(&Widget{}).WithOptions(mccontroller.Options{
		SkipNameValidation: new(true), MaxConcurrentReconciles: workers, NewQueue: w.provider.NewQueue,
		RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[mcreconcile.Request](time.Second, time.Hour),
	}).Complete(r))
}

func TestTheQueueHandsOutByPriorityAndRetriesLast(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		queue := w.provider.NewQueue("", nil).(priorityqueue.PriorityQueue[mcreconcile.Request])
		defer queue.ShutDown()
		add := func(name string, opts priorityqueue.AddOpts) {
			queue.AddWithOpts(opts, mcreconcile.Request{ClusterName: "alpha", Request: reconcile.Request{NamespacedName: key(name)}})
			pass(time.Second)
		}
		add("failed", priorityqueue.AddOpts{RateLimited: true})
		add("requeued", priorityqueue.AddOpts{After: time.Second})
		add("changed", priorityqueue.AddOpts{})
		add("raised", priorityqueue.AddOpts{})
		add("high", priorityqueue.AddOpts{Priority: new(10)})
		add("urgent", priorityqueue.AddOpts{After: time.Second, Priority: new(100)})
		add("raised", priorityqueue.AddOpts{Priority: new(5)})
		var order []string
		for queue.Len() > 0 {
			req, priority, _ := queue.GetWithPriority()
			queue.Done(req)
			order = append(order, fmt.Sprint(req.Name, " ", priority))
		}
		equal(t, order, []string{"urgent 100", "high 10", "raised 5", "changed 0", "failed 0", "requeued 0"})
	})
}

func TestAFailureInTheStatusKeepsItsBackoff(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		beta := w.bind("b", "beta", widget("x", "red"))
		var tries atomic.Int64
		w.queued(1, func(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
			c, x := w.cluster(req.ClusterName).GetClient(), &Widget{}
			err := c.Get(ctx, req.NamespacedName, x)
			x.Status.Color = fmt.Sprint("failure ", tries.Add(1))
			time.Sleep(time.Millisecond)
			return reconcile.Result{}, errors.Join(err, c.Status().Update(ctx, x), errors.New("out of paint"))
		})
		w.start()
		pass(20 * time.Second)
		equal(t, tries.Load(), 5) // at 0, 1, 3, 7 and 15 s
		equal(t, beta.Get(widgets.GVR, "default", "x").Object["status"], any(map[string]any{"color": "failure 5"}))

		beta.Update(widget("x", "blue"))
		pass(time.Second)
		equal(t, tries.Load(), 6)
	})
}

func TestAWorkspaceThatHangsLeavesWorkersForItsShard(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		stuck, beta := w.bind("b", "stuck"), w.bind("b", "beta")
		w.queued(8, func(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
			if req.ClusterName == "stuck" {
				<-ctx.Done()
			} else {
				w.heard.add("%s", req.ClusterName)
			}
			return reconcile.Result{}, nil
		})
		w.start()
		pass(time.Second)
		for n := range 20 {
			stuck.Create(widget(fmt.Sprint("x", n), "red"))
		}
		pass(time.Second)
		beta.Create(widget("x", "red"))
		pass(time.Millisecond)
		w.heard.expect(t, "beta")
	})
}
