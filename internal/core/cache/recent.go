package cache

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
)

// recentLimit is how many of a stream's events are remembered. A wait for an earlier
// write has to ask the shard.
const recentLimit = 128

// recentEvents has a stream's last events, in no order. It is safe for concurrent use.
type recentEvents struct {
	mu     sync.Mutex
	events []recentEvent
	oldest int
	// forgotten is the tick of the last change that is not among them.
	forgotten place.Tick
}

type recentEvent struct {
	key, version string
	uid          types.UID
	deleted      bool
	at           place.Tick
}

func (r *recentEvents) add(event recentEvent) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.events) < recentLimit {
		r.events = append(r.events, event)
		return
	}
	r.forgotten = max(r.forgotten, r.events[r.oldest].at)
	r.events[r.oldest], r.oldest = event, (r.oldest+1)%recentLimit
}

// skip notes changes that came with no event, as in a snapshot.
func (r *recentEvents) skip(at place.Tick) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forgotten = at
}

// versionOf returns that of a write's own event, or zero. A delete event from before the write
// began is that of a selector which the object has left.
func (r *recentEvents) versionOf(w Write) place.Version {
	r.mu.Lock()
	defer r.mu.Unlock()
	var last recentEvent
	for _, event := range r.events {
		if event.key == w.Key && event.uid == w.UID && event.at > last.at && (w.Final || event.version == w.Version) {
			last = event
		}
	}
	if w.Final && (!last.deleted || w.Began == 0 || last.at < w.Began) {
		return 0
	}
	return shardset.ParseVersion(last.version)
}

// ChangedByOthers reports whether a workspace may have changed since a tick, other than by the factory's own writes.
func (c *Cache[T]) ChangedByOthers(cluster string, since place.Tick) bool {
	home := c.directory.Locate(cluster).Home
	for _, stream := range c.Tracker.All() {
		r := c.readerOn(stream.Shard)
		if r == nil || home != nil && home != stream.Shard {
			continue
		}
		r.recent.mu.Lock()
		events, forgotten := slices.Clone(r.recent.events), r.recent.forgotten
		r.recent.mu.Unlock()
		isOthers := func(event recentEvent) bool {
			isOwn := event.deleted && c.directory.WasDeleted(event.uid) || c.directory.WrittenOn(event.uid, event.version) != nil
			return !isOwn
		}
		if forgotten > since || slices.ContainsFunc(events, func(event recentEvent) bool {
			return event.at > since && keys.Cluster(event.key) == cluster && isOthers(event)
		}) {
			return true
		}
	}
	return false
}
