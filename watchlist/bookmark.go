package watchlist

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// bookmarkWatch is the length of a watch that is opened for its bookmark. Servers
// send one 2 s before a watch ends, so a shorter one gets none.
const bookmarkWatch = 3 * time.Second

var errBookmarkWanted = errors.New("the watch was closed to ask for a bookmark")

// RequestBookmark asks for an event at version or later within about three seconds,
// as proof that the stream has caught up. A quiet watch otherwise gets a [Bookmark]
// once a minute at best. version must come from a list of this resource on this
// endpoint, as that makes the server's own cache catch up first.
//
// The stream reopens its watch where it was, so nothing is lost or repeated. A
// stream that is failing, or far behind, takes longer. RequestBookmark does not
// block, and any goroutine may call it.
func (s *Stream[T]) RequestBookmark(version string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for m := range s.running {
		m.bookmark.request(version)
	}
}

// bookmarkRequest carries a call of RequestBookmark to the stream's goroutine.
type bookmarkRequest struct {
	mu      sync.Mutex
	version string      // empty if there is no request
	abort   func(error) // ends the open watch; nil if it should be left alone
}

func (b *bookmarkRequest) request(version string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.version = version
	b.apply()
}

// take returns the version that the next watch should reach, or "".
func (b *bookmarkRequest) take() (version string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	version, b.version = b.version, ""
	return version
}

// setAbort says how a request ends the open watch.
func (b *bookmarkRequest) setAbort(abort func(error)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.abort = abort
	b.apply()
}

func (b *bookmarkRequest) apply() {
	if b.version != "" && b.abort != nil {
		b.abort(errBookmarkWanted)
	}
}

// endBookmarkWatch follows a watch that was opened for a bookmark, and that the
// server ended cleanly. A server sends no bookmark if its latest change is one that
// a selector hid from this watch. But it replays its history first, so a watch that
// stayed silent for its whole length had nothing to replay, if the resource is still served.
//
// The position stays, so that a server that was behind after all loses nothing.
func (m *machine[T]) endBookmarkWatch(ctx context.Context, version string, at position, body *response) {
	if body.spoke.Load() || time.Since(body.answered) < bookmarkWatch-time.Second {
		return
	}
	if order, err := resourceversion.CompareResourceVersion(version, at.latest); err == nil && order > 0 {
		if _, err := m.probe(ctx, at.latest); err == nil {
			m.emit(Event[T]{Type: Bookmark, Version: version, Checkpoint: m.checkpoint(at)})
		}
	}
}
