package merge

import (
	"context"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/saved"
	"github.com/shardwatch/shardwatch/watchlist"
)

// This file tells a shard's log what its stream has sent. It does so after the cache has
// changed, so that a flush can see which removals are held.

// saving is the part of a reader that writes its log.
type saving struct {
	log  saved.Log // nil without a saved cache
	link *shardset.Link
	at   saved.Position
	// whole says that the log holds what the cache has from the shard, but for the keys in
	// unlike. Their objects are saved as they came, and the cache skips or ignores them.
	whole  bool
	unlike sets.Set[string]
}

func (r *reader[T]) closeLog(keep bool) {
	if r.log != nil {
		r.log.Close(keep)
	}
	r.saving = saving{}
}

// origin must not be asked for before a request has worked, as it can wait for an identity.
func (r *reader[T]) origin(ctx context.Context, link *shardset.Link) string {
	identity, _ := link.Identity(ctx, r.cache.config.Resource.GroupResource()) // Without it, it matches nothing that was saved with it.
	return link.User() + "/" + identity
}

func (r *reader[T]) record(a *arrival[T]) *saved.Record {
	return &saved.Record{Key: a.Key, UID: a.UID, Version: a.Version, Checksum: a.Checksum, Object: r.pack(a)}
}

// advance moves a position past an event. Several deletes can have one version.
func advance[T watchlist.Object](at *saved.Position, event *watchlist.Event[T]) {
	if at.Checkpoint = event.Checkpoint; event.Type != watchlist.Deleted {
		at.Version = event.Version
	}
}

// saveEvent is for one that follows the snapshot. wanted says that it has an object
// that the informer keeps.
func (r *reader[T]) saveEvent(a *arrival[T], wanted bool) {
	if r.log == nil || !r.whole {
		return
	}
	advance(&r.at, &a.Event)
	batch := saved.Batch{Position: r.at}
	switch r.unlike.Delete(a.Key); {
	case !wanted:
	case a.Type == watchlist.Deleted:
		batch.Removes = []string{a.Key}
	default:
		if batch.Puts = []*saved.Record{r.record(a)}; !r.holdsAsSent(a) {
			r.unlike.Insert(a.Key)
		}
	}
	r.log.Add(batch)
}

func (r *reader[T]) holdsAsSent(a *arrival[T]) bool {
	entry := r.owned.Get(a.Key)
	return entry != nil && entry.UID == a.UID && entry.Version == a.Version && entry.Checksum == a.Checksum
}

// stagedSave is the log's part of a snapshot.
type stagedSave struct {
	saved.Batch
	unlike sets.Set[string]
}

// saveStaged is for an object of a snapshot. cached says that it will be in the cache.
func (r *reader[T]) saveStaged(a *arrival[T], cached bool) {
	s := r.staged.save
	switch {
	case s == nil:
	case a.Type != watchlist.Added && a.Type != watchlist.Skipped:
		// A server that mixes changes into its initial events is too rare to be worth saving.
		r.staged.save = nil
	case s.Whole || !r.holdsAsSent(a) || r.unlike.Has(a.Key):
		s.Puts = append(s.Puts, r.record(a))
	}
	if s != nil && !cached {
		s.unlike.Insert(a.Key)
	}
}

// keepUntilHeard adds the objects that have vanished, as the snapshot replaces their log.
func (s *stagedSave) keepUntilHeard(gone []*saved.Record, snapshotHas func(key string) bool) {
	for _, record := range gone {
		if !snapshotHas(record.Key) {
			s.Puts, s.Removes = append(s.Puts, record), append(s.Removes, record.Key)
		}
	}
}

// saveSnapshot takes the keys that the snapshot has removed from the cache.
func (r *reader[T]) saveSnapshot(s *stagedSave, end *watchlist.Event[T], removed []string) {
	if r.log == nil {
		return
	}
	if s == nil {
		r.forgetSaved()
		return
	}
	for key := range r.unlike.Insert(removed...) {
		if !s.unlike.Has(key) && r.owned.Get(key) == nil {
			s.Removes = append(s.Removes, key)
		}
	}
	r.at = saved.Position{Checkpoint: end.Checkpoint, Version: end.Version, Origin: r.origin(r.cache.ctx, r.link)}
	s.Position, r.whole, r.unlike = r.at, true, s.unlike
	r.log.Add(s.Batch)
}

// forgetSaved empties the log until the next snapshot, but for objects that have vanished.
func (r *reader[T]) forgetSaved(gone ...*saved.Record) {
	if r.whole = false; r.log != nil {
		s := stagedSave{Batch: saved.Batch{Whole: true, Position: saved.Position{Version: r.at.Version, Origin: r.at.Origin}}}
		s.keepUntilHeard(gone, func(string) bool { return false })
		r.log.Add(s.Batch)
	}
}

// awaitsHandlers reports whether a key's removal has yet to be shown, or was not when the
// cache stopped.
func (c *Cache[T]) awaitsHandlers(key string) (awaits bool) {
	if c.held.Len() == 0 && !c.unheard.has(key) && c.ctx.Err() == nil {
		return false
	}
	c.locks.with(keys.Cluster(key), func() { awaits = c.held.Holds(key) || c.unheard.has(key) })
	return awaits
}
