package fake

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
)

// TB is what the fake needs of a test. *testing.T and *testing.B satisfy it,
// and [Run] supplies one outside tests.
type TB interface {
	// Helper marks the caller as a frame to leave out of failure reports.
	Helper()
	// Fatalf reports a failure and ends the calling goroutine.
	Fatalf(format string, args ...any)
	// Cleanup registers f to run at the end, last registered first.
	Cleanup(f func())
}

// Run calls f with a TB, for code that is not a test, such as an example or a demo. It returns when f and the cleanups have
// ended. Its error has what was passed to Fatalf.
func Run(f func(t TB)) error {
	if f == nil {
		return errors.New("fake: Run needs a function")
	}
	r := &runner{}
	step := func() { f(r) }
	for step != nil {
		// Fatalf ends its goroutine, so each step gets one.
		var wg sync.WaitGroup
		wg.Go(step)
		wg.Wait()
		step = r.nextCleanup()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err
}

type runner struct {
	mu       sync.Mutex
	err      error
	cleanups []func()
}

func (*runner) Helper() {}

func (r *runner) Fatalf(format string, args ...any) {
	r.mu.Lock()
	r.err = errors.Join(r.err, fmt.Errorf(format, args...))
	r.mu.Unlock()
	runtime.Goexit()
}

func (r *runner) Cleanup(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if f != nil {
		r.cleanups = append(r.cleanups, f)
	}
}

func (r *runner) nextCleanup() func() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.cleanups) == 0 {
		return nil
	}
	last := len(r.cleanups) - 1
	f := r.cleanups[last]
	r.cleanups = r.cleanups[:last]
	return f
}
