package dispatch

import (
	"context"
	"sync"
	"time"

	"github.com/shardwatch/shardwatch/internal/store"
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
}

// Synced is closed once the handler has returned from its whole first list.
func (l *Listener[T]) Synced() <-chan struct{} { return l.synced }

// Done is closed once the listener is removed and its last call has returned.
func (l *Listener[T]) Done() <-chan struct{} { return l.done }

// push queues a note, and reports whether the listener now needs starting.
func (l *Listener[T]) push(note Note[T]) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.removed {
		return false
	}
	note.Initial = l.initial && note.Kind == Add
	l.queue.push(note)
	return !l.active && l.queue.length == 1
}

// EndInitial says that the first list is all queued. Only the first call counts.
func (l *Listener[T]) EndInitial() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.initial {
		l.initial = false
		l.schedule(func() { close(l.synced) })
	}
}

// Resync sends an Update for each item, again and again. The period runs from
// one round's start to its next being queued, so rounds never pile up. lock is
// the caller's lock around Send, and is held while items is called.
func (l *Listener[T]) Resync(period time.Duration, lock sync.Locker, items func() []store.Item[T]) {
	round := func() {
		lock.Lock()
		for _, item := range items() {
			l.push(Note[T]{Kind: Update, Key: item.Key, Old: item.Object, Object: item.Object})
		}
		lock.Unlock()
		l.Resync(period, lock, items)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.removed {
		l.timer = time.AfterFunc(period, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.schedule(round)
		})
	}
}

// schedule and start need l.mu.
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
		if l.active = false; l.removed {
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
