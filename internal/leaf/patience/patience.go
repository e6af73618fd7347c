// Package patience has a timeout that is never too short for ever. It grows each
// time it expires, and shrinks again while answers come quickly.
package patience

import (
	"sync"
	"time"
)

// Timeout is safe for concurrent use.
type Timeout struct {
	least, most time.Duration

	mu  sync.Mutex
	now time.Duration
}

// New returns a timeout that starts at least, and grows up to most if that is more.
func New(least, most time.Duration) *Timeout {
	return &Timeout{least: least, most: max(least, most), now: least}
}

// Get returns how long the next request may wait.
func (t *Timeout) Get() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.now
}

// Expired notes a request that got no answer in the time that Get gave it.
// The timeout grows by half, once for all requests that expire together. It does not
// double, as it is also how long a server that has recovered can go unnoticed.
func (t *Timeout) Expired(waited time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.now = max(t.now, waited+min(waited/2, t.most-waited))
}

// Answered notes a success, and how long it kept the caller waiting. The timeout
// shrinks, but stays long enough for an answer that takes three times as long.
func (t *Timeout) Answered(waited time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.now = min(t.now, max(3*waited, t.least))
}
