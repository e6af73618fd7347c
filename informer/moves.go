package informer

import (
	"time"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/shardwatch/shardwatch/internal/keys"
	"github.com/shardwatch/shardwatch/watchlist"
)

// signWait is how long a delete waits for the sign of a move, which comes on
// another stream and so in either order.
const signWait = 250 * time.Millisecond

// moves knows which workspaces are leaving which shards.
type moves struct {
	grace time.Duration
	signs *utilcache.Expiring // departure to the time.Time when its grace ends
}

type departure struct {
	cluster string
	origin  *shard
}

func newMoves(grace time.Duration) *moves {
	return &moves{grace: grace, signs: utilcache.NewExpiring()}
}

// observe reads one shard's bindings. An unbind sets the deletion timestamp and
// waits for the finalizer; a move deletes the binding with neither.
func (m *moves) observe(s *shard, event watchlist.Event[*apisv1alpha2.APIBinding]) {
	leaving := departure{keys.Cluster(event.Key), s}
	binding := event.Object
	switch {
	case event.Type == watchlist.Status, event.Type == watchlist.WatchOpened, event.Type == watchlist.WatchClosed:
		m.trust(s, event)
	case binding == nil:
	case event.Type == watchlist.Deleted && binding.DeletionTimestamp == nil && len(binding.Finalizers) > 0:
		m.signs.Set(leaving, time.Now().Add(m.grace), m.grace)
	case event.Type == watchlist.Added:
		// It is back. Deletes from its going may still be on their way.
		if until, moving := m.moving(leaving); moving && time.Until(until) > signWait {
			m.signs.Set(leaving, time.Now().Add(signWait), signWait)
		}
	}
}

// trust notes whether a shard's bindings can carry the sign now, which is while a
// watch of them is open. Those that fail before they were ever readable may never
// be, so there is no use in waiting for them, nor for a watch that has stopped.
func (m *moves) trust(s *shard, event watchlist.Event[*apisv1alpha2.APIBinding]) {
	opened := event.Type == watchlist.WatchOpened
	if opened {
		s.hadBindings.Store(true)
	}
	unreadable := (event.State == watchlist.Failing || event.State == watchlist.Unserved) && !s.hadBindings.Load()
	switch {
	case opened, unreadable, event.State == watchlist.Stopped:
		if until := s.blindUntil.Load(); until != nil && time.Until(*until) > signWait {
			s.blindUntil.Store(new(time.Now().Add(signWait)))
		}
	case event.State != watchlist.Synced:
		s.blindUntil.Store(new(time.Now().AddDate(100, 0, 0)))
	}
}

func (m *moves) moving(leaving departure) (until time.Time, moving bool) {
	sign, _ := m.signs.Get(leaving)
	until, moving = sign.(time.Time)
	return until, moving
}

// holdUntil says how long to hold a delete that a shard showed at since. While
// in doubt it answers a short time, to be asked again.
func (m *moves) holdUntil(cluster string, origin *shard, since, now time.Time) time.Time {
	if first := since.Add(signWait); now.Before(first) {
		return first
	}
	if until, moving := m.moving(departure{cluster, origin}); moving {
		return until
	}
	if blind := origin.blindUntil.Load(); blind != nil && now.Before(*blind) {
		return now.Add(min(signWait, blind.Sub(now), since.Add(m.grace).Sub(now)))
	}
	return now
}

// mayBeMoving reports whether a cluster that left a shard may yet turn up.
func (m *moves) mayBeMoving(cluster string, origin *shard) bool {
	_, moving := m.moving(departure{cluster, origin})
	return moving
}
