// Package informer gives a controller one informer over every shard of a kcp
// installation.
//
// A [Factory] follows a source of endpoints, from package shards. [For] returns
// an [Informer] of one resource, which runs a stream to each endpoint and merges
// them into one cache.
//
// # Keys and owners
//
// Keys are kcp's, cluster|namespace/name. When several shards hold a key, the
// highest priority wins, and among equals the shard where it appeared last. A
// change of owner is an update.
//
// # Deletes
//
// An object leaves a shard when the shard says so, when a snapshot lacks it, when
// the shard leaves the source, or when the resource has been unserved there for
// the whole grace. A delete is shown only when no shard holds the key. A shard
// that is unreachable or forbids the request keeps its objects, and a source that
// fails keeps its endpoints. [WithMoveGrace] covers workspaces that move.
//
// # Sync
//
// An informer has synced once the source has answered and each endpoint that it
// then named is synced or unserved. That never reverts. A workspace does not wait
// for other shards: its reads, its view and its handlers count as synced as soon
// as its own shard has answered, provided that an object or a binding has shown
// the factory which shard that is.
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
// Run the factory on every replica for the life of the process, and give
// handlers the context of a term of leadership. They leave with it, and the next
// term's handlers replay from the warm cache with no request to a server.
package informer
