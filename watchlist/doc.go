// Package watchlist lists and watches one resource on one server, as a typed stream that recovers
// from failures. The server is a kcp shard, a virtual workspace, or any Kubernetes API server. Each
// informer is built from such streams. Use one directly if you need the events but no cache.
//
// # Events
//
// A snapshot is the list of all objects. A [Stream] yields a snapshot, and then the changes since:
//
//	SnapshotBegin, Added…, SnapshotEnd, then Added, Modified, Deleted…
//
// The events are the same whether the snapshot comes from a WatchList or from a paged LIST. A new snapshot
// can begin at any time. Collect its objects separately, and replace your old ones at [SnapshotEnd]. An
// object that the snapshot lacks was deleted. At [SnapshotAbort], discard the collected objects and keep the old ones.
//
// A stream does not check deletes. So on kcp, a workspace that moves to another shard looks like deletes.
//
// # Recovery
//
// A stream ends only with its context, or when your loop breaks. It reports each failure in a [Status] event,
// and retries with backoff.
//
//   - A watch that closes is resumed where it was. If that version has expired, or the server's
//     version has gone back, the stream takes a new snapshot.
//   - If a request keeps failing, the stream tries the next kind: a resumed watch, WatchList, a paged
//     LIST, and one LIST of everything. While every kind fails, it keeps its position, so an
//     outage costs no snapshot.
//   - If a server refuses WatchList, or never sends the bookmark that ends the initial events, the
//     stream uses LIST and then WATCH. Its [Client] remembers that for ten minutes, for that resource.
//   - A resource that can be listed but not watched is [Stale]. It is listed again after two to
//     three times [Limits.MaxRetry].
//   - If resumed watches end at once, or stop at one event, the stream takes a new snapshot.
//   - After a watch that stays silent for [Limits.Idle], watches last a minute at most. A
//     buffering proxy passes the events on when a watch ends.
//   - If no event or bookmark comes for 30 minutes while the server's version grows, the stream
//     takes a new snapshot, because a proxy may be losing events.
//   - A server that does not serve the resource is [Unserved]. kcp shows that as a 404, as an empty
//     LIST with no resourceVersion, or as a watch that stays silent. The stream then lists one
//     object at intervals, until the resource is served.
//   - An object that does not decode or is too large is [Skipped], and the others go on.
//
// [Limits] has the timeouts and the size limit. The server is asked to end each watch after five to ten
// minutes. To continue where an earlier stream stopped, keep its last [Checkpoint] and call [Stream.Resume].
//
// # Not promised
//
// Each object's states arrive in order, but a new snapshot can skip some. Resource versions have a meaning only
// on this server. While your loop is busy the stream reads nothing, and a server may close a watch that is read
// too slowly. A first response that takes longer than the timeout is not used: the next request waits longer.
package watchlist
