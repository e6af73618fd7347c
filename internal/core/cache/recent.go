package cache

import (
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
)

// recentLimit is how many of a stream's events are remembered. A wait for an earlier
// write has to ask the shard.
const recentLimit = 128

// recentEvents has a stream's last events, in no order. It is safe for concurrent use.
type recentEvents struct {
	mu     sync.Mutex
	events []recentEvent
	oldest int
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
	r.events[r.oldest], r.oldest = event, (r.oldest+1)%recentLimit
}

// versionOf returns the version of a write's own event, or zero. A delete event from before the write began does not count,
// because it only means that the object stopped matching a selector.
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
