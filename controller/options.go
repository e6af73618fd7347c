package controller

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/client-go/util/workqueue"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/private"
)

// Option configures a [Controller].
type Option func(*settings) error

type settings struct {
	factory *informer.Factory
	workers int
	timeout time.Duration
	limiter workqueue.TypedRateLimiter[string]
	// openers make the sources, once all options have passed.
	openers []func(*Controller) source
	sources []source
	// factories are those of the informers.
	factories []private.Lifetime
	// owners reads the informers of For.
	owners      []getter
	needsOwners bool
	// ofWorkspaces says that a key is the name of a workspace.
	ofWorkspaces bool
}

// source adds keys to a controller's queue, from start until its context ends.
type source struct {
	start func(context.Context) error
	close func()
	// replay, if set, adds all its keys again. A takeover would not do that by itself.
	replay func()
}

func (s *settings) workspaceOf(key string) logicalcluster.Path {
	if s.ofWorkspaces {
		return logicalcluster.NewPath(cmp.Or(keys.Cluster(key), key))
	}
	return workspaceOf(key)
}

// WithWorkers sets how many keys are reconciled at once. The default is 4.
func WithWorkers(n int) Option {
	return func(c *settings) error {
		c.workers = n
		if n < 1 {
			return fmt.Errorf("%d workers: want at least 1", n)
		}
		return nil
	}
}

// WithReconcileTimeout ends the context of each reconcile after that time. The default is a minute.
func WithReconcileTimeout(timeout time.Duration) Option {
	return func(c *settings) error {
		c.timeout = timeout
		if timeout <= 0 {
			return fmt.Errorf("the timeout is %v: want more than zero", timeout)
		}
		return nil
	}
}

// WithRateLimiter replaces the default backoff, which [QueueConfig.RateLimiter] describes.
func WithRateLimiter(limiter workqueue.TypedRateLimiter[string]) Option {
	return func(c *settings) error {
		c.limiter = limiter
		return nil
	}
}
