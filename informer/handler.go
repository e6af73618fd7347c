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
	// OnAdd is called for an object that is new to the handler. initial is true for the adds from before the handler has
	// synced.
	OnAdd func(obj T, initial bool)
	// OnUpdate is called for an object that has changed. In a resync, old and obj are the same object.
	OnUpdate func(old, obj T)
	// OnDelete receives the last known state of a deleted object, which may not be its final state.
	OnDelete func(obj T)
	// OnInferredDelete, if set, is called instead of OnDelete for a delete that no shard sent. For example, a snapshot lacked
	// the object, or its shard was removed. Only in such a delete can obj be older than the final state. client-go calls this
	// DeletedFinalStateUnknown.
	OnInferredDelete func(obj T)
	// OnRelease receives an object that the informer can no longer see, but that may still exist. Forget what you keep in
	// memory about it, and clean up nothing. There are three causes:
	//
	//   - Its workspace has moved to a shard outside the source.
	//   - The permission claim on its resource is no longer in effect.
	//   - It is a claimed object, and its workspace has unbound.
	//
	// A client-go handler receives an event only for the last cause, and that event is a delete.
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

// Registration represents a handler that was added. It implements client-go's ResourceEventHandlerRegistration.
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

// HasSyncedChecker returns a checker whose Done channel is closed when HasSynced becomes true.
func (r *Registration) HasSyncedChecker() cache.DoneChecker { return r.synced }

// ShutdownChan returns a channel that is closed once the handler is removed and its last call has returned.
func (r *Registration) ShutdownChan() <-chan struct{} { return r.done }

type checker struct {
	name string
	done <-chan struct{}
}

func (c checker) Name() string          { return c.name }
func (c checker) Done() <-chan struct{} { return c.done }

// AddHandler calls handler for the objects of all workspaces, until ctx ends. The handler first receives an add for each cached
// object. Events that are still queued when ctx ends are dropped.
func (i *Informer[T]) AddHandler(ctx context.Context, handler Handler[T]) (*Registration, error) {
	return i.listen(ctx, store.Scope{}, i.options.resync, i.cache.Decoding(handler.wants, handler.handle))
}

// Enqueue adds the key of each object that is cached, added, updated or deleted to a queue, such as client-go's workqueue,
// until ctx ends. [Lister.GetByKey] takes these keys.
//
// If the queue has these methods, as the queue of package controller does, Enqueue calls them instead of Add:
//
//   - AddReplay(key string), for objects that have not changed: in initial adds, and in resyncs.
//   - AddDeleted(key string, uid types.UID, resourceVersion string), for a delete.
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
