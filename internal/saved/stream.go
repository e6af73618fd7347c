package saved

import (
	"context"
	"iter"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/codec/pack"
	"github.com/shardwatch/shardwatch/internal/codec/wire"
	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Stream wraps one shard's stream. It starts from the shard's log, and adds to the log what the
// stream sends. Its consumer gets the saved objects as an ordinary snapshot.
type Stream[T watchlist.Object] struct {
	progress.Direct[T, *wire.Raw]
	Shelf    Shelf
	Shard    *shardset.Shard
	Resource schema.GroupVersionResource
	Codec    *wire.Codec[T]
	Packer   *pack.Packer
	// Keeps says which keys are saved. If it is nil, all are. Selects says that the stream or Keeps
	// leaves some objects out.
	Keeps   func(key string) bool
	Selects bool

	// Vanished takes each saved object that the shard no longer has, or cannot show. Its event has
	// the type Deleted if the shard has sent that, and otherwise the last state that was saved.
	Vanished func(*progress.Event[T])
	// Holds reports whether an object that has left the shard must stay in the log, as its fate is not known.
	Holds func(key string) bool
	// Witnesses belongs to the factory. The streams of markers tell it, and the others ask it.
	Witnesses *Witnesses
	IsMarkers bool
}

// Events tells the log of each event after the consumer has had it, so that Holds is up to date.
func (s *Stream[T]) Events(ctx context.Context) iter.Seq[*progress.Event[T]] {
	return func(yield func(*progress.Event[T]) bool) {
		log, contents := s.Shelf.Open(s.Link.URL, s.Packer, s.Holds)
		w := &writer[T]{Stream: s, log: log, at: contents.Position, yield: yield}
		r := newResume(w, contents)
		for r.follow(ctx) {
		}

		replaced := s.Shard.Removed() || s.Shard.Link() != s.Link
		if replaced {
			r.abandon()
		}
		log.Close(!replaced)
	}
}

// writer passes events on, and adds them to the log.
type writer[T watchlist.Object] struct {
	*Stream[T]
	log    Log
	at     Position
	yield  func(*progress.Event[T]) bool
	staged map[string]*Record // nil except during a snapshot
}

func (w *writer[T]) wants(event *progress.Event[T]) bool {
	return event.Key != "" && (w.Keeps == nil || w.Keeps(event.Key))
}

func (w *writer[T]) record(event *progress.Event[T]) *Record {
	record := &Record{Key: event.Key, UID: event.UID, Checksum: event.Checksum, Object: event.Pack(w.Packer)}
	if event.Type != watchlist.Deleted {
		record.Version = event.Version
	}
	return record
}

// origin must not be asked for before a request has worked, as it can wait for an identity.
func (w *writer[T]) origin(ctx context.Context) string {
	identity, _ := w.Link.Identity(ctx, w.Resource.GroupResource()) // Without it, it matches nothing that was saved with it.
	return w.Link.User() + "/" + identity
}

// advance moves the position past an event. Several deletes can have one version.
func (w *writer[T]) advance(event *progress.Event[T]) {
	w.at.Checkpoint = event.Checkpoint
	if event.Type != watchlist.Deleted {
		w.at.Version = event.Version
	} else if w.wants(event) {
		w.at.LastDelete = Change{event.Key, event.UID, event.Version}
	}
}

func isChange(kind watchlist.EventType) bool {
	switch kind {
	case watchlist.Added, watchlist.Modified, watchlist.Deleted, watchlist.Skipped, watchlist.Bookmark:
		return true
	default:
		return false
	}
}

// pass reports whether the consumer wants more.
func (w *writer[T]) pass(ctx context.Context, event *progress.Event[T]) bool {
	var record *Record
	if w.wants(event) {
		record = w.record(event) // This comes first, so that the consumer shares the packed object.
	}
	if !w.yield(event) {
		return false
	}
	switch {
	case event.Type == watchlist.SnapshotBegin:
		w.staged = map[string]*Record{}
	case event.Type == watchlist.SnapshotAbort:
		w.staged = nil
	case event.Type == watchlist.SnapshotEnd:
		w.at = Position{Checkpoint: event.Checkpoint, Version: event.Version, Origin: w.origin(ctx)}
		w.log.Add(Batch{Position: w.at, Whole: true, Puts: slices.Collect(maps.Values(w.staged))})
		w.staged = nil
	case !isChange(event.Type):
	case w.staged == nil:
		w.advance(event)
		batch := Batch{Position: w.at}
		batch.add(record)
		w.log.Add(batch)
	case record == nil:
	case record.isFinal():
		delete(w.staged, record.Key)
	default:
		w.staged[record.Key] = record
	}
	return true
}

func (r *Record) isFinal() bool { return r.Version == "" }

// add takes the record of an event, or nil. The log keeps a final state for as long as the delete is held.
func (b *Batch) add(record *Record) {
	if record == nil {
		return
	}
	if record.isFinal() {
		b.Removes = append(b.Removes, record.Key)
	}
	if !record.isFinal() || record.Object != nil {
		b.Puts = append(b.Puts, record)
	}
}
