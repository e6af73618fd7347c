package informer

import "errors"

var (
	// ErrNotSynced means that the cache cannot answer, as the source or a shard
	// has not. It is never apimachinery's NotFound. Try again later.
	ErrNotSynced = errors.New("not synced")
	// ErrStopped means that the informer or its factory has stopped.
	ErrStopped = errors.New("stopped")
	// ErrWorkspaceUnknown means that no shard has shown the workspace, or that
	// its binding is not ready. Try again later.
	ErrWorkspaceUnknown = errors.New("not known yet")
	// ErrWorkspaceGone means that the workspace was here and has left, so work
	// queued for it can be dropped. A factory remembers the last 4,096 to leave.
	ErrWorkspaceGone = errors.New("gone")
)
