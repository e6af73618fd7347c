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

// WithLogger logs to zap. The default is the klog logger of the context given
// to [Factory.Start].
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

// WithWorkspaceMarker changes how the factory learns which workspaces exist. By default it
// watches APIBindings or LogicalClusters. For any other kind of virtual workspace, name another resource of which
// each workspace has an object, such as LogicalClusters. T is a pointer to its Go type.
//
// A workspace joins [Factory.Workspaces] when ready first returns true for one of its objects,
// and leaves when the last is deleted. A nil ready accepts every object. Shards call it
// concurrently, and it must not change the object.
//
// On an export or a shard, the resource must be the APIBindings of v1alpha2. Use it there to leave
// some bound workspaces out of [Factory.Workspaces]. Informers still have their objects.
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

// WithPoolOptions says how endpoints are reached: overrides, CAs, client
// certificates, allowed hosts. roundtripper.WithIdentities is the same as [WithIdentities].
func WithPoolOptions(opts ...roundtripper.Option) FactoryOption {
	return func(o *factoryOptions) { o.pool = append(o.pool, opts...) }
}

// WithIdentities adds APIExport identities to wildcard requests that go straight
// to shards, and takes new snapshots when a hash changes. Virtual workspaces
// need none.
func WithIdentities(resolver *identity.Resolver) FactoryOption {
	return WithPoolOptions(roundtripper.WithIdentities(resolver))
}

// WithStrictSync counts a shard only once it has sent a snapshot. One that does
// not serve the resource, or whose URL was refused, then holds up the sync. Nor
// is "nothing binds the resource" then taken to mean that its objects are absent.
func WithStrictSync() FactoryOption {
	return func(o *factoryOptions) { o.policy.Strict = true }
}

// WithPartialSync lets an informer sync without the shards that are still
// missing this long after it first knew of any. They are logged, listed in
// [ResourceStatus.Missing] and retried, and reads of their workspaces give
// [ErrNotSynced]. From then on, a list of all workspaces returns what it has with no
// [ErrIncomplete]. A source that has not answered still holds up the sync.
func WithPartialSync(after time.Duration) FactoryOption {
	return func(o *factoryOptions) { o.policy.Partial, o.policy.PartialWait = true, after }
}

// WithMoveGrace sets how long the factory waits for a workspace that it finds on no shard, before
// it calls the workspace gone. That is the time for the source to name the destination of a move.
// The default is 30 s. It does not limit how long a move may take.
//
// Zero turns off all checks: each delete is then believed, and a move can look like a delete and an
// add. So can a rejected claim, and claimed objects stay cached after an unbind. Use it only for servers that are not kcp, or where no workspace ever moves.
func WithMoveGrace(grace time.Duration) FactoryOption {
	return func(o *factoryOptions) { o.moveGrace = grace }
}

// WithReplicas divides the workspaces among a group of replicas, from package replicas.
//
// Every replica caches every workspace, and reconciles only those that it owns. It keeps the objects of the others as
// [WithPacking] does, unless the informer has a transform. When it takes over a workspace, handlers get an update for
// each of its objects, as in a resync.
//
// A write through [Factory.Config] with the context of a reconcile or a [Work] may go to any workspace, until that work
// ends or loses its Lease. Any other write must be in a workspace that the replica owns, or fails with [ErrNotOwned].
func WithReplicas(group ReplicaGroup) FactoryOption {
	return func(o *factoryOptions) { o.replicas = &group }
}

// WithSavedCache keeps what the informers hold in a file, from package disk. A start then
// asks each shard only for what has changed since, and shows its objects once it has caught
// up. If the shard refuses that, it takes a snapshot.
//
// Handlers that are added before [Factory.Start] hear an inferred delete, with no add before
// it, for each saved object or workspace that went meanwhile. Close the cache after [Factory.Shutdown].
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

// WithResync sends handlers an update for every cached object at this period,
// with no request to a server. The least is a second; the default is never.
func WithResync(period time.Duration) Option {
	return func(o *options) { o.resync = period }
}

// WithTransform runs once on each state of each object, or again if the server sends
// it in another encoding. With [WithPacking] it runs at each read instead. It may change
// the object in place. Shards call it concurrently. An error skips that state as if it had
// not decoded. Several run in the order given. The annotation kcp.io/cluster is put back if they remove it.
func WithTransform[T watchlist.Object](transform func(T) (T, error)) Option {
	return func(o *options) {
		if transform != nil {
			o.transforms = append(o.transforms, transform)
		}
	}
}

// WithCompaction drops managedFields, and shares equal strings and equal label
// and annotation maps between objects. It comes after any transform.
func WithCompaction() Option {
	return func(o *options) { o.compact = true }
}

// WithPacking keeps each object as its compressed JSON, and decodes it for each read and
// each handler. It suits a large cache of which little is read at a time.
//
// Reads and handlers get the same values as without it, in objects of their own. Nothing is
// decoded for [Informer.Enqueue], or for an object that a label selector leaves out of a
// list, unless there is a transform. Indexes cost one decode for each state.
//
// That an object does not decode is found when it is first read. Get then fails with
// [ErrNotSynced] and [ReasonUndecodable], as no earlier state is kept. Lists leave it out
// and give [ErrIncomplete], and the log and the status name it.
func WithPacking() Option {
	return func(o *options) { o.pack = true }
}
