package cache

import (
	"slices"
	"sync"

	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
)

// indexes has the user's index functions, in the order in which they were added.
type indexes[T any] struct {
	mu  sync.RWMutex
	all []index[T]
}

type index[T any] struct {
	name   string
	values func(T) []string
}

// add returns the place of the index with that name.
func (x *indexes[T]) add(name string, values func(T) []string) int {
	x.mu.Lock()
	defer x.mu.Unlock()
	if at := slices.IndexFunc(x.all, func(ix index[T]) bool { return ix.name == name }); at >= 0 {
		return at
	}
	x.all = append(x.all, index[T]{name, values})
	return len(x.all) - 1
}

func (x *indexes[T]) list() []index[T] {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.all
}

// Indexes returns the function of each index that can be used, by name.
func (c *Cache[T]) Indexes() map[string]func(T) []string {
	usable, ready := map[string]func(T) []string{}, c.Store.Indexes()
	for _, ix := range c.indexes.list() {
		if ready[ix.name] != nil {
			usable[ix.name] = ix.values
		}
	}
	return usable
}

// packedValues decodes an object once for all indexes, and never again to take it out
// of them. One that does not decode is in none.
func (c *Cache[T]) packedValues(v *Entry[T], at int) []string {
	for {
		known, values := v.packed.Values.Load(), [][]string(nil)
		if known != nil {
			if values = slices.Clip(*known); at < len(values) {
				return values[at]
			}
		}
		obj, err := c.unpack(v)
		for _, ix := range c.indexes.list()[len(values):] {
			if values = append(values, nil); err == nil {
				values[len(values)-1] = ix.values(obj)
			}
		}
		v.packed.Values.CompareAndSwap(known, &values)
	}
}

// AddIndex adds an index to the store, unless it has one of that name. It returns
// when the index can be used.
func (c *Cache[T]) AddIndex(name string, values func(T) []string) {
	at := c.indexes.add(name, values)
	values = c.indexes.list()[at].values
	added := c.Store.AddIndex(name, func(v *Entry[T]) []string {
		if v.packed != nil {
			return c.packedValues(v, at)
		}
		return values(v.object)
	})
	added.Fill(c.eachItem, func(item store.Item[*Entry[T]], do func()) {
		c.workspaces.with(keys.Cluster(item.Key), func(*workspace[T]) {
			if v, ok := c.Store.Get(keys.Split(item.Key)); ok && v == item.Object {
				do()
			}
		})
	})
}
