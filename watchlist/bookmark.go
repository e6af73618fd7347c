package watchlist

import (
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// bookmarkWatch is the length of a watch that is opened for its bookmark. Servers
// send one 2 s before a watch ends, so a shorter one gets none.
const bookmarkWatch = 3 * time.Second

// bookmarkRepeats is enough for a server that sends no bookmarks and fails once. With no limit,
// one request could keep a stream on short watches, or on snapshots, for good.
const bookmarkRepeats = 3

var errBookmarkWanted = errors.New("the watch was closed to ask for a bookmark")

// RequestBookmark asks for an event at version or later within about three seconds,
// as proof that the stream has caught up. A quiet watch otherwise gets a [Bookmark]
// once a minute at best. version must come from a list of this resource on this
// endpoint, as that makes the server's own cache catch up first.
//
// The stream reopens its watch where it was, so nothing is lost or repeated. It takes
// six seconds if the server sends no bookmark, and longer if the stream is failing or
// far behind. After several failures, or if the watch cannot be resumed, the request is
// dropped, so ask again while you wait. RequestBookmark does not block, and any goroutine may call it.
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
	repeats int         // how many are left
	abort   func(error) // ends the open watch; nil if it should be left alone
}

func (b *bookmarkRequest) request(version string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.version, b.repeats = version, bookmarkRepeats
	b.apply()
}

// repeat is for a version that was taken and not reached. A newer request stays.
func (b *bookmarkRequest) repeat(version string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if version != "" && b.version == "" && b.repeats > 0 {
		b.version, b.repeats = version, b.repeats-1
	}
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

// afterBookmarkWatch follows a watch that was opened for a bookmark, and that the
// server ended cleanly. A server sends no bookmark if its latest change is one that
// a selector hid from this watch. But it replays its history first, so a watch that
// stayed silent for its whole length had nothing to replay.
//
// A watch of a resource that is not served is silent too. So the silence counts only
// between two probes: the version is returned for the second, or requested again after the first.
func (m *machine[T]) afterBookmarkWatch(version string, s watching, body *response) (reached string) {
	order, err := resourceversion.CompareResourceVersion(version, s.at.latest)
	switch {
	case body.spoke.Load(), time.Since(body.answered) < bookmarkWatch-time.Second, err != nil, order <= 0:
	case s.served:
		return version
	default:
		m.bookmark.repeat(version)
	}
	return ""
}
