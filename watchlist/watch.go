package watchlist

import (
	"context"
	"errors"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
)

const (
	// longWatch is the least time for which an ordinary watch is opened.
	longWatch = 5 * time.Minute
	// atOnce is the time within which two things count as having happened together.
	atOnce = time.Second
	// After each emptyPerTest empty watches in a row, a short watch tests the server. A healthy
	// server ends that on time, and one that is stuck at an event does not.
	emptyPerTest = 3
)

// watchLength returns the time after which the server should end a watch. Its jitter
// keeps streams from reconnecting together.
func (m *machine[T]) watchLength(b buffering) time.Duration {
	length := longWatch
	switch b {
	case bodyBuffered:
		length = min(length, m.limits.Idle/5)
	case headersBuffered:
		length = min(length, m.limits.Idle/5, m.timeout.Get()/4)
	default:
	}
	return max(wait.Jitter(length, 1).Truncate(time.Second), bookmarkWatch)
}

func watchQuery(length time.Duration) url.Values {
	return url.Values{"watch": {"true"}, "allowWatchBookmarks": {"true"}, "timeoutSeconds": {strconv.Itoa(int(length.Seconds()))}}
}

// watch reads changes until the watch ends. It returns s with the new position.
func (m *machine[T]) watch(ctx context.Context, s watching) (watching, watchResult) {
	length, wanted := m.watchLength(s.buffering), m.bookmark.take()
	if isTest := s.emptyWatches > 0 && s.emptyWatches%emptyPerTest == 0; isTest || wanted != "" {
		length = bookmarkWatch
	}
	query := watchQuery(length)
	query.Set("resourceVersion", s.at.resume)
	body, err := m.get(ctx, m.codec.AcceptWatch(), query, nil)
	if err != nil {
		if leadsToSnapshot := statusOf(err).Code == http.StatusGone || isUnserved(err); !leadsToSnapshot {
			m.bookmark.repeat(wanted)
		}
		return s, watchResult{err: err}
	}
	defer body.close()
	if s.buffering != headersBuffered && !s.unconfirmed {
		m.timeout.Answered(body.longestWait)
	}
	// A probe would end a short watch before the server does. So a short watch gets one only if the last probe failed.
	if mayProbe := length >= longWatch || s.failedProbes > 0; mayProbe && !s.knownServed {
		defer m.probeIfSilent(ctx, body, s.at.latest, snapshotHistory{})()
	}
	result := m.follow(&s, body, length, wanted, func() iter.Seq2[*wire.Frame[T], error] {
		synced, reader := func() { m.report(Synced, nil) }, io.Reader(body)
		switch {
		case s.failedProbes > 0 && !s.knownServed:
			// A restored server is silent too. So the stream is Synced only after an event or a successful probe.
		case s.unconfirmed:
			reader = body.onSilence(atOnce, synced)
		default:
			synced()
		}
		return m.codec.Watch(reader, body.contentType)
	})
	switch {
	case wanted == "":
	case result.err == nil:
		result.reached = m.reachedBySilence(wanted, s, body)
	case errors.Is(result.err, errReopen):
		m.bookmark.repeat(wanted)
	}
	return s, result
}

// follow reads changes until a watch ends, and updates s.at. length is the watch's
// timeout, and wanted the version of a bookmark that was requested, if one was.
func (m *machine[T]) follow(s *watching, body *response, length time.Duration, wanted string, frames func() iter.Seq2[*wire.Frame[T], error]) watchResult {
	idle, began := m.limits.Idle, time.Now()
	if length < longWatch {
		idle = max(idle, 2*length)
	}
	body.follow(idle)
	m.emit(Event[T]{Type: WatchOpened})
	defer m.emit(Event[T]{Type: WatchClosed})
	if wanted == "" {
		m.bookmark.setAbort(body.abort)
		defer m.bookmark.setAbort(nil)
	}

	result := watchResult{opened: true}
	for frame, err := range frames() {
		if err != nil {
			result.err = err
			break
		}
		m.report(Synced, nil)
		result.advanced = m.change(&s.at, frame) || result.advanced
		result.hadBookmark = result.hadBookmark || frame.Type == watch.Bookmark
	}
	// A frame that an abort cuts in two would otherwise look malformed.
	if cause := body.cause(); result.err != nil && errors.Is(cause, errBookmarkWanted) {
		result.err = cause
	}
	result.measure(body, began, length)
	return result
}

// change handles a frame that follows the snapshot, and reports whether it was new.
func (m *machine[T]) change(at *position, frame *wire.Frame[T]) (advanced bool) {
	key := frame.Key()
	if frame.Type != watch.Deleted {
		advanced = frame.Version != at.latest
		at.advance(frame.Version)
	} else {
		advanced = at.advanceDelete(key, frame.Version)
	}
	if frame.Type == watch.Deleted && !advanced {
		return false // A resumed watch has repeated it.
	}
	checkpoint := m.checkpoint(*at)
	if frame.Type == watch.Bookmark || !m.deliver(frame, key, checkpoint) {
		m.emit(Event[T]{Type: Bookmark, Version: frame.Version, Checkpoint: checkpoint})
	}
	return advanced
}
