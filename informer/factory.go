package informer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/identity"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/internal/core/cache"
	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/leaf/sourcectx"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/internal/net/pace"
	"github.com/shardwatch/shardwatch/internal/private"
	"github.com/shardwatch/shardwatch/internal/saved"
	"github.com/shardwatch/shardwatch/roundtripper"
	"github.com/shardwatch/shardwatch/watchlist"
)

var errFactoryStopped = fmt.Errorf("the factory has %w", ErrStopped)

// Factory runs informers on the endpoints that a source names. Create one with [NewFactory]. It is safe for concurrent use. It
// cannot be started again after it has stopped.
type Factory struct {
	factorySeal
	options     factoryOptions
	source      shards.Source
	pool        *roundtripper.Pool
	endpoints   *shardset.Set
	directory   *place.Directory
	shared      progress.Shared
	sourceInfo  sourcectx.Info
	events      *statusEvents
	works       works
	controllers controllers
	// workspaceEvents is the dispatcher of the Workspaces.
	workspaceEvents *dispatch.Dispatcher[Workspace]
	replica         *replica   // nil without WithReplicas
	saved           saved.File // nil without WithSavedCache

	ctx     context.Context // ends with the factory
	cancel  context.CancelFunc
	running sync.WaitGroup
	done    chan struct{}
	ready   atomic.Bool // Ready has found every informer synced
	// whyStopped has what was pending at Shutdown. It is set before ctx ends.
	whyStopped error
	log        klog.Logger // set by Start, before anything that logs can run
	// informers is replaced under mu, and read without it.
	informers atomic.Pointer[[]member]
	// markers is the directory's part of the saved cache. It is set by Start.
	markers   savedPart
	witnesses saved.Witnesses

	// Locks are taken in this order: the endpoints', this one, a workspace's in a cache,
	// the directory's, and then those that call nothing else.
	mu               sync.Mutex
	started, stopped bool
	unhook           func() bool
	shards           shardset.State // as the informers have heard it
	answeredAt       time.Time      // when the source first answered
	workspaces       *Workspaces
	earlierURLs      []string // those that the saved cache has, as of Start
	generated        map[generatedFactory]func(reflect.Type) (registered bool)
	namesFound       chan struct{}     // closed when the last search for shardNames has ended
	namesFailed      time.Time         // when it failed, if it is to be tried again
	shardNames       map[string]string // kcp's, by URL
}

// member is an informer of any type.
type member interface {
	stop()
	kind() (goType reflect.Type, name string)
	noteWrite(ownWrite) []private.Awaited
	Status() ResourceStatus
	start()
	merged() mergedCache
}

// mergedCache is the part of a [cache.Cache] that does not depend on its type.
type mergedCache interface {
	place.Listener
	Streams() *progress.Tracker
	SetShards(shardset.State) (launch func())
	Resend(chosen func(cluster string) bool)
	PackUnused()
	Has(key string) bool
	HasCluster(cluster string) bool
	MovingFrom(cluster string) *shardset.Shard
	Behind(on *shardset.Shard) []string
	NoteWrite(cache.Write, *shardset.Shard, bool) *cache.PendingWrite
	Refresh(store.Scope)
	Restored(*shardset.Shard, shardset.Version)
	ShardOf(cluster string) *shardset.Shard
}

// NewFactory returns a factory for the endpoints of source. config is for the server that the source reads from. The TLS
// settings and credentials for each endpoint are derived from it. NewFactory checks its arguments, and sends no request.
func NewFactory(config *rest.Config, source shards.Source, opts ...FactoryOption) (*Factory, error) {
	if source == nil {
		return nil, errors.New("the source of shards is nil")
	}
	f := &Factory{source: source, options: factoryOptions{moveGrace: defaultMoveGrace}, done: make(chan struct{})}
	for _, opt := range opts {
		if opt != nil {
			opt(&f.options)
		}
	}
	if f.options.moveGrace < 0 || f.options.policy.PartialWait < 0 {
		return nil, errors.New("the move grace and the wait for a partial sync cannot be negative")
	}
	if static, isStatic := source.(sealed.Holder[sourcectx.Chosen]); isStatic {
		f.options.pool = append(f.options.pool, roundtripper.WithExtraHosts(sealed.Of(static)...))
	}
	var err error
	f.pool, err = roundtripper.NewPool(config, f.options.pool...)
	if err != nil {
		return nil, err
	}
	// Making the markers' stream is what checks the limits.
	err = errors.Join(source.Validate(f.pool.Base()), checkStream[*apisv1alpha2.APIBinding](f, shardset.Bindings, options{}))
	if m := f.options.marker; err == nil && m != nil {
		err = checkStream[watchlist.Object](f, m.Resource, options{example: m.Example})
	}
	if one, isOne := source.(sealed.Holder[func(*rest.Config) (*sourcectx.OneCluster, error)]); isOne && err == nil {
		f.sourceInfo.One, err = sealed.Of(one)(f.pool.Base())
	}
	f.options.identities = f.pool.Base().Transport.(interface{ Resolver() *identity.Resolver }).Resolver()
	if f.options.saved != nil {
		f.saved = sealed.Of(*f.options.saved)
		if f.saved == nil {
			err = errors.New("the saved cache is nil, or not from disk.Open")
		}
	}
	if err == nil && f.options.replicas != nil {
		f.replica, err = newReplica(f, *f.options.replicas)
	}
	if err != nil {
		f.pool.Close()
		return nil, err
	}
	f.assemble()
	return f, nil
}

