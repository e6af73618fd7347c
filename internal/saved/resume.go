package saved

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/watchlist"
)

// This file starts a shard from its log. The resumed watch changes the saved objects here. Once
// it is proved to have caught up, the consumer gets them as a snapshot.

// resume is in front of a writer. It passes everything on once it is over.
type resume[T watchlist.Object] struct {
	*writer[T]
	proof       proof
	stopProving func()
	overlap     overlap

	// saved is the log's position. records has the objects as the watch has left them, and is nil
	// once the resume is over. changed has the watch's last event for each key.
	saved            Position
	records, changed map[string]*Record
	// gone has the last states of the objects that have left the shard.
	gone map[string]*Record
	// goneLater has those of the markers that came after them with the same key. How each ended says where the workspace is.
	goneLater map[string][]*Record
	// added has the objects that the watch has added, and that so were not saved.
	added sets.Set[types.UID]

	// state is the stream's. It is empty until the stream has reported one.
	state watchlist.State
	// refused says that only a snapshot can end the resume, and foreign that the log may be
	// another installation's.
	refused, foreign bool
	// ahead says that the consumer has been told Synced, which the stream has not said yet. That
	// first waits to see whether its watch lasts.
	ahead bool
}

func newResume[T watchlist.Object](w *writer[T], contents Contents) *resume[T] {
	r := &resume[T]{writer: w, saved: contents.Position, refused: contents.Checkpoint.IsZero(), stopProving: func() {}}
	if r.refused && len(contents.Records) == 0 {
		r.testify(false)
		return r
	}
	r.records, r.changed, r.gone = contents.Records, map[string]*Record{}, map[string]*Record{}
	r.goneLater, r.added = map[string][]*Record{}, sets.New[types.UID]()
	for key, record := range r.records {
		if record.Left {
			r.gone[key] = record
			delete(r.records, key)
		}
	}
	r.overlap = newOverlap(r.saved, r.records)
	return r
}

// follow runs the stream. It returns true if that is to be done again, because the shard has
// refused the start of the overlap.
func (r *resume[T]) follow(ctx context.Context) (again bool) {
	raw := r.Direct
	if raw.From = r.saved.Checkpoint; r.records != nil && !r.refused {
		raw.From, r.at = r.overlap.checkpoint(), r.saved
		if r.overlap.from < r.overlap.until {
			r.at.Version = r.overlap.from.String() // The watch has caught up only after the overlap.
		}
		r.startProving(ctx)
	}
	defer r.stopProving()
	for event := range raw.Events(ctx) {
		if r.records != nil && !r.refused && isExpired(event.Err) && r.overlap.canShorten() {
			r.overlap.shorten(event.Err)
			return true
		}
		if !r.handle(ctx, event) {
			break
		}
	}
	return false
}

func (r *resume[T]) startProving(ctx context.Context) {
	var askFor string
	if r.overlap.skipsLast() {
		askFor = r.overlap.last.Key
	}
	var prover sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	r.proof = proof{}
	prover.Go(func() { r.prove(ctx, askFor) })
	r.stopProving = func() { cancel(); prover.Wait() }
}

func isExpired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }

// eventOf is a saved object as an event.
func (r *resume[T]) eventOf(record *Record) *progress.Event[T] {
	event := &progress.Event[T]{Packed: record.Object, Saved: true}
	event.Type, event.Key, event.UID, event.Version, event.Checksum = watchlist.Added, record.Key, record.UID, record.Version, record.Checksum
	if record.isFinal() {
		event.Type = watchlist.Deleted
	}
	if record.Object == nil {
		cause := fmt.Errorf("%s: %w when it was saved", record.Key, watchlist.ErrTooLarge)
		event.Type, event.Err = watchlist.Skipped, &watchlist.Error{Shard: r.Shard.Name, Resource: r.Resource, Phase: watchlist.PhaseDecode, Err: cause}
	}
	return event
}

func statusEvent[T watchlist.Object](state watchlist.State) *progress.Event[T] {
	return &progress.Event[T]{Event: watchlist.Event[T]{Type: watchlist.Status, State: state}}
}

// handle reports whether the consumer wants more.
func (r *resume[T]) handle(ctx context.Context, event *progress.Event[T]) bool {
	if r.ahead && (event.Type == watchlist.Status || event.Type == watchlist.WatchClosed) {
		r.ahead = false
		if event.Type == watchlist.WatchClosed {
			event = statusEvent[T](watchlist.Syncing)
		}
	}
	if r.records == nil || r.take(ctx, event) {
		return r.pass(ctx, event)
	}
	return !r.hasCaughtUp(ctx) || r.finish()
}

// take reports whether the consumer is to get the event, which it may change.
func (r *resume[T]) take(ctx context.Context, event *progress.Event[T]) (passOn bool) {
	switch {
	case event.Type == watchlist.WatchOpened, event.Type == watchlist.WatchClosed:
		r.proof.watching.Store(event.Type == watchlist.WatchOpened)
		return false
	case event.Type == watchlist.Status:
		return r.takeStatus(ctx, event)
	case event.Type == watchlist.SnapshotEnd:
		r.compareWithSnapshot(ctx, event.Version)
		return true
	case r.staged != nil || !isChange(event.Type):
		event.Saved = r.records[event.Key] != nil && r.records[event.Key].UID == event.UID
		return true
	}
	r.proof.events.Add(1)
	r.advance(event)
	if !r.wants(event) {
		return false
	}
	now := r.record(event)
	r.overlap.note(Change{event.Key, event.UID, event.Version})
	if r.overlap.covers(event.Version) {
		r.overlap.differs[event.Key] = !r.isSame(r.records[event.Key], now)
		return false
	}
	if event.Type == watchlist.Added {
		r.added.Insert(event.UID)
	}
	r.apply(now)
	return false
}

