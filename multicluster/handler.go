package multicluster

import (
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/shardwatch/shardwatch/controller"
)

// markingHandler lets the queues of a replica know which events their requests come from. A request does not tell.
type markingHandler struct {
	next    toolscache.ResourceEventHandler
	replica *replica
}

func (h markingHandler) OnAdd(obj any, initial bool) {
	defer h.replica.deliver(obj, false)()
	h.next.OnAdd(obj, initial)
}

func (h markingHandler) OnUpdate(old, obj any) {
	defer h.replica.deliver(obj, false)()
	h.next.OnUpdate(old, obj)
}

func (h markingHandler) OnDelete(obj any) {
	defer h.replica.deliver(obj, true)()
	h.next.OnDelete(obj)
}

func (r *replica) deliver(event any, isDelete bool) (end func()) {
	if tombstone, ok := event.(toolscache.DeletedFinalStateUnknown); ok {
		event = tombstone.Obj
	}
	obj := event.(client.Object) // The informer has no other type.
	d := &deletion{Request: requestFor(logicalcluster.From(obj), obj.GetNamespace(), obj.GetName())}
	if isDelete {
		d.UID, d.Version = obj.GetUID(), obj.GetResourceVersion()
	}
	cluster := d.Request.ClusterName
	r.mu.Lock()
	defer r.mu.Unlock()
	r.delivering[cluster] = append(r.delivering[cluster], d)
	return func() {
		if isDelete {
			r.heard.Add(*d, nil)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.delivering[cluster] = slices.DeleteFunc(slices.Clone(r.delivering[cluster]), func(other *deletion) bool { return other == d })
		if len(r.delivering[cluster]) == 0 {
			delete(r.delivering, cluster)
		}
	}
}

// add queues a request for a change. The next engagement of a workspace repeats those that come from its own objects, unless
// they are deleted. All others must pass to whoever owns the workspace.
func (r *replica) add(queue *controller.Queue[mcreconcile.Request], req mcreconcile.Request) {
	r.mu.Lock()
	events := r.delivering[req.ClusterName]
	r.mu.Unlock()
	switch at := slices.IndexFunc(events, func(d *deletion) bool { return d.Request == req && d.UID != "" }); {
	case at >= 0:
		queue.AddDeleted(req, events[at].UID, events[at].Version)
	case len(events) > 0:
		queue.Add(req)
	default:
		queue.AddAndForward(req)
	}
}
