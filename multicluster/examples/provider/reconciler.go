package main

import (
	"context"
	"crypto/rand"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	applymetav1 "k8s.io/client-go/applyconfigurations/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/shardwatch/shardwatch/informer"
)

const (
	providerName = "database-provider"
	finalizer    = "demo.example/account"
	ownLabel     = "demo.example/database"
)

type reconciler struct{ manager mcmanager.Manager }

func (r reconciler) Reconcile(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
	workspace, err := r.manager.GetCluster(ctx, req.ClusterName)
	if err != nil {
		return reconcile.Result{}, err
	}
	db := new(Database)
	switch err = workspace.GetClient().Get(ctx, req.NamespacedName, db); {
	case err != nil:
		err = client.IgnoreNotFound(err)
	case db.DeletionTimestamp != nil:
		err = closeAccount(ctx, workspace.GetClient(), db)
	default:
		err = openAccount(ctx, workspace, db)
	}
	return reconcile.Result{}, err
}

func openAccount(ctx context.Context, workspace cluster.Cluster, db *Database) error {
	c := workspace.GetClient()
	if before := db.deepCopy(); controllerutil.AddFinalizer(db, finalizer) {
		if err := c.Patch(ctx, db, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})); err != nil {
			return err
		}
	}
	password, err := passwordOf(ctx, workspace, db)
	if errors.Is(err, informer.ErrClaimNotAccepted) {
		// There is no need to retry: the Database is queued again when the claim is accepted.
		return setPhase(ctx, workspace, db, corev1.EventTypeWarning, "WaitingForClaim", "Accept the claim on Secrets in the APIBinding")
	}
	if err != nil {
		return err
	}
	owner := applymetav1.OwnerReference().WithAPIVersion(groupVersion.String()).WithKind("Database").WithName(db.Name).WithUID(db.UID).WithController(true)
	secret := applycorev1.Secret(db.Name, db.Namespace).WithLabels(map[string]string{ownLabel: "true"}).WithOwnerReferences(owner).
		WithData(map[string][]byte{"user": []byte(db.Spec.User), "password": password})
	if err := c.Apply(ctx, secret, client.FieldOwner(providerName), client.ForceOwnership); err != nil {
		return err
	}
	return setPhase(ctx, workspace, db, corev1.EventTypeNormal, "Ready", "The password is in the Secret of the same name")
}

// passwordOf makes a new one only if there is none. A rejected claim never reads as NotFound,
// so it does not cost the tenant its password.
func passwordOf(ctx context.Context, workspace cluster.Cluster, db *Database) ([]byte, error) {
	var secret corev1.Secret
	err := workspace.GetClient().Get(ctx, client.ObjectKeyFromObject(db), &secret)
	if apierrors.IsNotFound(err) {
		// The cache has only Secrets with our label, which a tenant can remove.
		err = workspace.GetAPIReader().Get(ctx, client.ObjectKeyFromObject(db), &secret)
	}
	if apierrors.IsNotFound(err) || err == nil && len(secret.Data["password"]) == 0 {
		return []byte(rand.Text()), nil
	}
	return secret.Data["password"], err
}

func setPhase(ctx context.Context, workspace cluster.Cluster, db *Database, eventType, phase, note string) error {
	if db.Status.Phase == phase {
		return nil
	}
	before := db.deepCopy()
	db.Status.Phase = phase
	if err := workspace.GetClient().Status().Patch(ctx, db, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})); err != nil {
		return err
	}
	workspace.GetEventRecorder(providerName).Eventf(db, nil, eventType, phase, "OpenAccount", "%s", note)
	return nil
}

// closeAccount needs nothing that is claimed. The claim may be rejected, and in a workspace
// that is being deleted the Secret can go first.
func closeAccount(ctx context.Context, c client.Client, db *Database) error {
	before := db.deepCopy()
	if !controllerutil.RemoveFinalizer(db, finalizer) {
		return nil
	}
	log.FromContext(ctx).Info("Closed an account", "user", db.Spec.User)
	return client.IgnoreNotFound(c.Patch(ctx, db, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})))
}
