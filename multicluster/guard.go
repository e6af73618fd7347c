package multicluster

import (
	"context"
	"errors"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	mc "sigs.k8s.io/multicluster-runtime/pkg/multicluster"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/shardwatch/shardwatch/informer"
)

// guardPause is the wait of a request that came just as its workspace changed hands.
const guardPause = time.Second

// Guard wraps a reconciler, to do what a provider and a queue cannot:
//
//   - If r fails with ErrClusterNotFound for another workspace than the request's, the request is
//     logged and retried. multicluster-runtime would drop it.
//   - When the manager stops, r's context lasts for 5 s more, so that a reconcile in flight can finish.
//   - With [informer.WithReplicas], r's context ends at once if this replica loses the workspace, as
//     when it cannot renew a Lease.
func (p *Provider) Guard(r mcreconcile.Reconciler) mcreconcile.Reconciler {
	return mcreconcile.Func(func(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
		if errors.Is(ctx.Err(), context.Canceled) {
			return reconcile.Result{RequeueAfter: guardPause}, nil // A queue hands out its backlog at a stop.
		}
		work, err := p.factory.BeginWork(workspaceOf(req))
		if err != nil {
			if _, err := p.Get(ctx, req.ClusterName); errors.Is(err, informer.ErrNotOwned) {
				return reconcile.Result{}, nil
			}
			return reconcile.Result{RequeueAfter: guardPause}, nil
		}
		defer work.End()
		ctx, cancel := withStopGrace(ctx)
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
