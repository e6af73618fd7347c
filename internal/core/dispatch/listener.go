package dispatch

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
)

// Listener is one handler and the notes that wait for it.
type Listener[T any] struct {
	dispatcher   *Dispatcher[T]
	ctx          context.Context
	scope        store.Scope
	handle       func(Note[T])
	synced, done chan struct{}

	mu      sync.Mutex
	queue   queue[T]
	unhook  func() bool
	timer   *time.Timer
	initial bool // adds still belong to the first list
	active  bool // a goroutine is draining the queue
	removed bool
	// toReplay has the clusters whose replay has not begun, and replays counts those
	// whose replay has not ended. ending says that EndInitial waits for them.
	toReplay sets.Set[string]
	replays  int
	ending   bool
}

// Synced is closed once the handler has returned from its whole first list.
func (l *Listener[T]) Synced() <-chan struct{} { return l.synced }

// Done is closed once the listener is removed and its last call has returned.
func (l *Listener[T]) Done() <-chan struct{} { return l.done }

// push queues a note, and reports whether the listener now needs starting.
func (l *Listener[T]) push(note Note[T]) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.removed || len(l.toReplay) > 0 && l.toReplay.Has(keys.Cluster(note.Key)) {
		return false
	}
	note.Initial = (l.initial || note.Initial) && note.Kind == Add
	l.queue.push(note)
	return !l.active && l.queue.length == 1
}

// Replay sends a cluster's adds, and then lets its other notes through.
func (l *Listener[T]) Replay(cluster string, adds []Note[T]) {
	l.mu.Lock()
	l.toReplay.Delete(cluster)
	l.mu.Unlock()
	l.Send(adds)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.replays--
	if l.replays == 0 {
		l.toReplay = nil
	}
	l.endInitial()
}

// EndInitial says that the first list is all queued, apart from the replay. Only the
// first call counts.
func (l *Listener[T]) EndInitial() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ending = true
	l.endInitial()
}

func (l *Listener[T]) endInitial() {
	if l.initial && l.ending && l.replays == 0 {
		l.initial = false
		l.schedule(func() { close(l.synced) })
	}
}

// Every calls round repeatedly, with a pause of period. Each round waits for its turn in the queue, so rounds never pile up. It
// then runs on its own goroutine, so a round that blocks delays no note.
func (l *Listener[T]) Every(period time.Duration, round func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.removed {
		return
	}
	run := func() {
		round()
		l.Every(period, round)
	}
	l.timer = time.AfterFunc(period, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.schedule(func() { l.dispatcher.running.Go(run) })
	})
}

// Send gives notes to this listener alone. It takes the lock for each, so that others pass in between.
func (l *Listener[T]) Send(notes []Note[T]) {
	for _, note := range notes {
		l.push(note)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.start()
}

// schedule, start and endInitial need l.mu.
func (l *Listener[T]) schedule(task func()) {
	if !l.removed {
		l.queue.append(&node[T]{task: task})
		l.start()
	}
}

func (l *Listener[T]) start() {
	if !l.active && l.queue.length > 0 {
		l.active = true
		l.dispatcher.running.Go(l.drain)
	}
}

func (l *Listener[T]) drain() {
	for n := l.next(); n != nil; n = l.next() {
		switch {
		case l.ctx.Err() != nil:
			// The context's own removal runs later, on another goroutine.
			l.Remove()
		case n.task != nil:
			n.task()
		default:
			l.handle(n.Note)
		}
	}
}

func (l *Listener[T]) next() *node[T] {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := l.queue.pop()
	if n == nil {
		l.active = false
		if l.removed {
			close(l.done)
		}
	}
	return n
}

// Remove drops what waits and ends the listener. It does not wait for a call in
// progress, so the handler itself may call it.
func (l *Listener[T]) Remove() {
	l.mu.Lock()
	if !l.removed {
		l.removed, l.queue = true, queue[T]{}
		l.unhook()
		if l.timer != nil {
			l.timer.Stop()
		}
		if !l.active {
			close(l.done)
		}
	}
	l.mu.Unlock()
	l.dispatcher.forget(l)
}
