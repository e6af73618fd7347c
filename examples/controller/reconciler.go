package main

import (
	"context"
	"fmt"
	"slices"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardwatch/shardwatch/informer"
)

// finalizer keeps a Widget until its units are released.
const finalizer = "demo.example/reservation"

// reconciler makes the warehouse agree with the Widgets.
type reconciler struct {
	widgets   *informer.Informer[*Widget]
	client    widgetClient
	warehouse *warehouse
	log       *zap.Logger
}

// reconcile handles one key, cluster|namespace/name.
func (r *reconciler) reconcile(ctx context.Context, key string) error {
	widget, err := r.widgets.Lister().GetByKey(key)
	switch {
	case apierrors.IsNotFound(err):
		// It went without waiting for us, as when someone removes the finalizer.
		r.release(key)
		return nil
	case err != nil:
		// Its shard has not answered, so it may well exist: release nothing.
		return err
	case widget.DeletionTimestamp != nil:
		return r.finalize(ctx, key, widget.DeepCopy())
	}
	return r.fulfil(ctx, key, widget.DeepCopy())
}

func (r *reconciler) fulfil(ctx context.Context, key string, widget *Widget) (err error) {
	// The finalizer comes first, so that no reservation is ever without one.
	if !slices.Contains(widget.Finalizers, finalizer) {
		widget.Finalizers = append(widget.Finalizers, finalizer)
		if widget, err = r.write(ctx, widget); err != nil {
			return fmt.Errorf("adding the finalizer: %w", err)
		}
	}
	r.warehouse.reserve(key, widget.Spec.Size)

	status := WidgetStatus{Reserved: widget.Spec.Size, ObservedGeneration: widget.Generation}
	if widget.Status == status {
		return nil
	}
	widget.Status = status
	if _, err := r.write(ctx, widget, "status"); err != nil {
		return fmt.Errorf("writing the status: %w", err)
	}
	r.log.Info("Reserved", zap.String("widget", key), zap.Int64("units", status.Reserved))
	return nil
}

func (r *reconciler) finalize(ctx context.Context, key string, widget *Widget) error {
	r.release(key)
	at := slices.Index(widget.Finalizers, finalizer)
	if at < 0 {
		return nil
	}
	widget.Finalizers = slices.Delete(widget.Finalizers, at, at+1)
	// A 404 is retried too: a shard also gives it while it serves no Widgets.
	if _, err := r.write(ctx, widget); err != nil {
		return fmt.Errorf("removing the finalizer: %w", err)
	}
	return nil
}

func (r *reconciler) release(key string) {
	if r.warehouse.release(key) {
		r.log.Info("Released", zap.String("widget", key))
	}
}

// write returns once the cache shows the write. The next reconcile of the key
// then cannot act on the state before it and run into a conflict.
func (r *reconciler) write(ctx context.Context, widget *Widget, subresource ...string) (*Widget, error) {
	written, err := r.client.update(ctx, widget, subresource...)
	if err != nil {
		return nil, err
	}
	return written, r.widgets.WaitForWrite(ctx, written)
}
