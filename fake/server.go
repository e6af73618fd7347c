package fake

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
)

// server is one TLS host: the front-proxy or a shard. It is its own listener,
// so that it holds every connection and can break or silence it.
type server struct {
	url      string
	listener net.Listener
	cancel   func()         // ends the contexts of all requests
	running  sync.WaitGroup // the accept loop, connections and handlers

	mu      sync.Mutex
	conns   map[*serverConn]struct{}
	down    bool
	stopped bool
}

func (k *KCP) listen(host string, handler http.Handler) (*server, error) {
	if k.closed {
		return nil, errors.New("the kcp has stopped")
	}
	cert, err := certificateFor(host)
	if err != nil {
		return nil, err
	}
	s := &server{url: "https://" + host, listener: newMemoryListener(host), conns: map[*serverConn]struct{}{}}
	if k.options.loopback {
		if s.listener, err = new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0"); err != nil {
			return nil, fmt.Errorf("listening on loopback: %w", err)
		}
		s.url = "https://" + s.listener.Addr().String()
	}
	ctx, cancel := context.WithCancel(context.Background())
	s.cancel = cancel
	srv := &http.Server{ //nolint:gosec // A timeout would close the connections that a test wants silent.
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !s.admitHandler() {
				panic(http.ErrAbortHandler)
			}
			defer s.running.Done()
			handler.ServeHTTP(w, r)
		}),
		BaseContext: func(net.Listener) context.Context { return ctx },
		TLSConfig: &tls.Config{
			Certificates:           []tls.Certificate{cert},
			MinVersion:             tls.VersionTLS12,
			CurvePreferences:       []tls.CurveID{tls.X25519, tls.CurveP256},
			SessionTicketsDisabled: true,
		},
		HTTP2:    &http.HTTP2Config{MaxConcurrentStreams: 1000},
		ErrorLog: log.New(panicsOnly{}, "fake: ", 0),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed || state == http.StateHijacked {
				s.running.Done()
			}
		},
	}
	// It returns only when the listener closes, and the error says just that.
	s.running.Go(func() { _ = srv.ServeTLS(s, "", "") })
	k.servers = append(k.servers, s)
	return s, nil
}

// panicsOnly drops net/http's complaints about broken connections, which are
// the fake's trade, and keeps its report of a handler's panic.
type panicsOnly struct{}

func (panicsOnly) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("panic")) {
		return os.Stderr.Write(line)
	}
	return io.Discard.Write(line)
}

func (s *server) admitHandler() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.stopped {
		s.running.Add(1)
	}
	return !s.stopped
}

func (s *server) admitConn(c *serverConn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.down || s.stopped {
		return false
	}
	s.conns[c] = struct{}{}
	s.running.Add(1)
	return true
}

func (s *server) Accept() (net.Conn, error) {
	for {
		conn, err := s.listener.Accept()
		if err != nil {
			return nil, err
		}
		if c := (&serverConn{Conn: conn, server: s}); s.admitConn(c) {
			return c, nil
		}
		// A loopback port stays bound while down, or another process could take it.
		_ = conn.Close()
	}
}

func (s *server) Close() error   { return s.listener.Close() }
func (s *server) Addr() net.Addr { return s.listener.Addr() }

func (s *server) isDown() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.down
}

func (s *server) setDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = down
}

func (s *server) connections() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.conns)
}

func (s *server) cut() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		_ = c.Conn.Close()
	}
	clear(s.conns)
}

func (s *server) silence() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		c.dead.Store(true)
	}
}

// shut closes the listener and the connections, without waiting for handlers.
func (s *server) shut() {
	s.mu.Lock()
	s.stopped = true
	s.mu.Unlock()
	_ = s.Close()
	s.cut()
	s.cancel()
}

func (s *server) stop() {
	s.shut()
	s.running.Wait()
}

// serverConn is the server's end of a connection, beneath TLS. Once dead it
// loses the bytes of both directions, pings included.
type serverConn struct {
	net.Conn
	server *server
	dead   atomic.Bool
}

func (c *serverConn) Read(b []byte) (int, error) {
	for {
		n, err := c.Conn.Read(b)
		if !c.dead.Load() {
			return n, err
		}
		if err != nil {
			return 0, err
		}
	}
}

func (c *serverConn) Write(b []byte) (int, error) {
	if c.dead.Load() {
		return len(b), nil
	}
	return c.Conn.Write(b)
}

func (c *serverConn) Close() error {
	c.server.mu.Lock()
	delete(c.server.conns, c)
	c.server.mu.Unlock()
	return c.Conn.Close()
}
