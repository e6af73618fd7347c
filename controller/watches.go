package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
	"github.com/shardwatch/shardwatch/internal/private"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Watches reconciles the keys that keysOf returns. It calls keysOf for each object that is added or deleted, and for both the
// old and the new state of an object that is changed. Build the keys with client.Key. They may be in any workspace. The
// informer may belong to another factory, which you have to start as well.
//
// With replicas, each replica calls keysOf, and reconciles the keys that it owns. After a takeover, keysOf is called again for
// every object. A release is not a delete. So a released object queues no keys, and a failed call for its latest state is not
// retried.
//
// keysOf runs as an informer's handler, so it must be quick and must not panic. Calls come one at a time, with a context that
// ends after 5 s. If a call takes that long and fails, there are no calls for that workspace for a minute, so that other
// workspaces are not blocked.
//
// If there are no keys, for example because a lister returns NotFound, return no error. Keys that are returned together with an
// error are reconciled too. The error decides what else happens:
//
//   - After [informer.ErrWorkspaceGone] or [informer.ErrNotOwned], the call is not retried if the object's own workspace is
//     gone or has left the source.
//   - After [informer.ErrNotSynced], the call is retried with the same state of the object until it succeeds.
//   - After any other error, the call is retried until an hour after the object has changed or been deleted.
//
// The backoff of those retries doubles from 50 ms to 30 s, and delays no other object. If several states of an object fail in a
// row with no keys, only the first and the latest are retried. At most 16 states of one object wait for a retry. When a state
// is dropped because of that limit or after the hour, that is logged.
func Watches[T watchlist.Object](objects *informer.Informer[T], keysOf func(ctx context.Context, obj T) (keys []string, err error), predicates ...Predicate) Option {
	return watches(objects, keysOf, true, predicates)
}

// watches implements Watches and Owns. goesFar is true if a key can be in another workspace than its object.
func watches[T watchlist.Object](objects *informer.Informer[T], keysOf func(context.Context, T) ([]string, error), goesFar bool, predicates []Predicate) Option {
	return func(s *settings) error {
		if sealed.Of(objects) == nil || keysOf == nil {
			return errors.New("the informer or the function given to Owns or Watches is nil")
		}
		passes, err := combine[T](predicates)
		s.factories = append(s.factories, sealed.Of(objects).Factory())
		s.openers = append(s.openers, func(c *Controller) source {
			feed := sealed.Of(objects).Feed(c.name)
			var replay func()
			if goesFar {
				replay = feed.Replay
			}
			return source{close: feed.Close, replay: replay, start: func(ctx context.Context) error {
				m := &mapper[T]{
					keysOf: keysOf, passes: passes, controller: c, objects: objects,
					retries: workqueue.NewTypedRateLimitingQueue(defaultBackoff[string]()), turn: make(chan struct{}, 1),
				}
				context.AfterFunc(ctx, m.retries.ShutDown)
				c.running.Go(func() { m.retry(ctx) })
				return feed.Listen(ctx, true, func(change private.Change[T]) { m.inTurn(ctx, func() { m.take(ctx, change) }) })
			}}
		})
		return err
	}
}

const (
	// These keep states that always fail from piling up.
	retryOutdatedFor = time.Hour
	mostStates       = 16
	// A workspace in which a call takes callTimeout gets none for hangPause.
	callTimeout = 5 * time.Second
	hangPause   = time.Minute
)

// mapper turns the objects of one informer into keys.
type mapper[T watchlist.Object] struct {
	keysOf     func(context.Context, T) ([]string, error)
	passes     func(private.Change[T]) bool
	controller *Controller
	objects    *informer.Informer[T]
	retries    workqueue.TypedRateLimitingInterface[string] // has the keys of failed

	// turn is full while keysOf runs, and guards failed. Waiting for a mutex would stop the
	// clock of a test under synctest.
	turn chan struct{}
	// failed has the states of each object that must be tried again, oldest first.
	failed shrink.Map[string, []state[T]]
	// paused has until when each workspace gets no call.
	paused shrink.Map[string, time.Time]
}

// state is an object at one time.
type state[T watchlist.Object] struct {
	key string
	obj T
	// reason is the change that created or ended this state. finish is [private.Change.Finish].
	reason
	finish func()
	// wasMapped is true if this state's keys were found while it was the latest. Those keys must be reconciled when it changes.
	// wasPartlyMapped is the same for keys that were returned together with an error.
	wasMapped, wasPartlyMapped bool
	// isOutdated says that the object has changed since, or is deleted.
	isOutdated bool
	// failingSince is what retryOutdatedFor counts from: an outdated state's first failure, or its
	// last with [informer.ErrNotSynced].
	failingSince time.Time
}

