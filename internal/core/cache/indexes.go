package cache

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Index is one of the user's indexes.
type Index[T watchlist.Object] struct {
	*store.Index[*Entry[T]]
	Name string
	Of   func(T) []string

	fill  func()
	ready atomic.Bool
}

// indexes has them in the order in which they were added.
type indexes[T watchlist.Object] struct {
	mu  sync.RWMutex
	all []*Index[T]
}

func (x *indexes[T]) list() []*Index[T] {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.all
}

// Indexes yields those that can be used.
func (c *Cache[T]) Indexes(yield func(*Index[T]) bool) {
	for _, ix := range c.indexes.list() {
		if ix.ready.Load() && !yield(ix) {
			return
		}
	}
}

// AddIndex adds an index, unless there is one of that name. It returns when the index can be used.
func (c *Cache[T]) AddIndex(name string, of func(T) []string) {
	c.indexes.mu.Lock()
	at := slices.IndexFunc(c.indexes.all, func(ix *Index[T]) bool { return ix.Name == name })
	if at < 0 {
		at = len(c.indexes.all)
		ix := &Index[T]{Name: name, Of: of}
		values := func(e *Entry[T]) []string {
			if e.packed != nil {
				return c.packedValues(e, at)
			}
			return of(e.object)
		}
		ix.Index, ix.fill = c.Store.AddIndex(values), sync.OnceFunc(func() { c.fill(ix, values) })
		c.indexes.all = append(c.indexes.all, ix)
	}
	ix := c.indexes.all[at]
	c.indexes.mu.Unlock()
	ix.fill()
}

// fill runs the user's function under no lock.
func (c *Cache[T]) fill(ix *Index[T], values func(*Entry[T]) []string) {
	for _, cluster := range c.workspaces.names() {
		var entries []*Entry[T]
		// This waits for a write that began before the index was added.
		c.workspaces.with(cluster, func(*workspace[T]) { entries = c.Store.List(store.InCluster(cluster)) })
		for _, e := range entries {
			found := values(e)
			c.workspaces.with(cluster, func(ws *workspace[T]) {
				if c.stored(ws, e.key) == e {
					ix.File(e, found)
				}
			})
		}
	}
	ix.ready.Store(true)
}

// packedValues decodes an object once for all indexes, and never again to take it out
// of them. One that does not decode is in none.
func (c *Cache[T]) packedValues(e *Entry[T], at int) []string {
	for {
		known, values := e.packed.Values.Load(), [][]string(nil)
		if known != nil {
			if values = slices.Clip(*known); at < len(values) {
				return values[at]
			}
		}
		obj, err := c.unpack(e)
		for _, ix := range c.indexes.list()[len(values):] {
			if values = append(values, nil); err == nil {
				values[len(values)-1] = ix.Of(obj)
			}
		}
		e.packed.Values.CompareAndSwap(known, &values)
	}
}
