// Package shards says which endpoints exist now. An informer factory takes one
// [Source], and watches whatever it names.
//
//	APIExport        an export's virtual workspaces, which is what most controllers need
//	Slice            any other endpoint slice, such as that of a Partition
//	Initializing     a WorkspaceType's initializing virtual workspaces
//	Terminating      its terminating ones
//	All              the shards themselves, from the Shard objects
//	CacheServer      kcp's cache server
//	SingleCluster    one plain Kubernetes cluster, or the config's own workspace
//	SingleWorkspace  one other workspace
//	Static           a fixed list
//	Func             your own
//
// # Sources that watch kcp
//
// The first five watch their objects through the factory's config, so its user needs
// the verbs list and watch on them. They retry for as long as they run.
//
//   - They report the endpoints when those change, and again after a failure.
//   - They report nothing from an incomplete snapshot.
//   - If the object is missing, deleted, forbidden, not served or does not decode, they
//     report a failure that names it, and never an empty list. An empty list would make a cache
//     look synced and empty, and a controller would clean up after objects that still exist.
//   - URLs are passed on as the server gives them, malformed and repeated ones
//     too. The factory reports a bad one and runs the others.
//   - An endpoint has a Name only if the server gives one, as only a Shard does.
//
// # Not promised
//
// An endpoint may be published before it can respond. A Source does not try it.
package shards
