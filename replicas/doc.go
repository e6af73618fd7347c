// Package replicas divides a controller's work among its replicas, so that adding
// one adds workers. It needs only Kubernetes Leases.
//
//	group, err := replicas.New(config, "default", "widget-controller")
//	f, err := informer.NewFactory(config, source, informer.WithReplicas(group))
//
// Every replica caches every shard, so its reads and lists cover all workspaces. Each
// shard has one owner, and package controller runs only the keys that this replica owns.
//
// # What is promised
//
//   - Replicas own equally many shards, give or take one. When a replica or a shard comes
//     or goes, as few shards as possible change hands.
//   - No two replicas work in one workspace at once, also when it moves between shards.
//   - In a planned handover the next owner syncs first. The old one then takes no more
//     keys, waits for those in flight, and passes the Lease.
//   - After a crash another replica takes over within the Lease's duration and five seconds.
//   - A replica that cannot renew its Leases cancels its work before they end, keeps its
//     caches, and goes on when it can. Nothing exits.
//
// # What is not
//
// A process that is paused for longer than a Lease lasts starts no new work when it
// wakes, but a reconcile that was under way runs on until it looks at its context. So
// does one that ignores its context. The factory refuses their routed writes, but
// a request that was already sent can still arrive, and other systems know nothing of it.
//
// All replicas of a group must have the same source, and its endpoints must not overlap.
package replicas
