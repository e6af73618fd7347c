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
// one request could keep a stream on short watches, or on snapshots, forever.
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
// dropped, so call it again while you wait. RequestBookmark does not block, and any goroutine may call it.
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

// repeat puts back a version that take has returned, and that the watch did not reach. It does not replace a newer request.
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

// reachedBySilence is for a watch that was opened to get a bookmark, and that ended normally. A server
// sends no bookmark if a selector hides its latest change from this watch. But it sends its history first.
// So if the watch was silent for its whole length, there is no event up to the version.
//
// A watch of an unserved resource is silent too, so the silence counts only between two successful probes. If
// the first has happened, the version is returned for the second. Otherwise it is requested again.
func (m *machine[T]) reachedBySilence(version string, s watching, body *response) (reached string) {
	order, err := resourceversion.CompareResourceVersion(version, s.at.latest)
	switch {
	case body.hasData.Load(), time.Since(body.gotHeaders) < bookmarkWatch-time.Second, err != nil, order <= 0:
	case s.knownServed:
		return version
	default:
		m.bookmark.repeat(version)
	}
	return ""
}
