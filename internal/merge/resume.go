package merge

import (
	"context"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/saved"
	"github.com/shardwatch/shardwatch/watchlist"
)

// This file starts a shard from its log. The saved objects stay beside the cache, and the
// resumed watch changes them there. Once it is proved to have caught up, they enter the
// cache as a snapshot does.

// resume is a stream that has yet to catch up or to be replaced by a snapshot.
type resume[T watchlist.Object] struct {
	Stream[T]
	reader *reader[T]
	proof  proof

	saved.Contents
	// savedVersion is the log's. changed has the keys of the events since, and of those gone
	// has the saved objects that they ended, and nil for the keys that were not saved.
	savedVersion string
	changed      sets.Set[string]
	gone         map[string]*saved.Record
	// sample is the key of a saved object to ask for, where the shard's first may not be cached.
	sample string
	// state is the stream's. foreign says that the log may be another installation's.
	state            watchlist.State
	foreign, refused bool
}

func newResume[T watchlist.Object](r *reader[T], stream Stream[T], contents saved.Contents) *resume[T] {
	s := &resume[T]{Stream: stream, reader: r, Contents: contents, savedVersion: contents.Version, changed: sets.New[string](), gone: map[string]*saved.Record{}}
	for key, record := range s.Records {
		if record.Left {
			s.gone[key] = record
			delete(s.Records, key)
		} else if r.cache.config.Selects {
			s.sample = key
		}
	}
	s.refused = contents.Checkpoint.IsZero()
	return s
}

// Events passes on what the stream sends, but for the changes that belong to the resume.
func (s *resume[T]) Events(ctx context.Context) iter.Seq[watchlist.Event[T]] {
	return func(yield func(watchlist.Event[T]) bool) {
		r := s.reader
		var prover sync.WaitGroup
		defer prover.Wait()
		proving, stopProving := context.WithCancel(ctx)
		defer stopProving()
		if link := r.link; !s.refused {
			prover.Go(func() { s.prove(proving, link) })
		}

		// ahead says that the follower has been told Synced, which the stream has not said yet.
		// That first waits to see whether its watch lasts.
		ahead := false
		for event := range s.Stream.Events(ctx) {
			if ahead = ahead && event.Type != watchlist.Status; ahead && event.Type == watchlist.WatchClosed {
				ahead, event = false, watchlist.Event[T]{Type: watchlist.Status, State: watchlist.Syncing}
			}
			if r.resume != nil && s.take(&event) || r.resume == nil {
				if !yield(event) {
					return
				}
			} else if s.hasCaughtUp(ctx) {
				s.finish()
				ahead = s.state == ""
				if (ahead || s.state == watchlist.Synced) && !yield(watchlist.Event[T]{Type: watchlist.Status, State: watchlist.Synced}) {
					return
				}
			}
			if r.resume == nil || s.refused {
				stopProving()
			}
		}
	}
}

// take reports whether the follower is to get the event, which it may change.
func (s *resume[T]) take(event *watchlist.Event[T]) (passOn bool) {
	r := s.reader
	switch event.Type {
	case watchlist.WatchOpened, watchlist.WatchClosed:
		s.proof.watching.Store(event.Type == watchlist.WatchOpened)
		return false
	case watchlist.Status:
		return s.takeStatus(event)
	case watchlist.Added, watchlist.Modified, watchlist.Deleted, watchlist.Skipped, watchlist.Bookmark:
		if r.staged != nil {
			return true
		}
	default:
		return true
	}
	s.proof.events.Add(1)
	if advance(&s.Position, event); !r.wants(event) {
		return false
	}
	a := arrival[T]{Event: *event, raw: r.raw}
	old, now := s.Records[a.Key], r.record(&a)
	if _, known := s.gone[a.Key]; !known && (old == nil || old.UID != a.UID || a.Type == watchlist.Deleted) {
		s.gone[a.Key] = old
	}
	if s.Records[a.Key] = now; a.Type == watchlist.Deleted {
		delete(s.Records, a.Key)
	}
	s.changed.Insert(a.Key)
	return false
}

