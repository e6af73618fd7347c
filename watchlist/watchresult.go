package watchlist

import (
	"errors"
	"time"
)

// watchResult is how one watch went.
type watchResult struct {
	// err is nil if the server ended the watch normally.
	err error
	// opened says that it got status 200, and hadSnapshot that it began as a WatchList.
	opened, hadSnapshot bool
	// advanced says that it brought an event or a version that was new.
	advanced, hadBookmark bool
	// lasted is for how long it read changes. total includes the wait for its headers.
	lasted, total time.Duration
	// reachedTimeout says that it ended normally after its timeoutSeconds. The fields below matter only then.
	reachedTimeout bool
	// onTime says that the end was not late.
	onTime bool
	// liveAtEnd says that data came just before the end, as a server's last bookmark does, and that the end
	// was not early at all. A server also ends a watch when it stops serving the resource.
	liveAtEnd bool
	// buffering is what arrived only with the end.
	buffering buffering
	// reached is a version up to which the watch's silence shows that there is no event. It
	// counts only if the next probe succeeds.
	reached string
}

// measure takes the time at which the changes began, and the watch's timeoutSeconds.
func (r *watchResult) measure(body *response, began time.Time, length time.Duration) {
	r.lasted = time.Since(began)
	r.total = time.Since(body.sent)
	r.reachedTimeout = r.err == nil && r.total >= length-atOnce/2
	isLongWithBookmark := r.hadBookmark && length >= longWatch
	r.onTime = r.reachedTimeout && (r.total <= length+2*atOnce || isLongWithBookmark)
	isNews := r.hadBookmark || r.advanced // A resumed watch also repeats the last deletes, which proves nothing.
	r.liveAtEnd = isNews && r.total >= length && time.Since(body.lastByte) <= bookmarkWatch+atOnce
	switch {
	case time.Since(body.gotHeaders) < atOnce:
		r.buffering = headersBuffered
	case time.Since(body.firstByte) < atOnce:
		r.buffering = bodyBuffered
	}
}

// wasHealthy reports whether such a watch would deliver changes. A bookmark with an old version proves
// nothing, because a server can send it and then be stuck. Two empty watches of equal length suggest a
// proxy's timeout, so the second does not count as healthy.
func (r watchResult) wasHealthy(s watching) bool {
	looksLikeProxyTimeout := s.emptyWatches > 0 && (r.total-s.lastEmptyTime).Abs() <= atOnce/2
	return r.advanced || r.onTime && !looksLikeProxyTimeout
}

// endedAtOnce reports whether the server closed a resumed watch immediately. Some virtual workspaces do that in place of a 410.
func (r watchResult) endedAtOnce() bool {
	return r.err == nil && !r.reachedTimeout && !r.hadSnapshot && r.lasted < atOnce
}

// serverSentNoError reports whether the watch ended normally, stayed silent, or lost its connection after a while.
func (r watchResult) serverSentNoError() bool {
	wasCut := r.lasted >= atOnce && statusOf(r.err).Code == 0
	return r.err == nil || wasCut || errors.Is(r.err, errNoData)
}
