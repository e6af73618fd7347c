package merge

import (
	"slices"

	"github.com/shardwatch/shardwatch/internal/keys"
	"github.com/shardwatch/shardwatch/internal/ownership"
	"github.com/shardwatch/shardwatch/watchlist"
)

// batch is how many objects of a snapshot are applied under a cluster's lock at once.
const batch = 256

// snapshot is a snapshot that has not ended. An unchanged object is its entry
// from before, so a snapshot of an unchanged shard costs a pointer an object.
type snapshot[T watchlist.Object] struct {
	clusters map[string][]*ownership.Entry[T]
	order    []string
	objects  int
	skipped  map[string]error
}

func newSnapshot[T watchlist.Object]() *snapshot[T] {
	return &snapshot[T]{clusters: map[string][]*ownership.Entry[T]{}, skipped: map[string]error{}}
}

func (r *reader[T]) stage(event watchlist.Event[T]) {
	s, cluster := r.staged, keys.Cluster(event.Key)
	entries, known := s.clusters[cluster]
	if !known {
		s.order = append(s.order, cluster)
	}
	// Only a server that mixes changes into its initial events repeats a key.
	if event.Type != watchlist.Added {
		if _, wasSkipped := s.skipped[event.Key]; wasSkipped || event.Type != watchlist.Skipped {
			entries = slices.DeleteFunc(entries, func(e *ownership.Entry[T]) bool { return e.Key == event.Key })
			delete(s.skipped, event.Key)
		}
	}
	if event.Type != watchlist.Deleted && !r.ignores(event) {
		entry, err := r.entry(event)
		if entry != nil {
			entries = append(entries, entry)
			s.objects++
		}
		if err != nil {
			s.skipped[event.Key] = err
		}
	}
	s.clusters[cluster] = entries
}

// commit makes a snapshot all that the shard holds.
func (r *reader[T]) commit(s *snapshot[T], version string) {
	clusters := s.order
	for _, cluster := range r.owned.Clusters() {
		if _, listed := s.clusters[cluster]; !listed {
			clusters = append(clusters, cluster)
		}
	}
	for _, cluster := range clusters {
		r.replace(cluster, s.clusters[cluster], version)
	}
}

// replace makes entries all that the shard holds of a cluster.
func (r *reader[T]) replace(cluster string, entries []*ownership.Entry[T], version string) {
	missing := r.owned.Missing(cluster, entries)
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
}
