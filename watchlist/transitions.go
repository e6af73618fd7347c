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
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
)

// This file has every transition of a stream. Each function takes the result of one attempt, reports the
// stream's state, and returns the next step with the pause before it. None sends a request.
//
//	Step       Result                                    Next step
//	streaming  a snapshot                                watching, on the same response
//	           refused, no end bookmark, or 3 failures   listing
//	listing    a snapshot                                watching
//	           3 failures                                listing without pages
//	           that fails too                            watching from the old position, or else streaming
//	watching   it ended normally                         watching
//	           it was silent, or was refused 3 times     checking
//	           410, a malformed frame, or 3 failures     streaming
//	checking   the server responds, or is down           watching
//	           the server's version went back            streaming
//	any        the resource is not served                unserved
//	unserved   it is served, or after 16 times 404       streaming
//
// If WatchList has failed on this client recently, listing takes the place of streaming.

const (
	// mostEmptyWatches in a row lead to a snapshot. Usually a load balancer has cut them, but
	// the server may also be stuck at one event.
	mostEmptyWatches = 8
	// longestSilence is how long watches may bring nothing, not even a bookmark, while the server's version
	// grows. Some servers send no bookmarks, but a proxy that loses events looks the same. So a snapshot follows.
	longestSilence = 30 * time.Minute
	// mostNotFound is how many probes may get a 404, after the grace, before other kinds of request
	// are tried. A gateway's rule can refuse lists and allow watches.
	mostNotFound = 16
)

var (
	errEmptyWatch = fmt.Errorf("%w: watches end early or late with no event, as where an error is not passed on", wire.ErrMalformed)
	errNoVersion  = fmt.Errorf("%w: a list has items but no resourceVersion to watch from", wire.ErrMalformed)
)

// advance makes the present step's attempt, and chooses the next step. If ctx has ended, the step stays.
func (m *machine[T]) advance(ctx context.Context) (step, time.Duration) {
	switch s := m.step.(type) {
	case streaming:
		w, result, err := m.stream(ctx, s)
		if err == nil {
			return m.afterWatch(ctx, w, result)
		} else if ctx.Err() == nil {
			return m.afterFailedWatchList(s, err)
		}
	case listing:
		if at, err := m.list(ctx, s.unpaged); ctx.Err() == nil {
			return m.afterList(s, at, err)
		}
	case watching:
		w, result := m.watch(ctx, s)
		return m.afterWatch(ctx, w, result)
	case checking:
		if result := m.check(ctx, s); ctx.Err() == nil {
			return m.afterCheck(s, result)
		}
	case unserved:
		if _, err := m.probe(ctx, ""); ctx.Err() == nil {
			return m.afterUnservedProbe(s, err)
		}
	}
	return m.step, 0
}

// firstStep resumes from a checkpoint of this stream, and otherwise takes a snapshot.
func (m *machine[T]) firstStep(from Checkpoint) step {
	if m.canResume(from) {
		return watching{at: positionAt(from.version), unconfirmed: true}
	}
	return m.newSnapshot(snapshotHistory{})
}

// afterRefresh leads to a snapshot, unless the resource is not served.
func (m *machine[T]) afterRefresh() step {
	if m.state == Synced {
		m.report(Syncing, nil)
	}
	if m.state == Unserved {
		return m.step
	}
	return m.newSnapshot(snapshotHistory{})
}

func (m *machine[T]) newSnapshot(history snapshotHistory) step {
	if m.client.prefersList(m.resource) {
		return listing{snapshotHistory: history}
	}
	return streaming{history}
}

// snapshotLater is for a resource that can be listed but not watched.
func (m *machine[T]) snapshotLater(least time.Duration) (step, time.Duration) {
	return m.newSnapshot(snapshotHistory{replacesWatch: true}), max(least, wait.Jitter(2*min(m.limits.MaxRetry, time.Hour), 0.5))
}

