package dispatch

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
)

// Ledger has the deletes that one consumer has not finished, whether or not it listens yet. The saved cache keeps those, so
// that the next process receives them again.
type Ledger[T any] struct {
	dispatcher *Dispatcher[T]
	consumer   string
	// The dispatcher's lock guards these.
	open     shrink.Map[string, Note[T]]
	closedAt time.Time
}

// lingerFor is how long a closed ledger still gets deletes. It covers the rest of a shutdown.
const lingerFor = time.Minute

// bookkeeping is the part of a dispatcher that this file keeps.
type bookkeeping[T any] struct {
	ledgers []*Ledger[T]
	deletes uint64
	// unheard has the deletes of an earlier process's objects that were sent before any ledger existed. Each new ledger starts
	// with them.
	unheard shrink.Map[string, Note[T]]
}

func (all *bookkeeping[T]) enter(note *Note[T]) {
	if len(all.ledgers) == 0 && !note.Earlier {
		return
	}
	all.deletes++
	note.serial = all.deletes
	for _, l := range all.ledgers {
		if l.closedAt.IsZero() || time.Since(l.closedAt) < lingerFor {
			l.open.Put(note.Key, *note)
		}
	}
	if len(all.ledgers) == 0 {
		all.unheard.Put(note.Key, *note)
	}
}

// Ledger returns a ledger that records every later delete. If a consumer with that name has closed its ledger, that ledger is
// reopened.
func (d *Dispatcher[T]) Ledger(consumer string) *Ledger[T] {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, l := range d.ledgers {
		if l.consumer == consumer && !l.closedAt.IsZero() {
			l.closedAt = time.Time{}
			return l
		}
	}
	l := &Ledger[T]{dispatcher: d, consumer: consumer, open: shrink.Map[string, Note[T]]{M: maps.Clone(d.unheard.M)}}
	isSpent := func(l *Ledger[T]) bool {
		return len(l.open.M) == 0 && !l.closedAt.IsZero() && time.Since(l.closedAt) >= lingerFor
	}
	d.ledgers = append(slices.DeleteFunc(d.ledgers, isSpent), l)
	return l
}

// Owes reports whether a consumer has yet to finish with the delete of a key.
func (d *Dispatcher[T]) Owes(key string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.ContainsFunc(d.ledgers, func(l *Ledger[T]) bool { return l.open.M[key].serial != 0 })
}

// Open returns the deletes that are not finished.
func (l *Ledger[T]) Open() []Note[T] {
	l.dispatcher.mu.Lock()
	defer l.dispatcher.mu.Unlock()
	return slices.SortedFunc(maps.Values(l.open.M), func(a, b Note[T]) int { return cmp.Compare(a.serial, b.serial) })
}

// Finish takes a delete out, unless its key has been deleted again.
func (l *Ledger[T]) Finish(note Note[T]) {
	d := l.dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, deletes := range []*shrink.Map[string, Note[T]]{&l.open, &d.unheard} {
		if deletes.M[note.Key].serial <= note.serial {
			deletes.Delete(note.Key)
		}
	}
}

// Close leaves what is not finished to the consumer's next ledger, or the next process.
func (l *Ledger[T]) Close() {
	l.dispatcher.mu.Lock()
	defer l.dispatcher.mu.Unlock()
	l.closedAt = time.Now()
}
