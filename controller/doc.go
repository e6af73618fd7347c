// Package controller runs a reconcile function over a factory's informers.
//
//	c, err := controller.New(f, "widgets", reconcile, controller.For(widgets), controller.WithWorkers(8))
//	f.Start(ctx)
//	err = c.Run(ctx)
//
// A key is kcp's, cluster|namespace/name, and is never reconciled twice at once. Workers
// do not wait for the factory to sync: a read that cannot be answered yet fails with
// informer.ErrNotSynced, which postpones only that key.
//
// # What a reconcile returns
//
//   - nil: the key is done.
//   - [RequeueAfter]: it is done, and comes again after that time.
//   - informer.ErrWorkspaceGone or informer.ErrNotOwned: it is forgotten.
//   - informer.ErrClaimNotAccepted: it is forgotten if the key's own object is hidden. If the
//     reconcile needs some other claim, this is a failure like any other.
//   - informer.ErrNotSynced, informer.ErrWorkspaceUnknown or a conflict: it is tried again
//     with backoff, and logged only at level 2.
//   - Any other error, or a panic: it is logged, and tried again with backoff.
//
// # Moves and releases
//
// A workspace that moves to another shard is not deleted, and its objects are reconciled as changed.
// An object is released if its workspace moves to a shard outside the source, if its permission
// claim is rejected, or if it is a claimed object of a workspace that unbinds. That queues no key.
// A key that was queued already reads one of the three errors above, and never NotFound. If the
// object comes back into sight, it is reconciled as an add.
//
// # Fairness
//
// Workspaces take turns, and one that had nothing waiting goes first. Changed objects come
// before retries, and before the unchanged objects of a start or a takeover. Those get one
// turn in a hundred while changes wait. While other shards are cached, one shard has at
// most half of the workers, rounded down, so one that hangs stops no other.
//
// # Replicas
//
// With informer.WithReplicas, only the keys of the shards that this replica owns are
// reconciled. A takeover queues every key of its shard. A handover waits for reconciles
// in flight, and a lost Lease ends their contexts at once.
//
// A standby remembers the keys that changed in the last two minutes. While the shard has no owner,
// it forgets none. So it also reconciles an object that was deleted just before it took over. A new
// replica does not know of deletes that still wait in the old owner's queue, even in a planned
// handover: clean-up that must happen needs a finalizer.
//
// [Queue] gives the same to a controller of your own, or of controller-runtime.
package controller
