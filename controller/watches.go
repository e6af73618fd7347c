package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Watches reconciles the keys that a function returns for each object that is added or
// deleted, and for both states of one that is changed. kcp's cache.ToClusterAwareKey makes
// a key. With replicas, a key in another workspace is dropped unless this replica owns it.
// The function runs as an informer's handler, so it must be quick and must not panic.
// Calls come one at a time, with the context of [Controller.Run]. An object that is released
// is not deleted, so it queues no keys, and its latest state is not tried again.
//
// Return no error where there are no keys, as for a lister's NotFound. Keys that come with an
// error are reconciled too, and the error decides what else happens:
//
//   - [informer.ErrWorkspaceGone] and [informer.ErrNotOwned] mean that there are no more keys.
//   - After [informer.ErrNotSynced], the function is called again with that state until it succeeds.
//   - After any other, it is called again until an hour after the object has changed or been deleted.
//
// The backoff of those calls doubles from 50 ms to 30 s, and holds up no other object. If several
// states of an object fail in a row with no keys, only the first and the latest are tried again.
// At most 16 states of one object wait for that. Giving one up, for that limit or after the hour, is logged.
func Watches[T watchlist.Object](objects *informer.Informer[T], keysOf func(ctx context.Context, obj T) (keys []string, err error)) Option {
	return func(c *settings) error {
		if objects == nil || keysOf == nil {
			return errors.New("the informer or the function given to Owns or Watches is nil")
		}
		c.sources = append(c.sources, func(ctx context.Context, queue *Queue[string]) error {
			m := &mapper[T]{
				keysOf: keysOf, factory: c.factory, get: getterOf(objects), queue: queue,
				retries: workqueue.NewTypedRateLimitingQueue(defaultBackoff[string]()), turn: make(chan struct{}, 1),
			}
			context.AfterFunc(ctx, m.retries.ShutDown)
			c.running.Go(func() { m.retry(ctx) })
			_, err := objects.AddHandler(ctx, m.handler(ctx))
			return err
		})
		return nil
	}
}

// These keep states that always fail from piling up.
const (
	retryOutdatedFor = time.Hour
	mostStates       = 16
)

// mapper turns the objects of one informer into keys.
type mapper[T watchlist.Object] struct {
	keysOf  func(context.Context, T) ([]string, error)
	factory *informer.Factory
	get     getter
	queue   *Queue[string]
	retries workqueue.TypedRateLimitingInterface[string] // has the keys of failed

	// turn is full while keysOf runs, and guards failed. Waiting for a mutex would stop the
	// clock of a test under synctest.
	turn chan struct{}
	// failed has the states of each object that must be tried again, oldest first.
	failed shrink.Map[string, []state[T]]
}

// state is an object at one time.
type state[T watchlist.Object] struct {
	obj      T
	isReplay bool
	// wasMapped says that its keys were found while it was new. They must hear that it has changed.
	// wasPartlyMapped says the same of keys that came with an error.
	wasMapped, wasPartlyMapped bool
	// isOutdated says that the object has changed since, or is deleted.
	isOutdated bool
	// failingSince is what retryOutdatedFor counts from: an outdated state's first failure, or its
	// last with [informer.ErrNotSynced].
	failingSince time.Time
}

func (m *mapper[T]) handler(ctx context.Context) informer.Handler[T] {
	return informer.Handler[T]{
		OnAdd: func(obj T, initial bool) {
			m.inTurn(ctx, func() { m.handle(ctx, state[T]{obj: obj, isReplay: initial}) })
		},
		OnUpdate: func(old, obj T) {
			m.inTurn(ctx, func() {
				switch resync := watchlist.Object(old) == watchlist.Object(obj); {
				case !resync:
					m.outdate(ctx, old)
					m.handle(ctx, state[T]{obj: obj})
				case m.failedLatest(obj) == nil:
					m.handle(ctx, state[T]{obj: obj, isReplay: true, wasMapped: true})
				}
			})
		},
		OnDelete:  func(obj T) { m.inTurn(ctx, func() { m.outdate(ctx, obj) }) },
		OnRelease: func(obj T) { m.inTurn(ctx, func() { m.takeFailedLatest(obj) }) },
	}
}

func (m *mapper[T]) inTurn(ctx context.Context, work func()) {
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
		work()
	case <-ctx.Done():
	}
}

