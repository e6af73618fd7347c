package watchlist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
)

// A watch can stay open for a while and bring nothing new. Mostly a
// load balancer has cut it, but the server may also be stuck at one event.
const (
	// After each emptyPerTest such watches in a row, a short one tests the server: a
	// healthy one ends it on time.
	emptyPerTest = 3
	// mostEmpty of them in a row lead to a snapshot.
	mostEmpty = 8
)

var errEmptyWatch = fmt.Errorf("%w: watches end early or late with no event, as where an error is not passed on", wire.ErrMalformed)

// watchResult is how one watch went.
type watchResult struct {
	// err is nil if the server ended it cleanly.
	err error
	// opened says that it got a 200, and hadSnapshot that it began as a WatchList.
	opened, hadSnapshot bool
	// advanced says that it brought something new.
	advanced, bookmarked bool
	// lasted is for how long it followed changes, and total includes the wait for its headers.
	lasted, total time.Duration

	// ranOut says that it ended cleanly after its timeout, and onTime that this was
	// just after. The rest matters only then.
	ranOut, onTime bool
	// liveAtEnd says that data came just before the end, as a server's last bookmark does, and that
	// the end was not at all early. A server also ends a watch when it stops serving the resource.
	liveAtEnd bool
	// heldBack is what came only with the end.
	heldBack buffering
	// reached is a version up to which its silence shows that there is no event, if a probe now succeeds.
	reached string
}

func (r *watchResult) measure(body *response, began time.Time, length time.Duration) {
	r.lasted = time.Since(began)
	r.total = time.Since(body.sent)
	r.ranOut = r.err == nil && r.total >= length-atOnce/2
	r.onTime = r.ranOut && (r.total <= length+2*atOnce || r.bookmarked && length >= longWatch)
	r.liveAtEnd = r.total >= length && time.Since(body.lastByte) <= bookmarkWatch+atOnce
	switch {
	case time.Since(body.answered) < atOnce:
		r.heldBack = headersBuffered
	case time.Since(body.firstByte) < atOnce:
		r.heldBack = bodyBuffered
	}
}

// worked reports whether changes can be expected to arrive by such a watch. A bookmark
// that does not advance shows nothing: a server can send it and then be stuck. Nor
// does an end on time, if the empty watch before it ended after just as long.
func (r watchResult) worked(s watching) bool {
	return r.advanced || r.onTime && (s.empty == 0 || (r.total-s.emptyFor).Abs() > atOnce/2)
}

// afterWatch chooses the step that follows a watch.
func (m *machine[T]) afterWatch(ctx context.Context, s watching, r watchResult) (step, time.Duration) {
	wasServed, worked, err := s.served, r.worked(s), r.err
	s.served = false
	switch {
	case r.advanced:
		s = watching{at: s.at, buffering: s.buffering}
	case worked:
		s = watching{at: s.at, buffering: s.buffering, unchecked: s.unchecked, silentSince: s.silentSince}
	case r.opened:
		s.sinceList = min(s.sinceList, noneWorked)
	}
	if worked || r.lasted >= m.limits.Stall {
		m.retry, m.unproven = m.limits.backoff(), false
	}

	switch s.notFound = statusOf(err).Code == http.StatusNotFound; {
	case ctx.Err() != nil, errors.Is(err, errBookmarkWanted):
		return s, 0
	case errors.Is(err, errReopen):
		s.served, s.unchecked = true, 0
		return s, 0

	case s.notFound && wasServed && s.failures == 0 && !s.polling:
		return s, m.limits.MinRetry // Replicas behind one address can disagree.
	case s.notFound && s.sinceList == noneAnswered: // It may be only watches that get a 404.
	case isUnserved(err):
		return m.notServed(unserved{}, err)

	case statusOf(err).Code == http.StatusGone, apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge), errors.Is(err, errBehind):
		if !s.polling {
			return m.startOver(attempts{}), m.fail(err)
		}
	case errors.Is(err, errNoHeaders):
		s.buffering = headersBuffered
	case err == nil && !worked && !r.ranOut && !r.hadSnapshot && r.lasted < atOnce:
		err, s.doubted = errEmptyWatch, true
	case errors.Is(err, ErrTooLarge), errors.Is(err, wire.ErrMalformed):
		// A resumed watch would meet the same frame even after its object changed.
		if r.opened {
			return m.giveUpWatch(s, m.fail(err))
		}
	case err == nil, r.lasted >= atOnce && statusOf(err).Code == 0, errors.Is(err, errNoData):
		return m.afterOpenWatch(s, r, worked)
	}
	return m.afterFailedWatch(s, r, err)
}

// afterOpenWatch is for a watch in which the server reported no error.
func (m *machine[T]) afterOpenWatch(s watching, r watchResult, worked bool) (step, time.Duration) {
	idle := errors.Is(r.err, errNoData)
	var pause time.Duration
	if s.failures, s.othersWork = 0, false; r.err != nil && !idle {
		pause = m.fail(r.err)
	} else if !worked && !r.ranOut && r.lasted < m.limits.Stall {
		pause = m.retry.Step()
	}
	if !worked {
		if s.empty, s.emptyFor = s.empty+1, r.total; s.empty >= mostEmpty {
			return m.giveUpWatch(s, m.fail(cmp.Or(r.err, errEmptyWatch)))
		}
	}
	switch {
	case idle:
		s.buffering = max(s.buffering, bodyBuffered)
		return checking{watch: s}, pause
	case !r.ranOut:
		return s, pause
	}
	if s.unchecked == 0 {
		m.report(Synced, nil)
	}
	if s.buffering, s.served = r.heldBack, r.liveAtEnd; s.served {
		return s, pause
	}
	return checking{watch: s, reached: r.reached}, pause
}

// afterFailedWatch resumes the watch, until that has failed too often.
func (m *machine[T]) afterFailedWatch(s watching, r watchResult, err error) (step, time.Duration) {
	pause := m.fail(err)
	s.doubted = s.doubted || r.opened && s.failures > 0
	switch s.failures++; {
	case s.polling:
	case s.failures < tries(err):
		return s, pause
	case !r.opened && !s.othersWork:
		return checking{watch: s}, pause
	}
	return m.giveUpWatch(s, pause)
}

func (m *machine[T]) giveUpWatch(s watching, pause time.Duration) (step, time.Duration) {
	if s.sinceList != oneWorked {
		return m.listLater(pause)
	}
	return m.startOver(attempts{fallback: s.at, unchecked: s.unchecked}), pause
}
