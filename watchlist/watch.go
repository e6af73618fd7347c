package watchlist

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/shardwatch/shardwatch/internal/wire"
)

// watch reads one watch to its end. One that starts in PhaseWatchList passes
// into PhaseWatch at the bookmark that ends its initial events.
func (m *machine[T]) watch(ctx context.Context) error {
	query := url.Values{"watch": {"true"}, "allowWatchBookmarks": {"true"}}
	if m.phase == PhaseWatchList {
		query.Set("sendInitialEvents", "true")
		query.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchNotOlderThan))
	} else {
		query.Set("resourceVersion", m.position.resume)
	}
	var wanted string // the version of a bookmark that was requested
	if m.phase == PhaseWatch {
		wanted = m.bookmark.take()
	}
	forBookmark := wanted != ""
	if forBookmark {
		query.Set("timeoutSeconds", fmt.Sprint(bookmarkWatch.Seconds()))
	}
	body, err := m.get(ctx, m.codec.AcceptWatch(), query)
	if err != nil {
		return err
	}
	defer body.close()
	// A probe would end a short watch before its bookmark comes.
	if m.phase == PhaseWatchList || !m.justServed && !forBookmark {
		defer m.probeIfSilent(ctx, body)()
	}

	var following time.Time // since when this watch has been following changes
	follow := func() {
		m.phase, body.patience, following = PhaseWatch, m.limits.Idle, time.Now()
		m.emit(Event[T]{Type: WatchOpened})
		if !forBookmark {
			m.bookmark.setAbort(body.abort)
		}
	}
	defer func() {
		m.bookmark.setAbort(nil)
		if !following.IsZero() {
			m.progressed = m.progressed || time.Since(following) >= m.limits.Stall
			m.emit(Event[T]{Type: WatchClosed})
		}
	}()
	if m.phase == PhaseWatch {
		follow()
		m.report(Synced, nil)
	}

	var endBy time.Time
	for frame, err := range m.codec.Watch(body, body.contentType) {
		switch {
		case err != nil && errors.Is(body.cause(), errBookmarkWanted):
			return errBookmarkWanted
		case err != nil:
			return err
		case m.phase == PhaseWatch:
			m.change(frame)
		case frame.End:
			m.endSnapshot(frame.Version)
			follow()
		case !endBy.IsZero() && time.Now().After(endBy):
			return errNoEnd
		default:
			// Anything but an add shows that the initial events are over. A busy
			// resource never stalls, so the end bookmark gets a deadline.
			if frame.Type != watch.Added && endBy.IsZero() {
				endBy = time.Now().Add(m.limits.Stall)
			}
			if frame.Type != watch.Bookmark {
				m.beginSnapshot()
				m.deliver(frame, frame.Key())
			}
		}
	}
	if m.phase == PhaseWatchList {
		return errors.New("the watch closed before its initial events ended")
	}
	if forBookmark {
		m.endBookmarkWatch(wanted, time.Since(following), !body.spoke.Load())
	}
	return nil
}

// probeIfSilent settles whether a watch that sends nothing ever will, and
// aborts it if not. The function it returns ends the probe and waits for it.
func (m *machine[T]) probeIfSilent(ctx context.Context, body *response) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	seen, snapshot, knownServed := m.position.latest, m.phase == PhaseWatchList, m.justServed
	var probing sync.WaitGroup
	probing.Go(func() {
		select {
		case <-ctx.Done():
			return
		case <-time.After(m.limits.Silence):
		}
		if body.spoke.Load() {
			return
		}
		// Any other failure says nothing about the watch, which has its watchdog.
		// A resumed watch may have nothing to say, and a server that answers it with
		// 200 has no 404 for a list: that comes from another replica.
		err := m.probe(ctx, seen)
		unserved := errors.Is(err, ErrUnserved) || snapshot && statusOf(err).Code == http.StatusNotFound
		// A watch that was opened before the resource was served stays silent for good.
		if err == nil && !knownServed {
			err = errReopen
		}
		if (unserved || errors.Is(err, errBehind) || errors.Is(err, errReopen)) && !body.spoke.Load() {
			body.abort(err)
		}
	})
	return func() {
		cancel()
		probing.Wait()
	}
}

// change handles a frame that follows the snapshot.
func (m *machine[T]) change(frame *wire.Frame[T]) {
	key := frame.Key()
	switch {
	case frame.Type == watch.Deleted:
		if !m.position.advanceDelete(key, frame.Version) {
			return
		}
		m.progressed = true
	case frame.Version != m.position.latest:
		m.position.advance(frame.Version)
		m.progressed = true
	}
	if frame.Type == watch.Bookmark || !m.deliver(frame, key) {
		m.emit(Event[T]{Type: Bookmark, Version: frame.Version})
	}
}

// deliver emits an object's event, unless the field selector excludes it.
func (m *machine[T]) deliver(frame *wire.Frame[T], key string) bool {
	if m.filter != nil && !m.filter.Matches(fields.Set{"metadata.name": frame.Name, "metadata.namespace": frame.Namespace}) {
		return false
	}
	event := Event[T]{Key: key, UID: frame.UID, Version: frame.Version, Object: frame.Object}
	if frame.Err != nil {
		event.Err = m.wrap(PhaseDecode, fmt.Errorf("%s: %w", key, frame.Err))
	}
	switch {
	case frame.Type == watch.Deleted:
		event.Type = Deleted
	case frame.Err != nil:
		event.Type = Skipped
	case frame.Type == watch.Added:
		event.Type = Added
	default:
		event.Type = Modified
	}
	m.emit(event)
	return true
}
