package informer

import "github.com/shardwatch/shardwatch/internal/leaf/trouble"

var (
	// ErrNotSynced means that the cache cannot answer, as the source or a shard
	// has not. It is never apimachinery's NotFound. [ReasonOf] tells why. Try
	// again later.
	ErrNotSynced = trouble.ErrNotSynced
	// ErrIncomplete comes with a list that may lack objects, as when a shard has not answered or an
	// object does not decode. The list has what is known. The error names what is missing, and is
	// also an [ErrNotSynced].
	ErrIncomplete = trouble.ErrIncomplete
	// ErrNotCached means that the informer's options or its source's URLs leave out what was asked
	// for, so it cannot tell whether that exists. Trying again does not help.
	ErrNotCached = trouble.ErrNotCached
	// ErrClaimNotAccepted means that the export's permission claim on the resource is not in force in
	// the workspace, so its objects are hidden and may well exist. The tenant has rejected the claim
	// or not answered it, or kcp could not apply it. See [Workspaces.AcceptedClaims].
	ErrClaimNotAccepted = trouble.ErrClaimNotAccepted
	// ErrNotOwned means that this process is not to work on the workspace. It has left the shards of
	// the factory's source, and may be on another, as in another Partition. Or, for a write or for
	// work, another replica owns it. The workspace and its objects may well exist.
	ErrNotOwned = trouble.ErrNotOwned
	// ErrStopped means that the informer or its factory has stopped.
	ErrStopped = trouble.ErrStopped
	// ErrWorkspaceUnknown means that no shard is known to have the workspace: it
	// has not been seen, its binding is not ready, or it is moving. Try again later.
	ErrWorkspaceUnknown = trouble.ErrWorkspaceUnknown
	// ErrWorkspaceGone means that the workspace has unbound or was deleted, so work queued
	// for it can be dropped. A factory remembers the last 4,096 that have gone.
	ErrWorkspaceGone = trouble.ErrWorkspaceGone
)
