package main

import (
	"context"
	"fmt"
	"io"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcbuilder "sigs.k8s.io/multicluster-runtime/pkg/builder"
	mccontroller "sigs.k8s.io/multicluster-runtime/pkg/controller"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/shardwatch/shardwatch/multicluster"
)

// newManager builds the provider. The rest is plain multicluster-runtime.
func newManager(config *rest.Config, export string, out io.Writer) (mcmanager.Manager, *multicluster.Provider, error) {
	scheme := newScheme()
	provider, err := multicluster.New(config, export, scheme)
	if err != nil {
		return nil, nil, err
	}
	mgr, err := mcmanager.New(config, provider, manager.Options{Scheme: scheme, Metrics: metricsserver.Options{BindAddress: "0"}})
	if err != nil {
		return nil, nil, err
	}
	return mgr, provider, mcbuilder.ControllerManagedBy(mgr).
		For(&Widget{}).
		// Tests make several managers in one process.
		WithOptions(mccontroller.Options{SkipNameValidation: new(true)}).
		Complete(&reconciler{mgr, out})
}

// reconciler reserves what each widget asks for.
type reconciler struct {
	manager mcmanager.Manager
	out     io.Writer
}

func (r *reconciler) Reconcile(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
	cl, err := r.manager.GetCluster(ctx, req.ClusterName)
	if err != nil {
		return reconcile.Result{}, err
	}
	var widget Widget
	if err := cl.GetClient().Get(ctx, req.NamespacedName, &widget); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	want := WidgetStatus{Reserved: widget.Spec.Size, ObservedGeneration: widget.Generation}
	if widget.Status == want {
		return reconcile.Result{}, nil
	}
	patch := client.MergeFromWithOptions(widget.DeepCopyObject().(*Widget), client.MergeFromWithOptimisticLock{})
	widget.Status = want
	if err := cl.GetClient().Status().Patch(ctx, &widget, patch); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	fmt.Fprintf(r.out, "  %s: reserved %d for %s\n", req.ClusterName, want.Reserved, req.NamespacedName)
	return reconcile.Result{}, nil
}
