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
)

// watching follows the changes since a position.
type watching struct {
	at position
	// served says that the server has just shown that it serves the resource, and
	// is not behind the position.
	served bool
	// doubted says that a 200 is not enough to call the stream Synced.
	doubted   bool
	buffering buffering

	// failures counts the watches in a row that failed. othersWork says that the server
	// accepted another request after the last of them.
	failures   int
	othersWork bool
	// notFound says that the last watch got a 404.
	notFound bool
	// silentSince is when the first probe after a silent watch succeeded, since the last
	// event. unchecked counts such probes that have failed in a row.
	silentSince time.Time
	unchecked   int
	// empty counts the watches that brought nothing since the last that worked, and
	// emptyFor is how long the last of them took.
	emptyFor  time.Duration
	empty     int
	sinceList sinceList
	// polling says that the stream has given up on watches, and is trying one again.
	polling bool
}

func (watching) phase() Phase { return PhaseWatch }

// sinceList is how watches have fared since a snapshot by LIST.
type sinceList int

const (
	oneWorked sinceList = iota // or the snapshot was a WatchList
	noneWorked
	noneAnswered
)

// buffering is what a proxy may be holding back until the response ends. Only a
// short watch gets changes past it.
type buffering int

const (
	unbuffered buffering = iota
	bodyBuffered
	headersBuffered
)

// watchLength returns the time after which the server should end a watch. Its jitter
// keeps streams from reconnecting together.
func (m *machine[T]) watchLength(b buffering) time.Duration {
	length := longWatch
	switch b {
	case bodyBuffered:
		length = min(length, m.limits.Idle/5)
	case headersBuffered:
		length = min(length, m.limits.Idle/5, m.patience.Get()/4)
	default:
	}
	return max(wait.Jitter(length, 1).Truncate(time.Second), bookmarkWatch)
}

func watchQuery(length time.Duration) url.Values {
	return url.Values{"watch": {"true"}, "allowWatchBookmarks": {"true"}, "timeoutSeconds": {strconv.Itoa(int(length.Seconds()))}}
}

func (m *machine[T]) watch(ctx context.Context, s watching) (step, time.Duration) {
	length, wanted := m.watchLength(s.buffering), m.bookmark.take()
	if wanted != "" || s.empty > 0 && s.empty%emptyPerTest == 0 {
		length = bookmarkWatch
	}
	query := watchQuery(length)
	query.Set("resourceVersion", s.at.resume)
	body, err := m.get(ctx, m.codec.AcceptWatch(), query, nil)
	if err != nil {
		if statusOf(err).Code != http.StatusGone && !isUnserved(err) { // Those lead to a snapshot.
			m.bookmark.repeat(wanted)
		}
		return m.afterWatch(ctx, s, watchResult{err: err})
	}
	defer body.close()
	if s.buffering != headersBuffered && !s.doubted {
		m.patience.Answered(body.longestWait)
	}
	// A probe would end a short watch before the server does, so only one that has failed is repeated.
	if !s.served && (length >= longWatch || s.unchecked > 0) {
		defer m.probeIfSilent(ctx, body, s.at.latest, attempts{})()
	}
	result := m.follow(&s, body, length, wanted, func() iter.Seq2[*wire.Frame[T], error] {
		synced, reader := func() { m.report(Synced, nil) }, io.Reader(body)
		switch {
		case s.unchecked > 0 && !s.served:
			// A restored server is silent too, so only an event or a probe ends the doubt.
		case s.doubted:
			reader = body.onSilence(atOnce, synced)
		default:
			synced()
		}
		return m.codec.Watch(reader, body.contentType)
	})
	switch {
	case wanted == "":
	case result.err == nil:
		result.reached = m.afterBookmarkWatch(wanted, s, body)
	case errors.Is(result.err, errReopen):
		m.bookmark.repeat(wanted)
	}
	return m.afterWatch(ctx, s, result)
}

// follow reads changes until a watch ends, and moves s.at along. length is the watch's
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
		if result.err = err; err != nil {
			break
		}
		m.report(Synced, nil)
		result.advanced = m.change(&s.at, frame) || result.advanced
		result.bookmarked = result.bookmarked || frame.Type == watch.Bookmark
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
	} else if advanced = at.advanceDelete(key, frame.Version); !advanced {
		return false
	}
	checkpoint := m.checkpoint(*at)
	if frame.Type == watch.Bookmark || !m.deliver(frame, key, checkpoint) {
		m.emit(Event[T]{Type: Bookmark, Version: frame.Version, Checkpoint: checkpoint})
	}
	return advanced
}
