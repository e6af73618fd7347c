// Package informer gives a controller one informer over every shard of a kcp
// installation.
//
// A [Factory] follows a source of endpoints, from package shards. [For] returns
// an [Informer] of one resource, which runs a stream to each endpoint and merges
// them into one cache.
//
// # Keys, and copies on several shards
//
// Keys are kcp's, cluster|namespace/name. Once a workspace is known to be on one
// shard, its copies on others count only if their priorities differ. The highest
// priority wins, and among equals the shard where the key appeared last. When another
// shard's copy wins, handlers get an update.
//
// # Absence needs evidence
//
// An object is deleted, or NotFound, only if one of these holds:
//
//   - Its shard sent its delete, or a whole snapshot from that shard lacks it.
//     [WithMoveGrace] makes sure that this is no part of a move.
//   - Its workspace has unbound, or has left its shard and is on no other.
//   - The source has left its shard out for 5 s, or for the move grace.
//   - Nothing on its shard binds the resource.
//
// Time alone, a bare 404 and the informer's own filters are not evidence. Without
// evidence objects stay, and a read of what the cache lacks gives [ErrNotSynced]
// with a [Reason]. Selectors are the exception: an object that stops matching one is
// deleted from the cache, and reads as NotFound.
//
// # Sync
//
// An informer has synced once the source has answered and each endpoint that it
// then named has sent a snapshot, or was found unserved twice. It then stays synced.
// A workspace does not wait for other shards: its reads, its view and its handlers
// count as synced as soon as its own shard has said what it holds, provided that an
// object or a binding has shown the factory which shard that is.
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
// says which shards each one caches and owns. With an election of your own, give handlers
// the context of a term of leadership. They leave with it, and the next term's handlers
// replay from the warm cache with no request to a server.
package informer
