// Command provider is a whole service provider. It gives each Database a Secret, and prepares
// each new workspace of the type customer.
//
// Apply the files in manifests to a workspace, and point a kubeconfig at it, with a token of
// their service account:
//
//	provider --kubeconfig FILE
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	mcbuilder "sigs.k8s.io/multicluster-runtime/pkg/builder"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/multicluster"
)

const (
	exportName = "databases"
	typeName   = "customer"
)

func main() {
	// Importing controller-runtime's config package has added --kubeconfig.
	monitoring := flag.String("monitoring", "0", "the `address` for /metrics, /readyz and /shards, or 0 for none")
	flag.Parse()
	log.SetLogger(klog.Background())
	restConfig, err := config.GetConfig()
	if err == nil {
		err = run(signals.SetupSignalHandler(), restConfig, *monitoring)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "provider:", err)
		os.Exit(1)
	}
}

// run has a manager for each source, as a manager takes one provider.
func run(ctx context.Context, config *rest.Config, monitoring string) error {
	scheme := newScheme()
	bound, err := multicluster.New(config, exportName, scheme, multicluster.WithDeclaredTypesOnly(),
		multicluster.WithDeclaredType(&Database{}), multicluster.WithDeclaredType(&corev1.Secret{}, informer.WithLabelSelector(ownLabel)))
	if err != nil {
		return err
	}
	initializing, err := multicluster.NewForSource(config, shards.Initializing(logicalcluster.Path{}, typeName), scheme)
	if err != nil {
		return err
	}
	service, err := mcmanager.New(config, bound, manager.Options{Scheme: scheme, Metrics: metricsserver.Options{BindAddress: monitoring}})
	if err != nil {
		return err
	}
	setup, err := mcmanager.New(config, initializing, manager.Options{Scheme: scheme, Metrics: metricsserver.Options{BindAddress: "0"}})
	if err != nil {
		return err
	}

	factories := informer.Factories{exportName: bound.Factory(), typeName: initializing.Factory()}
	err = errors.Join(
		mcbuilder.ControllerManagedBy(service).For(&Database{}).Owns(&corev1.Secret{}).Complete(reconciler{service}),
		mcbuilder.ControllerManagedBy(setup).For(&corev1alpha1.LogicalCluster{}).Complete(initializer{setup}),
		service.AddMetricsServerExtraHandler("/shards", factories.StatusHandler()),
		service.AddMetricsServerExtraHandler("/readyz", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if err := factories.Ready(); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
			}
		})),
	)
	if err != nil {
		return err
	}
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error { return service.Start(ctx) })
	both.Go(func() error { return setup.Start(ctx) })
	return both.Wait()
}