// failedLatest returns the object's latest state if that waits to be tried again, or nil.
func (m *mapper[T]) failedLatest(obj T) *state[T] {
	if len(m.failed.M) == 0 {
		return nil
	}
	if states := m.failed.M[keys.Of(obj)]; len(states) > 0 && !states[len(states)-1].isOutdated {
		return &states[len(states)-1]
	}
	return nil
}

// takeFailedLatest is failedLatest, and also ends that state's retries.
func (m *mapper[T]) takeFailedLatest(obj T) *state[T] {
	latest := m.failedLatest(obj)
	if latest != nil {
		key := keys.Of(obj)
		m.failed.Put(key, m.failed.M[key][:len(m.failed.M[key])-1])
	}
	return latest
}

// outdate handles the state that an object had before a change, or at its delete.
func (m *mapper[T]) outdate(ctx context.Context, old T) {
	s := state[T]{obj: old, wasMapped: true, isOutdated: true}
	if latest := m.takeFailedLatest(old); latest != nil {
		s.wasMapped, s.wasPartlyMapped = latest.wasMapped, latest.wasPartlyMapped
	}
	m.handle(ctx, s)
}

func (m *mapper[T]) handle(ctx context.Context, s state[T]) {
	if m.try(ctx, &s) {
		return
	}
	key := keys.Of(s.obj)
	states, waits := m.failed.M[key]
	if !waits {
		m.retries.AddRateLimited(key)
	}
	switch n := len(states); {
	case n > 1 && !states[n-1].wasMapped && !states[n-1].wasPartlyMapped:
		states = states[:n-1]
	case n == mostStates:
		klog.FromContext(ctx).Error(nil, "Cannot find the keys of many states of an object; giving one up", "object", key)
		// The first goes only if all after it were mapped too.
		at := 1 + slices.IndexFunc(states[1:], func(s state[T]) bool { return !s.wasMapped })
		states = slices.Delete(states, at, at+1)
	}
	m.failed.Put(key, append(states, s))
}

// retry returns once ctx has ended and keysOf will not be called any more.
func (m *mapper[T]) retry(ctx context.Context) {
	for {
		key, shutDown := m.retries.Get()
		if shutDown || ctx.Err() != nil {
			m.turn <- struct{}{}
			return
		}
		m.inTurn(ctx, func() { m.retryObject(ctx, key) })
		m.retries.Done(key)
	}
}

func (m *mapper[T]) retryObject(ctx context.Context, key string) {
	var again []state[T]
	for _, s := range m.failed.M[key] {
		if !m.try(ctx, &s) {
			again = append(again, s)
		}
	}
	if len(again) > 0 {
		m.failed.Put(key, again)
		m.retries.AddRateLimited(key)
	} else {
		m.failed.Delete(key)
		m.retries.Forget(key)
	}
}

// try queues the keys of one state, and reports false if that must be repeated.
func (m *mapper[T]) try(ctx context.Context, s *state[T]) (done bool) {
	found, err := m.keysOf(ctx, s.obj)
	for _, key := range found {
		if s.isReplay {
			m.queue.AddReplay(key)
		} else {
			m.queue.Add(key)
		}
	}
	if err == nil || ctx.Err() != nil {
		return true
	}
	s.wasPartlyMapped = s.wasPartlyMapped || len(found) > 0 && !s.isOutdated
	if s.failingSince.IsZero() || errors.Is(err, informer.ErrNotSynced) {
		s.failingSince = time.Now()
	}
	key := keys.Of(s.obj)
	log := klog.FromContext(ctx).WithValues("object", key)
	switch outcome := outcomeOf(err, key, m.factory, m.get); {
	case outcome == misplaced:
		log.Error(err, "Finding the keys of an object needs a workspace that another replica owns, or that has left the source; dropping them")
	case outcome == ended:
		log.V(2).Info("An object has no more keys", "cause", err)
	case s.isOutdated && time.Since(s.failingSince) > retryOutdatedFor:
		log.Error(err, "Cannot find the keys of a former state of an object; giving up")
	case outcome == postponed:
		log.V(2).Info("Postponed finding the keys of an object", "cause", err)
		return false
	default:
		log.Error(err, "Cannot find the keys of an object; will retry")
		return false
	}
	return true
}