// takeStatus hides what would be true only if the saved objects were in the cache.
func (s *resume[T]) takeStatus(event *watchlist.Event[T]) (passOn bool) {
	before := s.state
	switch s.state = event.State; {
	case apierrors.IsResourceExpired(event.Err), apierrors.IsGone(event.Err), apierrors.HasStatusCause(event.Err, metav1.CauseTypeResourceVersionTooLarge):
		// A snapshot follows, so this is no failure of the first attempt.
		if !s.refused {
			s.refused = true
			s.reader.cache.shared.Log().V(2).Info("A shard refuses to resume from the saved cache", "cause", event.Err)
			return false
		}
		event.State = watchlist.Failing
	case event.State == watchlist.Stale:
		event.State = watchlist.Failing
	case event.State == watchlist.Synced:
		event.State = watchlist.Syncing
		return before != ""
	}
	return true
}

// hasCaughtUp starts a snapshot if it finds that the log does not fit the shard.
func (s *resume[T]) hasCaughtUp(ctx context.Context) bool {
	present := s.proof.present.Load()
	if present == nil || s.refused || s.reader.staged != nil || !s.proof.watching.Load() {
		return false
	}
	behind := !directory.AtLeast(present.Version, s.savedVersion)
	if !behind && !directory.AtLeast(s.Version, present.Version) {
		return false
	}
	if behind || s.reader.origin(ctx, s.reader.link) != s.Origin || !s.agreesWith(present) {
		s.foreign, s.refused = true, true
		s.Refresh()
	}
	return !s.refused
}

func (s *resume[T]) finish() {
	r := s.reader
	r.staged = newSnapshot[T]()
	unlike := sets.New[string]()
	for _, record := range s.Records {
		a := r.arrivalOf(record)
		if !r.stage(&a) {
			unlike.Insert(record.Key)
		}
	}
	batch := saved.Batch{Position: s.Position}
	for key := range s.changed {
		if record := s.Records[key]; record != nil {
			batch.Puts = append(batch.Puts, record)
		} else {
			batch.Removes = append(batch.Removes, key)
		}
	}
	r.progress.Resumed()
	r.endSnapshot(s.Version, r.staged.lacks(s.takeGone(nil), func() {}))
	r.at, r.whole, r.unlike = s.Position, true, unlike
	r.log.Add(batch)
}

// takeGone ends the resume, and returns the saved objects that may have gone. records has
// more of them, which are still there unless a snapshot lacks them.
func (s *resume[T]) takeGone(records map[string]*saved.Record) (gone []*saved.Record) {
	for key, record := range records {
		if _, known := s.gone[key]; !known {
			s.gone[key] = record
		}
	}
	gone = slices.DeleteFunc(slices.Collect(maps.Values(s.gone)), func(record *saved.Record) bool { return record == nil })
	gone = s.reader.cache.withoutIgnored(gone)
	slices.SortFunc(gone, func(a, b *saved.Record) int { return strings.Compare(a.Key, b.Key) })
	s.reader.resume, s.Records, s.changed, s.gone = nil, nil, nil, nil
	return gone
}

// replacedBy ends the resume at the end of a snapshot, and returns what takeGone does.
func (s *resume[T]) replacedBy(snapshot *snapshot[T], version string) []*saved.Record {
	r := s.reader
	foreign := s.foreign || !directory.AtLeast(version, s.savedVersion)
	otherOrigin := r.origin(r.cache.ctx, r.link) != s.Origin
	records, shared := s.takeGone(s.Records), false
	gone := snapshot.lacks(records, func() { shared = true })
	// A shard that was restored from a backup still has some of the objects.
	if otherOrigin || foreign && !shared {
		return nil
	}
	return gone
}
