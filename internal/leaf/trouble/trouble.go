// Package trouble has the errors and reasons that package informer exports, for the packages below it.
package trouble

import (
	"errors"
	"fmt"
)

// Package informer describes each of these.
var (
	ErrNotSynced        = errors.New("not synced")
	ErrIncomplete       = errors.New("the list is incomplete")
	ErrNotCached        = errors.New("not cached")
	ErrNotOwned         = errors.New("not owned")
	ErrStopped          = errors.New("stopped")
	ErrClaimNotAccepted = errors.New("claim not accepted")
	ErrWorkspaceUnknown = errors.New("not known yet")
	ErrWorkspaceGone    = errors.New("gone")
)

// Error is an error with its reason. Its text ends with the advice.
type Error struct {
	Reason Reason
	Err    error
	// Brief says that nothing has failed so far, so that it is worth waiting.
	Brief bool
}

func (e *Error) Error() string { return fmt.Sprintf("%v (%s: %s)", e.Err, e.Reason, e.Reason.Advice()) }
func (e *Error) Unwrap() error { return e.Err }

// New returns an error with a reason, and a text as from fmt.Errorf.
func New(reason Reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Err: fmt.Errorf(format, args...)}
}

// NotSynced returns nil for a nil cause. It keeps only the cause's text: a shard's 404 inside
// the error would make IsNotFound take an unknown object for an absent one.
func NotSynced(cause *Error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrNotSynced, &Error{cause.Reason, errors.New(cause.Err.Error()), cause.Brief})
}

// Incomplete is NotSynced for a list.
func Incomplete(cause *Error) error { return fmt.Errorf("%w: %w", ErrIncomplete, NotSynced(cause)) }

// IsBrief reports whether an error's cause is expected to pass in a moment.
func IsBrief(err error) bool {
	cause, explained := errors.AsType[*Error](err)
	return explained && cause.Brief
}
