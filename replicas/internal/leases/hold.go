package leases

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
)

var errLost = fmt.Errorf("%w: its Lease was lost", trouble.ErrNotOwned)

// Hold is one unbroken time for which this process has a Lease.
type Hold struct {
	// Context ends when the Lease can no longer be relied on, or at Stop.
	Context context.Context

	cancel context.CancelCauseFunc
	won    chan struct{}
	ended  chan struct{} // the elector has returned

	mu           sync.Mutex
	since, until time.Time
	timer        *time.Timer
}

// Campaign returns once this process has the Lease, or nil if ctx ends first. After
// that the end of ctx does not matter: the Lease is renewed until [Hold.Stop].
func (l *Lock) Campaign(ctx context.Context) *Hold {
	for ctx.Err() == nil {
		h := l.stand()
		select {
		case <-h.won:
			return h
		case <-h.ended:
		case <-ctx.Done():
		}
		h.Stop()
	}
	return nil
}

func (l *Lock) stand() *Hold {
	h := &Hold{won: make(chan struct{}), ended: make(chan struct{})}
	// The elector would log each failure for each Lease. The client notes them once.
	h.Context, h.cancel = context.WithCancelCause(klog.NewContext(context.Background(), klog.Logger{}))
	l.mu.Lock()
	l.hold = h
	l.mu.Unlock()
	c, period := l.client, l.client.Period()
	if l.spec.View == nil {
		period /= 2 // A follower then polls twice: to see the last renewal, and to see it expire.
	}
	go func() {
		defer close(h.ended)
		defer h.cancel(errLost)
		// It dies only if the three times are out of order.
		leaderelection.RunOrDie(h.Context, leaderelection.LeaderElectionConfig{
			Lock: resource{l}, LeaseDuration: c.Duration, RenewDeadline: c.deadline(), RetryPeriod: period,
			Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() {}},
		})
	}()
	return h
}

// extend takes a write that has succeeded. The elector's own deadline counts from the
// answer, and so could end after another process has taken the Lease.
func (h *Hold) extend(sent time.Time, deadline time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.Context.Err() != nil:
	case h.timer == nil:
		h.since, h.until = sent, sent.Add(deadline)
		h.timer = time.AfterFunc(time.Until(h.until), func() { h.cancel(errLost) })
		close(h.won)
	case time.Now().Before(h.until):
		h.until = sent.Add(deadline)
		h.timer.Reset(time.Until(h.until))
	}
}

func (h *Hold) loseIfWon() {
	select {
	case <-h.won:
		h.cancel(errLost)
	default:
	}
}

// Valid reports whether the Lease can be relied on now.
func (h *Hold) Valid() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.Context.Err() == nil && time.Now().Before(h.until)
}

// Since returns when the write was sent that won the Lease.
func (h *Hold) Since() time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.since
}

// Stop ends the renewals, and waits for the last. It does not release the Lease.
func (h *Hold) Stop() {
	h.cancel(errLost)
	<-h.ended
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.timer != nil {
		h.timer.Stop()
	}
}
