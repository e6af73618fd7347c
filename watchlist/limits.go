package watchlist

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Limits are a stream's timeouts and sizes. A zero field means its default.
type Limits struct {
	// Silence is how long a new watch may send nothing before a one-item LIST
	// asks whether the resource is served. The default is 2 s.
	Silence time.Duration
	// Stall is how long a request may go without response headers, and a
	// snapshot without a new byte. The default is 10 s. It grows by half each time it
	// runs out, up to ten minutes, and shrinks back with quick responses.
	Stall time.Duration
	// Idle is how long a watch may send nothing before it is probed and
	// reopened. Servers send a bookmark each minute. The default is 150 s.
	Idle time.Duration
	// MinRetry is the first wait after a failure. It doubles with each further
	// one. The default is 250 ms, or MaxRetry if that is less.
	MinRetry time.Duration
	// MaxRetry is the longest wait, jitter included, unless the server asks for
	// more with Retry-After, which counts up to a minute. The default is 10 s, or
	// MinRetry if that is more.
	MaxRetry time.Duration
	// UnservedGrace is how long the resource must stay unserved before the stream
	// sends [Dropped]. The default is 60 s.
	UnservedGrace time.Duration
	// MaxObjectBytes is the size of the largest encoded object. A larger one is
	// [Skipped], and one that does not end within three times this size fails the
	// attempt. The default is 16 MiB.
	MaxObjectBytes int
}

func (l Limits) withDefaults() (Limits, error) {
	if min(l.Silence, l.Stall, l.Idle, l.MinRetry, l.MaxRetry, l.UnservedGrace) < 0 || l.MaxObjectBytes < 0 {
		return l, fmt.Errorf("a limit is negative: %+v", l)
	}
	l.Silence = cmp.Or(l.Silence, 2*time.Second)
	l.Stall = cmp.Or(l.Stall, 10*time.Second)
	l.Idle = cmp.Or(l.Idle, 150*time.Second)
	l.MaxRetry = cmp.Or(l.MaxRetry, max(10*time.Second, l.MinRetry))
	l.MinRetry = cmp.Or(l.MinRetry, min(250*time.Millisecond, l.MaxRetry))
	l.UnservedGrace = cmp.Or(l.UnservedGrace, time.Minute)
	l.MaxObjectBytes = cmp.Or(l.MaxObjectBytes, 16<<20)
	if l.MinRetry > l.MaxRetry {
		return l, fmt.Errorf("MinRetry (%v) is more than MaxRetry (%v)", l.MinRetry, l.MaxRetry)
	}
	return l, nil
}

func (l Limits) backoff() wait.Backoff {
	// Jitter adds up to a quarter, so the cap leaves room for it.
	limit := max(l.MaxRetry/5*4, 1)
	return wait.Backoff{Duration: min(l.MinRetry, limit), Factor: 2, Jitter: 0.25, Steps: math.MaxInt32, Cap: limit}
}
