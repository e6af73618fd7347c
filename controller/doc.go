// Package controller runs a reconcile function over a factory's informers.
//
//	reconcile := controller.Finalized(client.For(widgets), "demo.example/stock", apply, cleanUp)
//	c, err := controller.New(f, "widgets", reconcile, controller.For(widgets, controller.OnGenerationChange()))
//	f.Start(ctx)
//	err = c.Run(ctx)
//
// A key is kcp's, cluster|namespace/name, and is never reconciled twice at once. Workers
// do not wait for the factory to sync: a read that cannot be answered yet fails with
// informer.ErrNotSynced, which postpones only that key. A key does not come again until the
// cache shows what its last reconcile wrote.
//
// [NewForWorkspaces] reconciles tenants in place of objects, and [ForEachResource] runs a controller for
// each resource of an export. The factory's status and metrics have each controller that runs.
//
// # What a reconcile returns
//
//   - nil: the key is done.
//   - [RequeueAfter]: it is done, and comes again after that time.
//   - [Terminal]: the error is logged, and the key waits for its object to change.
//   - informer.ErrWorkspaceGone, ErrNotOwned or ErrClaimNotAccepted: the key is forgotten if its own
//     workspace has ended or its own object is hidden. Otherwise it is tried again.
//   - informer.ErrNotSynced, informer.ErrWorkspaceUnknown or a conflict: it is tried again with
//     backoff. That is logged once it has gone on for a minute, and then each hour.
//   - Any other error, or a panic: it is logged, and tried again with backoff.
//
// A change to the object ends the backoff, unless the failed reconcile has made that change itself, with its own
// context. So you can write an error to the status.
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
// turn in a hundred while changes wait.
//
// A reconcile cannot be interrupted, so some workers are kept free for others, even while those have no work:
//
//   - One workspace has at most half of the workers. Those whose reconciles take over 5 s share one half.
//   - One shard has all but a few, which is an eighth or at least one. Shards with such slow reconciles share that limit.
//   - The last few go only to a shard that has no worker. While a slow reconcile runs, the same holds for workspaces.
//
// A limit holds only while there are others that it is for. Otherwise every worker works. If many workspaces begin
// to hang at once, they can still hold all workers until their reconciles time out.
//
// # Stopping
//
// When the context of [Controller.Run] ends, reconciles in flight have 5 s before their own contexts do. The
// factory's shutdown waits for them, so they can still write. With informer.WithSavedCache, a delete that has not been
// reconciled is kept for the next process.
//
// # Replicas
//
// With informer.WithReplicas, only the keys of the workspaces that this replica owns are reconciled. A handover
// waits for reconciles in flight, and a lost Lease ends their contexts at once. With its context, a reconcile may
// write to any workspace.
//
// A new owner first waits until its cache has the last owner's writes. It then reconciles every object, and each
// delete that the last owner has not finished. For that, all replicas must have controllers with the same names.
//
// [Queue] gives the same to a controller of your own, or of controller-runtime.
package controller
