// Package informer gives a controller one informer over every shard of a kcp installation.
//
// A [Factory] watches the endpoints that a source from package shards names. [For] returns an [Informer] of one
// resource, which lists and watches it on each endpoint, and merges the results into one cache.
//
// Keys are kcp's, cluster|namespace/name, also in tombstones. A name may contain "|". If the source is a single
// cluster, keys are namespace/name. Objects from the cache are shared, so copy one before you change it.
//
// # Deletes and moves
//
// kcp also sends deletes for objects that still exist: when their workspace moves to another shard, and when a
// tenant rejects a permission claim. So the informer holds each delete until the shard has confirmed that it still
// has the workspace. That takes one round trip. A request that fails proves nothing, so it is sent again.
//
//   - A move is an update. Until it is over, reads return the last state.
//   - An object that may exist, but can no longer be seen, is released. See [Handler.OnRelease].
//   - A new UID under an old key is a delete and then an add.
//
// # Reads
//
// NotFound means that the object does not exist, or does not match a label selector. If that is not known, a read
// gives [ErrNotSynced] with a [Reason]. A list that may lack objects comes with [ErrIncomplete]. A read never
// returns an older state than an earlier read has. If an object's present state does not decode, its earlier
// state is not returned.
//
// A shard may not serve a resource. It then counts as empty there only if kcp itself has said so twice, the export
// offers that version, and no workspace on the shard binds the resource or has accepted a claim on it. Cached
// objects also stay for watchlist.Limits.UnservedGrace. Through an export, a first binding is noticed at once.
// Directly on a shard it is noticed within 10 s, and a recreated export looks unbound until its new identity
// hash can be read.
//
// # Your own writes
//
// The factory notes each successful write through [Factory.Config], whichever client made it. A read that begins
// afterwards shows that write or a later state, in every informer of that resource. If the watch has not delivered
// the write yet, a read with a context waits until that ends. A read with none waits for up to 3 s, counted for all
// such reads together. Both then give [ErrNotSynced].
//
//   - A read does not wait for a shard that is failing, for later writes, or for writes outside of what it reads.
//   - A delete, or a write that your label selector hides, delays no read while the cache lacks that object.
//   - If no event shows the write, the factory asks the shard for its version, which takes a second or two. That
//     happens for a write that a field selector hides, and for a delete of a whole collection.
//   - Some methods of client-go's indexer, such as List, cannot return an error. After the 3 s they return what they have.
//   - A write that failed or timed out is not waited for, although it may have had an effect. No write is sent twice.
//
// # Sync
//
// An informer has synced once the source has named its endpoints, and each has sent a snapshot or has twice
// confirmed that it does not serve the resource. It then stays synced. A source that names no endpoints gives a
// synced and empty cache. A source that is missing, forbidden or has no status yet does not. An endpoint whose URL is
// malformed or not allowed is not waited for, unless all are like that. [WithStrictSync] and [WithPartialSync] change these rules.
//
// The sync also waits for each shard's list of workspaces, and for one check that no workspace is on two shards,
// which can take about a second. It does not wait for a workspace that is moving, or for a check that has failed.
//
// One workspace does not wait for other shards. Its lister, its view and the view's handlers have synced as soon as
// its own shard has sent its objects and confirmed that it has the workspace. While another shard is slow to start, the
// first read of the workspace starts that check, so call [ScopedLister.Wait].
//
// # Handlers
//
// A handler gets one call at a time, after the cache has changed. It first gets an add for each cached object. The
// events of one key are in order. A slow handler delays no other. Past 10,000 waiting events, the changes of a key
// that is already waiting are merged. The delete of an object that the handler has seen is never merged away.
//
// A new snapshot causes events only for objects whose content differs, even at the same version, as after a schema
// gains a default. Unchanged objects keep their pointers. If a released object becomes visible again, handlers get
// an add. For a client-go handler, that can be a second add.
//
// # Shards that the source leaves out
//
// Each shard writes its own URL into an endpoint slice, so a slice can lack a shard that still has workspaces. The
// factory therefore goes on watching such a shard, and marks it as [ShardStatus.LeftOut]:
//
//   - If it has workspaces, it stays until the last has gone.
//   - If it has none, it is removed after the time of [WithMoveGrace], but at least 5 s.
//   - If it fails, it is removed after ten minutes. Its objects are then deleted, unless another shard has them.
//   - If the source is a Partition, a shard can leave on purpose. It is removed after 30 s, and its workspaces are released.
//
// No shard is removed while the source is failing. A shard that has a name keeps its objects when its URL changes. In an
// endpoint slice, a new URL is a new shard, and the workspaces move to it.
//
// # One object on several endpoints
//
// Each workspace is read from one shard, and copies on others are ignored. But kcp's system: clusters are on every
// shard, and some endpoints cannot be asked whether they have a workspace. Among such copies, the highest
// shards.Endpoint.Priority wins, and among equals the endpoint where the workspace appeared last. If a source mixes the
// endpoints of several exports, only one export's deletes are checked. So use a factory for each export.
//
// # Lifecycle
//
// Run the factory on every replica for the life of the process. [WithReplicas] says which workspaces each one works in.
// With a leader election of your own, give handlers the context of one term of leadership. They are removed when it ends,
// and the next term's handlers start from the cache, with no request to a server.
//
// A server's Warning headers are logged once each, or go to the config's own warning handler. Control characters in
// names and in servers' messages are escaped in errors, logs and the status.
//
// # Not promised
//
//   - Every state of an object. A new snapshot or a merge skips some, so an object can come and go unseen.
//   - An order between keys, or one resource version for the whole cache.
//   - OnDelete for a claimed object that is deleted just before its tenant unbinds. It may get OnRelease. So may the
//     objects of a workspace that was seen to leave a shard, if both its arrival and a later unbind were missed.
//   - That [Informer.WaitForWrite] is exact on a shard that was restored from a backup, or that the source does not name.
//   - That an object which SetIgnoreFunc hides can be told from an absent one.
//   - That typed objects keep their TypeMeta. It is cleared, as by client-go's typed clients.
//   - That in the workspace c, the store of a Cluster view can tell an object named c|x from one named x. The listers can.
//   - That your index functions and transforms are called one at a time. A slow one delays the events of its own shard.
//   - That a panic in your handler, index function or transform is caught.
//   - That a request which [Factory.Shutdown] has cancelled had no effect.
//
// The limits that come from kcp itself are in docs/guarantees.md.
package informer