func (f *Factory) assemble() {
	f.ctx, f.cancel = context.WithCancel(context.Background())
	f.informers.Store(new([]member))
	f.events = &statusEvents{dispatcher: dispatch.New[ShardStatus](&f.running)}
	f.factorySeal = sealed.New[private.Factory[ControllerStatus, Workspace]](privateFactory{f})
	f.works.stopping, f.works.idle = make(chan struct{}), wakeup.NewSignal()
	f.workspaceEvents = dispatch.New[Workspace](&f.running)
	// Get can find a workspace before a slow handler has received its add. A caller that acts on that result must receive the
	// delete.
	f.workspaceEvents.KeepDeletes = true
	f.sourceInfo.Limits = f.ownLimits()
	f.shared = progress.Shared{
		Policy: f.options.policy, Running: &f.running,
		Log:      func() klog.Logger { return f.log },
		OnStatus: f.events.publish, OnRestore: f.restored, Highest: f.highestVersion,
	}
	// The markers are always watched, so otherwise no snapshot of objects would be read in large pieces.
	f.directory = place.New(pace.Unhurried(f.ctx), place.Config{
		Grace: f.options.moveGrace, Shared: &f.shared, Custom: f.options.marker, Open: f.openMarkers, Listener: informers{f},
		NamesEveryShard: f.namesEveryShard,
	})
	f.endpoints = shardset.NewSet(f.ctx, shardset.Config{
		Pool: f.pool, Identities: f.options.identities, Grace: f.options.moveGrace, Timeout: f.options.limits.Stall,
		Source: &f.sourceInfo, Occupancy: f.occupancy, OnChange: f.setShards,
	})
}

// ownLimits is for the source and the markers. The size limit is chosen for the informers' objects.
func (f *Factory) ownLimits() watchlist.Limits {
	limits := f.options.limits
	limits.MaxObjectBytes = 0
	return limits
}

// informers passes the directory's news on to each informer.
type informers struct{ factory *Factory }

func (all informers) Changed(change place.Change) {
	for _, m := range all.factory.members() {
		m.merged().Changed(change)
	}
	if r := all.factory.replica; r != nil && change.Unsettles("") {
		r.allow(change.Cluster) // It may be on another shard now, or have a path.
	}
}

func (all informers) CoverageChanged() {
	for _, m := range all.factory.members() {
		m.merged().CoverageChanged()
	}
}

func (all informers) Expect(shard *shardset.Shard, version shardset.Version) {
	for _, m := range all.factory.members() {
		m.merged().Expect(shard, version)
	}
}

// Start runs the source and the informers until ctx ends or Shutdown is called. That includes informers that are created later.
// Start does not block, and only its first call has an effect.
func (f *Factory) Start(ctx context.Context) { f.startOnce(ctx) }

func (f *Factory) startOnce(ctx context.Context) (first bool) {
	log := klog.FromContext(ctx)
	if f.options.logger != nil {
		log = *f.options.logger
	}
	log = log.WithName("shardwatch")

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.started || f.stopped {
		return false
	}
	f.started, f.log = true, log
	f.shared.Started.Store(true)
	f.unhook = context.AfterFunc(ctx, f.Shutdown)
	f.markers.claim(f, f.markersShelf())
	f.directory.Start()
	for _, m := range f.members() {
		m.start()
	}
	if f.workspaces != nil {
		f.running.Go(f.workspaces.awaitSync)
	}
	if f.saved != nil {
		f.running.Go(f.saveUntilStopped)
	}
	if f.generated != nil {
		f.running.Go(f.logUnregistered)
	}
	if f.options.identities != nil {
		f.options.identities.OnChange(f.ctx, f.identityChanged)
	}
	sourceCtx, earlier := sourcectx.Into(klog.NewContext(f.ctx, log), &f.sourceInfo), f.earlierURLs
	f.running.Go(func() {
		f.endpoints.Remember(earlier)
		f.source.Run(sourceCtx, f.pool.Base(), f.endpoints.Report)
	})
	if f.replica != nil {
		f.replica.start(klog.NewContext(f.ctx, log))
	}
	return true
}

func (f *Factory) state() shardset.State {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.shards
}

