package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/shardwatch/shardwatch/client"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Finalized returns a reconcile function for objects that represent something outside kcp.
//
// It adds the finalizer to an object before it first calls apply, so nothing that apply creates can be left behind. Once the
// object is marked for deletion, it calls cleanUp instead of apply, and removes the finalizer when cleanUp returns nil. Neither
// function is called for an object that is gone. Both receive their own copy of the object, may return the same results as any
// reconcile, and must be safe to call again.
//
// finalizer is a name such as db.example/backend. If an argument is not valid, each reconcile fails and says why. An informer
// with a label selector does not see an object that has lost the label, so that object's finalizer would stay.
func Finalized[T watchlist.Object](objects *client.Client[T], finalizer string, apply, cleanUp func(context.Context, T) error) func(ctx context.Context, key string) error {
	f := finalized[T]{objects, strings.TrimSpace(finalizer), apply, cleanUp}
	if problems := validation.IsQualifiedName(f.name); len(problems) > 0 || !strings.Contains(f.name, "/") {
		return failWith(fmt.Errorf("%q is not the name of a finalizer, which is such as db.example/backend", finalizer))
	}
	if objects == nil || apply == nil || cleanUp == nil {
		return failWith(errors.New("the client or a function given to Finalized is nil"))
	}
	return f.reconcile
}

func failWith(err error) func(context.Context, string) error {
	return func(context.Context, string) error { return Terminal(err) }
}

type finalized[T watchlist.Object] struct {
	objects        *client.Client[T]
	name           string
	apply, cleanUp func(context.Context, T) error
}

func (f finalized[T]) reconcile(ctx context.Context, key string) error {
	obj, err := f.objects.Get(ctx, key)
	if err != nil {
		return ignoreNotFound(err)
	}
	switch has, isMarked := slices.Contains(obj.GetFinalizers(), f.name), obj.GetDeletionTimestamp() != nil; {
	case isMarked && has:
		return f.finish(ctx, key, obj)
	case isMarked:
		return nil
	case !has:
		if obj, err = f.objects.Patch(ctx, obj, func(obj T) { obj.SetFinalizers(append(obj.GetFinalizers(), f.name)) }); err != nil {
			return patchFailure("adding", err)
		}
	}
	return f.apply(ctx, obj)
}

func (f finalized[T]) finish(ctx context.Context, key string, obj T) error {
	uid := obj.GetUID()
	if err := f.cleanUp(ctx, obj); err != nil {
		return err
	}
	obj, err := f.objects.Get(ctx, key) // cleanUp may have written it.
	if err != nil || obj.GetUID() != uid {
		return ignoreNotFound(err)
	}
	_, err = f.objects.Patch(ctx, obj, func(obj T) {
		obj.SetFinalizers(slices.DeleteFunc(obj.GetFinalizers(), func(name string) bool { return name == f.name }))
	})
	if err != nil {
		return patchFailure("removing", err)
	}
	return nil
}

// patchFailure leaves it to the cache to say that an object is gone, as a gateway can also answer NotFound.
func patchFailure(doing string, err error) error {
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("%s the finalizer: %w: %s", doing, informer.ErrNotSynced, err.Error())
	}
	return fmt.Errorf("%s the finalizer: %w", doing, err)
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
