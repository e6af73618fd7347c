package merge

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/compact"
	"github.com/shardwatch/shardwatch/internal/directory"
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
	// version is that of the event or snapshot that is being applied, and otherwise
	// empty. The cache's lock guards it.
	version string
}

// snapshot is a snapshot that has not ended. An unchanged object is its entry
// from before, so a snapshot of an unchanged shard costs a pointer an object.
type snapshot[T watchlist.Object] struct {
	clusters map[string][]*ownership.Entry[T]
	order    []string
	skipped  map[string]error
	mixed    bool
}

func (r *reader[T]) run() {
	c, shard := r.cache, r.progress.Shard
	r.progress.Begin()
	defer r.progress.End()
	c.change(func() { r.owned = c.owners.Join(r) })

	(&follower[T]{consumer: r, progress: r.progress, directory: c.shared.Directory}).run(c.ctx)
	if c.ctx.Err() == nil {
		r.commit(new(snapshot[T]), "")
	}
	for _, cluster := range r.owned.Clusters() {
		c.shared.Directory.Vacate(cluster, shard)
	}
}

func (r *reader[T]) open(link *endpoints.Link) (stream Stream[T], _ schema.GroupVersionResource, err error) {
	r.staged = nil
	r.cache.change(func() { r.owned.SetPriority(link.Priority) })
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
			r.change("", func() { r.owned.Replace(cluster, nil) })
		}
	}
	if r.owned.Len() < before || graceOver && before == 0 {
		r.progress.Dropped(r.owned.Len())
	}
}

// change is [Cache.change] for a step that the shard made at a version.
func (r *reader[T]) change(version string, step func()) {
	r.cache.change(func() {
		r.version = version
		step()
		r.version = ""
	})
}

func (r *reader[T]) handle(event watchlist.Event[T]) {
	switch event.Type {
	case watchlist.SnapshotBegin:
		r.staged = &snapshot[T]{clusters: map[string][]*ownership.Entry[T]{}, skipped: map[string]error{}}
	case watchlist.SnapshotAbort:
		r.staged = nil
	case watchlist.SnapshotEnd:
		r.commit(r.staged, event.Version)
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
		case r.staged == nil:
			r.progress.Advanced(event.Version, r.owned.Len(), "", nil)
		}
	}
}

// entry returns what the shard holds under an event's key once the event is
// applied, or nil for nothing. With an error, that is the last good state.
func (r *reader[T]) entry(event watchlist.Event[T]) (*ownership.Entry[T], error) {
	old := r.owned.Get(event.Key)
	if old != nil && old.UID != event.UID {
		old = nil
	}
	if old != nil && old.Version == event.Version {
		return old, nil
	}
	obj, err := r.prepare(event)
	if err != nil {
		r.cache.shared.Log().Error(err, "Skipped an object; its last good state stays")
		return old, err
	}
	return &ownership.Entry[T]{Key: event.Key, UID: event.UID, Version: event.Version, Object: obj}, nil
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
		r.change(event.Version, func() { r.owned.Remove(event.Key, last) })
		return nil
	}
	if r.ignores(event) {
		return nil
	}
	entry, skipped := r.entry(event)
	r.change(event.Version, func() {
		if entry != nil {
			r.owned.Put(entry)
		} else {
			r.owned.Remove(event.Key, nil)
		}
	})
	return skipped
}

func (r *reader[T]) stage(event watchlist.Event[T]) {
	s, cluster := r.staged, keys.Cluster(event.Key)
	entries, known := s.clusters[cluster]
	if !known {
		s.order = append(s.order, cluster)
	}
	// Only a server that mixes changes into its initial events repeats a key.
	if s.mixed = s.mixed || event.Type == watchlist.Modified || event.Type == watchlist.Deleted; s.mixed && event.Type != watchlist.Added {
		entries = slices.DeleteFunc(entries, func(e *ownership.Entry[T]) bool { return e.Key == event.Key })
		delete(s.skipped, event.Key)
	}
	if event.Type != watchlist.Deleted && !r.ignores(event) {
		entry, err := r.entry(event)
		if entry != nil {
			entries = append(entries, entry)
		}
		if err != nil {
			s.skipped[event.Key] = err
		}
	}
	s.clusters[cluster] = entries
}

// commit makes a snapshot all that the shard holds. It goes a cluster at a time,
// so that other shards' events pass in between.
func (r *reader[T]) commit(s *snapshot[T], version string) {
	clusters := s.order
	for _, cluster := range r.owned.Clusters() {
		if _, listed := s.clusters[cluster]; !listed {
			clusters = append(clusters, cluster)
		}
	}
	for _, cluster := range clusters {
		r.change(version, func() { r.owned.Replace(cluster, s.clusters[cluster]) })
	}
}

// The methods from here on make a reader its shard's [ownership.Sink]. Any
// goroutine may call them, under the cache's lock.

func (r *reader[T]) Show(change ownership.Change[T]) {
	c := r.cache
	if !change.Removed {
		c.held.Pass(change)
		return
	}
	c.remove(change, directory.Removal{
		Shard: r.progress.Shard, Resource: c.config.Resource, UID: change.UID, Version: r.version, Seen: c.shared.Directory.Now(),
	})
}

func (r *reader[T]) Entered(cluster string) {
	r.cache.shared.Directory.Enter(cluster, r.progress.Shard, r.cache.config.Resource)
}

func (r *reader[T]) Vacated(cluster string) {
	r.cache.shared.Directory.Vacate(cluster, r.progress.Shard)
}

func (r *reader[T]) IgnoredChange(cluster string) { r.cache.shared.Directory.Recheck(cluster) }

func (r *reader[T]) Standing(cluster string, before ownership.Standing) ownership.Standing {
	shard := r.progress.Shard
	switch place := r.cache.shared.Directory.Locate(cluster); {
	case shard.Removed(), slices.Contains(place.Ignored, shard):
		return ownership.Ignored
	case before == ownership.Ignored && !r.progress.HasArrived(place):
		// The workspace is back, but these are still the copies from before it left.
		r.cache.returning.Insert(cluster)
		return ownership.Ignored
	case shard == place.Shard && !place.Fixed:
		// Until the shards have answered, a newcomer may be the origin of a move.
		return ownership.Preferred
	}
	return ownership.Ordinary
}
