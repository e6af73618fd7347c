package merge

import (
	"errors"
	"fmt"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/codec/compact"
	"github.com/shardwatch/shardwatch/internal/codec/wire"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/ownership"
	"github.com/shardwatch/shardwatch/internal/saved"
	"github.com/shardwatch/shardwatch/internal/syncstate"
	"github.com/shardwatch/shardwatch/watchlist"
)

// reader carries one shard's objects into a cache, on a goroutine of its own.
type reader[T watchlist.Object] struct {
	cache     *Cache[T]
	progress  *syncstate.Progress
	owned     *ownership.Shard[Value[T]]
	compactor compact.Compactor
	raw       *wire.Raw    // the present event's object, if the stream does not decode
	staged    *snapshot[T] // nil except during a snapshot
	resume    *resume[T]   // nil except during a start from the log
	listed    atomic.Bool  // the first snapshot is in the cache
	saving
}

func (r *reader[T]) run() {
	c, shard := r.cache, r.progress.Shard
	r.progress.Begin()
	defer r.progress.End()
	r.owned = c.owners.Join(r)

	(&follower[T]{consumer: r, progress: r.progress, directory: c.shared.Directory, log: c.shared.Log()}).run(c.ctx)
	r.closeLog(c.ctx.Err() != nil || shard.Elsewhere())
	if c.ctx.Err() == nil {
		r.commit(new(snapshot[T]), "")
		if r.resume != nil && !shard.Elsewhere() {
			c.showVanishedOnceAbsent(r.resume.takeGone(r.resume.Records))
		}
	}
	for _, cluster := range r.owned.Clusters() {
		c.shared.Directory.Vacate(cluster, shard)
	}
}

func (r *reader[T]) open(link *shardset.Link) (stream Stream[T], _ schema.GroupVersionResource, err error) {
	c := r.cache
	if r.staged = nil; r.resume != nil {
		c.showVanishedOnceAbsent(r.resume.takeGone(r.resume.Records))
	}
	switch r.closeLog(false); {
	case link.Refused != nil:
		err = link.Refused
	case c.config.Pack || c.shelf != nil:
		stream, err = r.openRaw(link)
	default:
		stream, err = c.config.Open(link)
	}
	return stream, c.config.Resource, err
}

func (r *reader[T]) openRaw(link *shardset.Link) (Stream[T], error) {
	c := r.cache
	raw, err := c.config.OpenRaw(link)
	stream := rawStream[T]{RawStream: raw, raw: &r.raw}
	if err != nil || c.shelf == nil {
		return stream, err
	}
	var contents saved.Contents
	r.link, r.unlike = link, sets.New[string]()
	if r.log, contents = c.shelf.Open(link.URL, &c.packer, c.awaitsHandlers); r.listed.Load() || contents.Checkpoint.IsZero() && len(contents.Records) == 0 {
		return stream, nil
	}
	stream.from = contents.Checkpoint
	r.resume = newResume(r, stream, contents)
	return r.resume, nil
}

func (r *reader[T]) setFollowing(bool) {}

func (r *reader[T]) stateChanged(state watchlist.State, err error, graceOver bool) {
	if onError := r.cache.hooks.OnError; onError != nil && err != nil && state != watchlist.Unserved {
		onError(r.progress.Shard.Name, err)
	}
	if state != watchlist.Unserved {
		return
	}
	if r.resume != nil && r.progress.MayDrop("", graceOver || r.cache.shared.Directory.HasGrace()) {
		r.at = r.resume.Position
		gone := r.resume.takeGone(r.resume.Records)
		r.cache.showVanished(gone, r.progress.Shard, "")
		r.forgetSaved(gone...)
	}
	before := r.owned.Len()
	for _, cluster := range r.owned.Clusters() {
		if r.progress.MayDrop(cluster, graceOver) {
			r.replace(cluster, nil, "")
			r.forgetSaved()
		}
	}
	if r.owned.Len() < before || graceOver && before == 0 {
		r.progress.Dropped(r.owned.Len())
	}
}

