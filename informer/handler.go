package informer

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	merged "github.com/shardwatch/shardwatch/internal/core/cache"
	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
)

// Handler is a set of typed callbacks, each of which may be nil.
type Handler[T any] struct {
	// OnAdd has initial set for what was there before the handler had synced.
	OnAdd func(obj T, initial bool)
	// OnUpdate has the same object twice in a resync.
	OnUpdate func(old, obj T)
	// OnDelete has the last state known, which may not be the final one.
	OnDelete func(obj T)
	// OnInferredDelete, if set, is called in place of OnDelete for a delete that no shard sent:
	// a snapshot lacked the object, say, or its shard was removed. Only then can obj be
	// older than the final state. client-go calls this DeletedFinalStateUnknown.
	OnInferredDelete func(obj T)
	// OnRelease has an object that the informer can no longer see, and that may well exist. Its
	// workspace has moved to a shard outside the source, or its permission claim is no longer in
	// force, or it is a claimed object of a workspace that has unbound. Forget what you hold of it in
	// memory, and clean up nothing. client-go's handlers hear only of the last kind, as a delete.
	OnRelease func(obj T)
}

func (h Handler[T]) wants(kind dispatch.Kind) bool {
	return [...]bool{
		dispatch.Add: h.OnAdd != nil, dispatch.Update: h.OnUpdate != nil,
		dispatch.Delete:  h.OnDelete != nil || h.OnInferredDelete != nil,
		dispatch.Release: h.OnRelease != nil, dispatch.Unbind: h.OnRelease != nil,
	}[kind]
}

func (h Handler[T]) handle(note dispatch.Note[T]) {
	switch {
	case note.Kind == dispatch.Add && h.OnAdd != nil:
		h.OnAdd(note.Object, note.Initial)
	case note.Kind == dispatch.Update && h.OnUpdate != nil:
		h.OnUpdate(note.Old, note.Object)
	case note.Kind.IsRelease() && h.OnRelease != nil:
		h.OnRelease(note.Object)
	case note.Kind == dispatch.Delete && note.Inferred && h.OnInferredDelete != nil:
		h.OnInferredDelete(note.Object)
	case note.Kind == dispatch.Delete && h.OnDelete != nil:
		h.OnDelete(note.Object)
	}
}

// Registration is a handler that was added. It is client-go's
// ResourceEventHandlerRegistration.
type Registration struct {
	owner  *progress.Tracker
	synced checker
	done   <-chan struct{}
	remove func()
}

func register[T any](owner *progress.Tracker, name string, listener *dispatch.Listener[T]) *Registration {
	return &Registration{owner, checker{"handler of " + name, listener.Synced()}, listener.Done(), listener.Remove}
}

// HasSynced reports whether the informer has synced and the handler has returned
// from every initial add.
func (r *Registration) HasSynced() bool { return wakeup.IsClosed(r.synced.done) }

// HasSyncedChecker is HasSynced as something to wait for.
func (r *Registration) HasSyncedChecker() cache.DoneChecker { return r.synced }

// ShutdownChan is closed once the handler is removed and its last call has returned.
func (r *Registration) ShutdownChan() <-chan struct{} { return r.done }

type checker struct {
	name string
	done <-chan struct{}
}

func (c checker) Name() string          { return c.name }
func (c checker) Done() <-chan struct{} { return c.done }

// AddHandler calls handler for every workspace's objects until ctx ends, starting
// with an add for each one cached. Events still waiting then are dropped.
func (i *Informer[T]) AddHandler(ctx context.Context, handler Handler[T]) (*Registration, error) {
	return i.listen(ctx, store.Scope{}, i.options.resync, i.cache.Decoding(handler.wants, handler.handle))
}

// Enqueue adds the key of each object that is cached, added, updated or deleted
// to a queue, such as client-go's workqueue, until ctx ends. [Lister.GetByKey]
// takes these keys.
//
// If the queue has a method AddReplay(key string), as that of package controller does,
// that is called for objects that have not changed: in initial adds, and in resyncs. Likewise,
// AddDeleted(key string, uid types.UID, resourceVersion string) is called for a delete.
func (i *Informer[T]) Enqueue(ctx context.Context, queue interface{ Add(key string) }) (*Registration, error) {
	if queue == nil {
		return nil, errors.New("the queue is nil")
	}
	replay := queue.Add
	if q, ok := queue.(interface{ AddReplay(key string) }); ok {
		replay = q.AddReplay
	}
	deleted := func(key string, _ types.UID, _ string) { queue.Add(key) }
	if q, ok := queue.(interface {
		AddDeleted(string, types.UID, string)
	}); ok {
		deleted = q.AddDeleted
	}
	return i.listen(ctx, store.Scope{}, i.options.resync, func(note dispatch.Note[*merged.Entry[T]]) {
		switch uid, version := note.Object.State(); {
		case note.Kind.IsRelease():
		case note.Kind == dispatch.Delete:
			deleted(note.Key, uid, version)
		case isReplay(note):
			replay(note.Key)
		default:
			queue.Add(note.Key)
		}
	})
}

func isReplay[T comparable](note dispatch.Note[T]) bool {
	return note.Initial || note.Kind == dispatch.Update && note.Old == note.Object
}

func (i *Informer[T]) listen(ctx context.Context, scope store.Scope, resync time.Duration, handle func(dispatch.Note[*merged.Entry[T]])) (*Registration, error) {
	listener, err := i.cache.Listen(ctx, scope, resync, handle)
	if err != nil {
		return nil, err
	}
	return register(i.tracker(), i.tracker().Name, listener), nil
}
