package controller

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"

	"github.com/shardwatch/shardwatch/informer"
)

// This file tells what the errors of the user's functions mean.

// RequeueAfter is for a reconcile to return. It says that the key is done, and is to be
// reconciled again after that time, or sooner if it changes. A time that is not above zero
// means the backoff.
func RequeueAfter(d time.Duration) error { return requeue(d) }

// IsRequeue reports whether a reconcile's result is from [RequeueAfter], and so is no failure.
func IsRequeue(err error) bool {
	_, is := asRequeue(err)
	return is
}

type requeue time.Duration

// asRequeue does not look inside joined errors, of which one would be a failure.
func asRequeue(err error) (requeue, bool) {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	later, is := err.(requeue) //nolint:errorlint // See above.
	return later, is
}

func (r requeue) Error() string { return fmt.Sprintf("requeue after %v", time.Duration(r)) }

// outcome is what an error means for the key whose work has returned it.
type outcome int

const (
	// failed is logged and retried, and postponed is retried quietly.
	failed outcome = iota
	postponed
	// ended leaves this process nothing to do. So does misplaced, which is logged: the key is
	// this process's, and its work needs a workspace that is another's.
	ended
	misplaced
)

// outcomeOf takes the informers that the key is of.
func outcomeOf(err error, key string, f *informer.Factory, informers ...getter) outcome {
	switch final := eachIs(err, isFinal); {
	case eachIs(err, isOutOfSight) && isReleased(key, informers):
		return ended
	case final && errors.Is(err, informer.ErrNotOwned) && mayWorkOn(f, key):
		return misplaced
	case final:
		return ended
	case eachIs(err, isExpected, isFinal):
		return postponed
	}
	return failed
}

// isReleased reports whether none of the informers can see a key's object. If it comes back
// into sight, its add queues the key again.
func isReleased(key string, informers []getter) bool {
	for _, get := range informers {
		if _, err := get(key); !isOutOfSight(err) {
			return false
		}
	}
	return len(informers) > 0
}

func mayWorkOn(f *informer.Factory, key string) bool {
	work, err := f.BeginWork(workspaceOf(key))
	if err == nil {
		work.End()
	}
	return err == nil
}

// isOutOfSight reports whether an error is about objects that this process can no longer see.
func isOutOfSight(err error) bool {
	return isFinal(err) || errors.Is(err, informer.ErrClaimNotAccepted)
}

// isFinal reports whether an error shows that this process has nothing more to do.
func isFinal(err error) bool {
	return errors.Is(err, informer.ErrNotOwned) || errors.Is(err, informer.ErrWorkspaceGone)
}

// isExpected reports whether an error passes by itself, and so is retried quietly.
func isExpected(err error) bool {
	return errors.Is(err, informer.ErrNotSynced) || errors.Is(err, informer.ErrWorkspaceUnknown) || apierrors.IsConflict(err)
}

// eachIs reports whether an error passes one of the tests. If it joins several, each of them must,
// so that a harmless one hides no failure.
func eachIs(err error, tests ...func(error) bool) bool {
	if parts := partsOf(err); parts != nil {
		return !slices.ContainsFunc(parts, func(part error) bool { return !eachIs(part, tests...) })
	}
	return slices.ContainsFunc(tests, func(test func(error) bool) bool { return test(err) })
}

// joinType tells errors.Join from fmt.Errorf with two %w, which is one error and its cause.
var joinType = reflect.TypeOf(errors.Join(errors.ErrUnsupported))

func partsOf(err error) []error {
	for ; err != nil; err = errors.Unwrap(err) {
		switch several := err.(type) { //nolint:errorlint // errors.As would look inside causes too.
		case utilerrors.Aggregate:
			return several.Errors()
		case interface{ Unwrap() []error }:
			if reflect.TypeOf(err) == joinType {
				return several.Unwrap()
			}
		}
	}
	return nil
}
