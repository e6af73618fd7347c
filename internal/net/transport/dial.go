package transport

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
)

// sharedDial lets one request at a time look for a connection. net/http dials for
// every request that finds none, although with HTTP/2 it then keeps only one.
type sharedDial struct {
	next http.RoundTripper

	mu      sync.Mutex
	pending *dial // nil unless a request is looking for a connection
}

// dial is one request's search. Its results are set before done is closed. With
// neither, the request gave up.
type dial struct {
	done      chan struct{}
	connected bool
	err       error
}

func shareDials(next http.RoundTripper) http.RoundTripper { return &sharedDial{next: next} }

// WrappedRoundTripper lets client-go's helpers reach the real transport.
func (s *sharedDial) WrappedRoundTripper() http.RoundTripper { return s.next }

func (s *sharedDial) RoundTrip(req *http.Request) (*http.Response, error) {
	for {
		d, first := s.join()
		if first {
			return s.lead(d, req)
		}
		select {
		case <-d.done:
		case <-req.Context().Done():
			return Refuse(req, context.Cause(req.Context()))
		}
		switch {
		case d.connected:
			return s.next.RoundTrip(req)
		case d.err != nil:
			return Refuse(req, d.err)
		}
	}
}

func (s *sharedDial) join() (d *dial, first bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if first = s.pending == nil; first {
		s.pending = &dial{done: make(chan struct{})}
	}
	return s.pending, first
}

func (s *sharedDial) end(d *dial, connected bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending == d {
		s.pending, d.connected, d.err = nil, connected, err
		close(d.done)
	}
}

func (s *sharedDial) lead(d *dial, req *http.Request) (*http.Response, error) {
	defer s.end(d, false, nil)
	// A request can also fail for a fault of its own, such as a bad header. That
	// happens before it looks for a connection, and is not passed on.
	var searched atomic.Bool
	ctx := httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		GetConn: func(string) { searched.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { s.end(d, true, nil) },
	})
	resp, err := s.next.RoundTrip(req.WithContext(ctx))
	if err != nil && ctx.Err() == nil && searched.Load() {
		s.end(d, false, err)
	}
	return resp, err
}