func (r *reader[T]) wants(event *watchlist.Event[T]) bool {
	keeps := r.cache.config.Keeps
	return event.Type != watchlist.Bookmark && (keeps == nil || keeps(event.Key))
}

func (r *reader[T]) handle(event watchlist.Event[T]) {
	switch event.Type {
	case watchlist.SnapshotBegin:
		if r.staged = newSnapshot[T](); r.log != nil {
			r.staged.save = &stagedSave{saved.Batch{Whole: !r.whole}, sets.New[string]()}
		}
	case watchlist.SnapshotAbort:
		r.staged = nil
	case watchlist.SnapshotEnd:
		var gone []*saved.Record
		if r.resume != nil {
			gone = r.resume.replacedBy(r.staged, event.Version)
		}
		save := r.staged.save
		if save != nil {
			save.keepUntilHeard(gone, r.staged.has)
		}
		r.saveSnapshot(save, &event, r.endSnapshot(event.Version, gone))
	default:
		r.handleObject(&arrival[T]{Event: event, raw: r.raw})
	}
	if r.cache.config.Compact {
		objects := r.owned.Len()
		if r.staged != nil {
			objects = max(objects, r.staged.objects)
		}
		r.compactor.Fit(objects)
	}
}

func (r *reader[T]) handleObject(a *arrival[T]) {
	wanted := r.wants(&a.Event)
	switch {
	case wanted && r.staged != nil:
		r.saveStaged(a, r.stage(a))
	case wanted:
		skipped := r.apply(a)
		r.progress.Advanced(a.Version, r.owned.Len(), a.Key, skipped)
	default:
		r.passOver(a)
	}
	if r.staged == nil {
		r.saveEvent(a, wanted)
	}
}

// arrivalOf is a saved object as an event of a snapshot.
func (r *reader[T]) arrivalOf(record *saved.Record) arrival[T] {
	a := arrival[T]{packed: record.Object}
	a.Type, a.Key, a.UID, a.Version, a.Checksum = watchlist.Added, record.Key, record.UID, record.Version, record.Checksum
	if record.Object == nil {
		a.Type, a.Err = watchlist.Skipped, r.cache.decodeError(r.progress.Shard.Name, a.Key, fmt.Errorf("%w when it was saved", watchlist.ErrTooLarge))
	}
	return a
}

// passOver handles a bookmark, or an object that is not cached. One that is past a
// limit is named all the same, as the stream has to read it.
func (r *reader[T]) passOver(a *arrival[T]) {
	var tooLarge error
	if a.Type == watchlist.Skipped && errors.Is(a.Err, watchlist.ErrTooLarge) {
		tooLarge = a.Err
	}
	switch {
	case r.staged == nil:
		r.progress.PassedOver(a.Version, a.Key, tooLarge)
	case tooLarge != nil:
		r.staged.skipped[a.Key] = tooLarge
	}
}

// apply handles a change that follows the snapshot, and returns why its object
// was skipped, if it was.
func (r *reader[T]) apply(a *arrival[T]) (skipped error) {
	if a.Type == watchlist.Deleted {
		var last *Value[T]
		if old := r.owned.Get(a.Key); old != nil && old.UID == a.UID {
			if v, err := r.prepare(a); err == nil {
				last = &v
			}
		}
		r.cache.change(keys.Cluster(a.Key), func() { r.owned.Remove(a.Key, last, a.Version) })
		return nil
	}
	if r.ignores(a) {
		return nil
	}
	entry, skipped := r.entry(a)
	r.cache.change(keys.Cluster(a.Key), func() {
		if entry != nil {
			r.owned.PutAll([]*ownership.Entry[Value[T]]{entry}, a.Version)
		} else {
			r.owned.Remove(a.Key, nil, a.Version)
		}
	})
	return skipped
}
