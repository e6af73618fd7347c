// Package shards says which endpoints exist now. An informer factory takes one
// [Source], and watches whatever it names.
//
//	APIExport     an export's virtual workspaces: what a controller wants
//	Slice         any other endpoint slice, such as a partitioned one
//	Initializing  a WorkspaceType's initializing virtual workspaces
//	Terminating   its terminating ones
//	All           the shards themselves, from the Shard objects
//	CacheServer   kcp's cache server
//	Cluster       one plain Kubernetes cluster, or the config's own workspace
//	Workspace     one other workspace
//	Static        a fixed list
//	Func          your own
//
// # Following a server
//
// The first five watch their objects through the base config, which needs
// the verbs list and watch on them, and retry for as long as they run.
//
//   - They report when the answer changes, and again after a failure.
//   - They report nothing from half a snapshot.
//   - An object that is missing, deleted, undecodable, forbidden or not served
//     is a failure that names it, never an empty answer. An empty answer would
//     make a cache look synced and empty, and a controller clean up after
//     objects that still exist.
//   - URLs are passed on as the server gives them, malformed and repeated ones
//     too. The factory reports a bad one and runs the others.
//   - An endpoint has a Name only if the server gives one, as only a Shard does.
//
// # Not promised
//
// An endpoint may be published before it can answer. A Source does not try it.
package shards
