package merge

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/ownership"
	"github.com/shardwatch/shardwatch/internal/saved"
	"github.com/shardwatch/shardwatch/watchlist"
)

// batch is how many objects of a snapshot are applied under a cluster's lock at once.
const batch = 256

// snapshot is a snapshot that has not ended. An unchanged object is its entry
// from before, so a snapshot of an unchanged shard costs a pointer an object.
type snapshot[T watchlist.Object] struct {
	clusters map[string][]*ownership.Entry[Value[T]]
	order    []string
	objects  int
	skipped  map[string]error
	save     *stagedSave // nil if it is not to be saved
	// uids has each key's, once lacks has needed them.
	uids map[string]types.UID
}

func newSnapshot[T watchlist.Object]() *snapshot[T] {
	return &snapshot[T]{clusters: map[string][]*ownership.Entry[Value[T]]{}, skipped: map[string]error{}}
}

// stage reports whether the cache will hold the object as it was sent.
func (r *reader[T]) stage(event *arrival[T]) (cached bool) {
	s, cluster := r.staged, keys.Cluster(event.Key)
	entries, known := s.clusters[cluster]
	if !known {
		s.order = append(s.order, cluster)
	}
	// Only a server that mixes changes into its initial events repeats a key.
	if event.Type != watchlist.Added {
		if _, wasSkipped := s.skipped[event.Key]; wasSkipped || event.Type != watchlist.Skipped {
			entries = slices.DeleteFunc(entries, func(e *ownership.Entry[Value[T]]) bool { return e.Key == event.Key })
			delete(s.skipped, event.Key)
		}
	}
	if event.Type != watchlist.Deleted && !r.ignores(event) {
		entry, err := r.entry(event)
		if entry != nil {
			entries = append(entries, entry)
			s.objects++
		}
		if cached = err == nil; !cached {
			s.skipped[event.Key] = err
		}
	}
	s.clusters[cluster] = entries
	return cached
}

// lacks returns the records whose objects are not in the snapshot, and calls found for
// each other.
func (s *snapshot[T]) lacks(records []*saved.Record, found func()) []*saved.Record {
	s.uids = map[string]types.UID{}
	last := ""
	for n, record := range records { // They are in order.
		if cluster := keys.Cluster(record.Key); n == 0 || cluster != last {
			for _, entry := range s.clusters[cluster] {
				s.uids[entry.Key] = entry.UID
			}
			last = cluster
		}
	}
	return slices.DeleteFunc(records, func(record *saved.Record) bool {
		uid, has := s.uids[record.Key]
		ignored := !has && s.save != nil && s.save.unlike.Has(record.Key)
		stays := has && uid == record.UID || s.skipped[record.Key] != nil || ignored
		if stays {
			found()
		}
		return stays
	})
}

// has is for the key of a record that lacks has returned.
func (s *snapshot[T]) has(key string) bool {
	_, has := s.uids[key]
	return has
}

// endSnapshot commits the staged one, and returns the keys that it has removed. gone is
// from its method lacks.
func (r *reader[T]) endSnapshot(version string, gone []*saved.Record) (removed []string) {
	s := r.staged
	var vanished []*saved.Record
	for _, record := range gone {
		if s.has(record.Key) {
			r.cache.showReplaced(record)
		} else {
			vanished = append(vanished, record)
		}
	}
	removed = r.commit(s, version)
	r.cache.showVanished(vanished, r.progress.Shard, version)
	r.listed.Store(true)
	r.progress.Snapshotted(version, r.owned.Len(), s.skipped)
	r.staged = nil
	return removed
}

// commit makes a snapshot all that the shard holds.
func (r *reader[T]) commit(s *snapshot[T], version string) (removed []string) {
	clusters := s.order
	for _, cluster := range r.owned.Clusters() {
		if _, listed := s.clusters[cluster]; !listed {
			clusters = append(clusters, cluster)
		}
	}
	for _, cluster := range clusters {
		removed = append(removed, r.replace(cluster, s.clusters[cluster], version)...)
	}
	return removed
}

// replace makes entries all that the shard holds of a cluster.
func (r *reader[T]) replace(cluster string, entries []*ownership.Entry[Value[T]], version string) (missing []string) {
	missing = r.owned.Missing(cluster, entries)
	for part := range slices.Chunk(entries, batch) {
		r.cache.change(cluster, func() { r.owned.PutAll(part, version) })
	}
	for part := range slices.Chunk(missing, batch) {
		r.cache.change(cluster, func() {
			for _, key := range part {
				r.owned.Remove(key, nil, version)
			}
		})
	}
	return missing
}
