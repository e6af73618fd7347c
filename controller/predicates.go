package controller

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/private"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Predicate chooses the events of [For], [Owns] or [Watches] that cause a reconcile. If there are several, an event must
// pass them all. Their functions run as an informer's handlers, so they must be quick, and must not change the objects.
type Predicate struct {
	// of is the type that its function takes.
	of      reflect.Type
	changed func(old, obj metav1.Object) bool
	matches func(metav1.Object) bool
}

// OnGenerationChange drops the updates that do not change the spec, such as your own writes to the status. An update still
// passes if it marks the object for deletion, or removes a finalizer. All updates pass for a resource that has no generation,
// such as Secrets.
func OnGenerationChange() Predicate {
	return OnUpdateIf(func(old, obj metav1.Object) bool {
		isMarked := old.GetDeletionTimestamp() == nil && obj.GetDeletionTimestamp() != nil
		lostFinalizer := slices.ContainsFunc(old.GetFinalizers(), func(name string) bool { return !slices.Contains(obj.GetFinalizers(), name) })
		return obj.GetGeneration() != old.GetGeneration() || obj.GetGeneration() == 0 || isMarked || lostFinalizer
	})
}

// OnUpdateIf passes only the updates for which changed returns true. Adds and deletes always pass. So do resyncs, and the
// update that each object gets when its workspace's permission claims change.
//
// T is the informer's type, or an interface that this type implements, such as metav1.Object.
func OnUpdateIf[T metav1.Object](changed func(old, obj T) bool) Predicate {
	if changed == nil {
		return Predicate{}
	}
	return Predicate{of: reflect.TypeFor[T](), changed: func(old, obj metav1.Object) bool { return changed(old.(T), obj.(T)) }}
}

// Matching passes only the events of objects for which matches returns true. An update passes if the old or the new state
// matches. T has the same meaning as in [OnUpdateIf].
func Matching[T metav1.Object](matches func(T) bool) Predicate {
	if matches == nil {
		return Predicate{}
	}
	return Predicate{of: reflect.TypeFor[T](), matches: func(obj metav1.Object) bool { return matches(obj.(T)) }}
}

// combine checks that the predicates fit an informer.
func combine[T watchlist.Object](predicates []Predicate) (passes func(private.Change[T]) bool, _ error) {
	for _, f := range predicates {
		if f.of == nil {
			return nil, errors.New("a predicate has no function")
		}
		if !reflect.TypeFor[T]().AssignableTo(f.of) {
			return nil, fmt.Errorf("a predicate is for a %v, but the informer is of %v", f.of, reflect.TypeFor[T]())
		}
	}
	return func(change private.Change[T]) bool {
		isUpdate := change.Kind == dispatch.Update && !change.Replay
		return !slices.ContainsFunc(predicates, func(f Predicate) bool {
			if f.changed != nil {
				return isUpdate && !f.changed(change.Old, change.Object)
			}
			return !f.matches(change.Object) && (!isUpdate || !f.matches(change.Old))
		})
	}, nil
}
