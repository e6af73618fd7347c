package watchlist

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
	"github.com/shardwatch/shardwatch/internal/leaf/patience"
	"github.com/shardwatch/shardwatch/internal/leaf/secret"
	"github.com/shardwatch/shardwatch/internal/net/transport"
)

// longestTimeout is what [Limits.Stall] can grow to.
const longestTimeout = 10 * time.Minute

// machine runs one loop over a stream. It has only the data that outlasts a [step].
type machine[T Object] struct {
	*Stream[T]
	emit func(Event[T])
	// Probes have their own timeout, because a quick probe says nothing about the time that a snapshot needs.
	timeout, probeTimeout *patience.Timeout
	bookmark              bookmarkRequest
	// secrets are the credentials of the last request. A server can quote them in the body of a 200.
	secrets atomic.Pointer[[]string]

	step step
	// state and cause are as last reported.
	state               State
	cause               *Error
	consumerHasSnapshot bool
	// watchListTimedOut is about the last WatchList. A snapshot clears it.
	watchListTimedOut bool
	retry             wait.Backoff
	// noWatchSinceSnapshot says that no watch has been healthy since the last snapshot. More
	// snapshots then do not reset the backoff.
	noWatchSinceSnapshot bool
}

func newMachine[T Object](s *Stream[T], from Checkpoint, emit func(Event[T])) *machine[T] {
	m := &machine[T]{
		Stream: s, emit: emit, state: Syncing, retry: s.limits.backoff(), consumerHasSnapshot: s.canResume(from),
		timeout: patience.New(s.limits.Stall, longestTimeout), probeTimeout: patience.New(s.limits.Stall, longestTimeout),
	}
	m.step = m.firstStep(from)
	return m
}

// run returns when ctx ends.
func (m *machine[T]) run(ctx context.Context) {
	for ctx.Err() == nil {
		var pause time.Duration
		m.step, pause = m.advance(ctx)
		sleep(ctx, pause)
	}
}

func sleep(ctx context.Context, d time.Duration) {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
}

// allowedFailures is how often a request may fail in a row before another kind of request is tried.
func allowedFailures(err error) int {
	dial, isNetwork := errors.AsType[*net.OpError](err)
	if dialFailed := isNetwork && dial.Op == "dial"; dialFailed || statusOf(err).Code == http.StatusTooManyRequests {
		return 30 // These errors rarely depend on the request, and the other kinds cost the server more.
	}
	return 3
}

// fail reports a failed attempt, and returns the wait before the next.
func (m *machine[T]) fail(err error) time.Duration {
	if m.consumerHasSnapshot {
		m.report(Stale, err)
	} else {
		m.report(Failing, err)
	}
	return pauseAfter(err, &m.retry)
}

func pauseAfter(err error, retry *wait.Backoff) time.Duration {
	pause := retry.Step()
	if details := statusOf(err).Details; details != nil {
		// Without jitter, all streams that were refused would come back together.
		asked := min(time.Duration(details.RetryAfterSeconds)*time.Second, transport.MaxRetryAfter)
		pause = max(pause, wait.Jitter(asked, 0.25))
	}
	return pause
}

func (m *machine[T]) report(state State, cause error) {
	switch phase := m.step.phase(); {
	case cause == nil && state == m.state:
	case cause == nil:
		m.state, m.cause = state, nil
		m.emit(Event[T]{Type: Status, State: state})
	default:
		// A 403 names its verb, and the stream tries watches and lists in turn. One missing
		// permission should still be reported as one cause.
		isSameRefusal := m.cause != nil && m.cause.Phase != phase && apierrors.IsForbidden(m.cause) && apierrors.IsForbidden(cause)
		if !isSameRefusal {
			m.cause = m.wrap(phase, cause)
		}
		m.state = state
		m.emit(Event[T]{Type: Status, State: state, Err: new(*m.cause)})
	}
}

func (m *machine[T]) wrap(phase Phase, cause error) *Error {
	if secrets := m.secrets.Load(); secrets != nil {
		cause = secret.HideIn(cause, *secrets...)
	}
	if code := int(statusOf(cause).Code); code != 0 && !errors.Is(cause, ErrUnserved) {
		cause = fmt.Errorf("%d %s: %w", code, http.StatusText(code), cause)
	}
	return &Error{Shard: m.url.Host, Resource: m.resource, Phase: phase, Err: cause}
}

// deliver emits an object's event. It reports false, and emits nothing, if the field selector excludes the object.
func (m *machine[T]) deliver(frame *wire.Frame[T], key string, checkpoint Checkpoint) bool {
	if m.filter != nil && !m.filter.Matches(fields.Set{"metadata.name": frame.Name, "metadata.namespace": frame.Namespace}) {
		return false
	}
	event := Event[T]{Key: key, UID: frame.UID, Version: frame.Version, Object: frame.Object, Checksum: frame.Checksum, Checkpoint: checkpoint}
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
