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
	// Name names the queue in client-go's workqueue metrics. A queue without a name has no such metrics. With replicas, items
	// pass between the queues that have the same name, so give each queue of a factory a different name.
	Name string
	// Workspace returns an item's workspace, as its cluster name or its path. Always use the same form for one workspace,
	// because the queue counts the two forms as two workspaces when it gives out turns. If the items are kcp's keys, it may be
	// nil.
	Workspace func(T) logicalcluster.Path
	// Key returns kcp's key of an item's object. If the items are such keys, it may be nil.
	//
	// With replicas, the queue uses it to check whether a deleted object exists again. If not, a call of AddAfter means that
	// the clean-up is unfinished. Otherwise it means that the recreated object is reconciled at intervals.
	Key func(T) string
	// Workers is how many items the caller works on at once. By default, the queue uses the highest count so far of waiting
	// calls of Get plus items that are not Done. That is correct if each worker calls Get itself. Set Workers if one caller
	// takes several items before it calls Done.
	Workers int
	// RateLimiter is the backoff of each item. The default doubles from 50 ms to 30 s. It has no overall rate limit, because
	// one workspace could use all of that.
	RateLimiter workqueue.TypedRateLimiter[T]
}

// Queue implements [workqueue.TypedRateLimitingInterface], so it also has Get, Done, ShutDown and the rest. Workspaces take
// turns, as the package's comment describes. Get returns only items that this replica may work on, and a handover waits until
// they are Done. Len and the metrics count only such items.
//
// After Done, Get does not return the item again until the cache has the writes that were made in its workspace while the item
// was being worked on. If the item has failed, the queue assumes that each of those writes causes one add of the item. That
// many adds wait for the item's backoff, but for 30 s at most.
type Queue[T comparable] struct {
	rateLimiting[T]
	fair *fair[T]
}

// rateLimiting gives Queue the interface's methods, and no exported field.
type rateLimiting[T comparable] = workqueue.TypedRateLimitingInterface[T]

// NewQueue returns a queue for the workspaces of a factory. It runs until you call its ShutDown.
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

// AddReplay is like Add, but for an item that has not changed, such as at startup. The item waits behind changed items.
func (q *Queue[T]) AddReplay(item T) { q.fair.add(item, replay) }

// AddDeleted is like Add, but for an item whose object was deleted. Pass the UID and the resource version of its last state.
//
// With replicas, the item passes to each new owner of its workspace until it is finished. It is finished when Done is called
// with no call of AddRateLimited or AddAfter before it. The item is sent between replicas as JSON, of at most 2 kB.
func (q *Queue[T]) AddDeleted(item T, uid types.UID, resourceVersion string) {
	q.fair.owe(item, string(uid)+"/"+resourceVersion)
	q.Add(item)
}

// AddAndForward is like Add, but for an event that only this replica receives, such as a call of a webhook. With replicas, the
// item passes to the replica that owns its workspace, as with [Queue.AddDeleted].
func (q *Queue[T]) AddAndForward(item T) {
	q.fair.forward(item)
	q.Add(item)
}

// AddAfter queues an item after a delay. For an item that is being worked on, call it before Done.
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

// SetPriority raises the priority of an item for its next turn. The default priority is zero. With a priority above zero, the
// item counts as changed, and comes before the items of its workspace that have a lower priority. Call SetPriority before you
// add the item.
func (q *Queue[T]) SetPriority(item T, priority int) { q.fair.prioritize(item, priority) }

// Priority returns the priority that an item had when Get returned it. It is valid until the item is Done.
func (q *Queue[T]) Priority(item T) (priority int) {
	q.fair.withRunning(item, func(r *running) { priority = r.priority })
	return priority
}

// Context returns the context of an item that Get has returned. It is the context of the item's [informer.Work], so it ends
// when a Lease is lost. For an item that is Done, Context returns a cancelled context.
func (q *Queue[T]) Context(item T) (ctx context.Context) {
	q.fair.withRunning(item, func(r *running) { ctx = r.work.Context() })
	if ctx != nil {
		return ctx
	}
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	return ended
}
