package multicluster

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/log"
	mc "sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	"github.com/shardwatch/shardwatch/informer"
)

// engagement is one unbroken time for which a workspace is this replica's.
type engagement struct {
	*workspace
	ctx    context.Context
	cancel context.CancelCauseFunc
	// since is when the manager took it, or nil before that.
	since atomic.Pointer[time.Time]
}

func newEngagement(w *workspace) *engagement {
	e := &engagement{workspace: w}
	e.ctx, e.cancel = context.WithCancelCause(w.ctx)
	return e
}

// disengage needs the provider's lock.
func (w *workspace) disengage() {
	if w.engagement != nil {
		w.engagement.cancel(informer.ErrNotOwned)
		w.engagement = nil
	}
}

// engagedCluster is a workspace whose cache does not wait for informers to sync. multicluster-runtime asks for them under
// a lock that all of a controller's workspaces share, so a wait for one shard would stop the engagements of all others.
type engagedCluster struct{ *workspace }

func (c engagedCluster) GetCache() cache.Cache { return workspaceCache{workspace: c.workspace} }

// engager hands workspaces to a manager, each on a goroutine of its own that ends
// once it has succeeded.
type engager struct {
	ctx   context.Context
	aware mc.Aware

	mu sync.Mutex
	// latest is closed when the newest goroutine for that name ends.
	latest map[logicalcluster.Name]chan struct{}
}

func newEngager(ctx context.Context, aware mc.Aware) *engager {
	return &engager{ctx: ctx, aware: aware, latest: map[logicalcluster.Name]chan struct{}{}}
}

// engage does not block. A workspace that is bound again waits for the call made
// for its last binding: a controller keeps whichever cluster it was given last,
// so a late call with the old one would stop the new one's watches.
func (e *engager) engage(w *engagement) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() != nil {
		return
	}
	previous, done := e.latest[w.name], make(chan struct{})
	e.latest[w.name] = done
	go func() {
		if previous != nil {
			<-previous
		}
		e.persist(w)
		close(done)
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.latest[w.name] == done {
			delete(e.latest, w.name)
		}
	}()
}

// wait comes after the context has ended, so a call of engage that takes the lock later starts nothing.
func (e *engager) wait() {
	e.mu.Lock()
	latest := slices.Collect(maps.Values(e.latest))
	e.mu.Unlock()
	for _, done := range latest {
		<-done
	}
}

// persist tries until the workspace is engaged or has left.
func (e *engager) persist(w *engagement) {
	backoff := wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: math.MaxInt, Cap: time.Minute}
	var missing *notExportedError
	for w.ctx.Err() == nil && e.ctx.Err() == nil {
		err := e.attempt(w, missing)
		if err == nil || w.ctx.Err() != nil || e.ctx.Err() != nil {
			return
		}
		errors.As(err, &missing)
		delay := backoff.Step()
		log.FromContext(e.ctx).WithName("shardwatch").Error(err, "Cannot engage a workspace", "cluster", w.name, "retryIn", delay)
		select {
		case <-w.ctx.Done():
		case <-e.ctx.Done():
		case <-time.After(delay):
		}
	}
}

// attempt cancels its context if it fails, which stops whatever it had started.
func (e *engager) attempt(w *engagement, missing *notExportedError) error {
	ctx, cancel := context.WithCancel(e.ctx)
	detach := context.AfterFunc(w.ctx, cancel)
	// Discovery comes first. Inside Engage it would run under a controller's lock,
	// and its failure in a controller that is still starting would end the manager.
	err := w.mapper().load(ctx)
	// Engage would only fail again for want of a kind, and each call leaves
	// goroutines behind in multicluster-runtime.
	if err == nil && missing != nil {
		_, err = w.resource(ctx, missing.form)
	}
	if err == nil {
		err = e.aware.Engage(ctx, mc.ClusterName(w.name), engagedCluster{w.workspace})
	}
	if err != nil {
		detach()
		cancel()
		return err
	}
	w.since.Store(new(time.Now()))
	return nil
}