func (m *machine[T]) afterFailedWatchList(s streaming, err error) (step, time.Duration) {
	list := listing{snapshotHistory: s.snapshotHistory, unpaged: s.probesGet404}
	list.failures, list.probesGet404 = 0, false
	maybeOnlyWatchesGet404 := s.notFoundRetries == 1 || s.replacesWatch || s.distrusts404()
	switch code := statusOf(err).Code; {
	case errors.Is(err, errReopen) && s.probesGet404:
		return m.afterServed(), 0
	case errors.Is(err, errReopen):
		s.notFoundRetries = justServed.notFoundRetries
		return s, 0
	case code == http.StatusNotFound && s.notFoundRetries > 1:
		s.notFoundRetries--
		return s, m.limits.MinRetry
	case code == http.StatusNotFound && maybeOnlyWatchesGet404:
		list.notFoundRetries = 0
		return list, 0
	case isUnserved(err):
		return m.afterNotServed(unserved{}, err)
	case code == http.StatusBadRequest, code == http.StatusMethodNotAllowed, code == http.StatusUnprocessableEntity, code == http.StatusNotImplemented:
		list.noWatchList = true
		return list, 0
	}
	list.noWatchList = errors.Is(err, errNoData) || errors.Is(err, errNoEnd)
	m.watchListTimedOut = errors.Is(err, errNoData) || errors.Is(err, errNoHeaders)
	if wasSilent := errors.Is(err, errNoData) || errors.Is(err, errClosedEarly); wasSilent && s.probesGet404 {
		return list, 0 // An unserved resource is silent too, so the state stays Unserved.
	}
	pause := m.fail(err)
	s.failures, s.notFoundRetries = s.failures+1, 0
	if keepsFailing := s.replacesWatch || s.failures >= allowedFailures(err); keepsFailing || list.noWatchList {
		return list, pause
	}
	return s, pause
}

func (m *machine[T]) afterList(s listing, at position, err error) (step, time.Duration) {
	if err != nil {
		return m.afterFailedList(s, err)
	}
	if s.noWatchList {
		m.client.fallBackToList(m.resource)
	}
	if at.resume == "" {
		m.report(Stale, errNoVersion)
		return m.snapshotLater(0)
	}
	if !s.replacesWatch {
		m.report(Synced, nil)
	}
	return watching{at: at, knownServed: true, sinceList: noneWasAccepted, isLastTry: s.replacesWatch, unconfirmed: s.replacesWatch}, 0
}

func (m *machine[T]) afterFailedList(s listing, err error) (step, time.Duration) {
	switch {
	case statusOf(err).Code == http.StatusNotFound && s.notFoundRetries > 0:
		s.notFoundRetries--
		return s, m.limits.MinRetry
	case errors.Is(err, ErrUnserved), isUnserved(err) && !s.hasFallback():
		return m.afterNotServed(unserved{}, err)
	case isUnserved(err) && !s.unpaged:
		s.unpaged = true
		return s, 0
	}
	pause := m.fail(err)
	switch {
	case s.unpaged && s.hasFallback():
		return s.fallback, pause
	case s.unpaged:
		return streaming{snapshotHistory{replacesWatch: s.replacesWatch}}, pause
	}
	s.failures++
	s.unpaged = s.failures >= allowedFailures(err)
	return s, pause
}

