package controller

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/private"
)

// Controller is a queue and its workers. Make one with [New].
type Controller struct {
	settings
	name      string
	reconcile func(context.Context, string) error

	queue func() *Queue[string]
	keys  keyStates
	stats stats
	ran   atomic.Bool
	// caughtUp counts the takeovers that the other factories have been told of.
	caughtUp struct {
		sync.Mutex
		takeovers int64
	}
	// running has the workers, and the goroutines of the sources.
	running sync.WaitGroup
}

// New returns a controller, whose work begins with [Controller.Run]. The name appears in logs, the status and metrics.
//
// Run every controller that you create. From New until Run has returned, its informers keep running even if all other users
// stop them, and a saved cache keeps their deletes for the controller.
func New(f *informer.Factory, name string, reconcile func(ctx context.Context, key string) error, opts ...Option) (*Controller, error) {
	c := &Controller{settings: settings{factory: f, workers: 4, timeout: time.Minute}, name: strings.TrimSpace(name), reconcile: reconcile}
	if sealed.Of(f) == nil || c.name == "" || reconcile == nil {
		return nil, errors.New("a controller needs a factory, a name and a reconcile function")
	}
	for _, opt := range opts {
		if opt == nil {
			continue
		}
		if err := opt(&c.settings); err != nil {
			return nil, fmt.Errorf("controller %q: %w", c.name, err)
		}
	}
	if c.needsOwners && len(c.owners) == 0 {
		return nil, fmt.Errorf("controller %q: Owns needs For, to know the owners", c.name)
	}
	for _, open := range c.openers {
		c.sources = append(c.sources, open(c))
	}
	c.queue = sync.OnceValue(func() *Queue[string] {
		config := QueueConfig[string]{Name: c.name, Workspace: c.workspaceOf, Workers: c.workers, RateLimiter: c.limiter}
		return newQueue(f, config, queueHooks[string]{knowsOwnChanges: true, onDrop: c.keys.drop, exists: func(key string) bool { return !c.isDeleted(key) }})
	})
	return c, nil
}

// Queue returns the controller's queue, to add keys from a source of your own. Run shuts it down.
func (c *Controller) Queue() *Queue[string] { return c.queue() }

// Run reconciles until ctx ends, and returns after the last reconcile has returned. You can call it only once. Reconciles get
// the values and the logger of ctx. When ctx ends, running reconciles have 5 s to finish before their own contexts end.
//
// Run neither starts nor stops the factory. With replicas, when Run ends, the workspaces pass to a replica whose controller is
// still running. If the factory of the controller or of one of its informers stops before ctx ends, Run returns
// [informer.ErrStopped].
func (c *Controller) Run(ctx context.Context) error {
	if c.ran.Swap(true) {
		return fmt.Errorf("controller %q has already been run", c.name)
	}
	run, stop := context.WithCancelCause(klog.NewContext(ctx, klog.FromContext(ctx).WithValues("controller", c.name)))
	lasting, cancelReconciles := context.WithCancel(context.WithoutCancel(run))
	removeStatus := sealed.Of(c.factory).Report(c.status)
	release := c.holdFactories(run, stop)
	if err := c.start(run, lasting); err != nil {
		stop(err)
	}
	<-run.Done()

	c.queue().ShutDown()
	grace := time.AfterFunc(private.StopGrace, cancelReconciles)
	c.running.Wait()
	grace.Stop()
	cancelReconciles()
	removeStatus()
	for _, s := range c.sources {
		s.close()
	}
	release()
	select {
	case <-ctx.Done(): // Many programs shut the factory down just before they end ctx.
		return nil
	case <-time.After(time.Second):
		return fmt.Errorf("controller %q: %w", c.name, context.Cause(run))
	}
}

// holdFactories keeps each factory that the controller uses working until release is called. If one begins to shut down, it calls stop.
func (c *Controller) holdFactories(run context.Context, stop context.CancelCauseFunc) (release func()) {
	var releases []func()
	for _, f := range append(c.factories, sealed.Of(c.factory)) {
		releases = append(releases, f.Hold())
		c.running.Go(func() {
			select {
			case <-f.Stopping():
				stop(fmt.Errorf("a factory has %w", informer.ErrStopped))
			case <-run.Done():
			}
		})
	}
	return func() { finishAll(releases) }
}