func (m *mapper[T]) take(ctx context.Context, change private.Change[T]) {
	s := state[T]{key: change.Key, obj: change.Object, reason: reason{change.Replay, change.Stamp, change.Cause}, finish: change.Finish}
	switch {
	case change.Kind.IsRelease():
		m.takeFailedLatest(s.key)
	case !m.passes(change):
		s.done()
	case change.Kind == dispatch.Delete:
		m.outdate(ctx, s)
	case change.Kind == dispatch.Add:
		m.handle(ctx, s)
	case !change.Replay:
		m.outdate(ctx, state[T]{key: s.key, obj: change.Old, reason: reason{stamp: s.stamp}})
		m.handle(ctx, s)
	case m.failedLatest(s.key) == nil:
		s.wasMapped = true
		m.handle(ctx, s)
	}
}

// done is for a state that has no more keys to wait for.
func (s *state[T]) done() {
	if s.finish != nil {
		s.finish()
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
func (m *mapper[T]) failedLatest(key string) *state[T] {
	if states := m.failed.M[key]; len(states) > 0 && !states[len(states)-1].isOutdated {
		return &states[len(states)-1]
	}
	return nil
}

// takeFailedLatest is failedLatest, and also ends that state's retries.
func (m *mapper[T]) takeFailedLatest(key string) *state[T] {
	latest := m.failedLatest(key)
	if latest != nil {
		m.failed.Put(key, m.failed.M[key][:len(m.failed.M[key])-1])
	}
	return latest
}

// outdate handles the state that an object had before a change, or at its delete.
func (m *mapper[T]) outdate(ctx context.Context, s state[T]) {
	s.wasMapped, s.isOutdated = true, true
	if latest := m.takeFailedLatest(s.key); latest != nil {
		s.wasMapped, s.wasPartlyMapped = latest.wasMapped, latest.wasPartlyMapped
	}
	m.handle(ctx, s)
}

func (m *mapper[T]) handle(ctx context.Context, s state[T]) {
	if m.try(ctx, &s) {
		return
	}
	key := s.key
	states, waits := m.failed.M[key]
	if !waits {
		m.retries.AddRateLimited(key)
	}
	switch n := len(states); {
	case n > 1 && !states[n-1].wasMapped && !states[n-1].wasPartlyMapped:
		states[n-1].done()
		states = states[:n-1]
	case n == mostStates:
		klog.FromContext(ctx).Error(nil, "Cannot find the keys of many states of an object; giving one up", "object", key)
		// The first state is dropped only if all later ones were mapped too.
		at := 1 + slices.IndexFunc(states[1:], func(s state[T]) bool { return !s.wasMapped })
		states[at].done()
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

var errPaused = fmt.Errorf("%w: the function has just taken too long in this workspace", informer.ErrNotSynced)

func (m *mapper[T]) call(ctx context.Context, s *state[T]) ([]string, error) {
	cluster := keys.Cluster(s.key)
	if time.Now().Before(m.paused.M[cluster]) {
		return nil, errPaused
	}
	m.paused.Delete(cluster)
	limited, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// This logs even if the function ignores its context and never returns.
	defer context.AfterFunc(limited, func() {
		if ctx.Err() == nil {
			klog.FromContext(ctx).Error(limited.Err(), "Finding the keys of an object takes too long, and holds up all other objects", "object", s.key)
		}
	})()
	found, err := m.keysOf(limited, s.obj)
	if limited.Err() != nil && err != nil {
		m.paused.Put(cluster, time.Now().Add(hangPause))
	}
	return found, err
}

// try queues the keys of one state, and reports false if that must be repeated.
func (m *mapper[T]) try(ctx context.Context, s *state[T]) (done bool) {
	found, err := m.call(ctx, s)
	if ctx.Err() != nil {
		return true
	}
	s.wasPartlyMapped = s.wasPartlyMapped || err != nil && len(found) > 0 && !s.isOutdated
	done = err == nil || m.givesUp(ctx, s, err)
	var finish func()
	if done && s.finish != nil {
		finish = afterCalls(len(found)+1, s.finish)
		defer finish()
	}
	for _, key := range found {
		m.controller.add(key, s.reason, finish)
	}
	return done
}

// afterCalls returns a function that runs do once it has been called that many times.
func afterCalls(calls int, do func()) func() {
	var made atomic.Int64
	return func() {
		if made.Add(1) == int64(calls) {
			do()
		}
	}
}

// givesUp logs a failure, and reports whether the state is not to be tried again.
func (m *mapper[T]) givesUp(ctx context.Context, s *state[T], err error) bool {
	if s.failingSince.IsZero() || errors.Is(err, informer.ErrNotSynced) {
		s.failingSince = time.Now()
	}
	log := klog.FromContext(ctx).WithValues("object", s.key)
	switch result := failureOf(err, keys.Cluster(s.key), s.key, m.controller.factory, getterOf(m.objects)); {
	case result == dropped:
		log.V(2).Info("An object has no more keys", "cause", err)
	case s.isOutdated && time.Since(s.failingSince) > retryOutdatedFor:
		log.Error(err, "Cannot find the keys of a former state of an object; giving up")
	case result == postponed:
		log.V(2).Info("Postponed finding the keys of an object", "cause", err)
		return false
	default:
		log.Error(err, "Cannot find the keys of an object; will retry")
		return false
	}
	return true
}