func (m *machine[T]) afterWatch(ctx context.Context, before watching, r watchResult) (step, time.Duration) {
	healthy, err := r.wasHealthy(before), r.err
	if healthy || r.lasted >= m.limits.Stall {
		m.retry, m.noWatchSinceSnapshot = m.limits.backoff(), false
	}
	s := before.after(r, healthy)
	firstSurprising404 := s.lastGot404 && before.knownServed && s.failures == 0 && !s.isLastTry
	positionIsLost := statusOf(err).Code == http.StatusGone || apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge) || errors.Is(err, errBehind)
	switch {
	case ctx.Err() != nil, errors.Is(err, errBookmarkWanted):
		return s, 0
	case errors.Is(err, errReopen):
		s.knownServed, s.failedProbes = true, 0
		return s, 0
	case firstSurprising404:
		return s, m.limits.MinRetry // Several servers can share one address and disagree.
	case s.lastGot404 && s.sinceList == noneWasAccepted: // A gateway may give a 404 only for watches.
	case isUnserved(err):
		return m.afterNotServed(unserved{}, err)
	case positionIsLost:
		if !s.isLastTry {
			return m.newSnapshot(snapshotHistory{}), m.fail(err)
		}
	case errors.Is(err, errNoHeaders):
		s.buffering = headersBuffered
	case !healthy && r.endedAtOnce():
		err, s.unconfirmed = errEmptyWatch, true
	case errors.Is(err, ErrTooLarge), errors.Is(err, wire.ErrMalformed):
		// A resumed watch would meet the same frame, even after its object has changed.
		if r.opened {
			return m.giveUpWatch(s, m.fail(err))
		}
	case r.serverSentNoError():
		return m.afterOpenWatch(s, r, healthy)
	}
	return m.afterFailedWatch(s, r, err)
}

// after forgets what a watch has made obsolete.
func (s watching) after(r watchResult, healthy bool) watching {
	switch {
	case r.advanced:
		s = watching{at: s.at, buffering: s.buffering}
	case healthy:
		s = watching{at: s.at, buffering: s.buffering, failedProbes: s.failedProbes, silentSince: s.silentSince}
	case r.opened:
		s.sinceList = min(s.sinceList, noneWasHealthy)
	}
	s.knownServed, s.lastGot404 = false, statusOf(r.err).Code == http.StatusNotFound
	return s
}

// afterOpenWatch is for a watch that ended, was cut or stayed silent, with no error from the server.
func (m *machine[T]) afterOpenWatch(s watching, r watchResult, healthy bool) (step, time.Duration) {
	wasIdle, endedEarly := errors.Is(r.err, errNoData), !r.reachedTimeout && r.lasted < m.limits.Stall
	s.failures, s.otherRequestsWork, s.round = 0, false, checkRound{}
	var pause time.Duration
	if r.err != nil && !wasIdle {
		pause = m.fail(r.err)
	} else if !healthy && endedEarly {
		pause = m.retry.Step()
	}
	if !healthy {
		s.emptyWatches, s.lastEmptyTime = s.emptyWatches+1, r.total
	}
	switch {
	case s.emptyWatches >= mostEmptyWatches:
		return m.giveUpWatch(s, m.fail(cmp.Or(r.err, errEmptyWatch)))
	case wasIdle:
		s.buffering = max(s.buffering, bodyBuffered)
		return checking{watch: s}, pause
	case !r.reachedTimeout:
		return s, pause
	}
	if s.failedProbes == 0 {
		m.report(Synced, nil)
	}
	s.buffering, s.knownServed = r.buffering, r.liveAtEnd
	if s.knownServed {
		return s, pause
	}
	return checking{watch: s, reached: r.reached}, pause
}

// afterFailedWatch resumes the watch, until that has failed too often.
func (m *machine[T]) afterFailedWatch(s watching, r watchResult, err error) (step, time.Duration) {
	pause := m.fail(err)
	if r.opened && s.failures > 0 {
		s.unconfirmed = true
	}
	s.failures++
	switch {
	case s.isLastTry:
	case s.failures < allowedFailures(err):
		return s, pause
	case !r.opened && !s.otherRequestsWork:
		request := s.round.next()
		return checking{watch: s, request: request}, pause
	}
	return m.giveUpWatch(s, pause)
}

func (m *machine[T]) giveUpWatch(s watching, pause time.Duration) (step, time.Duration) {
	if s.sinceList != oneWasHealthy {
		return m.snapshotLater(pause)
	}
	return m.newSnapshot(snapshotHistory{fallback: s.asFallback()}), pause
}

