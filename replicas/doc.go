// Package replicas divides a controller's workspaces among its replicas, so that adding
// one adds workers. It needs only Kubernetes Leases.
//
//	group, err := replicas.New(config, "default", "widget-controller")
//	f, err := informer.NewFactory(config, source, informer.WithReplicas(group))
//
// A workspace is in one of 256 slots, by a hash of its cluster name, and each slot has one owner. Package
// controller runs only the keys that this replica owns. Every replica watches every shard, so its reads
// and lists cover all workspaces.
//
// # What is promised
//
//   - Replicas own equally many slots, give or take one. A workspace keeps its owner when it moves to another shard.
//   - No two replicas work in one workspace at once.
//   - A new owner's reads show the last owner's writes, and it reconciles the deletes that were left unfinished.
//   - In a planned handover the next owner syncs first. The old one then takes no more
//     keys, waits for those in flight, and gives up the slot.
//   - After a crash another replica takes over within the Lease's duration and five seconds.
//   - A replica leaves its slots to others if it has no controller running, cannot follow a shard that they can,
//     or has slow requests for Leases.
//   - A replica that cannot renew its Lease cancels its work before that ends, keeps its
//     caches, and goes on when it can. Nothing exits.
//
// # What is not
//
// A process that is paused for longer than a Lease lasts starts no new work when it
// wakes, but a reconcile that was under way runs on until it looks at its context. So
// does one that ignores its context. The factory refuses their routed writes, but
// a request that was already sent can still arrive, and other systems know nothing of it.
//
// A replica that starts just after the Leases were deleted cannot know of an owner that has yet to notice.
//
// All replicas of a group must have the same source, and controllers with the same names.
package replicas
