package controller

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/shardwatch/shardwatch/informer"
)

// Option configures a [Controller].
type Option func(*settings) error

type settings struct {
	factory *informer.Factory
	workers int
	timeout time.Duration
	limiter workqueue.TypedRateLimiter[string]
	sources []source
	// running has the workers, and the goroutines of the sources.
	running sync.WaitGroup
	// owners reads the informers of For.
	owners      []getter
	needsOwners bool
}

// source adds keys to a queue until ctx ends.
type source func(context.Context, *Queue[string]) error

// WithWorkers sets how many keys are reconciled at once. The default is 4.
func WithWorkers(n int) Option {
	return func(c *settings) error {
		if c.workers = n; n < 1 {
			return fmt.Errorf("%d workers: want at least 1", n)
		}
		return nil
	}
}

// WithReconcileTimeout ends the context of each reconcile after that time. The default is a minute.
func WithReconcileTimeout(timeout time.Duration) Option {
	return func(c *settings) error {
		if c.timeout = timeout; timeout <= 0 {
			return fmt.Errorf("the timeout is %v: want more than zero", timeout)
		}
		return nil
	}
}

// WithRateLimiter replaces the backoff of [QueueConfig].
func WithRateLimiter(limiter workqueue.TypedRateLimiter[string]) Option {
	return func(c *settings) error {
		c.limiter = limiter
		return nil
	}
}
