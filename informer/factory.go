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

	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/leaf/sourcelimits"
	"github.com/shardwatch/shardwatch/internal/saved"
	"github.com/shardwatch/shardwatch/internal/syncstate"
	"github.com/shardwatch/shardwatch/roundtripper"
	"github.com/shardwatch/shardwatch/watchlist"
)

var errFactoryStopped = fmt.Errorf("the factory has %w", ErrStopped)

// Factory follows a source of endpoints and runs informers over them. Make one
// with [NewFactory]. It is safe for concurrent use, and is not started again after
// it has stopped.
type Factory struct {
	options   factoryOptions
	source    shards.Source
	pool      *roundtripper.Pool
	endpoints *shardset.Set
	directory *directory.Directory
	shared    syncstate.Shared
	events    *statusEvents
	replica   *replica   // nil without WithReplicas
	saved     saved.File // nil without WithSavedCache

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
	// claims is the tracker of the bindings, once an informer's reads depend on them.
	claims atomic.Pointer[syncstate.Tracker]

	// Locks are taken in this order: the endpoints', this one, a cluster's in a cache,
	// its tracker's, the directory's, and then those that call nothing else.
	mu               sync.Mutex
	started, stopped bool
	unhook           func() bool
	shards           shardset.State // as the informers have heard it
	bindings         *bindingWatch
	workspaces       *Workspaces
	generated        map[generatedFactory]func(reflect.Type) (registered bool)
	namesFound       chan struct{}     // closed when the last search for shardNames has ended
	namesFailed      time.Time         // when it failed, if it is to be tried again
	shardNames       map[string]string // kcp's, by URL
}

// member is an informer of any type, or the watch of bindings.
type member interface {
	Stop()
	Status() ResourceStatus
	tracker() *syncstate.Tracker
	start()
	// setShards returns what starts the streams to the shards that are new.
	setShards(shardset.State) (launch func())
	// resend sends handlers an update for each object of the chosen clusters.
	resend(chosen func(cluster string) bool)
	// reconsider takes the directory's news, under the directory's lock.
	reconsider(cluster string, news bool)
	// claimsChanged is also called under that lock.
	claimsChanged(cluster string)
}

// NewFactory returns a factory for the endpoints of source. The config is for
// the server that the source asks, and each endpoint's TLS and credentials are
// derived from it. NewFactory checks its arguments and sends no request.
func NewFactory(config *rest.Config, source shards.Source, opts ...FactoryOption) (*Factory, error) {
	if source == nil {
		return nil, errors.New("the source of shards is nil")
	}
	f := &Factory{source: source, done: make(chan struct{})}
	for _, opt := range opts {
		if opt != nil {
			opt(&f.options)
		}
	}
	if f.options.moveGrace < 0 || f.options.policy.PartialWait < 0 {
		return nil, errors.New("the move grace and the wait for a partial sync cannot be negative")
	}
	var err error
	if f.pool, err = roundtripper.NewPool(config, f.options.pool...); err != nil {
		return nil, err
	}
	// Making the bindings' stream is what checks the limits.
	err = errors.Join(source.Validate(f.pool.Base()), checkStream[*apisv1alpha2.APIBinding](f, shardset.Bindings, options{}))
	if m := f.options.marker; err == nil && m != nil {
		err = checkStream[watchlist.Object](f, m.Resource, options{example: m.Example})
	}
	f.options.identities = f.pool.IdentityResolver()
	if err == nil && f.options.saved != nil {
		f.saved, err = fileOf(*f.options.saved)
	}
	if err == nil && f.options.replicas != nil {
		f.replica, err = newReplica(f, *f.options.replicas)
	}
	if err != nil {
		f.pool.Close()
		return nil, err
	}
	if f.divided() {
		f.options.moveGrace = cmp.Or(f.options.moveGrace, sharedMoveGrace)
	}
	f.assemble()
	if f.options.moveGrace > 0 {
		f.watchBindings().lasting = true
	}
	return f, nil
}

