package merge

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/shardwatch/shardwatch/internal/codec/pack"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/syncstate"
	"github.com/shardwatch/shardwatch/watchlist"
)

// This file turns what the store holds into objects.

// Value is one state of an object: decoded, or else packed.
type Value[T watchlist.Object] struct {
	object T
	packed *pack.Object
}

// Same reports whether two values are one and the same, as in a resync.
func (v Value[T]) Same(other Value[T]) bool {
	return v.packed == other.packed && watchlist.Object(v.object) == watchlist.Object(other.object)
}

// NewObject returns an empty object.
func (c *Cache[T]) NewObject() T { return c.config.Codec.New() }

// decode returns an object as the server sent it.
func (c *Cache[T]) decode(packed *pack.Object) (obj T, err error) {
	err = packed.Expand(func(text []byte) (err error) {
		obj, err = c.config.Codec.Decode(text)
		return err
	})
	return obj, err
}

// unpack does to a packed object what a reader does to one that is not.
func (c *Cache[T]) unpack(v Value[T]) (obj T, err error) {
	if v.packed == nil {
		return v.object, nil
	}
	if obj, err = c.decode(v.packed); err == nil {
		obj, err = c.transform(obj)
	}
	if err == nil && c.config.Compact {
		obj.SetManagedFields(nil)
	}
	return obj, err
}

func (c *Cache[T]) transform(obj T) (_ T, err error) {
	if c.hooks.Transform != nil {
		if obj, err = c.hooks.Transform(obj); err != nil {
			return obj, fmt.Errorf("transform: %w", err)
		}
	}
	return obj, nil
}

func (c *Cache[T]) decodeError(shard, key string, cause error) error {
	return &watchlist.Error{Shard: shard, Resource: c.config.Resource, Phase: watchlist.PhaseDecode, Err: fmt.Errorf("%s: %w", key, cause)}
}

// read is unpack that has a failure logged and shown in the status.
func (c *Cache[T]) read(key string, v Value[T]) (T, error) {
	obj, err := c.unpack(v)
	if err != nil {
		c.reviews.Add(review{cluster: keys.Cluster(key), unreadable: key})
		return *new(T), syncstate.NotDecoded(fmt.Errorf("%s %q: %w", c.Tracker.Name, key, err))
	}
	return obj, nil
}

// reportUnreadable needs the cluster's lock, under which the object cannot be replaced by
// one that decodes.
func (c *Cache[T]) reportUnreadable(key string) {
	entry, sink := c.owners.Owner(key)
	if entry == nil {
		return
	}
	progress := sink.(*reader[T]).progress
	if _, err := c.unpack(entry.Object); err != nil {
		if err = c.decodeError(progress.Shard.Name, key, err); !progress.Skips(key, err) {
			progress.Skip(key, err)
			c.shared.Log().Error(err, "Skipped a packed object that does not decode")
		}
	}
}

// Get returns one object. Its error is for one that is there and does not decode.
func (c *Cache[T]) Get(cluster, namespace, name string) (obj T, found bool, err error) {
	v, found := c.Store.Get(cluster, namespace, name)
	if v.packed == nil {
		return v.object, found, nil
	}
	obj, err = c.read(keys.Join(cluster, namespace, name), v)
	return obj, true, err
}

// List returns the objects in a scope that decode and match. The selector may be nil.
func (c *Cache[T]) List(scope store.Scope, selector labels.Selector) (list []T) {
	selects := selector != nil && !selector.Empty()
	if c.config.Pack {
		items := c.Store.Items(scope)
		// A transform can change labels.
		if selects && c.hooks.Transform == nil {
			items = slices.DeleteFunc(items, func(item store.Item[Value[T]]) bool { return !selector.Matches(item.Object.packed.Labels) })
		}
		list = c.Objects(items)
	} else {
		list = store.ListAs(&c.Store, scope, func(v Value[T]) T { return v.object })
	}
	if !selects {
		return list
	}
	return slices.DeleteFunc(list, func(obj T) bool { return !selector.Matches(labels.Set(obj.GetLabels())) })
}

// Objects returns those of the items that decode.
func (c *Cache[T]) Objects(items []store.Item[Value[T]]) []T {
	list := make([]T, 0, len(items))
	for _, item := range items {
		if obj, err := c.read(item.Key, item.Object); err == nil {
			list = append(list, obj)
		}
	}
	return list
}
