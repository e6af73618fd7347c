// Package multicluster is a provider for sigs.k8s.io/multicluster-runtime that
// serves every workspace bound to an APIExport from one merged cache.
//
//	provider, err := multicluster.New(config, "widgets", scheme)
//	mgr, err := mcmanager.New(config, provider, manager.Options{Scheme: scheme})
//
// Each type costs one watch on each shard, however many workspaces there are.
// [Provider.List] reads across all of them, and [Provider.GetInformer] has the events of all.
// [NewForSource] is for other virtual workspaces, such as an initializer's.
//
// # Engagement
//
// To engage a workspace is multicluster-runtime's word for starting its controllers there.
// A workspace is engaged, under its logical cluster name, when its binding is ready.
// Its context is cancelled when the binding is gone. It stays engaged while
// its shard is down, while an unbind waits for finalizers, and through a move to
// another shard. If that shard is outside the source, as in another Partition, its context
// is cancelled, and its controllers get no delete.
//
// Each workspace is engaged on a goroutine of its own. If Engage fails, its context
// is cancelled and it is called again, after 250 ms at first and then at doubling
// intervals of up to about a minute. If it failed because a controller watches a
// kind that the export lacks, the next call waits for that kind.
//
// With [informer.WithReplicas], a workspace is engaged while this replica owns it. When it passes to
// another, its context is cancelled, and its cluster can still be read. Each controller must have
// [Provider.NewQueue] and [Provider.Guard], or the manager stops with an error. Leave the manager's
// leader election off, and name the types that the controllers watch by [WithDeclaredType]. Otherwise a
// replica caches a type only from its first engagement, and does not know what was deleted before.
//
//   - If only some controllers lack the queue or the guard, the manager stops when one of those first calls GetCluster or reaches the guard.
//   - A write to another replica's workspace needs the context of a reconcile.
//   - A request that a handler adds for another replica's workspace passes to that replica.
//   - Unfinished deletes pass to the next owner. If the last owner's handlers never received one, every controller
//     gets a request with that object's name, whatever its kind and the controller's predicates.
//   - A controller of the manager's local cluster runs on every replica. To work in a workspace, it calls
//     informer.Factory.BeginWork, and gives GetCluster the context of that work.
//
// # Reads
//
// A cluster's client and cache read typed, unstructured and metadata-only objects
// from the cache, and return deep copies with their kind set. The first read of
// a type starts its informer. Lists are in no order. They take a namespace, a label
// selector, a limit, and equality on fields given to IndexField. The API reader
// reads from the shard. So does the client, for the kinds in [WithLiveReads], and for an unstructured list that
// pages or selects by a field with no index. If the kind has a selector or namespaces, such a list is an error instead.
// No selector or transform applies to what is read from the shard.
//
// Options belong to a kind, whatever Go type reads it. Those of [WithDeclaredType] replace
// the defaults of [WithInformerOptions]. To remove a default, give an empty selector, or
// informer.WithNamespaces with no name. A cluster-scoped kind ignores namespaces and their default selectors.
//
// A read shows each write through the provider's clients that had returned when the read began, or a
// later state. It waits for the watch to bring that write, until its context ends.
//
// NotFound means that the object is absent, or that a label selector leaves it out: yours, or
// that of a permission claim. A read waits while the first response of its workspace's shard
// is on its way. If that attempt has failed, or the shard is
// stale and lacks the object asked for, the read fails at once with
// [informer.ErrNotSynced], naming the shard and the cause. So a shard that is down
// occupies none of a controller's workers. A list that may lack objects has those that are
// known, and its error is also [informer.ErrIncomplete]. A claimed resource that the workspace
// has not accepted gives [informer.ErrClaimNotAccepted], and its controllers get no delete.
//
// A cache's GetInformer and WaitForCacheSync wait for the workspace's own shard. In the cluster that
// Engage gets, they return at once, unless GetInformer has BlockUntilSynced(true). multicluster-runtime
// calls both under a lock that all workspaces share.
//
// Once a workspace has unbound, its cluster's reads and writes fail with
// multicluster-runtime's ErrClusterNotFound and [informer.ErrWorkspaceGone]. Once it has moved
// out of the source, they fail with ErrClusterNotFound and [informer.ErrNotOwned]. multicluster-runtime then drops
// the request, even if it is for another workspace. [Provider.Guard] prevents that.
//
// # Writes and events
//
// Writes go to the export's virtual workspace on the shard that holds the
// workspace at that moment. A cluster's config does this in its transport, and its
// Host is a placeholder. A config with no QPS has no client-side limit. A write of a claimed
// resource that the workspace has not accepted gives [informer.ErrClaimNotAccepted].
//
// Events go the same way, so the export must claim events
// in the recorder's API group. A workspace that records none has no goroutine for
// them. kcp refuses writes for about a second in a workspace that has just bound, so an Event that
// gets a 403 is tried three times in about 3 s. It is dropped if its workspace has unbound, or if its
// namespace is being deleted.
//
// # Stopping
//
// When the manager stops, clients and caches work until its controllers have returned, or for 10 s. The provider
// then waits up to 15 s for the writes and Events that are under way. controller-runtime cancels a reconcile's context
// at once, so wrap the reconciler in [Provider.Guard], or write with context.WithoutCancel. Inside a provider that
// hides the manager, such as multicluster-runtime's multi, this one waits only for controllers that have the queue or the guard.
//
// # What workspaces share
//
// Informers and field indexes are shared: an index added through one cluster
// serves all, and adding it again does nothing. RemoveInformer is refused.
//
// So is discovery. It runs before the first workspace is engaged, and again when a
// kind is missing, at most once a second on each shard. Nothing needs it sooner:
// controllers can be built, fields indexed and [Provider.List] called while no
// workspace is bound.
//
// # Not promised
//
// A delete that is still queued when the last replica stops is not reconciled by the next process, even with a saved
// cache. Use a finalizer.
//
// With any provider, multicluster-runtime v0.24.1 keeps one goroutine for each watch of each engagement until the
// controller stops, even after the workspace has left.
package multicluster