func (f *Factory) assemble() {
	f.ctx, f.cancel = context.WithCancel(context.Background())
	f.informers.Store(new([]member))
	f.events = newStatusEvents(&f.running)
	f.endpoints = shardset.NewSet(f.ctx, shardset.Config{
		Pool: f.pool, Identities: f.options.identities, Linger: f.options.moveGrace, Timeout: f.options.limits.Stall,
		Shared: f.divided(), OnChange: f.setShards,
	})
	f.directory = directory.New(f.ctx, directory.Config{
		Grace: f.options.moveGrace, Running: &f.running,
		Ask: func(ctx context.Context, shard *shardset.Shard, cluster string, resource schema.GroupVersionResource) (string, error) {
			return shard.Link().Ask(ctx, cluster, resource)
		},
		HasBinding: func(ctx context.Context, shard *shardset.Shard, cluster string) (bool, error) {
			return shard.Link().HasBinding(ctx, cluster)
		},
		ListBindings: func(ctx context.Context, shard *shardset.Shard) error {
			_, err := shard.Link().Version(ctx, shardset.Bindings)
			return err
		},
		OnStuck: func(cluster string, cause error) {
			f.log.Error(cause, "No shard answers for a workspace; its objects stay, and its deletes are held",
				"cluster", printable.String(cluster), "reason", string(ReasonMoving), "advice", ReasonMoving.Advice())
		},
		OnClaims: func(cluster string) {
			for _, m := range f.members() {
				m.claimsChanged(cluster)
			}
		},
		OnChange: func(cluster string, news bool) {
			for _, m := range f.members() {
				m.reconsider(cluster, news)
			}
			if f.replica != nil && news && cluster != "" {
				f.replica.allow(cluster)
			}
		},
	})
	f.shared = syncstate.Shared{
		Policy: f.options.policy, Divided: f.divided(), Directory: f.directory, Running: &f.running,
		Log: func() klog.Logger { return f.log },
		OnStatus: func(t *syncstate.Tracker, status syncstate.ShardStatus) {
			if f.events.publish(t, status); f.replica != nil {
				f.replica.changed.Send()
			}
		},
	}
}

// Start runs the source and the informers, those asked for later included, until
// ctx ends or Shutdown is called. It does not block, and only its first call
// counts.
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
	f.unhook = context.AfterFunc(ctx, f.Shutdown)
	for _, m := range f.members() {
		m.start()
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
	sourceCtx := sourcelimits.Into(klog.NewContext(f.ctx, log), f.options.limits)
	f.running.Go(func() { f.source.Run(sourceCtx, f.pool.Base(), f.endpoints.Report) })
	if f.replica != nil {
		f.replica.start(klog.NewContext(f.ctx, log))
	}
	return true
}

// setShards passes on each new state of the source.
func (f *Factory) setShards(state shardset.State) {
	f.mu.Lock()
	if f.stopped {
		f.mu.Unlock()
		return
	}
	before := f.shards
	f.shards = state
	f.directory.SetShards(state)
	// Every informer must expect a new shard before any caches objects from it.
	launches := convert(f.members(), func(m member) func() { return m.setShards(state) })
	f.watchClaims()
	for _, launch := range launches {
		launch()
	}
	f.mu.Unlock()

	if f.replica != nil {
		f.replica.changed.Send()
	}
	if state.Err != nil && (before.Err == nil || causeOf(before.Err) != causeOf(state.Err)) {
		f.log.Error(state.Err, "The source of shards failed; the endpoints known so far stay")
	}
	if state.Answered && state.Named == 0 && (!before.Answered || before.Named > 0) {
		f.log.Info("The source names no endpoints; an APIExport has none until a workspace binds it")
	}
}

// causeOf leaves out which kind of request failed, as that changes from try to try.
func causeOf(err error) string { return cmp.Or(syncstate.Cause(err), err.Error()) }

func (f *Factory) identityChanged(resource schema.GroupResource) {
	for _, m := range f.members() {
		if t := m.tracker(); t.Resource.GroupResource() == resource {
			t.Refresh(store.Scope{})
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
		m.setShards(f.shards)()
	}
}

func (f *Factory) remove(m member) {
	f.informers.Store(new(slices.DeleteFunc(slices.Clone(f.members()), func(other member) bool { return other == m })))
}

func (f *Factory) uniqueName(resource schema.GroupVersionResource) string {
	plain := strings.TrimSuffix(resource.Resource+"."+resource.Version+"."+resource.Group, ".")
	name := plain
	for n := 2; slices.ContainsFunc(f.members(), func(m member) bool { return m.tracker().Name == name }); n++ {
		name = fmt.Sprintf("%s#%d", plain, n)
	}
	return name
}

// Shutdown stops everything, and returns when every goroutine has ended and
// every connection is closed. That includes calls in progress of handlers,
// transforms, index functions and the source, so none of those may call it.
// Requests made with [Factory.Config] are cut short. The caches stay readable.
//
// With [WithReplicas] it first cancels this replica's work, waits for it for as long as
// a Lease lasts, and releases the Leases. With [WithSavedCache] it saves the last changes.
func (f *Factory) Shutdown() {
	f.mu.Lock()
	again := f.stopped
	if f.stopped = true; f.bindings != nil {
		f.bindings.stopTimer()
	}
	f.mu.Unlock()
	if again {
		<-f.done
		return
	}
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
	if f.workspaces != nil {
		f.workspaces.dispatcher.Close()
	}
	// Start and WaitForSync may share a context, and stopping forgets the causes.
	f.whyStopped = errFactoryStopped
	if pending := pending(f.awaited()); pending != nil {
		f.whyStopped = fmt.Errorf("%w: %w", f.whyStopped, pending)
	}
	f.cancel()
	for _, m := range f.members() {
		m.Stop()
	}
	f.pool.Close() // A handler may be waiting for a request.
	f.running.Wait()
	if f.saved != nil && f.started {
		f.saved.Flush(f.log)
	}
	close(f.done)
}