// apply changes the saved objects by the record of an event.
func (r *resume[T]) apply(now *Record) {
	key := now.Key
	r.changed[key] = now
	// Of several objects with one key, the first is the one that handlers may know.
	switch known := cmp.Or(r.gone[key], r.records[key]); {
	case known == nil:
	case known.UID == now.UID && now.isFinal() && now.Object != nil:
		r.gone[key] = now
	case known.UID != now.UID || now.isFinal():
		r.gone[key] = known
	}
	if first := r.gone[key]; r.IsMarkers && now.isFinal() && first != nil && first.UID != now.UID {
		r.goneLater[key] = append(r.goneLater[key], now)
	}
	if now.isFinal() {
		delete(r.records, key)
		delete(r.overlap.differs, key) // The log can have had this delete, as it is ahead of its checkpoint.
	} else {
		r.records[key] = now
	}
}

// takeStatus hides what would be true only if the consumer had the saved objects.
func (r *resume[T]) takeStatus(ctx context.Context, event *progress.Event[T]) (passOn bool) {
	before := r.state
	r.state = event.State
	expired := isExpired(event.Err) || apierrors.HasStatusCause(event.Err, metav1.CauseTypeResourceVersionTooLarge)
	switch {
	case expired && !r.refused: // A snapshot follows, so this is no failure of the first attempt.
		r.refused = true
		r.stopProving()
		klog.FromContext(ctx).V(2).Info("A shard refuses to resume from the saved cache", "cause", event.Err)
		return false
	case event.State == watchlist.Unserved:
		r.abandon()
	case event.State == watchlist.Stale:
		event.State = watchlist.Failing
	case event.State == watchlist.Synced:
		event.State = watchlist.Syncing
		return before != ""
	}
	return true
}

// hasCaughtUp starts a snapshot if it finds that the log does not fit the shard.
func (r *resume[T]) hasCaughtUp(ctx context.Context) bool {
	present := r.proof.present.Load()
	if present == nil || r.refused || r.staged != nil || !r.proof.watching.Load() {
		return false
	}
	restored := present.Version < shardset.ParseVersion(r.saved.Version)
	if !restored && shardset.ParseVersion(r.at.Version) < present.Version {
		return false
	}
	fit := differs
	if !restored && r.origin(ctx) == r.saved.Origin {
		fit = r.compareWith(present)
	}
	if fit != agrees {
		klog.FromContext(ctx).V(2).Info("Taking a snapshot, as a shard may have been restored since the cache was saved")
		r.foreign, r.refused = fit == differs, true
		r.stopProving()
		r.Refresh()
	}
	return !r.refused
}

// finish gives the consumer the saved objects, and reports whether it wants more.
func (r *resume[T]) finish() bool {
	records, batch := r.records, Batch{Position: r.at}
	for _, record := range r.changed {
		batch.add(record)
	}
	r.testify(r.sharesAny(records))
	r.end(records)
	more := r.yield(&progress.Event[T]{Event: watchlist.Event[T]{Type: watchlist.SnapshotBegin}})
	for _, record := range records {
		more = more && r.yield(r.eventOf(record))
	}
	if !more || !r.yield(&progress.Event[T]{Event: watchlist.Event[T]{Type: watchlist.SnapshotEnd, Version: r.at.Version}, Origin: progress.FromFile}) {
		return false
	}
	r.log.Add(batch)
	r.ahead = r.state == ""
	return !r.ahead && r.state != watchlist.Synced || r.yield(statusEvent[T](watchlist.Synced))
}

// compareWithSnapshot ends the resume, just before the end of a snapshot.
func (r *resume[T]) compareWithSnapshot(ctx context.Context, version string) {
	foreign := r.foreign || shardset.ParseVersion(version) < shardset.ParseVersion(r.saved.Version)
	isSameUser, sharesAny := r.origin(ctx) == r.saved.Origin, r.sharesAny(r.staged)
	r.testify(sharesAny)
	if !isSameUser || foreign && !sharesAny && !r.Witnesses.of(r.Link.URL).await(ctx) {
		clear(r.records)
		clear(r.gone)
	}
	r.end(r.staged)
}

// sharesAny reports whether the shard still has a saved object, as one that was restored from a backup mostly does.
func (r *resume[T]) sharesAny(present map[string]*Record) bool {
	for key, record := range r.records {
		if now := present[key]; now != nil && now.UID == record.UID && !r.added.Has(record.UID) {
			return true
		}
	}
	return false
}

func (r *resume[T]) testify(isSameInstallation bool) {
	if r.IsMarkers {
		r.Witnesses.of(r.Link.URL).give(isSameInstallation)
	}
}

// abandon is for a shard that can show nothing. It leaves in the log only what is held, until the
// next snapshot.
func (r *resume[T]) abandon() {
	r.end(nil)
	r.at.Checkpoint = watchlist.Checkpoint{}
	r.log.Add(Batch{Position: r.at, Whole: true})
}

// end reports the saved objects that are not among those that the shard has now.
func (r *resume[T]) end(present map[string]*Record) {
	r.stopProving()
	isPresent := func(record *Record) bool { return present[record.Key] != nil && present[record.Key].UID == record.UID }
	for key, record := range r.records {
		if r.gone[key] == nil && !isPresent(record) {
			r.gone[key] = record
		}
	}
	for _, key := range slices.Sorted(maps.Keys(r.gone)) {
		if last := r.gone[key]; !isPresent(last) {
			r.Vanished(r.eventOf(last))
			for _, later := range r.goneLater[key] {
				r.Vanished(r.eventOf(later))
			}
		}
	}
	r.records, r.changed, r.gone, r.goneLater, r.added, r.overlap = nil, nil, nil, nil, nil, overlap{}
}
