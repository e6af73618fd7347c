package informer

import (
	"reflect"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/zapr"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/identity"
	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/roundtripper"
	"github.com/shardwatch/shardwatch/watchlist"
)

// defaultMoveGrace is far more than kcp takes to add a shard to an endpoint slice.
const defaultMoveGrace = 30 * time.Second

// FactoryOption configures a [Factory].
type FactoryOption func(*factoryOptions)

type factoryOptions struct {
	logger     *logr.Logger
	marker     *place.CustomMarker
	limits     watchlist.Limits
	pool       []roundtripper.Option
	identities *identity.Resolver
	policy     progress.Policy
	moveGrace  time.Duration
	replicas   *ReplicaGroup // set by WithReplicas, even for a nil group
	saved      *SavedCache   // likewise
}

// WithLogger makes the factory log to a zap logger. The default is the klog logger of the context given to [Factory.Start].
func WithLogger(logger *zap.Logger) FactoryOption {
	if logger == nil {
		return func(o *factoryOptions) { o.logger = nil }
	}
	return WithLogr(zapr.NewLogger(logger))
}

// WithLogr is [WithLogger] for a logr logger, such as controller-runtime's or klog's.
func WithLogr(logger logr.Logger) FactoryOption {
	return func(o *factoryOptions) { o.logger = &logger }
}

// WithWorkspaceMarker changes how the factory learns which workspaces exist. By default it watches APIBindings or
// LogicalClusters. For any other kind of virtual workspace, name another resource of which each workspace has an object, such
// as LogicalClusters. T is a pointer to its Go type.
//
// A workspace joins [Factory.Workspaces] when ready first returns true for one of its objects, and leaves when the last such
// object is deleted. A nil ready accepts every object. ready is called concurrently for different shards, and must not change
// the object.
//
// On an export or a shard, the resource must be the APIBindings of v1alpha2. There, use this option to exclude some bound
// workspaces from [Factory.Workspaces]. Informers still cache their objects.
func WithWorkspaceMarker[T watchlist.Object](resource schema.GroupVersionResource, ready func(T) bool) FactoryOption {
	return func(o *factoryOptions) {
		o.marker = &place.CustomMarker{Resource: resource, Ready: func(obj watchlist.Object) bool { return ready == nil || ready(obj.(T)) }}
		if t := reflect.TypeFor[T](); t.Kind() == reflect.Pointer {
			o.marker.Example, _ = reflect.TypeAssert[T](reflect.New(t.Elem()))
		}
	}
}

// WithLimits replaces the default timeouts and sizes of every informer's streams.
// The timeouts also apply to the sources in package shards.
func WithLimits(limits watchlist.Limits) FactoryOption {
	return func(o *factoryOptions) { o.limits = limits }
}

// WithPoolOptions configures the connections to the endpoints: overrides, CAs, client certificates and allowed hosts. Passing
// roundtripper.WithIdentities to it is the same as [WithIdentities].
func WithPoolOptions(opts ...roundtripper.Option) FactoryOption {
	return func(o *factoryOptions) { o.pool = append(o.pool, opts...) }
}

// WithIdentities adds the identity hashes of APIExports to wildcard requests that go directly to shards. When an identity hash
// changes, the informers of that resource take new snapshots. Virtual workspaces need no identity hash.
func WithIdentities(resolver *identity.Resolver) FactoryOption {
	return WithPoolOptions(roundtripper.WithIdentities(resolver))
}

// WithStrictSync counts a shard as synced only after it has sent a snapshot. So a shard that does not serve the resource, or
// whose URL was rejected, blocks the sync. Also, if no workspace on a shard binds the resource, the informer does not conclude
// that the shard has no such objects.
func WithStrictSync() FactoryOption {
	return func(o *factoryOptions) { o.policy.Strict = true }
}

// WithPartialSync lets an informer sync without some shards. It waits for them for the given duration, counted from when it
// receives the source's first list of endpoints. Shards that are still missing then are logged, listed in
// [ResourceStatus.Missing] and retried. Reads of their workspaces return [ErrNotSynced].
//
// From then on, a list of all workspaces returns the objects that it has, without [ErrIncomplete]. A source that has not
// responded still blocks the sync.
func WithPartialSync(after time.Duration) FactoryOption {
	return func(o *factoryOptions) { o.policy.Partial, o.policy.PartialWait = true, after }
}

