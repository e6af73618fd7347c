package multicluster

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	mc "sigs.k8s.io/multicluster-runtime/pkg/multicluster"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/shardwatch/shardwatch/controller"
)

var errUnsafe = errors.New("with replicas, two of them could reconcile one object at once: give each controller " +
	"WithOptions(mccontroller.Options{NewQueue: provider.NewQueue}), and wrap its reconciler in provider.Guard")

// replica is the part of a provider that only a group of replicas needs.
type replica struct {
	provider *Provider
	hasGuard atomic.Bool
	handouts handouts
	// refuse ends Start. It is set before any workspace is engaged, and only for a manager.
	refuse context.CancelCauseFunc

	// deletes has each delete until the owner's controllers have got it, and heard has those that this
	// replica's have.
	deletes func() *controller.Queue[deletion]
	heard   *lru.Cache

	mu     sync.Mutex
	queues []*controller.Queue[mcreconcile.Request]
	// delivering has the events that handlers are hearing now. Only that of a delete has a UID.
	delivering map[mc.ClusterName][]*deletion
}

// newReplica takes a channel that is closed when the factory has stopped.
func newReplica(p *Provider, stopped <-chan struct{}) *replica {
	r := &replica{provider: p, heard: lru.New(1 << 16), delivering: map[mc.ClusterName][]*deletion{}}
	r.handouts.open = map[mcreconcile.Request]*handout{}
	r.deletes = sync.OnceValue(func() *controller.Queue[deletion] { return newDeletes(p.factory, stopped) })
	return r
}

func (r *replica) addQueue(queue *controller.Queue[mcreconcile.Request]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queues = append(slices.DeleteFunc(slices.Clone(r.queues), (*controller.Queue[mcreconcile.Request]).ShuttingDown), queue)
}

func (r *replica) allQueues() []*controller.Queue[mcreconcile.Request] {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.queues
}

// stopManager ends Start with errUnsafe. It reports false if no manager runs the provider.
func (r *replica) stopManager() bool {
	r.provider.mu.RLock()
	defer r.provider.mu.RUnlock()
	if r.refuse != nil {
		r.refuse(errUnsafe)
	}
	return r.refuse != nil
}

// replicaInformer is a workspace's informer. A controller has its queue and its reconciler before it adds a handler.
type replicaInformer struct {
	cache.Informer
	replica *replica
}

func (i replicaInformer) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.add(handler, i.Informer.AddEventHandler)
}

func (i replicaInformer) AddEventHandlerWithResyncPeriod(handler toolscache.ResourceEventHandler, period time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{ResyncPeriod: &period})
}

func (i replicaInformer) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, options toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.add(handler, func(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
		return i.Informer.AddEventHandlerWithOptions(handler, options)
	})
}

func (i replicaInformer) add(handler toolscache.ResourceEventHandler, add func(toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error)) (toolscache.ResourceEventHandlerRegistration, error) {
	r := i.replica
	if !r.hasGuard.Load() || len(r.allQueues()) == 0 {
		hasManager := r.stopManager()
		if hasManager {
			return nil, errUnsafe
		}
	}
	if handler == nil {
		return add(nil)
	}
	return add(markingHandler{handler, r})
}
