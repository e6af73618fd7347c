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
// only metadata is asked for. A missing, wrong or unbound identity hash gets 404 in
// plain text.
//
// An export's virtual workspace ([Export.URL]) serves its resources, its claimed resources
// and its APIBindings, never with an identity hash. A workspace that is on another
// shard or has no ready binding gets 403, and an unknown export gets 500. A resource
// that nothing on the shard binds is [Unserved].
//
// In a wildcard request, a namespace in the path gets 400 from a virtual workspace and
// matches nothing on a shard. On both, a field selector for one namespace, or for
// one name of a cluster-scoped resource, matches nothing.
//
// # Resources
//
// Every workspace has the resources of Kubernetes and kcp that a real workspace has, and those given
// to [WithResources]. An export can claim the same ones as in kcp.
//
// The fake writes what kcp would: APIExports, their endpoint slices, APIBindings,
// each workspace's LogicalCluster and namespace "default", Shard objects in
// root, and the identity ConfigMap in system:shard on all but the root shard.
// They are ordinary objects that a test can change or delete. Roles and their bindings
// are there too; see [KCP.UserConfig].
//
// A resource can have several versions. They differ only in their apiVersion.
//
// # Schemas
//
// A [Resource] has no schema, and accepts any content. For a real one, give its APIResourceSchema and
// its APIExport to [Workspace.Apply]. Requests are then validated, with the CEL rules too. They get
// defaults, and unknown fields are pruned, or refused under fieldValidation=Strict. The schema's scale
// subresource, short names, printer columns and selectable fields work, and OpenAPI v3 describes it.
// As in kcp, a virtual workspace has no scale. The validation is that of Kubernetes' own server.
//
// Kubernetes' rules for metadata hold for every resource, and an object's namespace must exist.
//
// All this is for requests over HTTP. The methods of [Workspace], such as Create and Update, check
// nothing and create a namespace that is missing. So a test can store what a server would refuse.
//
// # Objects that take effect
//
// The fake does the work of kcp's controllers for these objects. They can come in any order, from
// the test or from a client, and later changes to them take effect too:
//
//   - An APIExport, with its APIResourceSchemas, its permission claims and the Secret of its identity.
//   - An APIExportEndpointSlice of any name, with its Partition.
//   - An APIBinding, with the permission claims that it accepts.
//   - A WorkspaceType, with its initializer and terminator, their permissions, and its default
//     bindings. It gets initializing and terminating virtual workspaces on each shard.
//   - A Workspace. New workspaces are placed in turn on the shards that their location selects.
//     Deleting it does the same as [Workspace.Remove].
//   - A ServiceAccount. A TokenRequest or a token Secret gives a token that works.
//
// If the test creates one of kcp's objects with a status, the fake leaves it alone. Any other object
// of kcp's own groups is only stored. If [Workspace.Create] stored it with no status and no client
// has read its resource, the test fails at its end, since kcp would have acted on it.
//
// # Deletion
//
// An object is deleted when all its owners are gone, and the policies Foreground and Orphan work.
// Deleting a namespace, an APIBinding or a workspace deletes what is in it. Each waits for finalizers.
//
// # Verbs
//
// It serves discovery, get, paged list, watch, WatchList, create, update, the
// status subresource, delete, deleting a collection, dry runs, server-side apply,
// merge and JSON patches, and strategic merge patches of Kubernetes' own types.
// Objects have UIDs, generations, finalizers and the annotation kcp.io/cluster.
// Writes over HTTP are recorded in managedFields. An apply merges lists as the Go type
// or the APIResourceSchema says; for a plain [Resource] it replaces those outside
// the metadata. As in kcp, a virtual workspace turns an apply into an update. So the
// next apply can change those fields only by force, and cannot remove them.
//
// Each shard has its own resource versions, unrelated to those of others. An update that changes nothing
// keeps its version. Selectors work on labels and on the fields that a real server allows.
//
// Watches get a bookmark once a minute and 2 s before their timeoutSeconds end,
// and can resume within [WithHistory]. A watch whose client is 20,000 events behind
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
// and [Shard.Intercept]. Only the first two affect open watches. After the others, call
// Cut to make clients reconnect and run into the fault. The newest fault handles a request first.
//
// [KCP.AddShard], [Shard.Remove], [Shard.RemoveButStayListed], [Workspace.BeginMove],
// [Workspace.Remove], [Workspace.RejectClaim], [Export.SetServed] and [Export.Recreate]
// change the installation itself.
//
// # Moves
//
// A workspace moves in kcp's order. The destination gets its copy before the origin deletes
// anything, and accepts requests only after both [Move.Arrive] and [Move.Leave]. So a client that
// checks deletes reports the move only after both, and as an update.
//
// # Differences from kcp
//
// A conformance suite, which also sends random requests, checks that the fake and a real kcp give the same
// responses. These differences remain:
//
//   - Users have bearer tokens, and a service account's token is not a JWT. The user of [KCP.Config] may
//     do everything, except for two mistakes that kcp allows to a user with enough permissions: giving an
//     identity hash in a request for a single workspace, and asking a shard for a workspace that is elsewhere.
//   - The types of Kubernetes and kcp are checked against their Go types. Most of their rules for
//     values and their defaults are missing: a ConfigMap can have any key, for example.
//   - The only roles that need no object are cluster-admin and system:kcp:workspace:access. Roles are not
//     aggregated, a user can grant permissions that they lack, and an export's maximalPermissionPolicy has no
//     effect. A TokenRequest's audiences and bound object are ignored.
//   - CustomResourceDefinitions, webhooks, admission policies and quotas are stored, and have no effect.
//   - What kcp's controllers do after a while happens at once. In kcp a shard is
//     in the slice for seconds before it serves; [Shard.Unserve] simulates that.
//   - kcp also creates these, and the fake does not: the Secret of an export's identity, the namespaces
//     kcp-system and kube-system, each namespace's default ServiceAccount and kube-root-ca.crt, and its
//     internal labels, such as those on claimed objects.
//   - A WorkspaceType's limits on parents and children are not checked, nor whether types extend each
//     other. kcp's own types, such as universal, have no objects. A type's default bindings are created
//     once, even if the type asks to maintain them. Root's exports need no APIBinding.
//   - In managedFields, a map itself, a Secret's type and stringData, and kcp's own labels and annotations
//     can have other owners. So kcp can give a new version to a write that changes nothing else.
//   - A slice that names a Partition never lists a shard outside it.
//   - A moving workspace is refused at once with 503, where kcp's virtual
//     workspaces hang first and then respond with 504 or 500.
//   - Cluster names come from paths, UIDs come from a counter, and messages are worded
//     differently. The tables of Kubernetes' own types have fewer columns.
//   - Responses are always JSON, though requests may be YAML or protobuf.
//   - OpenAPI v2, conversion webhooks, a namespace's subresource finalize, the cache server and other
//     virtual workspaces get an error that says so.
//   - A shard's discovery for all workspaces also lists bound resources.
//   - The two groups of events do not share their objects.
//   - A list honours its limit even at resourceVersion 0.
package fake
