package multicluster

import (
	"context"
	"errors"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/informer"
)

// guardPause is the wait of a request that came just as its workspace changed hands.
const guardPause = time.Second

// NewQueue is a value for the field NewQueue of a controller's Options. It gives a
// [controller.Queue]: workspaces take turns, and one shard gets at most half of the workers.
// Requests of a priority below zero wait behind the others.
//
// With [informer.WithReplicas], it hands out only requests that are this replica's, and a handover
// waits for those in flight. So it is not for a controller of the manager's local cluster.
func (p *Provider) NewQueue(name string, limiter workqueue.TypedRateLimiter[mcreconcile.Request]) workqueue.TypedRateLimitingInterface[mcreconcile.Request] {
	// It fails only without a factory or the function Workspace.
	queue, _ := controller.NewQueue(p.factory, controller.QueueConfig[mcreconcile.Request]{Name: name, RateLimiter: limiter, Workspace: workspaceOf})
	return requestQueue{queue}
}

func workspaceOf(req mcreconcile.Request) logicalcluster.Path {
	return logicalcluster.NewPath(string(req.ClusterName))
}

var _ priorityqueue.PriorityQueue[mcreconcile.Request] = requestQueue{}

type requestQueue struct {
	*controller.Queue[mcreconcile.Request]
}

func (q requestQueue) AddWithOpts(opts priorityqueue.AddOpts, requests ...mcreconcile.Request) {
	for _, req := range requests {
		switch {
		case opts.RateLimited:
			q.AddRateLimited(req)
		case opts.After > 0:
			q.AddAfter(req, opts.After)
		case ptr.Deref(opts.Priority, 0) < 0:
			q.AddReplay(req)
		default:
			q.Add(req)
		}
	}
}

func (q requestQueue) GetWithPriority() (req mcreconcile.Request, priority int, shutDown bool) {
	req, shutDown = q.Get()
	return req, 0, shutDown
}

// Guard returns a reconciler that calls r with a context that ends at once if this replica
// loses the workspace, as when it cannot renew a Lease. Without [informer.WithReplicas] it changes
// nothing.
func (p *Provider) Guard(r mcreconcile.Reconciler) mcreconcile.Reconciler {
	return mcreconcile.Func(func(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
		work, err := p.factory.BeginWork(workspaceOf(req))
		if err != nil {
			if _, err := p.Get(ctx, req.ClusterName); errors.Is(err, informer.ErrNotOwned) {
				return reconcile.Result{}, nil
			}
			return reconcile.Result{RequeueAfter: guardPause}, nil
		}
		defer work.End()
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		defer context.AfterFunc(work.Context(), func() { cancel(context.Cause(work.Context())) })()
		result, err := r.Reconcile(ctx, req)
		if work.Context().Err() != nil {
			return reconcile.Result{RequeueAfter: guardPause}, nil
		}
		return result, err
	})
}
