package multicluster

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	mc "sigs.k8s.io/multicluster-runtime/pkg/multicluster"
)

// stopGrace is how long a guarded reconcile may go on at a stop. Any reconcile can write for twice as long.
const stopGrace = 5 * time.Second

// stopWithCaches has the manager call shutDown, and reports false if aware is no manager or is stopping.
//
// A manager stops its provider together with its controllers, and its caches only after they have all
// returned. That order is the only way to learn that no reconcile is in flight.
func (p *Provider) stopWithCaches(aware mc.Aware) bool {
	mgr, ok := aware.(localManager)
	return ok && mgr.GetLocalManager().Add(cacheRunnable(func(ctx context.Context) error {
		<-ctx.Done()
		p.shutDown()
		return nil
	})) == nil
}

// localManager is a manager of multicluster-runtime.
type localManager interface{ GetLocalManager() manager.Manager }

// cacheRunnable is one that a manager takes for a cache.
type cacheRunnable func(context.Context) error

func (run cacheRunnable) Start(ctx context.Context) error { return run(ctx) }

// GetCache is only asked whether it has synced.
func (cacheRunnable) GetCache() cache.Cache { return workspaceCache{} }

// shutDown leaves it to the factory to wait for writes and for the core group's Events.
func (p *Provider) shutDown() {
	// After the timeout, the Events that are left are dropped.
	_ = wait.PollUntilContextTimeout(p.ctx, 10*time.Millisecond, stopGrace, true, func(context.Context) (bool, error) {
		return p.eventsInFlight.Load() == 0, nil
	})
	p.factory.Shutdown()
	p.cancel()
}

// withStopGrace returns a context that ends stopGrace after parent is cancelled, or at its deadline.
func withStopGrace(parent context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(parent))
	detach := context.AfterFunc(parent, func() { time.AfterFunc(stopGrace, func() { cancel(context.Cause(parent)) }) })
	dropDeadline := func() {}
	if deadline, ok := parent.Deadline(); ok {
		ctx, dropDeadline = context.WithDeadline(ctx, deadline)
	}
	return ctx, func(cause error) {
		detach()
		cancel(cause)
		dropDeadline()
	}
}
