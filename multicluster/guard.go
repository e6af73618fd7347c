package multicluster

import (
	"context"
	"errors"
	"time"

	crcontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	mc "sigs.k8s.io/multicluster-runtime/pkg/multicluster"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"
)

// guardPause is the wait of a request that came just as its workspace changed hands.
const guardPause = time.Second

// Guard wraps a reconciler, to add what the provider and the queue cannot do themselves:
//
//   - If r fails with ErrClusterNotFound for a workspace other than the request's, the error is logged and the request is
//     retried. Without Guard, multicluster-runtime would drop the request.
//   - When the manager stops, r's context lasts for 5 s more, so that a running reconcile can finish.
//   - With [informer.WithReplicas], r's context ends at once if this replica loses the workspace, for example because it cannot
//     renew its Lease. Until then, r may write to any workspace with that context.
//
// With replicas, each controller must use both Guard and [Provider.NewQueue].
func (p *Provider) Guard(r mcreconcile.Reconciler) mcreconcile.Reconciler {
	if p.replica != nil {
		p.replica.hasGuard.Store(true)
	}
	return mcreconcile.Func(func(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
		if errors.Is(ctx.Err(), context.Canceled) {
			return reconcile.Result{RequeueAfter: guardPause}, nil // A queue hands out its backlog at a stop.
		}
		if p.replica != nil && isReconcile(ctx) && !p.replica.handouts.admit(req, crcontroller.ReconcileIDFromContext(ctx)) {
			p.replica.stopManager()
			return reconcile.Result{}, errUnsafe
		}
		work, err := p.factory.BeginWork(workspaceOf(req))
		if err != nil {
			return reconcile.Result{RequeueAfter: guardPause}, nil
		}
		defer work.End()
		ctx, cancel := withStopGrace(guardedContext{ctx, work.Context()})
		defer cancel(nil)
		defer context.AfterFunc(work.Context(), func() { cancel(context.Cause(work.Context())) })()
		result, err := r.Reconcile(ctx, req)
		switch {
		case work.Context().Err() != nil:
			return reconcile.Result{RequeueAfter: guardPause}, nil
		case errors.Is(err, mc.ErrClusterNotFound) && p.mayHave(ctx, req.ClusterName):
			return result, otherClusterError{err}
		}
		return result, err
	})
}

// guardedContext is a reconcile's, and also has the values of its work.
type guardedContext struct {
	context.Context
	work context.Context
}

type guardedKey struct{}

func (c guardedContext) Value(key any) any {
	if key == (guardedKey{}) {
		return true
	}
	if value := c.Context.Value(key); value != nil {
		return value
	}
	return context.WithoutCancel(c.work).Value(key)
}

func isGuarded(ctx context.Context) bool { return ctx.Value(guardedKey{}) != nil }

func isReconcile(ctx context.Context) bool { return crcontroller.ReconcileIDFromContext(ctx) != "" }

func (p *Provider) mayHave(ctx context.Context, name mc.ClusterName) bool {
	if name == mcmanager.LocalCluster {
		return true
	}
	_, err := p.Get(ctx, name)
	return !errors.Is(err, mc.ErrClusterNotFound)
}

// otherClusterError matches all that its error does, except ErrClusterNotFound.
type otherClusterError struct{ error }

func (e otherClusterError) Is(target error) bool {
	return !errors.Is(target, mc.ErrClusterNotFound) && errors.Is(e.error, target)
}

func (e otherClusterError) As(target any) bool { return errors.As(e.error, target) }
