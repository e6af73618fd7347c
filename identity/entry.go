package identity

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shardwatch/shardwatch/internal/leaf/patience"
)

const (
	// lookupTimeout is split between a rule's servers, so that a waiter with no
	// more patience than this still gets past a first one that hangs.
	lookupTimeout = 10 * time.Second
	// recheckTimeout is short because a 404 is held back while it runs.
	recheckTimeout  = 3 * time.Second
	recheckInterval = 5 * time.Second
	// longestTimeout is what either grows to while a server is too slow for it.
	longestTimeout = 2 * time.Minute
)

// An entry is the hash of one group or resource, and the search for it.
type entry struct {
	key      schema.GroupResource
	optional bool
	lookups  []lookup // none if the hash was given
	// Each timeout is for one lookup.
	searchTimeout, recheckTimeout *patience.Timeout

	mu         sync.Mutex
	hash       string // once known, never empty again
	lastErr    error
	search     *search
	rechecking bool
	checked    time.Time
	inUse      map[schema.GroupResource]struct{}
}

// A search is one goroutine that asks until it has the hash. Its waiters own
// it: the last to leave stops it and waits for it.
type search struct {
	waiters int // guarded by entry.mu
	stop    context.CancelFunc
	done    chan struct{}
}

// use notes that requests for resource depend on this hash.
func (e *entry) use(resource schema.GroupResource) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.inUse[resource] = struct{}{}
}

// wait returns the hash as soon as it is known.
func (e *entry) wait(ctx context.Context) (string, error) {
	if s := e.join(ctx); s != nil {
		select {
		case <-s.done:
		case <-ctx.Done():
		}
		e.leave(s)
	}

	e.mu.Lock()
	hash, lastErr := e.hash, e.lastErr
	e.mu.Unlock()
	if hash != "" {
		return hash, nil
	}
	if lastErr == nil {
		lastErr = fmt.Errorf("%s: no response yet", &e.lookups[0])
	}
	return "", fmt.Errorf("waiting for the identity of %s: %w; last lookup: %w", subject(e.key), context.Cause(ctx), lastErr)
}

// join returns nil if there is nothing to wait for.
func (e *entry) join(ctx context.Context) *search {
	expired := ctx.Err() != nil
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.hash != "" || expired {
		return nil
	}
	if e.search == nil {
		// The search outlives the waiter that starts it, and takes none of its
		// values: a request's context carries that request's tracing hooks.
		searchCtx, stop := context.WithCancel(context.Background())
		s := &search{stop: stop, done: make(chan struct{})}
		e.search = s
		go func() {
			defer close(s.done)
			e.find(searchCtx)
		}()
	}
	e.search.waiters++
	return e.search
}

func (e *entry) leave(s *search) {
	e.mu.Lock()
	s.waiters--
	last := s.waiters == 0
	if last {
		e.search = nil
	}
	e.mu.Unlock()
	if last {
		s.stop()
		<-s.done
	}
}

// find asks until the hash is known or ctx ends.
func (e *entry) find(ctx context.Context) {
	backoff := wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.25, Cap: 4 * time.Second, Steps: math.MaxInt}
	for {
		hash, err := e.ask(ctx, e.searchTimeout)
		if ctx.Err() != nil {
			return
		}
		e.mu.Lock()
		e.lastErr = err
		if err == nil && e.hash == "" {
			e.hash, e.checked = hash, time.Now()
		}
		e.mu.Unlock()
		if err == nil {
			return
		}
		select {
		case <-time.After(backoff.Step()):
		case <-ctx.Done():
			return
		}
	}
}

// ask tries each lookup once, in order.
func (e *entry) ask(ctx context.Context, timeout *patience.Timeout) (string, error) {
	var failures error
	limit := timeout.Get()
	for i := range e.lookups {
		began := time.Now()
		hash, err := e.lookups[i].run(ctx, e.key, limit)
		if err == nil {
			timeout.Answered(time.Since(began))
			return hash, nil
		}
		if failures != nil {
			err = fmt.Errorf("%w; then %w", failures, err)
		}
		failures = err
	}
	if errors.Is(failures, errNoResponse) {
		timeout.Expired(limit)
	}
	return "", failures
}

// recheck asks once more, if that is due, and returns the resources whose hash
// has changed.
func (e *entry) recheck(ctx context.Context) ([]schema.GroupResource, error) {
	e.mu.Lock()
	due := len(e.lookups) > 0 && e.hash != "" && !e.rechecking && time.Since(e.checked) >= recheckInterval
	if due {
		e.rechecking = true
	}
	e.mu.Unlock()
	if !due {
		return nil, nil
	}

	hash, err := e.ask(ctx, e.recheckTimeout)

	e.mu.Lock()
	defer e.mu.Unlock()
	e.rechecking, e.checked = false, time.Now()
	if err != nil || hash == e.hash {
		return nil, err
	}
	e.hash = hash
	return slices.Collect(maps.Keys(e.inUse)), nil
}