func (m *machine[T]) afterCheck(s checking, r checkResult) (step, time.Duration) {
	w := s.watch
	if r.wasProbe {
		w.knownServed = r.err == nil
	}
	if r.err != nil {
		return m.afterFailedCheck(w, s.reached, r)
	}
	if s.reached != "" {
		// The position stays, so nothing is lost if the server was behind after all.
		m.emit(Event[T]{Type: Bookmark, Version: s.reached, Checkpoint: m.checkpoint(w.at)})
	}
	if w.knownServed { // Only a probe compares versions.
		w.failedProbes = 0
	}
	w.silentSince = cmp.Or(w.silentSince, time.Now())
	if silentTooLong := w.failures == 0 && time.Since(w.silentSince) >= longestSilence; silentTooLong && r.serverIsAhead {
		m.report(Syncing, nil)
		return m.newSnapshot(snapshotHistory{notFoundRetries: justServed.notFoundRetries, fallback: w.asFallback()}), 0
	}
	w.otherRequestsWork = w.failures > 0
	return w, 0
}

func (m *machine[T]) afterFailedCheck(w watching, reached string, r checkResult) (step, time.Duration) {
	// A gateway may give a 404 only for lists, so the watch must have got one too.
	if notServed := errors.Is(r.err, ErrUnserved) || isUnserved(r.err) && w.lastGot404; notServed && r.wasProbe {
		return m.afterNotServed(unserved{}, r.err)
	}
	m.bookmark.repeat(reached)
	if errors.Is(r.err, errBehind) {
		return m.newSnapshot(snapshotHistory{}), m.fail(r.err)
	}
	// A server that was restored from a backup is silent too, and only a probe can tell.
	if w.failures == 0 {
		w.failedProbes++
	}
	if w.failures == 0 && w.failedProbes >= allowedFailures(r.err) {
		return m.newSnapshot(snapshotHistory{fallback: w.asFallback()}), m.fail(r.err)
	}
	return w, m.fail(r.err)
}

func (m *machine[T]) afterUnservedProbe(s unserved, err error) (step, time.Duration) {
	if err == nil {
		return m.afterServed(), 0
	}
	if !isUnserved(err) {
		s.failures++
		if s.failures >= allowedFailures(err) {
			return streaming{snapshotHistory{notFoundRetries: 1}}, m.fail(err) // A 404 then leads to a LIST.
		}
		return s, m.fail(err)
	}
	s.failures = 0
	if s.dropAt.IsZero() && !errors.Is(err, ErrUnserved) {
		s.notFound++
	}
	if s.notFound >= mostNotFound {
		return streaming{snapshotHistory{probesGet404: true}}, 0
	}
	return m.afterNotServed(s, err)
}

// afterServed is for a resource that was not served, and now is.
func (m *machine[T]) afterServed() step {
	if m.state == Unserved {
		m.report(Syncing, nil)
	}
	// Silent WatchLists have made the timeout grow, but the server was not slow.
	m.timeout.Answered(m.probeTimeout.Get() / 3)
	return m.newSnapshot(justServed)
}

func (m *machine[T]) afterNotServed(s unserved, cause error) (step, time.Duration) {
	if !errors.Is(cause, ErrUnserved) {
		cause = fmt.Errorf("%w: 404 Not Found: %w", ErrUnserved, cause)
	}
	if m.state != Unserved {
		s.dropAt = time.Now().Add(m.limits.UnservedGrace)
	}
	m.report(Unserved, cause)
	pause := m.retry.Step()
	if s.dropAt.IsZero() {
		return s, pause
	}
	if left := time.Until(s.dropAt); left > 0 {
		return s, min(pause, left)
	}
	m.consumerHasSnapshot = false
	m.emit(Event[T]{Type: Dropped})
	return unserved{}, pause
}
