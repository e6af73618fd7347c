package dispatch

// MergeAbove is how many notes may wait for a listener before new ones merge.
const MergeAbove = 10_000

// Kind is what happened to a key.
type Kind uint8

// The kinds of note.
const (
	Add Kind = iota
	Update
	Delete
	// Release is an object that is no longer cached, and may well exist.
	Release
	// Unbind is a Release whose workspace is gone.
	Unbind
)

// IsRemoval reports whether the key has left the cache.
func (k Kind) IsRemoval() bool { return k >= Delete }

// IsRelease reports whether the key has left the cache, and its object may exist.
func (k Kind) IsRelease() bool { return k >= Release }

// Note is one event for a listener.
type Note[T any] struct {
	Key string
	// Old is set in an Update. In a removal it may be the state before Object.
	Old, Object T
	Kind        Kind
	// Initial marks an Add that is part of the listener's first list. A sender may
	// set it on others.
	Initial bool
	// Inferred marks a Delete whose Object may not be the final state.
	Inferred bool
	// Earlier marks the Delete of something that only an earlier process has seen.
	Earlier bool
	// Cause is for the sender's own use.
	Cause string
	// serial tells two deletes of one key apart.
	serial uint64
}

type node[T any] struct {
	Note[T]
	// task, if set, runs in place of a note.
	task       func()
	prev, next *node[T]
}

// queue is a list of waiting notes. Once it is long, it grows by at most two notes for each key: a delete of an object that the
// listener has seen, and the add that follows.
type queue[T any] struct {
	head, tail *node[T]
	length     int
	// last has the last waiting note of each key that had one recently. It exists only
	// while merging, which a first list of nothing but adds never needs.
	last        map[string]*node[T]
	keepDeletes bool
}

func (q *queue[T]) push(note Note[T]) {
	if q.length >= MergeAbove && note.Kind != Add && q.merge(note) {
		return
	}
	n := &node[T]{Note: note}
	q.append(n)
	if q.last != nil {
		q.last[note.Key] = n
	}
}

func (q *queue[T]) merge(note Note[T]) bool {
	if q.last == nil {
		q.last = map[string]*node[T]{}
		// Scan only the newest notes. The first list can have any length, and scanning all of it would block every sender.
		for n, left := q.tail, MergeAbove; n != nil && left > 0; n, left = n.prev, left-1 {
			if n.task == nil && q.last[n.Key] == nil {
				q.last[n.Key] = n
			}
		}
	}
	waiting := q.last[note.Key]
	switch {
	case waiting == nil || waiting.Kind.IsRemoval():
		return false
	case note.Kind == Update:
		waiting.Object = note.Object
	case waiting.Kind == Add && q.keepDeletes:
		return false
	case waiting.Kind == Add:
		q.unlink(waiting)
	default:
		note.Old = waiting.Old
		waiting.Note = note
	}
	return true
}

func (q *queue[T]) append(n *node[T]) {
	n.prev = q.tail
	if q.tail == nil {
		q.head = n
	} else {
		q.tail.next = n
	}
	q.tail = n
	q.length++
}

// pop returns the first node, or nil.
func (q *queue[T]) pop() *node[T] {
	n := q.head
	if n != nil {
		q.unlink(n)
	}
	if q.length < MergeAbove/2 {
		q.last = nil
	}
	return n
}

func (q *queue[T]) unlink(n *node[T]) {
	if n.prev == nil {
		q.head = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		q.tail = n.prev
	} else {
		n.next.prev = n.prev
	}
	q.length--
	if q.last != nil && q.last[n.Key] == n {
		delete(q.last, n.Key)
	}
}
