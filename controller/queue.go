package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/client-go/util/workqueue"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/keys"
)

// QueueConfig configures a [Queue].
type QueueConfig[T comparable] struct {
	// Name is the queue's in client-go's workqueue metrics. Without one it has none.
	Name string
	// Cluster returns an item's workspace. If the items are kcp's keys, it may be nil.
	Cluster func(T) logicalcluster.Name
	// RateLimiter is the backoff of each item. The default doubles from 50 ms to 30 s. It has
	// no limit on all items together, which one workspace could use up.
	RateLimiter workqueue.TypedRateLimiter[T]
}

// Queue is client-go's workqueue, with the fairness and the care for replicas that the
// package's comment describes. Get returns only items that this replica may work on, and
// a handover waits until they are Done. Len and the metrics count only such items.
//
// It takes the number of workers to be the most that have used it at once.
type Queue[T comparable] struct {
	rateLimiting[T]
	fair *fair[T]
}

type rateLimiting[T comparable] = workqueue.TypedRateLimitingInterface[T]

// NewQueue returns a queue for the workspaces of a factory. It runs until its ShutDown.
func NewQueue[T comparable](f *informer.Factory, config QueueConfig[T]) (*Queue[T], error) {
	if f == nil {
		return nil, errors.New("the factory is nil")
	}
	if config.Cluster == nil {
		var areKeys bool
		if config.Cluster, areKeys = any(clusterOf).(func(T) logicalcluster.Name); !areKeys {
			return nil, fmt.Errorf("the queue needs a function Cluster, to find the workspace of a %T", *new(T))
		}
	}
	return newQueue(f, config), nil
}

func clusterOf(key string) logicalcluster.Name { return logicalcluster.Name(keys.Cluster(key)) }

func newQueue[T comparable](f *informer.Factory, config QueueConfig[T]) *Queue[T] {
	if config.RateLimiter == nil {
		config.RateLimiter = workqueue.NewTypedItemExponentialFailureRateLimiter[T](50*time.Millisecond, 30*time.Second)
	}
	fair := newFair(f, config)
	delaying := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[T]{Name: config.Name, Queue: fair})
	return &Queue[T]{workqueue.NewTypedRateLimitingQueueWithConfig(config.RateLimiter, workqueue.TypedRateLimitingQueueConfig[T]{DelayingQueue: delaying}), fair}
}

// AddReplay is Add for an item that has not changed, as at a start. It waits behind changes.
func (q *Queue[T]) AddReplay(item T) { q.fair.add(item, true) }

// Context returns the context of an item that Get has returned, until it is Done. It is
// that of [informer.Work], and so ends when a Lease is lost.
func (q *Queue[T]) Context(item T) context.Context { return q.fair.context(item) }
