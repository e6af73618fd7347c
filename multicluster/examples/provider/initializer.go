package main

import (
	"context"
	"slices"
	"strings"

	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"
)

// initializer gives a new workspace a namespace for its databases, and then lets it become ready.
type initializer struct{ manager mcmanager.Manager }

func (i initializer) Reconcile(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
	workspace, err := i.manager.GetCluster(ctx, req.ClusterName)
	if err != nil {
		return reconcile.Result{}, err
	}
	c, cluster := workspace.GetClient(), new(corev1alpha1.LogicalCluster)
	if err := c.Get(ctx, req.NamespacedName, cluster); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if err := c.Apply(ctx, applycorev1.Namespace(exportName), client.FieldOwner(providerName)); err != nil {
		return reconcile.Result{}, err
	}
	before := cluster.DeepCopy()
	// An initializer's name is the cluster of its WorkspaceType, a colon and the type's name.
	cluster.Status.Initializers = slices.DeleteFunc(cluster.Status.Initializers, func(name corev1alpha1.LogicalClusterInitializer) bool {
		return strings.HasSuffix(string(name), ":"+typeName)
	})
	return reconcile.Result{}, c.Status().Patch(ctx, cluster, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}
