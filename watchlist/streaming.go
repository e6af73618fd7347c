package watchlist

import (
	"context"
	"errors"
	"iter"
	"net/http"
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

// streaming takes a snapshot by WatchList, and then follows the changes on the same request.
type streaming struct{ attempts }

func (streaming) phase() Phase { return PhaseWatchList }

func watchListQuery(length time.Duration) url.Values {
	query := watchQuery(length)
	query.Set("sendInitialEvents", "true")
	query.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchNotOlderThan))
	return query
}

func (m *machine[T]) stream(ctx context.Context, s streaming) (step, time.Duration) {
	slot, err := m.client.snapshots.take(ctx, m.limits.Stall)
	if err != nil {
		return s, 0
	}
	defer slot.giveBack()
	// If the last round of WatchLists hung and no LIST has worked since, a proxy may
	// be holding the answer back.
	buffering := unbuffered
	if s.failures == 0 && m.watchListHung {
		buffering, m.watchListHung = headersBuffered, false
	}
	length := m.watchLength(buffering)
	body, err := m.get(ctx, m.codec.AcceptWatch(), watchListQuery(length), slot)
	if err != nil {
		return m.afterStreaming(ctx, s, err)
	}
	defer body.close()
	defer m.probeIfSilent(ctx, body, "", s.attempts)()

	body.paced.Snapshot()
	frames := m.codec.Watch(body, body.contentType)
	at, err := m.readInitialEvents(frames, body)
	if err != nil {
		return m.afterStreaming(ctx, s, err)
	}
	w := watching{at: at, buffering: buffering}
	m.step = w
	m.report(Synced, nil)
	result := m.follow(&w, body, length, "", func() iter.Seq2[*wire.Frame[T], error] { return frames })
	result.hadSnapshot = true
	return m.afterWatch(ctx, w, result)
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
		// Anything but an add shows that the initial events are over. A busy
		// resource never stalls, so the end bookmark gets a deadline.
		if frame.Type != watch.Added && endBy.IsZero() {
			endBy = time.Now().Add(m.limits.Stall)
		}
		if frame.Type != watch.Bookmark {
			snapshot.add(frame)
		}
	}
	return position{}, errClosedEarly
}

func (m *machine[T]) afterStreaming(ctx context.Context, s streaming, err error) (step, time.Duration) {
	list := listing{attempts: attempts{excused: s.excused, polling: s.polling, fallback: s.fallback, unchecked: s.unchecked}, unpaged: s.pollsFail}
	switch code := statusOf(err).Code; {
	case ctx.Err() != nil:
		return s, 0
	case errors.Is(err, errReopen) && s.pollsFail:
		return m.nowServed(), 0
	case errors.Is(err, errReopen):
		s.excused = justServed.excused
		return s, 0
	case code == http.StatusNotFound && s.excused > 1:
		s.excused--
		return s, m.limits.MinRetry
	case code == http.StatusNotFound && (s.excused == 1 || s.polling || s.doubts404()):
		list.excused = 0 // It may be only watches that get a 404.
		return list, 0
	case isUnserved(err):
		return m.notServed(unserved{}, err)
	case code == http.StatusBadRequest, code == http.StatusMethodNotAllowed, code == http.StatusUnprocessableEntity, code == http.StatusNotImplemented:
		list.noWatchList = true
		return list, 0
	}
	list.noWatchList = errors.Is(err, errNoData) || errors.Is(err, errNoEnd)
	m.watchListHung = errors.Is(err, errNoData) || errors.Is(err, errNoHeaders)
	if s.pollsFail && (errors.Is(err, errNoData) || errors.Is(err, errClosedEarly)) {
		return list, 0 // Silence agrees with the polls, so the state stays.
	}
	pause := m.fail(err)
	if s.failures++; list.noWatchList || s.polling || s.failures >= tries(err) {
		return list, pause
	}
	s.excused = 0
	return s, pause
}
