package watchlist

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shardwatch/shardwatch/internal/wire"
)

var (
	errBehind = errors.New("the server's version is below the one it gave before")
	errReopen = errors.New("the resource may not have been served when the watch was opened")
	errNoEnd  = errors.New("no bookmark ended the initial events")
)

// machine is the state of one loop over a stream. Each turn makes one attempt
// in one phase, and next picks the following phase from how it ended:
//
//	watchlist ──► watch ◄──► probe     (idle; the version still holds)
//	    │           ▲
//	    └─► list ───┘                  (WatchList refused or never ended)
//	any ──► probe ──► a snapshot       (unserved; then served)
//	watch ──► a snapshot               (version expired, or server behind)
type machine[T Object] struct {
	*Stream[T]
	emit func(Event[T])

	phase Phase
	state State
	retry wait.Backoff
	// position is empty while a snapshot is needed.
	position position
	bookmark bookmarkRequest

	holding      bool      // the consumer has a snapshot
	staging      bool      // a snapshot has begun and not ended
	unproven     bool      // no watch has made progress since the last snapshot
	progressed   bool      // this attempt's watch made progress
	justServed   bool      // the last attempt was a LIST that found the resource served
	failedStarts int       // WatchLists in a row that failed before their end
	dropAt       time.Time // when an unserved resource's grace ends; zero once it has
}

// run starts from a snapshot and goes on until ctx ends.
func (m *machine[T]) run(ctx context.Context) {
	m.phase = m.startOver()
	switch m.state {
	case Unserved:
		m.phase = PhaseProbe
	case Synced:
		m.report(Syncing, nil)
	default:
	}
	for {
		m.progressed = false
		err := m.attempt(ctx)
		if m.staging {
			m.staging = false
			m.emit(Event[T]{Type: SnapshotAbort})
		}
		if ctx.Err() != nil {
			return
		}
		var pause time.Duration
		if m.phase, pause = m.next(err); pause > 0 {
			select {
			case <-time.After(pause):
			case <-ctx.Done():
				return
			}
		}
	}
}

func (m *machine[T]) attempt(ctx context.Context) error {
	switch m.phase {
	case PhaseList:
		return m.list(ctx)
	case PhaseProbe:
		return m.probe(ctx, m.position.latest)
	default:
		return m.watch(ctx)
	}
}

// next reports how an attempt ended, and returns the next phase and the wait
// before it.
func (m *machine[T]) next(err error) (Phase, time.Duration) {
	if m.progressed {
		m.retry, m.unproven = m.limits.backoff(), false
	}
	wasServed := m.justServed
	m.justServed = false
	status := statusOf(err)
	if status.Code != 0 {
		err = fmt.Errorf("%d %s: %w", status.Code, http.StatusText(int(status.Code)), err)
	}

	switch {
	case err == nil && m.phase == PhaseWatch:
		if m.progressed {
			return PhaseWatch, 0
		}
		return PhaseWatch, m.retry.Step()
	case err == nil:
		m.justServed = true
		if m.state == Unserved {
			m.report(Syncing, nil)
		}
		if m.position.resume == "" {
			return m.startOver(), 0
		}
		return PhaseWatch, 0

	case errors.Is(err, errBookmarkWanted):
		return PhaseWatch, 0
	case errors.Is(err, errReopen):
		m.justServed = true
		return m.phase, 0

	case status.Code == http.StatusNotFound && wasServed:
		// Replicas behind one address can disagree. Going back to the probe
		// could meet the one that serves there, and the other here, for good.
		return m.phase, m.retry.Step()
	case status.Code == http.StatusNotFound:
		return PhaseProbe, m.unserved(fmt.Errorf("%w: %w", ErrUnserved, err))
	case errors.Is(err, ErrUnserved):
		return PhaseProbe, m.unserved(err)

	case m.phase == PhaseWatch && errors.Is(err, errNoData):
		return PhaseProbe, 0
	case m.phase == PhaseWatchList && refusesWatchList(status.Code):
		m.client.fallBackToList()
		return PhaseList, 0
	}

	m.reportFailure(err)
	pause := m.retry.Step()
	if status.Details != nil {
		pause = max(pause, time.Duration(status.Details.RetryAfterSeconds)*time.Second)
	}
	return m.afterFailure(err, status.Code), pause
}

func (m *machine[T]) afterFailure(err error, code int32) Phase {
	switch {
	case m.phase == PhaseWatchList && (errors.Is(err, errNoData) || errors.Is(err, errNoEnd)) && !errors.Is(err, errNoHeaders):
		m.client.fallBackToList()
	case m.phase == PhaseWatchList:
		// Some servers fail WatchList in ways that look like passing faults. A LIST
		// is no answer to a refusal of the user, or of more load.
		if code == http.StatusUnauthorized || code == http.StatusForbidden || code == http.StatusTooManyRequests {
			break
		}
		if m.failedStarts++; m.failedStarts%3 == 0 {
			return PhaseList
		}
	case m.phase == PhaseList:
	case code == http.StatusGone, apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge), errors.Is(err, errBehind):
	case errors.Is(err, ErrTooLarge), errors.Is(err, wire.ErrMalformed):
		// A resumed watch would meet the same frame even after its object changed.
	default:
		return m.phase
	}
	return m.startOver()
}

func refusesWatchList(code int32) bool {
	switch code {
	case http.StatusBadRequest, http.StatusMethodNotAllowed, http.StatusUnprocessableEntity, http.StatusNotImplemented:
		return true
	}
	return false
}

// startOver gives up the position and returns the phase that takes a snapshot.
func (m *machine[T]) startOver() Phase {
	m.position = position{}
	if m.client.prefersList() {
		return PhaseList
	}
	return PhaseWatchList
}

// unserved reports that state, and returns the wait before the next poll.
func (m *machine[T]) unserved(cause error) time.Duration {
	m.position = position{}
	if m.state != Unserved {
		m.dropAt = time.Now().Add(m.limits.UnservedGrace)
	}
	m.report(Unserved, cause)
	pause := m.retry.Step()
	if m.dropAt.IsZero() {
		return pause
	}
	if left := time.Until(m.dropAt); left > 0 {
		return min(pause, left)
	}
	m.dropAt, m.holding = time.Time{}, false
	m.emit(Event[T]{Type: Dropped})
	return pause
}

func (m *machine[T]) reportFailure(cause error) {
	if m.holding {
		m.report(Stale, cause)
	} else {
		m.report(Failing, cause)
	}
}

func (m *machine[T]) report(state State, cause error) {
	if state == m.state && cause == nil {
		return
	}
	m.state = state
	m.emit(Event[T]{Type: Status, State: state, Err: m.wrap(m.phase, cause)})
}

func (m *machine[T]) wrap(phase Phase, cause error) error {
	if cause == nil {
		return nil
	}
	return &Error{Shard: m.url.Host, Resource: m.resource, Phase: phase, Err: cause}
}
