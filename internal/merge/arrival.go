package merge

import (
	"bytes"
	"context"
	"encoding/json"
	"iter"
	"reflect"

	"github.com/shardwatch/shardwatch/internal/codec/pack"
	"github.com/shardwatch/shardwatch/internal/codec/wire"
	"github.com/shardwatch/shardwatch/internal/leaf/weigh"
	"github.com/shardwatch/shardwatch/internal/ownership"
	"github.com/shardwatch/shardwatch/watchlist"
)

// This file makes an event's object ready for the cache.

// arrival is an event. Its object comes decoded, as raw JSON or packed, and each other
// form is made only if it is needed.
type arrival[T watchlist.Object] struct {
	watchlist.Event[T]
	raw     *wire.Raw
	packed  *pack.Object
	decoded bool // Object or Err is set
}

// rawStream lets a follower run a stream of raw objects. Each event's is left in raw.
type rawStream[T watchlist.Object] struct {
	RawStream
	from watchlist.Checkpoint
	raw  **wire.Raw
}

func (s rawStream[T]) Events(ctx context.Context) iter.Seq[watchlist.Event[T]] {
	return func(yield func(watchlist.Event[T]) bool) {
		for e := range s.Resume(ctx, s.from) {
			*s.raw = e.Object
			if !yield(watchlist.Event[T]{Type: e.Type, Key: e.Key, UID: e.UID, Version: e.Version, State: e.State, Err: e.Err, Checksum: e.Checksum, Checkpoint: e.Checkpoint}) {
				return
			}
		}
	}
}

// pack returns nil for an object that is past a limit.
func (r *reader[T]) pack(a *arrival[T]) *pack.Object {
	if a.packed == nil && a.raw != nil {
		a.packed = r.cache.packer.Pack(a.raw)
	}
	return a.packed
}

func (r *reader[T]) decode(a *arrival[T]) (_ T, err error) {
	switch {
	case a.decoded || a.Err != nil:
	case a.raw != nil:
		a.Object, err = r.cache.config.Codec.Decode(a.raw.JSON)
	case a.packed != nil:
		a.Object, err = r.cache.decode(a.packed)
	}
	if a.decoded = true; err != nil {
		a.Err = r.cache.decodeError(r.progress.Shard.Name, a.Key, err)
	}
	return a.Object, a.Err
}

func (r *reader[T]) ignores(a *arrival[T]) bool {
	ignore := r.cache.hooks.Ignore
	if ignore == nil {
		return false
	}
	obj, err := r.decode(a)
	return err == nil && ignore(obj)
}

// prepare returns what the cache is to hold.
func (r *reader[T]) prepare(a *arrival[T]) (v Value[T], err error) {
	c := r.cache
	if c.config.Pack && a.Err == nil {
		return Value[T]{packed: r.pack(a)}, nil
	}
	if v.object, err = r.decode(a); err != nil {
		return v, err
	}
	if c.config.Compact {
		r.compactor.Strings(v.object)
	}
	if v.object, err = c.transform(v.object); err != nil {
		return v, c.decodeError(r.progress.Shard.Name, a.Key, err)
	}
	if c.config.Compact {
		r.compactor.Metadata(v.object)
	}
	return v, nil
}

// entry returns what the shard holds under an event's key once the event is
// applied, or nil for nothing. With an error, that is the last good state.
func (r *reader[T]) entry(a *arrival[T]) (*ownership.Entry[Value[T]], error) {
	old := r.owned.Get(a.Key)
	if old != nil && old.UID != a.UID {
		old = nil
	}
	sameVersion := old != nil && old.Version == a.Version
	if sameVersion && a.Err == nil && old.Checksum == a.Checksum {
		return old, nil
	}
	v, err := r.prepare(a)
	if err != nil {
		if !r.progress.Skips(a.Key, err) {
			r.cache.shared.Log().Error(err, "Skipped an object; its last good state stays")
		}
		return old, err
	}
	// A new schema's defaults change an object without changing its version.
	if sameVersion && r.cache.sameValue(old.Object, v) {
		return old, nil
	}
	r.cache.size.Offer(func() int { return len(a.Key) + v.weigh() })
	return &ownership.Entry[Value[T]]{Key: a.Key, UID: a.UID, Version: a.Version, Object: v, Checksum: a.Checksum}, nil
}

// filing is about what an entry and its places in two maps take, and packing what a packed
// object takes beside its data.
const filing, packing = 200, 120

func (v Value[T]) weigh() int {
	if v.packed != nil {
		return filing + packing + cap(v.packed.Data)
	}
	return filing + weigh.Value(v.object)
}

func (c *Cache[T]) sameValue(a, b Value[T]) bool {
	objA, errA := c.unpack(a)
	objB, errB := c.unpack(b)
	return errA == nil && errB == nil && sameContent(objA, objB)
}

// sameContent also holds for one object that came as protobuf and as JSON, whose
// decoders differ in details such as nil and empty slices.
func sameContent[T watchlist.Object](a, b T) bool {
	if reflect.DeepEqual(a, b) {
		return true
	}
	textA, errA := json.Marshal(a)
	textB, errB := json.Marshal(b)
	return errA == nil && errB == nil && bytes.Equal(textA, textB)
}
