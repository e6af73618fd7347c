package main

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/go-logr/zapr"
	"github.com/kcp-dev/logicalcluster/v3"
	"go.uber.org/zap"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/replicas"
)

const (
	// The Leases are in the provider's workspace, and named in manifests/rbac.yaml.
	leaseNamespace = "default"
	leaseName      = "widget-controller"

	// syncPatience is how long a shard that is down can keep the replica unready.
	syncPatience = 15 * time.Second
	// reconcileTimeout is how long a shard that hangs can hold a worker.
	reconcileTimeout = 10 * time.Second
)

// widgetController is one replica. Its cache and its workers run for as long as it
// does, and the workers get only the keys that it owns.
type widgetController struct {
	reconciler
	factory *informer.Factory
	loop    *controller.Controller
	metrics *controllerMetrics
}

// newController takes a config for the workspace that holds the APIExport, and
// sends no request.
func newController(config *rest.Config, warehouse *warehouse, workers int, log *zap.Logger, election ...replicas.Option) (*widgetController, error) {
	group, err := replicas.New(config, leaseNamespace, leaseName, election...)
	if err != nil {
		return nil, err
	}
	c := &widgetController{reconciler: reconciler{warehouse: warehouse, log: log}}
	c.factory, err = informer.NewFactory(config, shards.APIExport(logicalcluster.None, exportName),
		informer.WithReplicas(group),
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
	c.metrics = newMetrics(c.factory, func() int { return c.loop.Queue().Len() })
	c.loop, err = controller.New(c.factory, "widgets", c.metrics.counted(c.reconcile),
		controller.For(c.widgets),
		// Widgets that vanished while nobody watched are in no cache.
		controller.ExternalKeys(func(context.Context) ([]string, error) {
			return slices.Collect(maps.Keys(warehouse.reservations())), nil
		}),
		controller.WithWorkers(workers),
		controller.WithReconcileTimeout(reconcileTimeout))
	return c, err
}

// run returns when ctx has ended, the workers have stopped and the Leases are released.
func (c *widgetController) run(ctx context.Context) error {
	c.factory.Start(ctx)
	defer c.factory.Shutdown()
	return c.loop.Run(klog.NewContext(ctx, zapr.NewLogger(c.log)))
}
