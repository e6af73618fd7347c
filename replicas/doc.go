// Package replicas divides a controller's workspaces among its replicas, so that adding one adds workers. It needs
// only Kubernetes Leases.
//
//	group, err := replicas.New(config, "default", "widget-controller")
//	f, err := informer.NewFactory(config, source, informer.WithReplicas(group))
//
// A workspace is in one of 256 slots, by a hash of its logical cluster's name, and each slot has one owner. Package
// controller reconciles only the keys that this replica owns. Every replica watches every shard, so its reads and lists
// cover all workspaces. All replicas of a group must have the same source, and controllers with the same names. Give
// each factory a group with a name of its own. The times below are for the default Lease of 15 s.
//
// # What is promised
//
//   - Replicas own equally many slots, give or take one. A workspace keeps its owner when it moves to another shard.
//   - No two replicas work in one workspace at once.
//   - In a planned handover, the next owner syncs first. The old one then begins no more reconciles in the slot, waits for
//     those that are running, and gives up the slot.
//   - After a crash, another replica takes over within the Lease's duration and five seconds.
//   - A new owner's reads show the last owner's writes. It reconciles every object, and the deletes that were left unfinished.
//   - A replica leaves its slots to others if it runs no controller. It does so after 15 s if it runs fewer controllers than they
//     do, cannot watch a shard that they can, or has slow requests for Leases.
//   - A replica that cannot renew its Lease cancels its work before the Lease expires. It keeps its caches, and goes on when it
//     can. Nothing exits.
//   - If a Lease is deleted or overwritten, its holder cancels its work and makes a new one. If it cannot, the others wait until
//     the old one would have expired. A malformed Lease that is deleted blocks the group for a minute at most.
//
// The factory is ready once it has synced, and has joined the group or found another process at work. It need not own
// anything, so a rolling update can follow readiness with any maxSurge.
//
// # A new owner
//
// It first reads the present version of each shard, and waits until its informers have reached that. The last owner may have
// written anywhere, so until then all reads on that shard wait. From 3 s after the takeover they give informer.ErrNotSynced. A
// shard that is down, or an informer that fails, delays only its own reads. If a controller watches an informer of a second
// factory, that factory's reads wait in the same way.
//
// Every replica remembers a delete until the owner says that its reconcile has succeeded. The owner also writes the keys of its
// unfinished deletes into its Lease, for replicas that start later. A Lease has room for about 650, and more are sent in turns.
// If only a controller stops, its replica goes on sending that controller's deletes for ten minutes. A replica that stops sends
// all turns once more, for up to 15 s. In single-leader mode that is enough for about 10,000 deletes, or 5,000 from a follower.
// Of the rest, those that no other replica knows are lost. One turn stays in the Lease with the group's name, for the next
// replica that starts. Writing that can take 5 s more, or longer if requests are slow.
//
// # The Leases
//
// The Lease with the group's name is held by a single leader, or else by all replicas together, as "shardwatch-replicas". So only
// one kind works at a time, and a rolling update either way is safe, also from client-go's elector with the same Lease. A single
// leader begins 30 s after the last of the others has stopped.
//
// Each replica that divides the workspaces also has a Lease NAME-replica-…, with the label shardwatch/group=NAME. It is deleted
// when the replica stops or the Lease has expired. Without the verb delete, such Leases pile up. The verb list is for a server
// that has no WatchList.
//
// Each Lease is renewed every 2 s. Each replica reads the group's own Lease as often, and a single leader's followers twice a
// second. The annotation shardwatch/report is JSON with the holder's health, its slots and its unfinished deletes.
// shardwatch/follower is the same from a follower, and shardwatch/process tells two processes with one name apart.
//
// # What is not promised
//
// A process that is paused for longer than a Lease lasts begins no new work when it wakes, and the factory refuses its writes.
// But a running reconcile goes on until it looks at its context. A request that was already sent can still arrive, and other
// systems know nothing of Leases. If the machine's clock stood still too, the process learns of the loss only at its next
// renewal, within 2 s.
//
// A replica that starts just after someone has deleted the Leases takes the group for a new one, unless another replica can
// tell it. It may then work beside the old owner, for at most 10 s.
package replicas
