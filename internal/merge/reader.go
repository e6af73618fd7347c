package merge

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/compact"
	"github.com/shardwatch/shardwatch/internal/endpoints"
	"github.com/shardwatch/shardwatch/internal/keys"
	"github.com/shardwatch/shardwatch/internal/ownership"
	"github.com/shardwatch/shardwatch/internal/syncstate"
	"github.com/shardwatch/shardwatch/watchlist"
)

// reader carries one shard's objects into a cache, on a goroutine of its own.
type reader[T watchlist.Object] struct {
	cache     *Cache[T]
	progress  *syncstate.Progress
	owned     *ownership.Shard[T]
	compactor compact.Compactor
	staged    *snapshot[T] // nil except during a snapshot
	listed    atomic.Bool  // the first snapshot is in the cache
}

func (r *reader[T]) run() {
	c, shard := r.cache, r.progress.Shard
	r.progress.Begin()
	defer r.progress.End()
	r.owned = c.owners.Join(r)

	(&follower[T]{consumer: r, progress: r.progress, directory: c.shared.Directory, log: c.shared.Log()}).run(c.ctx)
	if c.ctx.Err() == nil {
		r.commit(new(snapshot[T]), "")
	}
	for _, cluster := range r.owned.Clusters() {
		c.shared.Directory.Vacate(cluster, shard)
	}
}

func (r *reader[T]) open(link *endpoints.Link) (stream Stream[T], _ schema.GroupVersionResource, err error) {
	r.staged = nil
	if err = link.Refused; err == nil {
		stream, err = r.cache.config.Open(link)
	}
	return stream, r.cache.config.Resource, err
}

func (r *reader[T]) setFollowing(bool) {}

func (r *reader[T]) stateChanged(state watchlist.State, err error, graceOver bool) {
	if onError := r.cache.hooks.OnError; onError != nil && err != nil && state != watchlist.Unserved {
		onError(r.progress.Shard.Name, err)
	}
	if state != watchlist.Unserved {
		return
	}
	before := r.owned.Len()
	for _, cluster := range r.owned.Clusters() {
		if r.progress.MayDrop(cluster, graceOver) {
			r.replace(cluster, nil, "")
		}
	}
	if r.owned.Len() < before || graceOver && before == 0 {
		r.progress.Dropped(r.owned.Len())
	}
}

func (r *reader[T]) handle(event watchlist.Event[T]) {
	switch event.Type {
	case watchlist.SnapshotBegin:
		r.staged = newSnapshot[T]()
	case watchlist.SnapshotAbort:
		r.staged = nil
	case watchlist.SnapshotEnd:
		r.commit(r.staged, event.Version)
		r.listed.Store(true)
		r.progress.Snapshotted(event.Version, r.owned.Len(), r.staged.skipped)
		r.staged = nil
	default:
		keeps := r.cache.config.Keeps
		wanted := event.Type != watchlist.Bookmark && (keeps == nil || keeps(event.Key))
		switch {
		case wanted && r.staged != nil:
			r.stage(event)
		case wanted:
			skipped := r.apply(event)
			r.progress.Advanced(event.Version, r.owned.Len(), event.Key, skipped)
		default:
			r.passOver(event)
		}
	}
	if r.cache.config.Compact {
		objects := r.owned.Len()
		if r.staged != nil {
			objects = max(objects, r.staged.objects)
		}
		r.compactor.Fit(objects)
	}
}

// passOver handles a bookmark, or an object that is not cached. One that is past a
// limit is named all the same, as the stream has to read it.
func (r *reader[T]) passOver(event watchlist.Event[T]) {
	var tooLarge error
	if event.Type == watchlist.Skipped && errors.Is(event.Err, watchlist.ErrTooLarge) {
		tooLarge = event.Err
	}
	switch {
	case r.staged == nil:
		r.progress.PassedOver(event.Version, event.Key, tooLarge)
	case tooLarge != nil:
		r.staged.skipped[event.Key] = tooLarge
	}
}

// entry returns what the shard holds under an event's key once the event is
// applied, or nil for nothing. With an error, that is the last good state.
func (r *reader[T]) entry(event watchlist.Event[T]) (*ownership.Entry[T], error) {
	old := r.owned.Get(event.Key)
	if old != nil && old.UID != event.UID {
		old = nil
	}
	sameVersion := old != nil && old.Version == event.Version
	if sameVersion && event.Err == nil && old.Checksum == event.Checksum {
		return old, nil
	}
	obj, err := r.prepare(event)
	if err != nil {
		if !r.progress.Skips(event.Key, err) {
			r.cache.shared.Log().Error(err, "Skipped an object; its last good state stays")
		}
		return old, err
	}
	// A new schema's defaults change an object without changing its version.
	if sameVersion && sameContent(old.Object, obj) {
		return old, nil
	}
	return &ownership.Entry[T]{Key: event.Key, UID: event.UID, Version: event.Version, Object: obj, Checksum: event.Checksum}, nil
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

// prepare makes an event's object ready for the cache.
func (r *reader[T]) prepare(event watchlist.Event[T]) (obj T, err error) {
	if obj = event.Object; event.Err != nil {
		return obj, event.Err
	}
	c := r.cache
	if c.config.Compact {
		r.compactor.Strings(obj)
	}
	if c.hooks.Transform != nil {
		if obj, err = c.hooks.Transform(obj); err != nil {
			return obj, &watchlist.Error{
				Shard: r.progress.Shard.Name, Resource: c.config.Resource, Phase: watchlist.PhaseDecode,
				Err: fmt.Errorf("%s: transform: %w", event.Key, err),
			}
		}
	}
	if c.config.Compact {
		r.compactor.Metadata(obj)
	}
	return obj, nil
}

func (r *reader[T]) ignores(event watchlist.Event[T]) bool {
	ignore := r.cache.hooks.Ignore
	return ignore != nil && event.Err == nil && ignore(event.Object)
}

// apply handles a change that follows the snapshot, and returns why its object
// was skipped, if it was.
func (r *reader[T]) apply(event watchlist.Event[T]) (skipped error) {
	if event.Type == watchlist.Deleted {
		var last *T
		if old := r.owned.Get(event.Key); old != nil && old.UID == event.UID {
			if obj, err := r.prepare(event); err == nil {
				last = &obj
			}
		}
		r.cache.change(keys.Cluster(event.Key), func() { r.owned.Remove(event.Key, last, event.Version) })
		return nil
	}
	if r.ignores(event) {
		return nil
	}
	entry, skipped := r.entry(event)
	r.cache.change(keys.Cluster(event.Key), func() {
		if entry != nil {
			r.owned.PutAll([]*ownership.Entry[T]{entry}, event.Version)
		} else {
			r.owned.Remove(event.Key, nil, event.Version)
		}
	})
	return skipped
}
