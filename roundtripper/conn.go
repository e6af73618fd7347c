package roundtripper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/identity"
	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/internal/net/pace"
	"github.com/shardwatch/shardwatch/internal/net/transport"
)

// A Conn holds the HTTP/2 connections to one endpoint. Every client that is created from its config shares them. It is safe for
// concurrent use.
type Conn struct {
	pool   *Pool
	host   string
	url    *url.URL
	origin string

	// life ends with Close, and every request with it.
	life   context.Context
	end    context.CancelFunc
	dialer *dialer
	pacer  pace.Pacer
	// chain is the redirects, the wrappers and then send.
	chain http.RoundTripper

	mu sync.Mutex
	// transports has the endpoint's own route, and those that redirects led
	// to. It is nil once closed.
	transports map[route]*lazyTransport
}

type lazyTransport struct {
	get func() (http.RoundTripper, error)
}

func newConn(p *Pool, host string, u *url.URL) *Conn {
	c := &Conn{pool: p, host: host, url: u, origin: kcpurl.Origin(u), transports: map[route]*lazyTransport{}}
	c.life, c.end = context.WithCancel(context.Background())
	c.dialer = newDialer(c.life, p.base.Dial, &c.pacer)
	// The wrappers see published URLs, which tell a shard from a virtual
	// workspace even when an override moves it.
	hop := Identities(p.resolver)(transport.Func(c.send))
	for _, projection := range p.projections {
		hop = projection.wrap(hop)
	}
	c.chain = transport.Redirects{Next: hop, Trusts: p.trusts, Resolve: p.resolve}
	return c
}

// Config returns a new rest.Config for the endpoint. Its Host is the endpoint's normalized URL, with no /clusters/... suffix.
// TLS, credentials and wrappers are inside its Transport. It has no Timeout, because that would interrupt watches.
func (c *Conn) Config() *rest.Config {
	return c.pool.clientConfig(c.host, connTransport{c})
}

// Close cancels the Conn's requests, and closes every connection that it dialled. Later requests fail with [ErrClosed]. If the
// pool's rest.Config has its own Transport, that stays open, because the Conn does not own it. Calling Close again does
// nothing.
func (c *Conn) Close() {
	c.pool.forget(c)
	c.end()
	c.mu.Lock()
	// client-go stops watching a certificate file once the transport is garbage.
	c.transports = nil
	c.mu.Unlock()
	c.dialer.closeAll()
}

// connTransport keeps RoundTrip out of Conn's exported methods.
type connTransport struct{ conn *Conn }

// CancelRequest keeps client-go from logging a warning at each timeout. The context cancels the request.
func (connTransport) CancelRequest(*http.Request) {}

func (t connTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	c := t.conn
	switch {
	case c.life.Err() != nil:
		return transport.Refuse(req, ErrClosed)
	case c.host == "":
		return transport.Refuse(req, errors.New("the rest.Config has no host"))
	case kcpurl.Origin(req.URL) != c.origin:
		return transport.Refuse(req, fmt.Errorf("the transport for %s was given a request for %q", c.origin, kcpurl.Origin(req.URL)))
	}

	ctx, cancel := context.WithCancelCause(req.Context())
	detach := context.AfterFunc(c.life, func() { cancel(ErrClosed) })
	paced := c.pacer.Begin(ctx)
	release := func() {
		paced.End()
		detach()
		cancel(nil)
	}
	resp, err := c.chain.RoundTrip(req.WithContext(ctx))
	if err != nil {
		release()
		return nil, c.explain(err)
	}
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	resp.Body = &responseBody{body: resp.Body, conn: c, release: release}
	return resp, nil
}

// Resolver is for the factory, which needs that of [WithIdentities]. It may return nil.
func (t connTransport) Resolver() *identity.Resolver { return t.conn.pool.resolver }

// User is for [transport.UserOf].
func (t connTransport) User() string {
	r, _, _ := t.conn.pool.route(t.conn.url) // Open has checked it.
	return transport.UserOf(t.conn.pool.configFor(r))
}

// explain replaces the many ways in which a closed connection shows.
func (c *Conn) explain(err error) error {
	if c.life.Err() != nil {
		return ErrClosed
	}
	return err
}

// send passes a request to its route's transport.
func (c *Conn) send(req *http.Request) (*http.Response, error) {
	r, u, err := c.pool.route(req.URL)
	if err != nil {
		return transport.Refuse(req, err)
	}
	next, err := c.transportFor(r)
	if err != nil {
		return transport.Refuse(req, err)
	}
	// A copy, because a wrapper may write its token into the request that it is
	// given, from where a redirect would carry it on.
	out := req.Clone(req.Context())
	if u != req.URL {
		out.URL, out.Host = u, ""
	}
	if out.Header == nil {
		out.Header = http.Header{}
	}
	return next.RoundTrip(out)
}

func (c *Conn) transportFor(r route) (http.RoundTripper, error) {
	c.mu.Lock()
	if c.transports == nil {
		c.mu.Unlock()
		return nil, ErrClosed
	}
	lazy := c.transports[r]
	if lazy == nil {
		lazy = &lazyTransport{get: sync.OnceValues(func() (http.RoundTripper, error) {
			config := c.pool.configFor(r)
			if r.byCA {
				if err := checkPrivateCA(config, r.origin); err != nil {
					return nil, err
				}
			}
			// A Dial of its own also keeps client-go's cache from sharing it.
			config.Dial = c.dialer.dial
			return transport.For(config)
		})}
		c.transports[r] = lazy
	}
	c.mu.Unlock()

	next, err := lazy.get()
	if err != nil {
		// A missing file may be there next time.
		c.mu.Lock()
		if c.transports[r] == lazy {
			delete(c.transports, r)
		}
		c.mu.Unlock()
		return nil, fmt.Errorf("setting up TLS and credentials for %s: %w", r.origin, err)
	}
	return next, nil
}

// A responseBody keeps its request tied to the Conn until it is closed.
type responseBody struct {
	body    io.ReadCloser
	conn    *Conn
	release func()
}

func (b *responseBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.conn.explain(err)
	}
	return n, err
}

func (b *responseBody) Close() error {
	defer b.release()
	return b.body.Close()
}