// start starts the sources and the workers. run ends when the controller stops, and lasting ends after the grace period.
func (c *Controller) start(run, lasting context.Context) error {
	for _, s := range c.sources {
		if err := s.start(run); err != nil {
			return err
		}
		if s.replay != nil {
			c.replayAfterTakeovers(run, s.replay)
		}
	}
	for range c.workers {
		c.running.Go(func() {
			for run.Err() == nil && c.workOnce(run, lasting) {
			}
		})
	}
	return nil
}

func (c *Controller) workOnce(run, lasting context.Context) (goOn bool) {
	queue := c.queue()
	key, shutDown := queue.Get()
	if shutDown {
		return false
	}
	defer queue.Done(key)
	if run.Err() != nil {
		queue.ShutDown() // Run may not have done so yet, and until then Done would count the key as reconciled.
		return false
	}
	log, work := klog.FromContext(run).WithValues("key", key), queue.Context(key)
	journal, began := private.JournalOf(work), time.Now()
	c.catchUpOthers()
	c.keys.begin(key)
	err := c.call(private.WithJournal(klog.NewContext(lasting, log), journal), work, key)

	result := c.resultOf(err, key)
	if isCut := work.Err() != nil || lasting.Err() != nil; isCut && err != nil {
		result = interrupted // The queue keeps the key, in case the workspace comes back.
	}
	c.stats.add(result, time.Since(began))
	// With RequeueAfter, the clean-up of a deleted object may still be under way.
	end := c.keys.end(key, result, err, result.isFinal() || result == requeued && !c.isDeleted(key), journal)
	if result == terminal && c.isDeleted(key) {
		c.keys.forgetTerminal(key)
	}
	c.follow(log, key, result, err, end.overdue)
	c.bringBack(key, end.comeback)
	return true
}

// catchUpOthers makes reads through other factories show what the last owner wrote there. The controller's
// own factory does that by itself.
func (c *Controller) catchUpOthers() {
	own := sealed.Of(c.factory)
	c.caughtUp.Lock()
	defer c.caughtUp.Unlock()
	if takeovers := own.Takeovers(); takeovers > c.caughtUp.takeovers {
		c.caughtUp.takeovers = takeovers
		for other := range sets.New(c.factories...).Delete(own) {
			other.CatchUpAll()
		}
	}
}

// isDeleted reports whether the key stands for an object that is not cached, or a workspace that has ended.
func (c *Controller) isDeleted(key string) bool {
	exists := func(get getter) bool {
		_, err := get(key)
		return err == nil
	}
	if c.ofWorkspaces {
		return sealed.Of(c.factory).WhyEnded(key) != nil
	}
	return len(c.owners) > 0 && !slices.ContainsFunc(c.owners, exists)
}

func (c *Controller) bringBack(key string, when comeback) {
	switch when {
	case atOnce:
		c.queue().Add(key)
	case afterBackoff:
		c.queue().AddRateLimited(key)
	case never:
	}
}

// follow logs a result, and tells the queue whether and when to retry the key.
func (c *Controller) follow(log klog.Logger, key string, result result, err error, overdue time.Duration) {
	queue := c.queue()
	later, _ := asRequeue(err)
	switch {
	case result == interrupted, result == terminal:
	case result == requeued && later <= 0:
		queue.AddRateLimited(key)
	case result == requeued:
		queue.Forget(key)
		queue.AddAfter(key, time.Duration(later))
	case result.isRetried():
		queue.AddRateLimited(key)
	default:
		queue.Forget(key)
	}
	switch {
	case result == failed:
		log.Error(err, "A reconcile failed; will retry")
	case result == terminal:
		log.Error(err, "A reconcile failed; will not retry until the object changes")
	case result == postponed && overdue > 0:
		log.Error(err, "A key keeps being postponed; will retry", "for", overdue.Round(time.Second))
	case result == postponed:
		log.V(2).Info("Postponed a key", "cause", err)
	case result == dropped:
		log.V(2).Info("Dropped a key", "cause", err)
	}
}

func (c *Controller) call(lasting, work context.Context, key string) (err error) {
	ctx, cancel := context.WithCancelCause(lasting)
	defer cancel(nil)
	defer context.AfterFunc(work, func() { cancel(context.Cause(work)) })()
	ctx, stop := context.WithTimeout(ctx, c.timeout)
	defer stop()
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
	}()
	return c.reconcile(ctx, key)
}
