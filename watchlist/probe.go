package watchlist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
)

var (
	errBehind = errors.New("the server's version is below the one it gave before")
	errReopen = errors.New("the resource may not have been served when the watch was opened")
)

// longestSilence is how long watches may bring nothing, not even a bookmark, while the
// server's version moves on. Some servers send no bookmarks, but a proxy that loses
// events looks the same, so a snapshot then makes sure.
const longestSilence = 30 * time.Minute

const probeSize = "1"

// probe asks whether the resource is served, at a version no lower than seen. ahead
// says that the server's is higher.
func (m *machine[T]) probe(ctx context.Context, seen string) (ahead bool, err error) {
	began := time.Now()
	page, err := m.page(ctx, url.Values{"limit": {probeSize}}, nil, func(*wire.Frame[T]) {})
	if err == nil || isUnserved(err) {
		took := time.Since(began)
		m.probePatience.Answered(took)
		m.patience.Expired(took) // A snapshot needs more time than one item does.
	}
	if err != nil {
		return false, err
	}
	order, _ := resourceversion.CompareResourceVersion(page.ResourceVersion, seen) // It is zero unless both are numbers.
	if order < 0 {
		return false, fmt.Errorf("%w: %s, after %s", errBehind, page.ResourceVersion, seen)
	}
	return order > 0, nil
}

// probeIfSilent settles whether a watch that sends nothing ever will, and aborts it
// if not. seen is empty for a WatchList. The function that it returns ends the probe
// and waits for it.
func (m *machine[T]) probeIfSilent(ctx context.Context, body *response, seen string, a attempts) (stop func()) {
	knownServed, trust404 := a.excused > 0, seen == "" && !a.doubts404()
	ctx, cancel := context.WithCancel(ctx)
	var probing sync.WaitGroup
	probing.Go(func() {
		retry := m.limits.backoff()
		for sleep(ctx, m.limits.Silence); ctx.Err() == nil && !body.spoke.Load(); {
			switch _, err := m.probe(ctx, seen); {
			case body.spoke.Load(), err == nil && knownServed:
			case err == nil:
				// A watch that was opened before the resource was served stays silent for good.
				body.abort(errReopen)
			case errors.Is(err, errBehind), errors.Is(err, ErrUnserved), trust404 && isUnserved(err):
				body.abort(err)
			default:
				// A resumed watch may have nothing to say, and a server that answers it with
				// 200 has no 404 for a list: that comes from another replica. Ask again, as a
				// restored server can soon pass the old version and then looks healthy.
				sleep(ctx, pauseAfter(err, &retry))
				continue
			}
			return
		}
	})
	return func() {
		cancel()
		probing.Wait()
	}
}

// checking asks the server something else before a watch is resumed. That is for a
// watch that was silent, and for one that keeps being refused: if every request
// fails, the server is in trouble, and the position is still good.
type checking struct {
	watch watching
	// reached is [watchResult.reached].
	reached string
}

func (checking) phase() Phase { return PhaseProbe }

func (m *machine[T]) check(ctx context.Context, s checking) (step, time.Duration) {
	w := s.watch
	// In a long run of failures, each way to take a snapshot gets its turn.
	var ahead bool
	var err error
	switch w.failures % 8 {
	case 5:
		err = m.tryRequest(ctx, m.codec.AcceptWatch(), watchListQuery(bookmarkWatch))
	case 7:
		err = m.tryRequest(ctx, m.codec.AcceptList(), url.Values{})
	default:
		ahead, err = m.probe(ctx, w.at.latest)
		// A 404 may be for lists alone, so the watch must have had one too.
		if w.served = err == nil; (errors.Is(err, ErrUnserved) || isUnserved(err) && w.notFound) && ctx.Err() == nil {
			return m.notServed(unserved{}, err)
		}
	}
	if err != nil {
		m.bookmark.repeat(s.reached)
	}
	switch {
	case ctx.Err() != nil:
		return s, 0
	case errors.Is(err, errBehind):
		return m.startOver(attempts{}), m.fail(err)
	case err != nil && w.failures == 0:
		// Without an answer, a server that was restored looks like a quiet one.
		if w.unchecked++; w.unchecked >= tries(err) {
			return m.startOver(attempts{fallback: w.at, unchecked: w.unchecked}), m.fail(err)
		}
		return w, m.fail(err)
	case err != nil:
		return w, m.fail(err)
	}
	if s.reached != "" {
		// The position stays, so that a server that was behind after all loses nothing.
		m.emit(Event[T]{Type: Bookmark, Version: s.reached, Checkpoint: m.checkpoint(w.at)})
	}
	if w.silentSince = cmp.Or(w.silentSince, time.Now()); ahead && w.failures == 0 && time.Since(w.silentSince) >= longestSilence {
		m.report(Syncing, nil)
		return m.startOver(attempts{excused: justServed.excused, fallback: w.at}), 0
	}
	if w.othersWork = w.failures > 0; w.served { // Only a probe compares versions.
		w.unchecked = 0
	}
	return w, 0
}

// tryRequest finds out whether a request is accepted, and does not read the answer.
func (m *machine[T]) tryRequest(ctx context.Context, accept string, query url.Values) error {
	body, err := m.get(ctx, accept, query, nil)
	if err == nil {
		body.close()
	}
	return err
}

// pollsPerRetry is how many polls may get a 404, after the grace, before the other
// requests are tried. A gateway's rule can refuse lists and let watches through.
const pollsPerRetry = 16

// unserved polls an endpoint that does not serve the resource.
type unserved struct {
	// dropAt is when the grace ends, or zero once it has.
	dropAt time.Time
	// notFound counts the polls that got a 404 after the grace, and failures those in
	// a row that failed.
	notFound, failures int
}

func (unserved) phase() Phase { return PhaseProbe }

func isUnserved(err error) bool {
	return errors.Is(err, ErrUnserved) || statusOf(err).Code == http.StatusNotFound
}

func (m *machine[T]) poll(ctx context.Context, s unserved) (step, time.Duration) {
	switch _, err := m.probe(ctx, ""); {
	case ctx.Err() != nil:
		return s, 0
	case isUnserved(err):
		if s.failures = 0; s.dropAt.IsZero() && !errors.Is(err, ErrUnserved) {
			s.notFound++
		}
		if s.notFound >= pollsPerRetry {
			return streaming{attempts{pollsFail: true}}, 0
		}
		return m.notServed(s, err)
	case err != nil:
		if s.failures++; s.failures >= tries(err) {
			return streaming{attempts{excused: 1}}, m.fail(err) // A 404 then leads on to a LIST.
		}
		return s, m.fail(err)
	}
	return m.nowServed(), 0
}

// nowServed returns the step after polls that have ended well.
func (m *machine[T]) nowServed() step {
	if m.state == Unserved {
		m.report(Syncing, nil)
	}
	// Silent WatchLists have made the timeout grow, but the server was not slow.
	m.patience.Answered(m.probePatience.Get() / 3)
	return m.startOver(justServed)
}

// notServed reports that state, and returns the next poll.
func (m *machine[T]) notServed(s unserved, cause error) (step, time.Duration) {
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
	m.holding = false
	m.emit(Event[T]{Type: Dropped})
	return unserved{}, pause
}
