package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
)

// QueueConfig configures a [Queue].
type QueueConfig[T comparable] struct {
	// Name is the queue's in client-go's workqueue metrics. Without one it has none. With replicas, items pass
	// between the queues of one name, so give each queue of a factory its own.
	Name string
	// Workspace returns an item's workspace, as its cluster name or its path. Use one form
	// for a workspace, as each gets its own turns. If the items are kcp's keys, it may be nil.
	Workspace func(T) logicalcluster.Path
	// Key returns kcp's key of an item's object. If the items are such keys, it may be nil. With replicas, it
	// tells a clean-up that calls AddAfter from an object that was created anew, and is reconciled at intervals.
	Key func(T) string
	// Workers is how many items the caller works on at once. By default it is the most
	// that have been in Get or not yet Done at one time, which is right if each worker
	// calls Get itself. A caller that takes several items before one is Done must set it.
	Workers int
	// RateLimiter is the backoff of each item. The default doubles from 50 ms to 30 s. It has
	// no limit on all items together, which one workspace could use up.
	RateLimiter workqueue.TypedRateLimiter[T]
}

// Queue implements [workqueue.TypedRateLimitingInterface], so it also has Get, Done,
// ShutDown and the rest. Workspaces take turns, as the package's
// comment describes. Get returns only items that this replica may work on, and a handover
// waits until they are Done. Len and the metrics count only such items.
//
// After Done, an item does not come again until the cache shows what was written in its workspace meanwhile.
// If it has failed, as many adds as there were such writes are taken to come from those. They wait for the
// item's backoff, but for 30 s at most.
type Queue[T comparable] struct {
	rateLimiting[T]
	fair *fair[T]
}

// rateLimiting gives Queue the interface's methods, and no exported field.
type rateLimiting[T comparable] = workqueue.TypedRateLimitingInterface[T]

// NewQueue returns a queue for the workspaces of a factory. It runs until its ShutDown.
func NewQueue[T comparable](f *informer.Factory, config QueueConfig[T]) (*Queue[T], error) {
	if sealed.Of(f) == nil {
		return nil, errors.New("the factory is nil, or not from NewFactory")
	}
	if config.Workspace == nil {
		var areKeys bool
		config.Workspace, areKeys = any(workspaceOf).(func(T) logicalcluster.Path)
		if !areKeys {
			return nil, fmt.Errorf("the queue needs the function Workspace, to find the workspace of a %T", *new(T))
		}
	}
	if config.Key == nil {
		config.Key, _ = any(func(key string) string { return key }).(func(T) string)
	}
	exists := func(item T) bool { return config.Key != nil && sealed.Of(f).IsCached(config.Key(item)) }
	return newQueue(f, config, queueHooks[T]{onDrop: func(T) {}, exists: exists}), nil
}

func workspaceOf(key string) logicalcluster.Path { return logicalcluster.NewPath(keys.Cluster(key)) }

func defaultBackoff[T comparable]() workqueue.TypedRateLimiter[T] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[T](50*time.Millisecond, 30*time.Second)
}

func newQueue[T comparable](f *informer.Factory, config QueueConfig[T], hooks queueHooks[T]) *Queue[T] {
	if config.RateLimiter == nil {
		config.RateLimiter = defaultBackoff[T]()
	}
	fair := newFair(f, config, hooks)
	delaying := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[T]{Name: config.Name, Queue: delayed[T]{fair}})
	fair.addAfter = delaying.AddAfter
	return &Queue[T]{workqueue.NewTypedRateLimitingQueueWithConfig(config.RateLimiter, workqueue.TypedRateLimitingQueueConfig[T]{DelayingQueue: delaying}), fair}
}

// delayed is the queue as client-go's delays and backoff see it.
type delayed[T comparable] struct{ *fair[T] }

func (d delayed[T]) Add(item T) { d.add(item, retry) }

// Add queues an item that has changed.
func (q *Queue[T]) Add(item T) { q.fair.add(item, change) }

// AddReplay is Add for an item that has not changed, as at a start. It waits behind changes.
func (q *Queue[T]) AddReplay(item T) { q.fair.add(item, replay) }

// AddDeleted is Add for an item whose object was deleted, with the UID and the version of its last state. With replicas, the
// item passes to each next owner of its workspace, until it is Done with no call of AddRateLimited or AddAfter. It travels as
// JSON, of at most 2 kB.
func (q *Queue[T]) AddDeleted(item T, uid types.UID, resourceVersion string) {
	q.fair.owe(item, string(uid)+"/"+resourceVersion)
	q.Add(item)
}

// AddAndForward is Add for an event that only this replica hears of, such as a call of a webhook. With replicas, the item
// passes to whichever owns its workspace, as with [Queue.AddDeleted].
func (q *Queue[T]) AddAndForward(item T) {
	q.fair.forward(item)
	q.Add(item)
}

// AddAfter queues an item after a time. For one that is being worked on, call it before Done.
func (q *Queue[T]) AddAfter(item T, d time.Duration) {
	q.fair.withRunning(item, func(r *running) { r.requeued = true })
	q.rateLimiting.AddAfter(item, d)
}

// Forget ends an item's backoff.
func (q *Queue[T]) Forget(item T) {
	q.fair.withRunning(item, func(r *running) { r.succeeded = true })
	q.rateLimiting.Forget(item)
}

// AddRateLimited queues an item after its backoff. Call it before Done.
func (q *Queue[T]) AddRateLimited(item T) {
	q.fair.withRunning(item, func(r *running) { r.failed = true })
	q.rateLimiting.AddRateLimited(item)
}

// SetPriority gives an item's next turn a priority above zero, which is the default. The item then counts as changed,
// and comes before those of its workspace that have a lower one. Call it before you add the item.
func (q *Queue[T]) SetPriority(item T, priority int) { q.fair.prioritize(item, priority) }

// Priority returns the one with which Get has returned an item, until it is Done.
func (q *Queue[T]) Priority(item T) (priority int) {
	q.fair.withRunning(item, func(r *running) { priority = r.priority })
	return priority
}

// Context returns the context of an item that Get has returned, until it is Done. It is
// that of [informer.Work], and so ends when a Lease is lost.
func (q *Queue[T]) Context(item T) (ctx context.Context) {
	q.fair.withRunning(item, func(r *running) { ctx = r.work.Context() })
	if ctx != nil {
		return ctx
	}
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	return ended
}
