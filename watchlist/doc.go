// Package watchlist follows one resource on one endpoint, as a typed stream
// that recovers from failures. It works against a kcp shard, a virtual workspace, or any
// Kubernetes API server.
//
// # Events
//
// A [Stream] yields snapshots and the changes between them, in one vocabulary
// whether a snapshot came by WatchList or by paged LIST:
//
//	SnapshotBegin, Added…, SnapshotEnd, then Added, Modified, Deleted…
//
// Events between [SnapshotBegin] and [SnapshotEnd] describe a new, separate set
// of objects. Put them aside, and replace what you hold at SnapshotEnd: a key
// that the snapshot lacks was deleted. [SnapshotAbort] means throw them away
// and keep what you had.
//
// # Recovery
//
// Nothing ends a stream but its context or its consumer. Each failure is
// reported in a [Status] event and retried with backoff.
//
//   - A watch that closes is resumed with no replay. An expired version, or a
//     server that is now behind it, starts a new snapshot.
//   - A request that keeps failing gives way to the next kind: a resumed watch,
//     WatchList, a paged LIST, and one LIST of everything. While every kind fails,
//     the stream keeps its place, so an outage costs no snapshot.
//   - An endpoint that refuses WatchList, or never sends the bookmark that ends
//     the initial events, gets LIST and then WATCH. Its [Client] remembers that
//     for ten minutes, for that resource.
//   - A resource that can be listed but not watched is [Stale], and is listed
//     again after two to three times [Limits.MaxRetry].
//   - A watch that stays silent is followed by short ones, whose end makes a
//     buffering proxy pass their events on.
//   - An endpoint that does not serve the resource is [Unserved]. It shows as a
//     404, as an empty LIST with no resourceVersion, or as a watch that stays
//     silent, and is polled with a one-item LIST until it serves.
//   - An object that does not decode or is too large is [Skipped], and the rest go on.
//
// [Limits] has the timeouts and the size limit. To go on where an earlier stream
// stopped, keep its last [Checkpoint] and call [Stream.Resume].
//
// # Not promised
//
// A stream shows each object's states in order, but after a new snapshot some
// may have been missed. Versions mean something only on this endpoint. While
// the consumer is busy the stream reads nothing, and a server may close a watch
// that is read too slowly.
package watchlist
