package multicluster

import (
	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/shardwatch/shardwatch/controller"
)

// NewQueue is a value for the field NewQueue of a controller's Options. It gives a
// [controller.Queue]. Workspaces take turns. While others exist, one workspace holds at most half of the
// workers, and one shard all but a few. Workspaces whose reconciles are slow share one half.
//
// Changes come before retries, and a failure that is written to the status does not cut the backoff short.
// A priority above zero puts a request ahead of the others of its workspace. All priorities below zero
// are alike: the request waits behind changes, and is handed out with the priority zero.
//
// With [informer.WithReplicas], it hands out only requests that are this replica's, and a handover
// waits for those in flight. Unfinished deletes pass to the next owner, and so do requests that a handler adds for
// another replica's workspace. It is not for a controller of the manager's local cluster.
func (p *Provider) NewQueue(name string, limiter workqueue.TypedRateLimiter[mcreconcile.Request]) workqueue.TypedRateLimitingInterface[mcreconcile.Request] {
	// It fails only without a factory or the function Workspace.
	queue, _ := controller.NewQueue(p.factory, controller.QueueConfig[mcreconcile.Request]{
		Name: name, RateLimiter: limiter, Workspace: workspaceOf,
		Key: func(req mcreconcile.Request) string {
			return kcpcache.ToClusterAwareKey(string(req.ClusterName), req.Namespace, req.Name)
		},
	})
	if p.replica != nil {
		p.replica.addQueue(queue)
	}
	return requestQueue{queue, p.replica}
}

func workspaceOf(req mcreconcile.Request) logicalcluster.Path {
	return logicalcluster.NewPath(string(req.ClusterName))
}

var _ priorityqueue.PriorityQueue[mcreconcile.Request] = requestQueue{}

type requestQueue struct {
	*controller.Queue[mcreconcile.Request]
	replica *replica // nil without replicas
}

func (q requestQueue) Add(req mcreconcile.Request) {
	if q.replica != nil {
		q.replica.add(q.Queue, req)
	} else {
		q.Queue.Add(req)
	}
}

func (q requestQueue) AddWithOpts(opts priorityqueue.AddOpts, requests ...mcreconcile.Request) {
	priority := ptr.Deref(opts.Priority, 0)
	for _, req := range requests {
		q.SetPriority(req, priority)
		switch {
		case opts.RateLimited:
			q.AddRateLimited(req)
		case opts.After > 0:
			q.AddAfter(req, opts.After)
		case priority < 0:
			q.AddReplay(req)
		default:
			q.Add(req)
		}
	}
}

func (q requestQueue) Get() (req mcreconcile.Request, shutDown bool) {
	req, shutDown = q.Queue.Get()
	if q.replica != nil && !shutDown {
		q.replica.handouts.begin(req)
	}
	return req, shutDown
}

func (q requestQueue) Done(req mcreconcile.Request) {
	if q.replica != nil {
		q.replica.handouts.end(req)
	}
	q.Queue.Done(req)
}

func (q requestQueue) GetWithPriority() (req mcreconcile.Request, priority int, shutDown bool) {
	req, shutDown = q.Get()
	return req, q.Priority(req), shutDown
}
