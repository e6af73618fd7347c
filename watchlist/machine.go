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

// mostPatience is what [Limits.Stall] grows to.
const mostPatience = 10 * time.Minute

// step is what a stream does next, with all that it needs for that. Each makes one
// attempt, and chooses the next step from how that ends:
//
//	streaming ──────────────────► watching ◄──► checking
//	 │    ▲                        ▲    │
//	 ▼    │ keeps failing          │    │ version expired, or keeps failing
//	listing, paged and then not ───┘    └─► streaming
//
//	any ──► unserved ──► streaming
type step interface{ phase() Phase }

// machine is one loop over a stream. It has only what outlasts a step.
type machine[T Object] struct {
	*Stream[T]
	emit func(Event[T])
	// Probes have their own patience, as a quick one says nothing about a snapshot.
	patience, probePatience *patience.Timeout
	bookmark                bookmarkRequest
	// secrets were in the last request. A server can quote them in the body of a 200.
	secrets atomic.Pointer[[]string]

	step step
	// state and cause are as last reported.
	state State
	cause *Error
	// holding says that the consumer has a snapshot.
	holding bool
	// watchListHung says that the last WatchList timed out, with no snapshot since.
	watchListHung bool

	retry wait.Backoff
	// unproven says that no watch has worked since the last snapshot. Further
	// snapshots are then no reason to retry sooner.
	unproven bool
}

func newMachine[T Object](s *Stream[T], from Checkpoint, emit func(Event[T])) *machine[T] {
	m := &machine[T]{
		Stream: s, emit: emit, state: Syncing, retry: s.limits.backoff(),
		patience: patience.New(s.limits.Stall, mostPatience), probePatience: patience.New(s.limits.Stall, mostPatience),
	}
	if m.step = m.startOver(attempts{}); !from.IsZero() && from.stream == s.id {
		m.step, m.holding = watching{at: positionAt(from.version), doubted: true}, true
	}
	return m
}

// run goes on until ctx ends.
func (m *machine[T]) run(ctx context.Context) {
	for ctx.Err() == nil {
		var pause time.Duration
		switch s := m.step.(type) {
		case streaming:
			m.step, pause = m.stream(ctx, s)
		case listing:
			m.step, pause = m.list(ctx, s)
		case watching:
			m.step, pause = m.watch(ctx, s)
		case checking:
			m.step, pause = m.check(ctx, s)
		case unserved:
			m.step, pause = m.poll(ctx, s)
		}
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

// restart makes the next run begin with a snapshot, if the resource is served.
func (m *machine[T]) restart() {
	if m.state != Unserved {
		m.step = m.startOver(attempts{})
	}
	if m.state == Synced {
		m.report(Syncing, nil)
	}
}

// tries is how often a request may fail in a row before another kind is tried.
func tries(err error) int {
	dial, ok := errors.AsType[*net.OpError](err)
	if ok && dial.Op == "dial" || statusOf(err).Code == http.StatusTooManyRequests {
		return 30 // These hardly ever depend on the request, and any other asks for more.
	}
	return 3
}

// fail reports a failed attempt, and returns the wait before the next.
func (m *machine[T]) fail(err error) time.Duration {
	if m.holding {
		m.report(Stale, err)
	} else {
		m.report(Failing, err)
	}
	return pauseAfter(err, &m.retry)
}

func pauseAfter(err error, retry *wait.Backoff) time.Duration {
	pause := retry.Step()
	if details := statusOf(err).Details; details != nil {
		// Without jitter, all streams that were turned away would come back together.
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
		// A 403 names its verb. One missing permission should stay one cause, while the
		// stream tries watches and lists in turn.
		if m.cause == nil || m.cause.Phase == phase || !apierrors.IsForbidden(m.cause) || !apierrors.IsForbidden(cause) {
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

// deliver emits an object's event, unless the field selector excludes it.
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
