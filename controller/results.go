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
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
)

// This file tells what the errors of the user's functions mean.

// RequeueAfter returns a result for a reconcile. It means that the key is done, and should be reconciled again after d, or
// sooner if its object changes. If d is zero or negative, the key's backoff is used instead.
func RequeueAfter(d time.Duration) error { return requeue(d) }

// IsRequeue reports whether a reconcile's result is from [RequeueAfter], and so is not a failure.
func IsRequeue(err error) bool {
	_, is := asRequeue(err)
	return is
}

type requeue time.Duration

// asRequeue does not look inside joined errors, because another of the joined errors would be a real failure.
func asRequeue(err error) (requeue, bool) {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	later, is := err.(requeue) //nolint:errorlint // See above.
	return later, is
}

func (r requeue) Error() string { return fmt.Sprintf("requeue after %v", time.Duration(r)) }

// Terminal wraps the error of a reconcile when a retry cannot help, such as for a spec that is not valid. The error is logged,
// and the key is not reconciled again until its object changes. Terminal(nil) is nil.
func Terminal(err error) error {
	if err == nil {
		return nil
	}
	return terminalError{err}
}

type terminalError struct{ error }

func (e terminalError) Unwrap() error { return e.error }

// isTerminal is true for joined errors only if each of them is terminal, so that no retry is lost by mistake.
func isTerminal(err error) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		if _, is := err.(terminalError); is { //nolint:errorlint // errors.As would look into joined errors.
			return true
		}
		if _, wrapsOne := err.(interface{ Unwrap() error }); !wrapsOne {
			break
		}
	}
	if parts := partsOf(err); parts != nil {
		return !slices.ContainsFunc(parts, func(part error) bool { return !isTerminal(part) })
	}
	_, is := errors.AsType[terminalError](err)
	return is
}

// result is what an error means for the key whose work has returned it. The values are those of the metrics.
type result string

const (
	succeeded result = "success"
	requeued  result = "requeue"
	// failed is logged and retried, and postponed is retried quietly.
	failed    result = "error"
	postponed result = "postponed"
	terminal  result = "terminal"
	// dropped leaves this process nothing to do.
	dropped result = "dropped"
	// interrupted is a reconcile whose context has ended for a stop or a handover.
	interrupted result = "interrupted"
)

func (r result) isRetried() bool { return r == failed || r == postponed }

// isFinal reports whether nothing is left to do for the key.
func (r result) isFinal() bool { return r == succeeded || r == terminal || r == dropped }

func (c *Controller) resultOf(err error, key string) result {
	switch {
	case err == nil:
		return succeeded
	case IsRequeue(err):
		return requeued
	case isTerminal(err):
		return terminal
	case errors.Is(err, errLeft):
		return dropped
	case c.ofWorkspaces: // Whatever its workspace has become, its clean-up has yet to succeed.
		return failureOf(err, "", key, c.factory)
	}
	return failureOf(err, c.workspaceOf(key).String(), key, c.factory, c.owners...)
}

// failureOf classifies an error as dropped, postponed or failed. informers are those that can have the key's object.
func failureOf(err error, cluster, key string, f *informer.Factory, informers ...getter) result {
	switch {
	case eachIs(err, isOutOfSight) && isReleased(key, informers), eachIs(err, isEnd) && sealed.Of(f).WhyEnded(cluster) != nil:
		return dropped
	case eachIs(err, isExpected, isEnd):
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

// isOutOfSight reports whether an error is about objects that this process can no longer see.
func isOutOfSight(err error) bool {
	return isEnd(err) || errors.Is(err, informer.ErrClaimNotAccepted)
}

// isEnd reports whether an error says that some workspace is gone, or is not for this process.
func isEnd(err error) bool {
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
