package controller

import (
	"context"
	"errors"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/keys"
	"github.com/shardwatch/shardwatch/internal/shrink"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Watches reconciles the keys that a function returns for each object that is added or
// deleted, and for both states of one that is changed. kcp's cache.ToClusterAwareKey makes
// a key. With replicas, a key in another workspace is dropped unless this replica owns it.
// The function runs as an informer's handler, so it must be quick and must not panic.
// Calls come one at a time.
//
// If it returns an error, such as a lister's [informer.ErrNotSynced], it is called again with
// backoff, for the first and the latest state of that object that failed. Other objects do not
// wait for that. Keys that come with an error are reconciled too. As in a reconcile,
// [informer.ErrNotOwned] and [informer.ErrWorkspaceGone] are not retried.
func Watches[T watchlist.Object](objects *informer.Informer[T], keysOf func(ctx context.Context, obj T) (keys []string, err error)) Option {
	return func(c *settings) error {
		if objects == nil || keysOf == nil {
			return errors.New("the informer or the function given to Owns or Watches is nil")
		}
		c.sources = append(c.sources, func(ctx context.Context, queue *Queue[string]) error {
			m := &mapper[T]{keysOf: keysOf, queue: queue, retries: workqueue.NewTypedRateLimitingQueue(defaultBackoff[string]())}
			context.AfterFunc(ctx, m.retries.ShutDown)
			c.running.Go(func() {
				for m.retryNext(ctx) {
				}
			})
			_, err := objects.AddHandler(ctx, informer.Handler[T]{
				OnAdd:    func(obj T, initial bool) { m.handle(ctx, obj, initial) },
				OnDelete: func(obj T) { m.handle(ctx, obj, false) },
				OnUpdate: func(old, obj T) {
					resync := watchlist.Object(old) == watchlist.Object(obj)
					if !resync {
						m.handle(ctx, old, false)
					}
					m.handle(ctx, obj, resync)
				},
			})
			return err
		})
		return nil
	}
}

// mapper turns the objects of one informer into keys.
type mapper[T watchlist.Object] struct {
	keysOf  func(context.Context, T) ([]string, error)
	queue   *Queue[string]
	retries workqueue.TypedRateLimitingInterface[string] // has the keys of failed

	// turn is held while keysOf runs, and guards failed. Nothing that keysOf can call needs it.
	turn sync.Mutex
	// failed has at most two states of each object, so it does not grow with the changes.
	failed shrink.Map[string, []T]
}

func (m *mapper[T]) handle(ctx context.Context, obj T, isReplay bool) {
	m.turn.Lock()
	defer m.turn.Unlock()
	if m.try(ctx, obj, isReplay) {
		return
	}
	key := keyOf(obj)
	states := m.failed.M[key]
	if len(states) == 0 {
		m.retries.AddRateLimited(key)
	}
	m.failed.Put(key, append(states[:min(len(states), 1)], obj))
}

func (m *mapper[T]) retryNext(ctx context.Context) (goOn bool) {
	key, shutDown := m.retries.Get()
	if shutDown || ctx.Err() != nil {
		return false
	}
	defer m.retries.Done(key)
	m.turn.Lock()
	defer m.turn.Unlock()
	var again []T
	for _, obj := range m.failed.M[key] {
		if !m.try(ctx, obj, false) {
			again = append(again, obj)
		}
	}
	if len(again) > 0 {
		m.failed.Put(key, again)
		m.retries.AddRateLimited(key)
	} else {
		m.failed.Delete(key)
		m.retries.Forget(key)
	}
	return true
}

// try queues the keys of one state, and reports false if that must be repeated.
func (m *mapper[T]) try(ctx context.Context, obj T, isReplay bool) bool {
	found, err := m.keysOf(ctx, obj)
	for _, key := range found {
		if isReplay {
			m.queue.AddReplay(key)
		} else {
			m.queue.Add(key)
		}
	}
	switch log := klog.FromContext(ctx); {
	case err == nil, ctx.Err() != nil, isFinal(err):
		return true
	case isExpected(err):
		log.V(2).Info("Postponed finding the keys of an object", "object", keyOf(obj), "cause", err)
	default:
		log.Error(err, "Cannot find the keys of an object; will retry", "object", keyOf(obj))
	}
	return false
}

func keyOf(obj watchlist.Object) string {
	return keys.Join(logicalcluster.From(obj).String(), obj.GetNamespace(), obj.GetName())
}