// WithMoveGrace sets how long the factory waits for a workspace that it finds on no shard, before it reports the workspace as
// gone. This gives the source time to name the destination of a move. The default is 30 s. It does not limit how long a move
// may take.
//
// Zero turns off all checks, so each delete is delivered at once. A move or a rejected permission claim can then look like a
// delete and an add, and claimed objects stay cached after an unbind. Use zero only for servers that are not kcp, or where no
// workspace ever moves.
func WithMoveGrace(grace time.Duration) FactoryOption {
	return func(o *factoryOptions) { o.moveGrace = grace }
}

// WithReplicas divides the workspaces among a group of replicas, from package replicas.
//
// Every replica caches every workspace, and reconciles only those that it owns. It stores the objects of the other workspaces
// as [WithPacking] does, unless the informer has a transform. When it takes over a workspace, handlers receive an update for
// each of its objects, as in a resync.
//
// A write through [Factory.Config] with the context of a reconcile or a [Work] may go to any workspace, until that work ends or
// loses its Lease. Any other write must be in a workspace that the replica owns, or fails with [ErrNotOwned].
func WithReplicas(group ReplicaGroup) FactoryOption {
	return func(o *factoryOptions) { o.replicas = &group }
}

// WithSavedCache saves the informers' caches in a file, from package disk. At the next start, an informer asks each shard only
// for the changes since the last save, and exposes the shard's objects once it has caught up. If the shard refuses that
// request, the informer takes a snapshot.
//
// Handlers that are added before [Factory.Start] receive an inferred delete for each saved object or workspace that was deleted
// while the process was down. No add comes before that delete. Close the cache after [Factory.Shutdown].
func WithSavedCache(cache SavedCache) FactoryOption {
	return func(o *factoryOptions) { o.saved = &cache }
}

// Option configures one [Informer].
type Option func(*options)

type options struct {
	sharing
	selectors selectors
	// byNamespace has the namespaces that are cached. It is nil until an option names them, and empty for all.
	byNamespace map[string]selectors
	example     watchlist.Object
	// Each transform is a func(T) (T, error), for a T that For checks.
	transforms []any
	// defaults and scope are those of WithDefaults.
	defaults []Option
	scope    meta.RESTScope
	misuse   error
}

// sharing is the options that two calls of For must agree on to share an informer.
type sharing struct {
	selection     // set by For
	kind          string
	objectType    reflect.Type
	resync        time.Duration
	compact, pack bool
}

func (o options) with(opts []Option) options {
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	return o
}

// WithKind names the kind that the Go type is meant for, when the type's name
// does not contain it. See [watchlist.WithKind]. Metadata-only objects get this
// kind and the resource's apiVersion, before any transform.
func WithKind(kind string) Option {
	return func(o *options) { o.kind = kind }
}

// WithType caches objects of the example's Go type, for a type that is known only
// at run time, as from a scheme. T is then an interface, such as [watchlist.Object].
func WithType(example watchlist.Object) Option {
	return func(o *options) { o.example, o.objectType = example, reflect.TypeOf(example) }
}

// WithResync sends handlers an update for every cached object at this period, with no request to a server. The shortest period
// is one second. By default there is no resync.
func WithResync(period time.Duration) Option {
	return func(o *options) { o.resync = period }
}

// WithTransform sets a function that changes objects before they are cached. It runs once for each state of each object, and
// again if the server sends that state in another encoding. With [WithPacking], it runs at each read instead.
//
// It may change the object in place. It is called concurrently for different shards. If it returns an error, that state is
// skipped, like a state that does not decode. Several transforms run in the order given. If they remove the annotation
// kcp.io/cluster, it is put back.
func WithTransform[T watchlist.Object](transform func(T) (T, error)) Option {
	return func(o *options) {
		if transform != nil {
			o.transforms = append(o.transforms, transform)
		}
	}
}

// WithCompaction drops managedFields, and shares equal strings and equal label and annotation maps between objects. It runs
// after any transform.
func WithCompaction() Option {
	return func(o *options) { o.compact = true }
}

// WithPacking stores each object as compressed JSON, and decodes it for each read and each handler. Use it for a large cache of
// which you read only a little at a time.
//
// Reads and handlers receive the same values as without it, but each in its own copy. Unless there is a transform, nothing is
// decoded for [Informer.Enqueue], or for an object that a list's label selector excludes. With indexes, each state of an object
// is decoded once for them.
//
// An object that does not decode is noticed only when it is first read. Get then fails with [ErrNotSynced] and
// [ReasonUndecodable], because no earlier state is kept. Lists omit the object and return [ErrIncomplete]. The log and the
// status name it.
func WithPacking() Option {
	return func(o *options) { o.pack = true }
}
