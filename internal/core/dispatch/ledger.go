package dispatch

import (
	"cmp"
	"maps"
	"slices"

	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
)

// Ledger has the deletes that one consumer has yet to finish with, whether or not it listens yet.
// The saved cache keeps those, so that the next process hears of them again.
type Ledger[T any] struct {
	dispatcher *Dispatcher[T]
	open       shrink.Map[string, Note[T]] // guarded by the dispatcher's lock
}

// ledgers is the part of a dispatcher that this file keeps.
type ledgers[T any] struct {
	active  []*Ledger[T]
	deletes uint64
	// A new ledger begins with these: what closed ledgers have left unfinished, and the deletes
	// from before this process that came while there was no ledger.
	unfinished, unheard shrink.Map[string, Note[T]]
}

func (all *ledgers[T]) enter(note *Note[T]) {
	all.deletes++
	note.serial = all.deletes
	for _, l := range all.active {
		l.open.Put(note.Key, *note)
	}
	if note.Earlier && len(all.active) == 0 {
		all.unheard.Put(note.Key, *note)
	}
}

// NewLedger returns one that gets every delete from now on, until it is closed.
func (d *Dispatcher[T]) NewLedger() *Ledger[T] {
	d.mu.Lock()
	defer d.mu.Unlock()
	l := &Ledger[T]{dispatcher: d}
	for _, inherited := range []map[string]Note[T]{d.unheard.M, d.unfinished.M} {
		for key, note := range inherited {
			l.open.Put(key, note)
		}
	}
	d.active = append(d.active, l)
	return l
}

// Owes reports whether a consumer has yet to finish with the delete of a key.
func (d *Dispatcher[T]) Owes(key string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, owes := d.unfinished.M[key]
	return owes || slices.ContainsFunc(d.active, func(l *Ledger[T]) bool { return l.open.M[key].serial != 0 })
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
	for _, deletes := range []*shrink.Map[string, Note[T]]{&l.open, &d.unfinished, &d.unheard} {
		if deletes.M[note.Key].serial <= note.serial {
			deletes.Delete(note.Key)
		}
	}
}

// Close leaves what is not finished to the next ledger, or the next process.
func (l *Ledger[T]) Close() {
	d := l.dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	d.active = slices.DeleteFunc(d.active, func(other *Ledger[T]) bool { return other == l })
	for key, note := range l.open.M {
		d.unfinished.Put(key, note)
	}
}
