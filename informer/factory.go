package informer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/go-logr/zapr"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/roundtripper"
)

// Factory follows a source of endpoints and runs informers over them. Make one
// with [NewFactory]. It is safe for concurrent use, and is not started again after
// it has stopped.
type Factory struct {
	options   factoryOptions
	source    shards.Source
	pool      *roundtripper.Pool
	locations *locations
	moves     *moves // nil without a move grace
	events    *statusEvents

	ctx     context.Context // ends with the factory
	cancel  context.CancelFunc
	running sync.WaitGroup
	done    chan struct{}
	ready   atomic.Bool // Ready has found every informer synced
	// whyStopped has what was pending at Shutdown. It is set before ctx ends.
	whyStopped error
	// unanswered is why the source has not answered, for readers that hold a later lock.
	unanswered atomic.Pointer[error]
	log        klog.Logger // set by Start, before anything that logs can run

	// Locks are taken in this order: this one, an informer's, its tracker's, and
	// then those that call nothing else.
	mu               sync.Mutex
	started, stopped bool
	unhook           func() bool
	informers        []member
	shards           map[string]*shard
	answered         bool // the source has named its endpoints
	sourceErr        error
	bindings         *Informer[*apisv1alpha2.APIBinding]
	workspaces       *Workspaces
}

// member is an informer of any type.
type member interface {
	Stop()
	tracking() *tracker
	start()
	// setShards returns what starts the streams to the shards that are new.
	setShards([]*shard) (launch func())
	status() ResourceStatus
}

// NewFactory returns a factory for the endpoints of source. The config is for
// the server that the source asks, and each endpoint's TLS and credentials are
// derived from it. NewFactory checks its arguments and sends no request.
func NewFactory(config *rest.Config, source shards.Source, opts ...FactoryOption) (*Factory, error) {
	if source == nil {
		return nil, errors.New("the source of shards is nil")
	}
	f := &Factory{source: source, locations: newLocations(), done: make(chan struct{})}
	for _, opt := range opts {
		if opt != nil {
			opt(&f.options)
		}
	}
	if f.options.moveGrace < 0 || f.options.partialWait < 0 {
		return nil, errors.New("the move grace and the wait for a partial sync cannot be negative")
	}
	var err error
	if f.pool, err = roundtripper.NewPool(config, f.options.pool...); err != nil {
		return nil, err
	}
	// Making the bindings' stream is what checks the limits.
	if err := errors.Join(source.Validate(f.pool.Base()), checkBindingStream(f)); err != nil {
		f.pool.Close()
		return nil, err
	}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	f.events = newStatusEvents(&f.running)
	if f.options.moveGrace > 0 {
		f.moves = newMoves(f.options.moveGrace)
		f.watchBindings()
	}
	return f, nil
}

// Start runs the source and the informers, those asked for later included, until
// ctx ends or Shutdown is called. It does not block, and only its first call
// counts.
func (f *Factory) Start(ctx context.Context) { f.startOnce(ctx) }

func (f *Factory) startOnce(ctx context.Context) (first bool) {
	log := klog.FromContext(ctx)
	if f.options.logger != nil {
		log = zapr.NewLogger(f.options.logger)
	}
	log = log.WithName("shardwatch")

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.started || f.stopped {
		return false
	}
	f.started, f.log = true, log
	f.unanswered.Store(new(errors.New("the source of shards has not answered")))
	f.unhook = context.AfterFunc(ctx, f.Shutdown)
	for _, m := range f.informers {
		m.start()
	}
	if f.options.identities != nil {
		f.options.identities.OnChange(f.ctx, f.identityChanged)
	}
	f.running.Go(func() { f.source.Run(klog.NewContext(f.ctx, log), f.pool.Base(), f.report) })
	return true
}

func (f *Factory) identityChanged(resource schema.GroupResource) {
	for _, m := range f.members() {
		if t := m.tracking(); t.resource.GroupResource() == resource {
			t.refresh(func(*progress) bool { return true })
		}
	}
}

func (f *Factory) members() []member {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.informers)
}

// WaitForSync waits until each informer asked for so far has synced. If ctx ends
// first, the error lists each pending shard and resource, and unwraps to
// [ErrNotSynced], to the context's error and to a *watchlist.Error for each.
//
// It does not wait for handlers: each [Registration] has its own HasSynced.
func (f *Factory) WaitForSync(ctx context.Context) error {
	awaited, _ := f.awaited()
	for _, t := range awaited {
		select {
		case <-t.synced:
		case <-t.stopped:
		case <-ctx.Done():
		}
	}
	err := f.pending(awaited)
	if f.ctx.Err() != nil {
		err = f.whyStopped
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return err
}

// Ready is a readiness check. It returns nil once the source has answered and
// every informer has synced, and until then what is pending. After that it fails
// only once the factory has stopped: a shard that fails later, or holds up a later
// informer, would do so on every replica.
func (f *Factory) Ready() error {
	awaited, sourced := f.awaited()
	switch {
	case f.ctx.Err() != nil:
		return fmt.Errorf("the factory has %w", ErrStopped)
	case f.ready.Load():
		return nil
	case !sourced:
		return fmt.Errorf("%w: %w", ErrNotSynced, f.sourcePending())
	}
	err := f.pending(awaited)
	if err == nil && len(awaited) > 0 {
		f.ready.Store(true)
	}
	return err
}

// awaited leaves out the bindings that the factory watches for its own needs.
func (f *Factory) awaited() (trackers []*tracker, sourced bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range f.informers {
		if m != member(f.bindings) || f.workspaces != nil {
			trackers = append(trackers, m.tracking())
		}
	}
	return trackers, f.answered
}

func (f *Factory) pending(trackers []*tracker) error {
	var causes []error
	for _, t := range trackers {
		if !isClosed(t.synced) && !isClosed(t.stopped) {
			causes = append(causes, t.whyPending()...)
		}
	}
	if len(causes) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrNotSynced, errors.Join(causes...))
}

// sourcePending says why no endpoints are known.
func (f *Factory) sourcePending() error {
	if cause := f.unanswered.Load(); cause != nil {
		return *cause
	}
	return errors.New("the factory has not been started")
}

// Shutdown stops everything, and returns when every goroutine has ended and
// every connection is closed. That includes calls in progress of handlers,
// transforms, index functions and the source, so none of those may call it. The
// caches stay readable.
func (f *Factory) Shutdown() {
	f.mu.Lock()
	again := f.stopped
	f.stopped = true
	f.mu.Unlock()
	if again {
		<-f.done
		return
	}
	// With stopped set, nothing writes the fields below any more.
	if f.unhook != nil {
		f.unhook()
	}
	f.events.dispatcher.Close()
	if f.workspaces != nil {
		f.workspaces.dispatcher.Close()
	}
	// Start and WaitForSync may share a context, and stopping forgets the causes.
	f.whyStopped = fmt.Errorf("the factory has %w", ErrStopped)
	awaited, _ := f.awaited()
	if pending := f.pending(awaited); pending != nil {
		f.whyStopped = fmt.Errorf("%w: %w", f.whyStopped, pending)
	}
	f.cancel()
	for _, m := range f.members() {
		m.Stop()
	}
	f.running.Wait()
	f.pool.Close()
	close(f.done)
}
