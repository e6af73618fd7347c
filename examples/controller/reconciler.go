package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/client"
	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/informer"
)

// finalizer keeps a Widget until its units are released.
const finalizer = "demo.example/reservation"

var errSecretTaken = errors.New("a Secret with the Widget's name exists, and does not belong to it")

// reconciler makes the warehouse and the Secrets agree with the Widgets.
type reconciler struct {
	widgets   *client.Client[*Widget]
	secrets   *client.Client[*corev1.Secret]
	events    record.EventRecorder
	warehouse *warehouse
}

// reconcile handles one key, cluster|namespace/name.
func (r *reconciler) reconcile(ctx context.Context, key string) error {
	if _, err := r.widgets.Get(ctx, key); apierrors.IsNotFound(err) {
		// A tenant can remove the finalizer, and then cleanUp is never called.
		return r.warehouse.release(ctx, key)
	}
	return controller.Finalized(r.widgets, finalizer, r.apply, r.cleanUp)(ctx, key)
}

// apply is called once the Widget has the finalizer.
func (r *reconciler) apply(ctx context.Context, widget *Widget) error {
	token, err := r.warehouse.reserve(ctx, r.widgets.KeyOf(widget), widget.Spec.Size)
	if errors.Is(err, errBadSize) {
		// No retry can help. A change to the spec brings the Widget back.
		return r.report(ctx, widget, widget.Status.Reserved, "BadSize", controller.Terminal(err))
	} else if err != nil {
		return err
	}

	switch err := r.writeSecret(ctx, widget, token); {
	case errors.Is(err, informer.ErrClaimNotAccepted):
		// The Widget is also reconciled when its workspace's claims change.
		return r.report(ctx, widget, widget.Spec.Size, "ClaimNotAccepted", controller.Terminal(err))
	case errors.Is(err, errSecretTaken):
		return r.report(ctx, widget, widget.Spec.Size, "SecretTaken", err)
	case err != nil:
		return err
	}
	return r.report(ctx, widget, widget.Spec.Size, "Reserved", nil)
}

// cleanUp leaves the Secret to kcp, which deletes it after its owner.
func (r *reconciler) cleanUp(ctx context.Context, widget *Widget) error {
	return r.warehouse.release(ctx, r.widgets.KeyOf(widget))
}

// writeSecret puts the token in a Secret that has the Widget's name.
func (r *reconciler) writeSecret(ctx context.Context, widget *Widget, token string) error {
	secret, err := r.secrets.Get(ctx, r.widgets.KeyOf(widget))
	switch {
	case apierrors.IsNotFound(err):
		_, err = r.secrets.Create(ctx, logicalcluster.From(widget), &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: widget.Namespace, Name: widget.Name,
				OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(widget, widgetKind)},
			},
			Data: map[string][]byte{"token": []byte(token)},
		})
		return err
	case err != nil:
		return err
	case !metav1.IsControlledBy(secret, widget):
		return errSecretTaken
	}
	_, err = r.secrets.Patch(ctx, secret, func(s *corev1.Secret) { s.Data = map[string][]byte{"token": []byte(token)} })
	return err
}

// report writes the status, and records an Event if that changes the condition Ready.
// problem is nil for a Widget that is ready. It is returned, unless the write fails.
func (r *reconciler) report(ctx context.Context, widget *Widget, units int64, reason string, problem error) error {
	ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue, Reason: reason, Message: fmt.Sprintf("%d units are reserved", units)}
	eventType := corev1.EventTypeNormal
	if problem != nil {
		ready.Status, ready.Message, eventType = metav1.ConditionFalse, problem.Error(), corev1.EventTypeWarning
	}
	var changed bool
	_, err := r.widgets.PatchStatus(ctx, widget, func(w *Widget) {
		w.Status.Reserved, w.Status.ObservedGeneration = units, w.Generation
		changed = meta.SetStatusCondition(&w.Status.Conditions, ready)
	})
	if err != nil {
		return err
	}
	if changed {
		r.events.Event(widget, eventType, reason, ready.Message)
		klog.FromContext(ctx).Info(reason, "units", units)
	}
	return problem
}
