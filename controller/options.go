package controller

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/keys"
	"github.com/shardwatch/shardwatch/internal/wakeup"
	"github.com/shardwatch/shardwatch/watchlist"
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
	owners      []func(key string) (metav1.Object, error)
	needsOwners bool
}

// source adds keys to a queue until ctx ends.
type source func(context.Context, *Queue[string]) error

// For reconciles each object of an informer, when it is added, changed or deleted.
func For[T watchlist.Object](objects *informer.Informer[T]) Option {
	return func(c *settings) error {
		if objects == nil {
			return errors.New("the informer given to For is nil")
		}
		c.sources = append(c.sources, func(ctx context.Context, queue *Queue[string]) error {
			_, err := objects.Enqueue(ctx, queue)
			return err
		})
		c.owners = append(c.owners, func(key string) (metav1.Object, error) { return objects.Lister().GetByKey(key) })
		return nil
	}
}

// Owns reconciles an object of [For] when one that it owns is added, changed or deleted.
// The owner is found by the name and UID in an owner reference, so no kind is needed.
func Owns[T watchlist.Object](owned *informer.Informer[T]) Option {
	return func(c *settings) error {
		c.needsOwners = true
		return Watches(owned, func(obj T) []string { return c.ownersOf(obj) })(c)
	}
}

// ownersOf leaves out an owner that is not cached. Its own add will queue it.
func (c *settings) ownersOf(obj metav1.Object) (found []string) {
	cluster := logicalcluster.From(obj).String()
	for _, reference := range obj.GetOwnerReferences() {
		// An owner is in the same namespace, or in none.
		for _, namespace := range []string{obj.GetNamespace(), ""} {
			key := keys.Join(cluster, namespace, reference.Name)
			for _, get := range c.owners {
				if owner, err := get(key); err == nil && owner.GetUID() == reference.UID {
					found = append(found, key)
				}
			}
		}
	}
	return found
}

// Watches reconciles the keys that a function returns for each object that is added or
// deleted, and for both states of one that is changed. kcp's cache.ToClusterAwareKey makes
// a key. With replicas, a key in another workspace is dropped unless this replica owns it.
// The function runs as an informer's handler, so it must be quick and must not panic.
func Watches[T watchlist.Object](objects *informer.Informer[T], keysOf func(T) []string) Option {
	return func(c *settings) error {
		if objects == nil || keysOf == nil {
			return errors.New("the informer or the function given to Owns or Watches is nil")
		}
		c.sources = append(c.sources, func(ctx context.Context, queue *Queue[string]) error {
			add := func(obj T, isReplay bool) {
				for _, key := range keysOf(obj) {
					if isReplay {
						queue.AddReplay(key)
					} else {
						queue.Add(key)
					}
				}
			}
			_, err := objects.AddHandler(ctx, informer.Handler[T]{
				OnAdd:    add,
				OnDelete: func(obj T) { add(obj, false) },
				OnUpdate: func(old, obj T) {
					resync := watchlist.Object(old) == watchlist.Object(obj)
					if add(obj, resync); !resync {
						add(old, false)
					}
				},
			})
			return err
		})
		return nil
	}
}

// Replay reconciles the keys that a function returns, at the start and after each takeover.
// Give it the keys of what you hold outside kcp, to find those whose object was deleted
// while nobody watched. An error is logged, and the function is called again with backoff.
//
// Where replicas divide the shards, a workspace that is on no shard has no owner, so its keys
// are dropped. A finalizer keeps a workspace from unbinding before you have cleaned up.
func Replay(list func(context.Context) (keys []string, err error)) Option {
	return func(c *settings) error {
		if list == nil {
			return errors.New("the function given to Replay is nil")
		}
		c.sources = append(c.sources, func(ctx context.Context, queue *Queue[string]) error {
			due := wakeup.NewSignal()
			due.Send()
			c.running.Go(func() { replayWhenDue(ctx, due, list, queue) })
			return c.factory.OnWorkAllowed(ctx, func(cluster logicalcluster.Name) {
				if cluster == "" {
					due.Send()
				}
			})
		})
		return nil
	}
}

func replayWhenDue(ctx context.Context, due wakeup.Signal, list func(context.Context) ([]string, error), queue *Queue[string]) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-due:
		}
		backoff := wait.Backoff{Duration: time.Second, Factor: 2, Steps: math.MaxInt, Cap: time.Minute}
		_ = backoff.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
			found, err := list(ctx)
			if err != nil && ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "Cannot list the keys to replay; will retry")
			}
			for _, key := range found {
				queue.AddReplay(key)
			}
			return err == nil, nil
		})
	}
}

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
