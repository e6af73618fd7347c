package controller_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/informer"
)

func TestEachAddChangeAndDeleteIsReconciled(t *testing.T) {
	bubble(t, func(r *rig) {
		x := r.alpha.Create(widgets.New("default", "x"))
		pass(time.Second)
		r.run(nil)
		r.beta.Create(widgets.New("default", "x"))
		equal(r, "the adds", r.reconciled.take(), []string{"alpha|default/x", "beta|default/x"})
		x.SetLabels(map[string]string{"color": "red"})
		r.alpha.Update(x)
		equal(r, "the change", r.reconciled.take(), []string{"alpha|default/x"})
		r.beta.Delete(widgets.GVR, "default", "x")
		equal(r, "the delete", r.reconciled.take(), []string{"beta|default/x"})
	})
}

func TestAResultDecidesWhatHappensToItsKey(t *testing.T) {
	wrapped := func(err error) func() error { return func() error { return fmt.Errorf("reading: %w", err) } }
	for name, test := range map[string]struct {
		result func() error
		calls  int // in a second: retries come after 50, 150, 350 and 750 ms
		logged string
	}{
		"done":                      {func() error { return nil }, 1, ""},
		"later":                     {wrapped(controller.RequeueAfter(400 * time.Millisecond)), 3, ""},
		"overdue":                   {wrapped(controller.RequeueAfter(-time.Second)), 5, ""},
		"joined":                    {wrapped(errors.Join(errors.New("no stock"), controller.RequeueAfter(time.Hour))), 5, "no stock"},
		"another workspace is gone": {wrapped(informer.ErrWorkspaceGone), 5, ""},
		"unknown":                   {wrapped(informer.ErrWorkspaceUnknown), 5, ""},
		"not known":                 {wrapped(informer.ErrNotSynced), 5, ""},
		"conflict":                  {wrapped(apierrors.NewConflict(widgets.GVR.GroupResource(), "x", errors.New("old"))), 5, ""},
		"elsewhere":                 {wrapped(informer.ErrNotOwned), 5, ""},
		"terminal":                  {wrapped(controller.Terminal(errors.New("no such size"))), 1, "no such size"},
		"terminal, with a failure":  {wrapped(errors.Join(controller.Terminal(errors.New("no such size")), errors.New("no stock"))), 5, "no stock"},
		"terminal, of two errors":   {wrapped(controller.Terminal(errors.Join(errors.New("no such size"), informer.ErrNotSynced))), 1, "no such size"},
		"terminal, of none":         {func() error { return controller.Terminal(nil) }, 1, ""},
		"failed":                    {wrapped(errors.New("no stock")), 5, "no stock"},
		"panic":                     {func() error { panic("no stock") }, 5, "panic: no stock"},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.run(func(_ context.Context, key string) error {
					if key == "beta|default/x" {
						return nil
					}
					return test.result()
				}, controller.WithWorkers(1))
				r.alpha.Create(widgets.New("default", "x"))
				pass(time.Second)
				equal(r, "calls", len(r.reconciled.take()), test.calls)
				logs := r.logs.take()
				equal(r, "whether it is logged", len(logs) > 0, test.logged != "")
				mentions(r, logs, test.logged)
				r.beta.Create(widgets.New("default", "x"))
				equal(r, "another key", r.reconciled.take(), []string{"beta|default/x"})
			})
		})
	}
}

func TestSuccessResetsTheBackoff(t *testing.T) {
	bubble(t, func(r *rig) {
		var failures atomic.Int64
		failures.Store(3)
		c := r.run(func(context.Context, string) error {
			if failures.Add(-1) >= 0 {
				return errors.New("no stock")
			}
			return nil
		}, controller.WithRateLimiter(workqueue.NewTypedItemExponentialFailureRateLimiter[string](time.Minute, time.Hour)))
		r.alpha.Create(widgets.New("default", "x"))
		pass(6 * time.Minute)
		equal(r, "failures", c.Queue().NumRequeues("alpha|default/x"), 3)
		pass(2 * time.Minute)
		equal(r, "failures", c.Queue().NumRequeues("alpha|default/x"), 0)
	})
}

func TestAReconcileThatHangsIsEndedAndRetried(t *testing.T) {
	bubble(t, func(r *rig) {
		r.run(func(ctx context.Context, _ string) error { <-ctx.Done(); return ctx.Err() }, controller.WithReconcileTimeout(10*time.Second))
		r.alpha.Create(widgets.New("default", "x"))
		pass(15 * time.Second)
		equal(r, "calls", len(r.reconciled.take()), 2)
		mentions(r, r.logs.take(), "deadline exceeded", "alpha|default/x")
	})
}

