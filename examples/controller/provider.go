package main

import (
	"context"

	"github.com/kcp-dev/logicalcluster/v3"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/client"
	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/replicas"
)

// The Leases are in the provider's workspace, and named in manifests/rbac.yaml.
const leaseNamespace, leaseName = "default", "widget-controller"

// provider is one replica. Its caches and its workers run for as long as it
// does, and the workers get only the keys that it owns.
type provider struct {
	factory          *informer.Factory
	widgets, tenants *controller.Controller
}

// newProvider takes a config for the workspace that holds the APIExport, and sends no request.
func newProvider(ctx context.Context, config *rest.Config, w *warehouse, workers int, election ...replicas.Option) (*provider, error) {
	group, err := replicas.New(config, leaseNamespace, leaseName, election...)
	if err != nil {
		return nil, err
	}
	f, err := informer.NewFactory(config, shards.APIExport(logicalcluster.None, exportName), informer.WithReplicas(group))
	if err != nil {
		return nil, err
	}
	widgets, err := informer.For[*Widget](f, widgetResource)
	if err != nil {
		return nil, err
	}
	secrets, err := informer.For[*corev1.Secret](f, secretResource)
	if err != nil {
		return nil, err
	}
	events, err := controller.NewEventRecorder(ctx, f, nil, "widget-controller")
	if err != nil {
		return nil, err
	}

	p, r := &provider{factory: f}, &reconciler{client.For(widgets), client.For(secrets), events, w}
	p.widgets, err = controller.New(f, "widgets", r.reconcile,
		controller.For(widgets, controller.OnGenerationChange()),
		controller.Owns(secrets),
		// Widgets and tenants that vanished while no replica ran are in no cache.
		controller.ExternalKeys(w.listReservations),
		controller.WithWorkers(workers))
	if err != nil {
		return nil, err
	}
	p.tenants, err = controller.NewForWorkspaces(f, "tenants", w.openAccount, w.closeAccount, controller.ExternalKeys(w.listAccounts))
	return p, err
}

// run returns when ctx has ended, the workers have stopped and the Leases are released.
func (p *provider) run(ctx context.Context) error {
	p.factory.Start(ctx)
	defer p.factory.Shutdown()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return p.widgets.Run(ctx) })
	group.Go(func() error { return p.tenants.Run(ctx) })
	return group.Wait()
}
