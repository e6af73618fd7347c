package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-logr/zapr"
	"github.com/kcp-dev/logicalcluster/v3"
	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

const (
	// moveGrace is how long the destination of a workspace's move may take to
	// appear in the endpoint slice.
	moveGrace = 5 * time.Minute
	// syncPatience is how long a shard that is down can delay the start.
	syncPatience = 15 * time.Second
	// reconcileTimeout is how long a shard that hangs can hold a worker.
	reconcileTimeout = 10 * time.Second
)

// controller is one replica. Its cache runs for as long as it does, and its
// queue and workers for a term of leadership.
type controller struct {
	reconciler
	factory  *informer.Factory
	election *election
	metrics  *controllerMetrics
	workers  int
}

// newController takes a config for the workspace that holds the APIExport, and
// sends no request.
func newController(config *rest.Config, warehouse *warehouse, workers int, log *zap.Logger) (_ *controller, err error) {
	c := &controller{reconciler: reconciler{warehouse: warehouse, log: log}, workers: workers}
	if c.election, err = newElection(config, log); err != nil {
		return nil, err
	}
	c.factory, err = informer.NewFactory(config, shards.APIExport(logicalcluster.None, exportName),
		informer.WithMoveGrace(moveGrace),
		// A shard is in the slice because it has a binding. If it serves no
		// Widgets just now, that must not pass for having none.
		informer.WithStrictSync(),
		informer.WithPartialSync(syncPatience),
		informer.WithLogger(log))
	if err != nil {
		return nil, err
	}
	if c.widgets, err = informer.For[*Widget](c.factory, widgetResource); err != nil {
		return nil, err
	}
	if c.client, err = newWidgetClient(c.factory.Config()); err != nil {
		return nil, err
	}
	c.metrics = newMetrics(c.factory)
	return c, nil
}

// run returns when ctx has ended and everything has stopped.
func (c *controller) run(ctx context.Context) error {
	// The factory outlives ctx, until the workers have stopped.
	c.factory.Start(context.WithoutCancel(ctx))
	defer c.factory.Shutdown()

	// A replica that cannot find the shards must not take the Lease from one
	// that can. The factory logs what it is waiting for.
	if err := c.factory.WaitForSync(ctx); err != nil {
		c.log.Info("Stopped before the cache had synced", zap.Error(err))
		return nil
	}
	return c.election.run(klog.NewContext(ctx, zapr.NewLogger(c.log).V(1)), c.lead)
}

// lead reconciles until the term ends.
func (c *controller) lead(term context.Context) error {
	queue := workqueue.NewTypedRateLimitingQueue(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](50*time.Millisecond, 30*time.Second))
	var workers sync.WaitGroup
	defer workers.Wait()
	defer queue.ShutDown()
	c.metrics.queue.Store(&queue)
	defer c.metrics.queue.Store(nil)

	// Every cached Widget comes first, with no request. The handler leaves with
	// the term, so a follower queues nothing.
	if _, err := c.widgets.Enqueue(term, queue); err != nil {
		return err
	}
	// Widgets that vanished while nobody led are in no replay.
	for key := range c.warehouse.reservations() {
		queue.Add(key)
	}
	for range c.workers {
		workers.Go(func() {
			for c.work(term, queue) {
			}
		})
	}
	<-term.Done()
	return nil
}

// work handles the next key, and reports whether to go on.
func (c *controller) work(term context.Context, queue keyQueue) bool {
	key, shutDown := queue.Get()
	if shutDown {
		return false
	}
	defer queue.Done(key)
	if term.Err() != nil {
		return false // What is left in the queue is the next leader's.
	}

	ctx, cancel := context.WithTimeout(term, reconcileTimeout)
	defer cancel()
	switch err := c.reconcile(ctx, key); {
	case term.Err() != nil:
		return false
	case err == nil, errors.Is(err, informer.ErrWorkspaceGone):
		// If the workspace is gone, the Widget's delete is on its way.
		c.metrics.reconciles.WithLabelValues("done").Inc()
		queue.Forget(key)
	case apierrors.IsConflict(err), errors.Is(err, informer.ErrNotSynced), errors.Is(err, informer.ErrWorkspaceUnknown):
		c.log.Debug("Postponed", zap.String("widget", key), zap.Error(err))
		c.metrics.reconciles.WithLabelValues("postponed").Inc()
		queue.AddRateLimited(key)
	default:
		c.log.Error("Failed; will retry", zap.String("widget", key), zap.Error(err))
		c.metrics.reconciles.WithLabelValues("failed").Inc()
		queue.AddRateLimited(key)
	}
	return true
}

type keyQueue = workqueue.TypedRateLimitingInterface[string]