// setShards passes on each new state of the source.
func (f *Factory) setShards(state shardset.State) {
	f.mu.Lock()
	if f.stopped {
		f.mu.Unlock()
		return
	}
	if f.workspaces != nil {
		f.workspaces.watchBindings(state)
	}
	before := f.shards
	f.shards = state
	if state.Answered && !before.Answered {
		f.answeredAt = time.Now()
	}
	// The directory and all informers must know of a new shard before any of them reads from it.
	launches := []func(){f.directory.SetShards(state)}
	for _, m := range f.members() {
		launches = append(launches, m.merged().SetShards(state))
	}
	for _, launch := range launches {
		launch()
	}
	f.mu.Unlock()

	if f.replica != nil {
		f.replica.host.Changed.Send()
	}
	if state.Err != nil && (before.Err == nil || causeOf(before.Err) != causeOf(state.Err)) {
		f.log.Error(state.Err, "The source of shards failed; the endpoints known so far stay")
	}
	if state.Answered && state.Named == 0 && (!before.Answered || before.Named > 0) {
		f.log.Info("The source names no endpoints; an APIExport has none until a workspace binds it")
	}
}

// causeOf leaves out which kind of request failed, as that changes from try to try.
func causeOf(err error) string { return cmp.Or(progress.Cause(err), err.Error()) }

// occupancy reports whether a shard has workspaces. If its markers cannot be watched, cached objects prove that it has some.
func (f *Factory) occupancy(shard *shardset.Shard) shardset.Occupancy {
	showsObjects := func(m member) bool {
		stream := m.merged().Streams().On(shard)
		return stream != nil && stream.Standing().IsReceiving() && stream.Status().Objects > 0
	}
	occupancy := f.directory.Occupancy(shard)
	if occupancy == shardset.Silent && slices.ContainsFunc(f.members(), showsObjects) {
		return shardset.Occupied
	}
	return occupancy
}

func (f *Factory) highestVersion(shard *shardset.Shard) (highest shardset.Version) {
	for _, m := range f.members() {
		if stream := m.merged().Streams().On(shard); stream != nil {
			highest = max(highest, stream.At())
		}
	}
	return highest
}

// restored tells every informer and the directory that a shard was restored, because all its resources share one resource
// version.
func (f *Factory) restored(shard *shardset.Shard, version shardset.Version) {
	if !shard.Checked() {
		return
	}
	for _, m := range f.members() {
		m.merged().Restored(shard, version)
	}
	f.directory.Restored(shard, version)
}

func (f *Factory) identityChanged(resource schema.GroupResource) {
	for _, m := range f.members() {
		if c := m.merged(); c.Streams().Resource.GroupResource() == resource {
			c.Refresh(store.Scope{})
		}
	}
}

// members returns the informers in the order they were made. Do not change the slice.
func (f *Factory) members() []member { return *f.informers.Load() }

// add, remove and uniqueName need f.mu.
func (f *Factory) add(m member) {
	if f.stopped {
		return
	}
	f.informers.Store(new(append(slices.Clone(f.members()), m)))
	if f.started {
		m.start()
		m.merged().SetShards(f.shards)()
	}
}

func (f *Factory) remove(m member) {
	f.informers.Store(new(slices.DeleteFunc(slices.Clone(f.members()), func(other member) bool { return other == m })))
}

func (f *Factory) uniqueName(resource schema.GroupVersionResource) string {
	plain := strings.TrimSuffix(resource.Resource+"."+resource.Version+"."+resource.Group, ".")
	name := plain
	for n := 2; slices.ContainsFunc(f.members(), func(m member) bool { return m.merged().Streams().Name == name }); n++ {
		name = fmt.Sprintf("%s#%d", plain, n)
	}
	return name
}

// Shutdown stops everything, and returns when every goroutine has ended and every connection is closed. It also waits for
// running calls of handlers, transforms, index functions and the source, so none of those may call Shutdown. You can still read
// the caches afterwards.
//
// Shutdown first refuses new [Work]. It then waits up to 10 s for the work, the writes and the Events that are in progress, so
// a running reconcile can still write. After that, requests made with [Factory.Config] are cancelled.
//
// With [WithReplicas], it cancels this replica's work after the first 5 s. It waits up to the Lease's duration for that work to
// end, and then releases the Lease. With [WithSavedCache], it saves the last changes.
func (f *Factory) Shutdown() {
	if !f.works.refuseMore() {
		<-f.done
		return
	}
	if f.replica == nil {
		f.works.drain(2 * private.StopGrace)
	} else {
		f.replica.host.Changed.Send()
		f.works.drain(private.StopGrace)
	}
	f.mu.Lock()
	f.stopped = true
	f.mu.Unlock()
	// With stopped set, nothing writes the fields below any more.
	if f.unhook != nil {
		f.unhook()
	}
	if f.replica != nil {
		f.replica.leave()
	}
	f.endpoints.Close()
	f.directory.Close()
	f.events.dispatcher.Close()
	f.workspaceEvents.Close()
	// Collect the causes first, because stopping clears them. WaitForSync needs them if it shares its context with Start.
	f.whyStopped = errFactoryStopped
	trackers, _ := f.awaited()
	if causes := pending(trackers); causes != nil {
		f.whyStopped = fmt.Errorf("%w: %w", f.whyStopped, causes)
	}
	f.cancel()
	f.mu.Lock()
	for _, m := range f.members() {
		m.stop()
	}
	f.mu.Unlock()
	f.pool.Close() // A handler may be waiting for a request.
	f.running.Wait()
	f.markers.release()
	if f.saved != nil && f.started {
		f.saved.Flush(f.log)
	}
	close(f.done)
}
