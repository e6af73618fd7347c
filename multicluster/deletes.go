package multicluster

import (
	"context"
	"time"

	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	mc "sigs.k8s.io/multicluster-runtime/pkg/multicluster"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/informer"
)

// This file passes deletes from one replica to the next. Controllers have handlers only in the workspaces that are
// engaged, so the provider hears all deletes itself. One that no engaged handler has heard goes to every controller,
// as nothing tells which of them watches that kind.

const (
	// handlerLag is the time that handlers get to hear of a delete.
	handlerLag = time.Second
	// startLag is the time that controllers get to add their handlers, after a workspace is engaged.
	startLag = 5 * time.Second
)

type deletion struct {
	Request mcreconcile.Request
	UID     types.UID
	Version string
}

func newDeletes(f *informer.Factory, stopped <-chan struct{}) *controller.Queue[deletion] {
	// It fails only without a factory or the function Workspace.
	queue, _ := controller.NewQueue(f, controller.QueueConfig[deletion]{
		Name:        "shardwatch-deletes",
		Workspace:   func(d deletion) logicalcluster.Path { return workspaceOf(d.Request) },
		RateLimiter: workqueue.NewTypedItemFastSlowRateLimiter[deletion](handlerLag, handlerLag, 0),
	})
	go func() {
		<-stopped
		queue.ShutDown()
	}()
	return queue
}

func requestFor(cluster logicalcluster.Name, namespace, name string) (req mcreconcile.Request) {
	req.ClusterName, req.Namespace, req.Name = mc.ClusterName(cluster), namespace, name
	return req
}

func (r *replica) followDeletes(objects *informer.Informer[client.Object]) error {
	_, err := objects.Enqueue(r.provider.ctx, deleteListener{r})
	return err
}

// deleteListener is a queue for an informer's Enqueue.
type deleteListener struct{ *replica }

func (deleteListener) Add(string) {}

func (r deleteListener) AddDeleted(key string, uid types.UID, version string) {
	cluster, namespace, name, _ := kcpcache.SplitMetaClusterNamespaceKey(key) // The informer has made it.
	d := deletion{requestFor(cluster, namespace, name), uid, version}
	if since := r.provider.engagedSince(cluster); since != nil && time.Since(*since) > startLag {
		r.heard.Add(d, nil) // If no handler hears it, no controller watches its kind.
	}
	r.deletes().AddDeleted(d, uid, version)
}

func (p *Provider) engagedSince(cluster logicalcluster.Name) *time.Time {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if w := p.clusters[cluster]; w != nil && w.engagement != nil {
		return w.engagement.since.Load()
	}
	return nil
}

// passDeletes returns when ctx ends. Its worker also tells the group that this replica has controllers.
func (r *replica) passDeletes(ctx context.Context) {
	deletes := r.deletes()
	defer context.AfterFunc(ctx, deletes.ShutDown)()
	for {
		d, shutDown := deletes.Get()
		if shutDown {
			return
		}
		_, isHeard := r.heard.Get(d)
		_, whyGone := r.provider.workspaces.Get(workspaceOf(d.Request))
		isStarting := whyGone == nil && r.provider.engagedSince(logicalcluster.Name(d.Request.ClusterName)) == nil
		lacksQueues := r.refuse != nil && len(r.allQueues()) == 0
		if deletes.NumRequeues(d) == 0 || isStarting || whyGone == nil && lacksQueues || ctx.Err() != nil {
			deletes.AddRateLimited(d)
		} else {
			for _, queue := range r.allQueues() {
				if !isHeard {
					queue.AddDeleted(d.Request, d.UID, d.Version)
				}
			}
			deletes.Forget(d)
		}
		deletes.Done(d)
	}
}