func TestRunEndsItsReconcilesAndWaitsForThem(t *testing.T) {
	bubble(t, func(r *rig) {
		r.alpha.Create(widgets.New("default", "x"))
		c := must(controller.New(r.factory, "c", func(ctx context.Context, _ string) error {
			<-ctx.Done()
			time.Sleep(time.Second)
			return ctx.Err()
		}, controller.For(r.widgets)))
		ctx, cancel := context.WithTimeout(r.ctx, time.Second)
		defer cancel()
		began := time.Now()
		equal(r, "Run", c.Run(ctx), nil)
		equal(r, "its time", time.Since(began), (1+5+1)*time.Second)
		equal(r, "logs", r.logs.take(), nil)
		mentions(r, c.Run(r.ctx), "already been run")
	})
}

func TestAnOwnedObjectWakesOnlyItsOwner(t *testing.T) {
	bubble(t, func(r *rig) {
		x, y := r.alpha.Create(widgets.New("default", "x")), r.alpha.Create(widgets.New("default", "y"))
		r.beta.Create(widgets.New("default", "x"))
		r.run(nil, controller.Owns(r.parts))
		r.reconciled.take()
		ownedBy := func(part, owner object) object {
			part.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GroupVersionKind())})
			return part
		}
		part := r.alpha.Create(ownedBy(parts.New("default", "p"), x))
		equal(r, "after the add", r.reconciled.distinct(), []string{"alpha|default/x"})
		r.alpha.Update(ownedBy(part, y))
		equal(r, "after a change of owner", r.reconciled.distinct(), []string{"alpha|default/x", "alpha|default/y"})
		r.alpha.Delete(parts.GVR, "default", "p")
		equal(r, "after the delete", r.reconciled.distinct(), []string{"alpha|default/y"})
		r.beta.Create(ownedBy(parts.New("default", "p"), x))
		equal(r, "for another's UID", r.reconciled.distinct(), nil)
	})
}

func TestOtherSourcesAddKeys(t *testing.T) {
	bubble(t, func(r *rig) {
		c := r.run(nil,
			controller.Watches(r.parts, keyForPart),
			controller.ExternalKeys(func(context.Context) ([]string, error) { return []string{"nowhere|default/held"}, nil }))
		r.alpha.Create(parts.New("default", "p"))
		c.Queue().Add("gamma|by-hand")
		equal(r, "keys", r.reconciled.distinct(), []string{"beta|default/for-p", "gamma|by-hand", "nowhere|default/held"})
	})
}

func TestExternalKeysThatFailAreAskedForAgain(t *testing.T) {
	bubble(t, func(r *rig) {
		calls := 0
		r.run(nil, controller.ExternalKeys(func(context.Context) ([]string, error) {
			if calls++; calls < 10 {
				return nil, errors.New("the warehouse is closed")
			}
			return []string{"nowhere|default/held"}, nil
		}))
		time.Sleep(time.Hour)
		equal(r, "keys", r.reconciled.distinct(), []string{"nowhere|default/held"})
	})
}

func TestAFailureThatIsJoinedWithAHarmlessErrorIsRetried(t *testing.T) {
	for _, harmless := range []error{informer.ErrWorkspaceGone, informer.ErrNotOwned, informer.ErrNotSynced} {
		bubble(t, func(r *rig) {
			r.run(func(context.Context, string) error { return errors.Join(harmless, errors.ErrUnsupported) })
			r.alpha.Create(widgets.New("default", "x"))
			pass(60 * time.Millisecond)
			equal(r, "reconciles", r.reconciled.take(), []string{"alpha|default/x", "alpha|default/x"})
			mentions(r, r.logs.take(), "will retry")
		})
	}
}

func TestARequeueIsToldFromAFailure(t *testing.T) {
	later := controller.RequeueAfter(time.Second)
	for err, want := range map[error]bool{nil: false, later: true, fmt.Errorf("wrapped: %w", later): true, errors.Join(later, errors.ErrUnsupported): false} {
		if controller.IsRequeue(err) != want {
			t.Errorf("IsRequeue(%v) is not %v", err, want)
		}
	}
}

func TestBadArgumentsAreNamed(t *testing.T) {
	bubble(t, func(r *rig) {
		reconcile := func(context.Context, string) error { return nil }
		for want, opt := range map[string]controller.Option{
			"at least 1":          controller.WithWorkers(0),
			"more than zero":      controller.WithReconcileTimeout(0),
			"For is nil":          controller.For[object](nil),
			"Watches is nil":      controller.Watches(r.parts, nil),
			"ExternalKeys is nil": controller.ExternalKeys(nil),
			"Owns needs For":      controller.Owns(r.parts),
		} {
			_, err := controller.New(r.factory, "c", reconcile, opt)
			mentions(r, err, want)
		}
		_, err := controller.New(r.factory, " ", reconcile)
		mentions(r, err, "a name")
		_, err = controller.NewQueue(r.factory, controller.QueueConfig[int]{})
		mentions(r, err, "function Workspace", "int")
	})
}
