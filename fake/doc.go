// Package fake runs a multi-shard kcp inside a test. It speaks kcp's HTTP
// protocol over real TLS and HTTP/2, so the code under test uses its ordinary
// constructors and client-go's own transport.
//
//	widgets := fake.Resource{GVR: gvr, Kind: "Widget"}
//	k := fake.New(t, fake.WithShards("a", "b", "c"))
//	export := k.Export("root:provider", "widgets", widgets)
//	ws := k.Shard("b").Workspace("root:alpha")
//	ws.Bind(export)
//	ws.Create(widgets.New("default", "x")) // its key is "alpha|default/x"
//	cfg := k.Config()
//
// Connections are in memory unless [WithLoopback] is given, so the fake works in
// a testing/synctest bubble. Every method is safe for concurrent use, takes
// effect before it returns, and reports misuse through [TB.Fatalf].
//
// # URLs
//
// The front-proxy ([KCP.Config]) sends /clusters/PATH and /clusters/NAME to the
// shard that holds the workspace. The wildcard and unknown workspaces get 403.
//
// A shard ([Shard.URL]) serves its own workspaces, and /clusters/* for lists and
// watches. There an exported resource needs ":" and its identity hash, unless
// only metadata is asked for. A missing, wrong or unbound identity gets 404 in
// plain text.
//
// An export's virtual workspace ([Export.URL]) serves its resources, its claims
// and its APIBindings, never with an identity. A workspace that is on another
// shard or has no ready binding gets 403, and an unknown export 500. A resource
// that nothing on the shard binds is [Unserved].
//
// On a wildcard, a namespace in the path gets 400 from a virtual workspace and
// matches nothing on a shard. On both, a field selector for one namespace, or for
// one name of a cluster-scoped resource, matches nothing.
//
// # Resources
//
// Every workspace has namespaces, configmaps, secrets, serviceaccounts, events
// of both groups, leases, logicalclusters, the resources of apis.kcp.io and
// cache.kcp.io, those of root's exports (shards.core.kcp.io, tenancy.kcp.io,
// topology.kcp.io and migration.kcp.io), and those given to [WithResources].
//
// The fake writes what kcp would: APIExports, their endpoint slices, APIBindings,
// each workspace's LogicalCluster and namespace "default", Shard objects in
// root, and the identity ConfigMap in system:shard on all but the root shard.
// They are ordinary objects that a test can change or delete. Roles and their bindings
// are there too; see [KCP.UserConfig].
//
// A resource can have several versions. They differ only in their apiVersion.
//
// # Objects that take effect
//
// A test, or the code under test, can also set up kcp with manifests. The fake acts
// on these when they are created with no status:
//
//   - An APIExport whose APIResourceSchemas exist, with its permission claims.
//   - An APIBinding to an export that exists. Later changes to its claims count too.
//   - A WorkspaceType, with its initializer, terminator and default bindings. It
//     gets initializing and terminating virtual workspaces on each shard.
//   - A Workspace, on a shard that its location selects. Deleting it is
//     [Workspace.Remove].
//
// Any other object of kcp's own groups is only stored. If the test created it with no
// status and no client has read its resource, the test fails at its end, since kcp
// would have acted on it.
//
// # Verbs
//
// It serves discovery, get, paged list, watch, WatchList, create, update, the
// status subresource, delete, deleting a collection, dry runs, server-side apply,
// merge and JSON patches, and strategic merge patches of Kubernetes' own types.
// Objects have UIDs, generations, finalizers and the annotation kcp.io/cluster.
// Writes over HTTP are noted in managedFields. An apply merges lists as the Go type
// or the APIResourceSchema says; for a plain [Resource] it replaces those outside
// the metadata. As in kcp, a virtual workspace turns an apply into an update, whose
// fields the next apply can change only by force, and cannot remove. Versions belong to a shard and are unrelated between shards; an
// update that changes nothing keeps its version. Selectors work on labels,
// metadata.name and metadata.namespace.
//
// Watches get a bookmark once a minute and 2 s before their timeoutSeconds end,
// and can resume within [WithHistory]. One whose client is 20,000 events behind
// is closed.
//
// # Faults
//
// Faults are methods of [Shard]. They also affect what the front-proxy passes on.
//
// These happen once: [Shard.Cut], [Shard.CloseWatches], [Shard.SendError],
// [Shard.GoDead], [Shard.Compact] and [Shard.RollBack].
//
// These last until [Shard.Heal]: [Shard.Down], [Shard.Unserve], [Shard.Stall],
// [Shard.Fail], [Shard.Flap], [Shard.WithholdBookmark], [Shard.RefuseWatchList]
// and [Shard.Intercept]. All but the first two leave open watches alone, so follow
// them with Cut to make a client meet them. The newest gets a request first.
//
// [KCP.AddShard], [Shard.Remove], [Shard.RemoveButStayListed], [Workspace.BeginMove],
// [Workspace.Remove], [Workspace.RejectClaim], [Export.SetServed] and [Export.Recreate]
// change the installation itself.
//
// # Moves
//
// A workspace moves in kcp's order. The destination gets its copy before the origin deletes
// anything, and takes requests only after both [Move.Arrive] and [Move.Leave]. So a client that
// checks deletes shows the move only after both, and as an update.
//
// # Differences from kcp
//
// A conformance suite holds the fake and a real kcp to the same answers. These
// differences remain:
//
//   - Users have bearer tokens. The one of [KCP.Config] may do everything, except for
//     two mistakes that kcp lets a strong enough user make: an identity on a single
//     workspace, and asking a shard for a workspace that is elsewhere.
//   - Nothing is validated, defaulted or pruned, namespaces need not exist, and
//     there is no garbage collection.
//   - What kcp's controllers do after a while happens at once. In kcp a shard is
//     in the slice for seconds before it serves; [Shard.Unserve] acts that out.
//   - A moving workspace is refused at once with 503, where kcp's virtual
//     workspaces hang first and then answer 504 or 500.
//   - Cluster names come from paths, UIDs are counted, and messages are worded
//     differently.
//   - Answers are always JSON, though requests may be protobuf.
//   - Tables, OpenAPI, conversion webhooks, the cache server and other virtual
//     workspaces get an error that says so.
//   - A shard's discovery for all workspaces also lists bound resources.
//   - The two groups of events do not share their objects.
//   - Root's exports need no APIBinding, and claimed objects get no label.
//   - A list honours its limit even at resourceVersion 0.
package fake
