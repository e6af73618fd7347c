package informer

import (
	"errors"

	"github.com/shardwatch/shardwatch/internal/syncstate"
)

var (
	// ErrNotSynced means that the cache cannot answer, as the source or a shard
	// has not. It is never apimachinery's NotFound. [ReasonOf] tells why. Try
	// again later.
	ErrNotSynced = syncstate.ErrNotSynced
	// ErrNotCached means that the informer's own options leave out what was asked
	// for, so it cannot tell whether that exists. Trying again does not help.
	ErrNotCached = errors.New("not cached")
	// ErrClaimNotAccepted means that the workspace has rejected the export's permission claim
	// on the resource, or has not answered it, so its objects are hidden and may well exist.
	// See [Workspaces.AcceptedClaims].
	//
	// The factory must watch APIBindings to know. It does so by itself for Kubernetes' and
	// kcp's own resources. For one of another export, call [Factory.Workspaces].
	ErrClaimNotAccepted = errors.New("claim not accepted")
	// ErrNotOwned means that the workspace is another replica's: this one does not cache
	// its shard or, for a write or for work, does not own it. It says nothing about
	// whether the workspace or the object exists. See [WithReplicas].
	ErrNotOwned = syncstate.ErrNotOwned
	// ErrStopped means that the informer or its factory has stopped.
	ErrStopped = syncstate.ErrStopped
	// ErrWorkspaceUnknown means that no shard is known to have the workspace: it
	// has not been seen, its binding is not ready, or it is moving. Try again later.
	ErrWorkspaceUnknown = errors.New("not known yet")
	// ErrWorkspaceGone means that the workspace was here and has left, so work
	// queued for it can be dropped. A factory remembers the last 4,096 to leave.
	ErrWorkspaceGone = errors.New("gone")
)
