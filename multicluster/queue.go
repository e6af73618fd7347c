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

// NewQueue is a value for the field NewQueue of a controller's Options. It creates a [controller.Queue], in which workspaces
// take turns. While there are other workspaces, one workspace gets at most half of the workers. While there are other shards,
// one shard gets all but a few. All workspaces with slow reconciles together get at most half.
//
// Changes come before retries. Writing a failure to the object's status does not shorten the backoff. A priority above zero
// puts a request ahead of the other requests of its workspace. All priorities below zero are equal: the request waits behind
// changes, and is returned with the priority zero.
//
// With [informer.WithReplicas], the queue returns only the requests of workspaces that this replica owns, and a handover waits
// for those in progress. Unfinished deletes pass to the next owner. A request that a handler adds for another replica's
// workspace passes to that replica.
//
// Do not use this queue for a controller of the manager's local cluster.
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
