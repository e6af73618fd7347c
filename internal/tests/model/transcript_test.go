package model_test

import (
	"fmt"
	"sync"
	"time"
)

// transcript is what was done and seen in one history, in order.
type transcript struct {
	mu     sync.Mutex
	began  time.Time
	lines  []string
	broken string // the first rule that was broken
}

func (r *transcript) logf(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.began.IsZero() {
		r.began = time.Now()
	}
	r.lines = append(r.lines, fmt.Sprintf("%9.3f ", time.Since(r.began).Seconds())+fmt.Sprintf(format, args...))
}

// failf notes a broken rule. rapid shrinks only while the message stays the
// same, so the rule is kept apart from the details.
func (r *transcript) failf(rule, format string, args ...any) {
	if r.failed() {
		return
	}
	r.logf("FAILED: %s: %s", rule, fmt.Sprintf(format, args...))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.broken = rule
}

func (r *transcript) failed() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.broken != ""
}
