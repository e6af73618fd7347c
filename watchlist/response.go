package watchlist

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/shardwatch/shardwatch/internal/leaf/patience"
	"github.com/shardwatch/shardwatch/internal/net/pace"
)

var errNoData = errors.New("no data")

// response has status 200. A read of its body fails if the server sends nothing for too long. Only
// time spent in Read counts, so a slow consumer never looks like a dead server.
type response struct {
	contentType string
	// sent and gotHeaders are the times of the request and of the headers.
	sent, gotHeaders    time.Time
	firstByte, lastByte time.Time
	longestWait         time.Duration // for the headers, or in one Read
	// hasData is set by the first byte. Any goroutine may read it.
	hasData atomic.Bool
	// abort makes Read fail with the cause. Any goroutine may call it.
	abort context.CancelCauseFunc

	// limit is how long one Read may wait. If that runs out, timeout grows.
	limit   time.Duration
	timeout *patience.Timeout
	slot    *slot
	paced   *pace.Request

	cause    func() error
	body     io.ReadCloser
	watchdog *time.Timer
}

func (r *response) Read(p []byte) (int, error) {
	began := time.Now()
	r.slot.beforeRead()
	r.watchdog.Reset(r.limit)
	n, err := r.body.Read(p)
	r.watchdog.Stop()
	r.slot.afterRead()
	waited := time.Since(began)
	r.longestWait = max(r.longestWait, waited)
	if n > 0 {
		r.lastByte = began.Add(waited)
	}
	if n > 0 && !r.hasData.Load() {
		r.firstByte = r.lastByte
		r.hasData.Store(true)
	}
	if err == nil {
		return n, nil
	}
	switch cause := r.cause(); {
	case errors.Is(cause, errTimeout):
		if r.timeout != nil {
			r.timeout.Expired(r.limit)
		}
		return n, fmt.Errorf("%w for %v", errNoData, r.limit)
	case cause != nil:
		return n, cause
	}
	return n, err
}

// follow is for a response that now carries changes, so that silence is normal
// for as long as idle.
func (r *response) follow(idle time.Duration) {
	r.slot.giveBack()
	r.paced.Follow()
	r.limit, r.timeout, r.slot = idle, nil, nil
}

// onSilence waits for the body's first byte or its end, and calls do if that takes
// longer than d. It returns the reader to use from then on.
func (r *response) onSilence(d time.Duration, do func()) io.Reader {
	ahead, done := bufio.NewReaderSize(r, 16), make(chan error, 1)
	go func() {
		_, err := ahead.Peek(1)
		done <- err
	}()
	var err error
	select {
	case err = <-done:
	case <-time.After(d):
		do()
		err = <-done
	}
	if err != nil {
		return failedReader{err}
	}
	return ahead
}

type failedReader struct{ err error }

func (f failedReader) Read([]byte) (int, error) { return 0, f.err }

func (r *response) close() {
	_ = r.body.Close() // Nothing was written, so nothing can be lost.
	r.abort(nil)
}
