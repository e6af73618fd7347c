package controller

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/informer"
)

// Controller is a queue and its workers. Make one with [New].
type Controller struct {
	settings
	name      string
	reconcile func(context.Context, string) error

	queue func() *Queue[string]
	ran   atomic.Bool
}

// New returns a controller, and starts nothing. The name is for logs and for client-go's
// workqueue metrics.
func New(f *informer.Factory, name string, reconcile func(ctx context.Context, key string) error, opts ...Option) (*Controller, error) {
	c := &Controller{settings: settings{factory: f, workers: 4, timeout: time.Minute}, name: strings.TrimSpace(name), reconcile: reconcile}
	if f == nil || c.name == "" || reconcile == nil {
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
	c.queue = sync.OnceValue(func() *Queue[string] {
		return newQueue(f, QueueConfig[string]{Name: c.name, Workspace: workspaceOf, Workers: c.workers, RateLimiter: c.limiter})
	})
	return c, nil
}

// Queue returns the controller's queue, to add keys from a source of your own. Run shuts it down.
func (c *Controller) Queue() *Queue[string] { return c.queue() }

// Run reconciles until ctx ends, and returns when the last reconcile has. Their contexts
// come from ctx, and so does the logger. It can be called once.
//
// It neither starts nor stops the factory. With replicas, shut that down too, as it
// would keep its shards.
func (c *Controller) Run(ctx context.Context) error {
	if c.ran.Swap(true) {
		return fmt.Errorf("controller %q has already been run", c.name)
	}
	ctx, stop := context.WithCancel(klog.NewContext(ctx, klog.FromContext(ctx).WithValues("controller", c.name)))
	defer c.running.Wait()
	defer c.queue().ShutDown()
	defer stop()
	for _, start := range c.sources {
		// A factory that shares ctx stops with it.
		if err := start(ctx, c.queue()); err != nil && ctx.Err() == nil {
			return fmt.Errorf("controller %q: %w", c.name, err)
		}
	}
	for range c.workers {
		c.running.Go(func() {
			for ctx.Err() == nil && c.workOnce(ctx) {
			}
		})
	}
	<-ctx.Done()
	return nil
}

func (c *Controller) workOnce(run context.Context) (goOn bool) {
	queue := c.queue()
	key, shutDown := queue.Get()
	if shutDown {
		return false
	}
	defer queue.Done(key)
	if run.Err() != nil {
		return false
	}
	log, work := klog.FromContext(run).WithValues("key", key), queue.Context(key)
	err := c.call(klog.NewContext(run, log), work, key)

	later, isLater := asRequeue(err)
	switch {
	case run.Err() != nil, work.Err() != nil: // The queue keeps the key, in case the shard comes back.
	case err == nil:
		queue.Forget(key)
	case isLater && later <= 0:
		queue.AddRateLimited(key)
	case isLater:
		queue.Forget(key)
		queue.AddAfter(key, time.Duration(later))
	default:
		c.handleError(log, key, err)
	}
	return true
}

func (c *Controller) handleError(log klog.Logger, key string, err error) {
	switch queue := c.queue(); outcomeOf(err, key, c.factory, c.owners...) {
	case misplaced:
		log.Error(err, "A reconcile needs a workspace that another replica owns, or that has left the source; dropping the key")
		queue.Forget(key)
	case ended:
		log.V(2).Info("Dropped a key", "cause", err)
		queue.Forget(key)
	case postponed:
		log.V(2).Info("Postponed a key", "cause", err)
		queue.AddRateLimited(key)
	case failed:
		log.Error(err, "A reconcile failed; will retry")
		queue.AddRateLimited(key)
	}
}

func (c *Controller) call(run, work context.Context, key string) (err error) {
	ctx, cancel := context.WithCancelCause(run)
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
