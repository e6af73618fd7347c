package informer

import "github.com/shardwatch/shardwatch/internal/leaf/trouble"

var (
	// ErrNotSynced means that the cache does not know the result of a read yet, for example because the source or a shard has
	// not responded. It is never apimachinery's NotFound. [ReasonOf] returns the reason. Try again later.
	ErrNotSynced = trouble.ErrNotSynced
	// ErrIncomplete is returned together with a list that may lack objects, for example because a shard has not responded or an
	// object does not decode. The list has the objects that are known. The error names what is missing, and is also an
	// [ErrNotSynced].
	ErrIncomplete = trouble.ErrIncomplete
	// ErrNotCached means that the informer's options or its source's URLs exclude what you asked for. So the informer cannot
	// know whether it exists. A retry does not help.
	ErrNotCached = trouble.ErrNotCached
	// ErrClaimNotAccepted means that the export's permission claim on the resource is not in effect in the workspace. The
	// objects are hidden, but may still exist. The tenant has rejected the permission claim or has not accepted it yet, or kcp
	// could not apply it. See [Workspaces.AcceptedClaims].
	ErrClaimNotAccepted = trouble.ErrClaimNotAccepted
	// ErrNotOwned means that this process must not work on the workspace. The workspace and its objects may still exist. There
	// are two causes:
	//
	//   - The workspace has left the shards of the factory's source. It may be on another shard, such as one in another
	//     Partition.
	//   - Another replica owns the workspace. This applies only to writes and to [Work].
	ErrNotOwned = trouble.ErrNotOwned
	// ErrStopped means that the informer or its factory has stopped.
	ErrStopped = trouble.ErrStopped
	// ErrWorkspaceUnknown means that the factory does not know which shard has the workspace. It has not seen the workspace, or
	// the workspace's APIBinding is not ready, or the workspace is moving. Try again later.
	ErrWorkspaceUnknown = trouble.ErrWorkspaceUnknown
	// ErrWorkspaceGone means that the workspace has unbound or was deleted, so you can drop the work that is queued for it. A
	// factory remembers the last 4,096 such workspaces.
	ErrWorkspaceGone = trouble.ErrWorkspaceGone
)
