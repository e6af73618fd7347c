// Package informer gives a controller one informer over every shard of a kcp
// installation.
//
// A [Factory] follows a source of endpoints, from package shards. [For] returns
// an [Informer] of one resource, which runs a stream to each endpoint and merges
// them into one cache.
//
// Keys are kcp's, cluster|namespace/name.
//
// # Deletes and reads
//
// kcp also sends deletes for objects that still exist: when their workspace moves to another
// shard, and when a permission claim is rejected. So a delete is held until its shard has
// confirmed that it still has the workspace, which takes one round trip. A failed request proves
// nothing, and is sent again. No option is needed for this.
//
//   - A move is an update. Until it is over, reads return the last state.
//   - An object that may exist, but can no longer be seen, is released: see [Handler.OnRelease].
//   - NotFound means that the object does not exist, or does not match the informer's selector.
//     If that is not known, a read gives [ErrNotSynced] with a [Reason].
//   - A list that may lack something comes with [ErrIncomplete].
//
// # Sync
//
// An informer has synced once the source has answered and each endpoint that it
// then named has sent a snapshot, or was found unserved twice. It then stays synced.
// A workspace does not wait for other shards: its reads, its view and its handlers
// count as synced as soon as its own shard has said what it holds.
//
// # Handlers
//
// A handler gets one call at a time, in order, after the cache has changed. It
// first hears an add for each object already there. A slow one holds up no other.
// Past 10,000 waiting events, changes to a key that is already waiting merge, but
// the delete of an object that the handler has seen never does.
//
// Objects from the cache are shared: copy one before changing it.
//
// # Lifecycle
//
// Run the factory on every replica for the life of the process. [WithReplicas] then
// says which workspaces each one works in. With an election of your own, give handlers
// the context of a term of leadership. They leave with it, and the next term's handlers
// replay from the warm cache with no request to a server.
package informer
