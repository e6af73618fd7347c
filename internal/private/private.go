// Package private is what packages client and controller use of package informer, beyond its public API.
// The public types hold these values by package sealed.
package private

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/share"
)

// StopGrace is how long work may go on at a stop, before its context ends. It can write for as long again.
const StopGrace = 5 * time.Second

// Lifetime is what a controller needs of each factory that it uses.
type Lifetime interface {
	// Hold delays a shutdown, for a bounded time, until release is called.
	Hold() (release func())
	// Stopping is closed when a shutdown begins, and Stopped once requests are no longer sent.
	Stopping() <-chan struct{}
	Stopped() <-chan struct{}
	// CatchUpAll makes reads in each workspace wait until the cache has its present state.
	CatchUpAll()
}

// Factory belongs to an *informer.Factory. Status is informer.ControllerStatus, and Workspace is informer.Workspace.
type Factory[Status, Workspace any] interface {
	Lifetime
	// Spread counts the shards that have workspaces, and those workspaces.
	Spread() (shards, workspaces int)
	// ClusterOf takes the name or the path of a workspace. It returns an unknown path as it is, with false.
	ClusterOf(workspace string) (_ string, isName bool)
	// IsCached reports whether any informer has an object with a key.
	IsCached(key string) bool
	// CatchUp makes reads in a workspace wait until the cache has its present state, if this replica owns it.
	CatchUp(workspace string)
	// Backlog is nil without replicas.
	Backlog() *share.Backlog
	// Takeovers counts how often this replica has taken slots. It grows before any work in them begins.
	Takeovers() int64
	// OnTakeover calls handle, until ctx ends, each time that this replica has taken slots.
	OnTakeover(ctx context.Context, handle func())
	// WhyEnded returns ErrWorkspaceGone or ErrNotOwned if the source is known not to have a workspace,
	// even one that it has never shown. Otherwise it returns nil.
	WhyEnded(cluster string) error
	// NoteUnbind takes the [share.Task.Unbound] of a task in a workspace.
	NoteUnbind(workspace, binding string)
	// MayHaveUnbound reports whether a workspace has been seen to unbind, even if the factory still lists it. If so, it asks
	// the workspace's shard to confirm that it has the workspace.
	MayHaveUnbound(cluster string) bool
	IsOneCluster() bool
	// KindOf is empty unless an informer has the object's Go type.
	KindOf(runtime.Object) schema.GroupVersionKind
	// WatchResources calls handler with the export's own resources, and again whenever they change. It
	// returns nil when ctx ends, and an error if the factory stops first.
	WatchResources(ctx context.Context, handler func([]schema.GroupVersionResource)) error
	// Report adds a controller to the status, until remove is called.
	Report(status func() Status) (remove func())
	// Workspaces returns a feed whose keys are the names of clusters.
	Workspaces(controller string) Feed[Workspace]
}

// Informer belongs to an *informer.Informer.
type Informer[T any] interface {
	Resource() schema.GroupVersionResource
	// Kind is the one that the user has named, or else the name of the Go type. It is empty for unstructured objects and metadata.
	Kind() string
	// Config is the factory's. Its Host needs a /clusters/… ending, unless IsOneCluster.
	Config() *rest.Config
	IsOneCluster() bool
	// HasWorkspaces is false if the source is not kcp, or may not be.
	HasWorkspaces() bool
	// Transforms reports whether the cached objects can differ from the server's in more than unknown fields.
	Transforms() bool
	Decode(json []byte) (T, error)
	KeyOf(T) string
	// WhyStopped returns nil until the informer has ended.
	WhyStopped() error
	// Peek is a lister's Get that waits for no write.
	Peek(key string) (T, error)
	// IsNamespaced can tell only while some object is cached.
	IsNamespaced() (namespaced, known bool)
	// Feed keeps the informer running until it is closed.
	Feed(controller string) Feed[T]
	Factory() Lifetime
}

// Feed is one controller's use of an informer, from when the controller is made.
type Feed[T any] interface {
	// Listen calls handle until ctx ends. The notes have objects only with decode.
	Listen(ctx context.Context, decode bool, handle func(Change[T])) error
	// Replay sends an update for each object, as in a resync. It must follow Listen.
	Replay()
	Close()
}

// Change is a note of a [Feed]. That of a delete has a Cause, which is the same on all replicas that saw the same last state.
type Change[T any] struct {
	dispatch.Note[T]
	Stamp Stamp
	// Replay says that the object has not changed, as at a start or in a resync.
	Replay bool
	// Finish, if set, is to be called once a delete has been reconciled. Until then, the saved cache keeps it.
	Finish func()
}
