// Package dispatch delivers events to listeners: one call at a time and in
// order for each, with none waiting for another.
//
// Listeners are filed by cluster, so an event costs nothing for those of other
// clusters, and one with nothing to do has no goroutine.
package dispatch

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
)

// ErrClosed is what Listen returns after Close.
var ErrClosed = errors.New("it has stopped")

// Dispatcher has the listeners of one source of events. Its caller keeps Send
// from overlapping the replay of the note's cluster, which makes a replay exact.
type Dispatcher[T any] struct {
	// KeepDeletes stops an add and its delete from cancelling each other in a long
	// queue. It must be set before the first listener is added.
	KeepDeletes bool

	running *sync.WaitGroup

	mu        sync.Mutex
	listeners shrink.Map[store.Scope, []*Listener[T]]
	woken     []*Listener[T] // given notes since the last Flush
	closed    bool
	bookkeeping[T]
}

// New returns a dispatcher whose goroutines count in running. None starts after
// Close has returned.
func New[T any](running *sync.WaitGroup) *Dispatcher[T] {
	return &Dispatcher[T]{running: running}
}

// Listen adds a listener for a cluster or for everything. It receives the adds of replay, and then each note sent, until ctx
// ends.
func (d *Dispatcher[T]) Listen(ctx context.Context, scope store.Scope, replay []Note[T], handle func(Note[T])) (*Listener[T], error) {
	const all = "*"
	l, err := d.Join(ctx, scope, []string{all}, handle)
	if err == nil {
		l.Replay(all, replay)
	}
	return l, err
}

// Join is Listen for a replay that comes a cluster at a time. The listener receives nothing from each of the clusters until
// [Listener.Replay] is called for it.
func (d *Dispatcher[T]) Join(ctx context.Context, scope store.Scope, clusters []string, handle func(Note[T])) (*Listener[T], error) {
	l := &Listener[T]{
		dispatcher: d, ctx: ctx, scope: scope, handle: handle, initial: true, queue: queue[T]{keepDeletes: d.KeepDeletes},
		synced: make(chan struct{}), done: make(chan struct{}), toReplay: sets.New(clusters...), replays: len(clusters),
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil, ErrClosed
	}
	d.listeners.Put(scope, append(d.listeners.M[scope], l))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unhook = context.AfterFunc(ctx, l.Remove)
	return l, nil
}

// Send queues a note. An idle listener receives it after Flush, so that a batch starts one goroutine and not one for each note.
func (d *Dispatcher[T]) Send(note Note[T]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if note.Kind == Delete {
		d.enter(&note)
	}
	for _, scope := range [...]store.Scope{{}, store.InCluster(keys.Cluster(note.Key))} {
		for _, l := range d.listeners.M[scope] {
			if l.push(note) {
				d.woken = append(d.woken, l)
			}
		}
	}
}

// Flush starts delivering what was sent.
func (d *Dispatcher[T]) Flush() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, l := range d.woken {
		l.mu.Lock()
		l.start()
		l.mu.Unlock()
	}
	clear(d.woken)
	d.woken = d.woken[:0]
}

// EndInitial ends the first list of the listeners that have exactly this scope.
func (d *Dispatcher[T]) EndInitial(scope store.Scope) {
	d.mu.Lock()
	listeners := slices.Clone(d.listeners.M[scope])
	d.mu.Unlock()
	for _, l := range listeners {
		l.EndInitial()
	}
}

func (d *Dispatcher[T]) all() []*Listener[T] {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Concat(slices.Collect(maps.Values(d.listeners.M))...)
}

// Backlog returns the number of listeners, and of notes that wait for them.
func (d *Dispatcher[T]) Backlog() (listeners, notes int) {
	all := d.all()
	for _, l := range all {
		l.mu.Lock()
		notes += l.queue.length
		l.mu.Unlock()
	}
	return len(all), notes
}

// Starting reports whether a listener is busy with its first list.
func (d *Dispatcher[T]) Starting() bool {
	return slices.ContainsFunc(d.all(), func(l *Listener[T]) bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.active && !wakeup.IsClosed(l.synced)
	})
}

// Close removes every listener and refuses new ones.
func (d *Dispatcher[T]) Close() {
	d.mu.Lock()
	d.closed = true
	d.mu.Unlock()
	for _, l := range d.all() {
		l.Remove()
	}
}

func (d *Dispatcher[T]) forget(l *Listener[T]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	rest := slices.DeleteFunc(d.listeners.M[l.scope], func(other *Listener[T]) bool { return other == l })
	d.listeners.Put(l.scope, rest)
	if len(rest) == 0 {
		d.listeners.Delete(l.scope)
	}
}
