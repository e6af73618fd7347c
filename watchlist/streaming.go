package watchlist

import (
	"context"
	"errors"
	"iter"
	"net/url"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
)

var (
	errNoEnd       = errors.New("no bookmark ended the initial events")
	errClosedEarly = errors.New("the watch closed before its initial events ended")
)

func watchListQuery(length time.Duration) url.Values {
	query := watchQuery(length)
	query.Set("sendInitialEvents", "true")
	query.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchNotOlderThan))
	return query
}

// stream takes a snapshot by WatchList, and then reads the changes until the watch ends. err is nil if it got the snapshot.
func (m *machine[T]) stream(ctx context.Context, s streaming) (w watching, result watchResult, err error) {
	slot, err := m.client.snapshots.take(ctx, m.limits.Stall)
	if err != nil {
		return w, result, err
	}
	defer slot.giveBack()
	// If the last round of WatchLists timed out and no LIST has worked since, a proxy may be
	// buffering the response.
	if s.failures == 0 && m.watchListTimedOut {
		w.buffering, m.watchListTimedOut = headersBuffered, false
	}
	length := m.watchLength(w.buffering)
	body, err := m.get(ctx, m.codec.AcceptWatch(), watchListQuery(length), slot)
	if err != nil {
		return w, result, err
	}
	defer body.close()
	defer m.probeIfSilent(ctx, body, "", s.snapshotHistory)()
	body.paced.Snapshot()
	frames := m.codec.Watch(body, body.contentType)
	if w.at, err = m.readInitialEvents(frames, body); err != nil {
		return w, result, err
	}
	m.report(Synced, nil)
	m.step = w // From here on, errors name the phase "watch".
	result = m.follow(&w, body, length, "", func() iter.Seq2[*wire.Frame[T], error] { return frames })
	result.hadSnapshot = true
	return w, result, nil
}

func (m *machine[T]) readInitialEvents(frames iter.Seq2[*wire.Frame[T], error], body *response) (position, error) {
	snapshot := snapshot[T]{m: m}
	defer snapshot.abort()
	var endBy time.Time
	for frame, err := range frames {
		switch {
		case err != nil:
			return position{}, err
		case frame.End:
			body.slot.giveBack()
			return snapshot.end(frame.Version, body.longestWait), nil
		case !endBy.IsZero() && time.Now().After(endBy):
			return position{}, errNoEnd
		}
		// Any event but an add shows that the initial events are over. On a busy resource, data keeps
		// coming and no timeout fires. So the end bookmark gets a deadline of its own.
		if frame.Type != watch.Added && endBy.IsZero() {
			endBy = time.Now().Add(m.limits.Stall)
		}
		if frame.Type != watch.Bookmark {
			snapshot.add(frame)
		}
	}
	return position{}, errClosedEarly
}
