// Package controller runs a reconcile function over a factory's informers.
//
//	reconcile := controller.Finalized(client.For(widgetInformer), "demo.example/stock", apply, cleanUp)
//	c, err := controller.New(f, "widgets", reconcile, controller.For(widgetInformer, controller.OnGenerationChange()))
//	f.Start(ctx)
//	err = c.Run(ctx)
//
// A key is kcp's, cluster|namespace/name, and is never reconciled twice at once. Workers do not wait for the
// factory to sync. A read that is not possible yet fails with informer.ErrNotSynced, which delays only that key. After a
// reconcile, its key waits in the queue for up to 30 s, until the cache shows what the reconcile wrote.
//
// The factory and the controller log to the klog logger of their context. In a reconcile, klog.FromContext adds the key.
//
// [NewForWorkspaces] reconciles tenants instead of objects, and [ForEachResource] runs a controller for
// each resource of an export. The factory's status and metrics have each controller that runs.
//
// # What a reconcile returns
//
//   - nil: the key is done.
//   - [RequeueAfter]: it is done, and is reconciled again after that time.
//   - [Terminal]: the error is logged, and the key waits for its object to change.
//   - informer.ErrWorkspaceGone, ErrNotOwned or ErrClaimNotAccepted: the key is forgotten if its own
//     workspace is gone or its own object is hidden. Otherwise it is retried.
//   - informer.ErrNotSynced, informer.ErrWorkspaceUnknown or a conflict: it is retried with
//     backoff. That is logged after a minute, and then each hour.
//   - Any other error, or a panic: it is logged, and retried with backoff.
//
// With several joined errors, the key is forgotten or terminal only if each of them says so.
//
// A change to the object ends the backoff, unless the failed reconcile has made that change itself, with its own
// context. So you can write an error to the status. The factory's status names up to 20 failing keys and 20
// terminal ones, with the first 1,000 characters of each error.
//
// # Moves and releases
//
// A workspace that moves to another shard is not deleted, and its objects are reconciled as changed.
// An object is released if its workspace moves to a shard outside the source, if its permission
// claim is rejected, or if it is a claimed object of a workspace that unbinds. That queues no key.
// A key that was queued already reads one of the three errors above, and never NotFound. If the
// object becomes visible again, it is reconciled as an add.
//
// # Fairness
//
// Workspaces take turns, and one that had nothing waiting goes first. Changed objects come
// before retries, and before the unchanged objects of a start or a takeover. Those get one
// turn in a hundred while changes wait.
//
// A reconcile cannot be interrupted, so some workers are kept free for other workspaces and shards, even while
// those have no work. A workspace and its shard count as slow when a reconcile there has taken 5 s. That ends with
// a quick reconcile, or after ten minutes.
//
//   - One workspace gets at most half of the workers. All slow workspaces together get at most half.
//   - An eighth of the workers, or at least one, is reserved. One shard cannot use those, and nor can all slow shards together.
//   - The reserved workers go only to a shard that has no worker. While a slow reconcile runs, the same holds for workspaces.
//
// Each limit is at least one worker, and holds only while there are other workspaces or shards. If many workspaces
// begin to hang at once, they can still hold all workers until their reconciles time out.
//
// # Stopping
//
// When the context of [Controller.Run] ends, running reconciles have 5 s before their own contexts end. The
// factory's shutdown waits for them, so they can still write. With informer.WithSavedCache, a delete that has not been
// reconciled is kept for the next process.
//
// # Replicas
//
// With informer.WithReplicas, only the keys of the workspaces that this replica owns are reconciled. A handover
// waits for running reconciles, and a lost Lease ends their contexts at once. With its context, a reconcile may
// write to any workspace.
//
// A new owner first waits until its cache has the last owner's writes. It then reconciles every object, and each
// delete that the last owner has not finished. For that, all replicas must have controllers with the same names.
//
// # A queue of your own
//
// [Queue] gives the same fairness and handovers to a controller of your own:
//
//	queue, err := controller.NewQueue(f, controller.QueueConfig[string]{Name: "widgets"})
//	_, err = widgetInformer.Enqueue(ctx, queue)
//	context.AfterFunc(ctx, queue.ShutDown)
//	for key, stopped := queue.Get(); !stopped; key, stopped = queue.Get() {
//		if err := reconcile(queue.Context(key), key); err != nil {
//			queue.AddRateLimited(key) // before Done, or the key counts as finished
//		} else {
//			queue.Forget(key)
//		}
//		queue.Done(key)
//	}
//
// If you fill it from your own handler, or wrap it, call [Queue.AddDeleted] for each delete. Otherwise an unfinished delete does
// not pass to the next owner. Deletes pass between the queues of one name. Queues with the same name, or none, are told apart by
// the order in which they were made. The queue cannot tell which add comes from a failing key's own write, so a real change at
// that moment can wait for up to 30 s.
//
// With any other queue, call informer.Factory.BeginWork for each key. Keep the keys that it refuses, and try them again when
// informer.Factory.OnWorkAllowed says so. No two replicas then work on one key, but deletes do not pass from one to the next.
package controller
