package roundtripper

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
)

// ErrClosed is the cause when a [Pool] or a [Conn] is used after Close, and of
// requests that Close cut short.
var ErrClosed = errors.New("the endpoint was closed")

// A Pool derives a connection to each endpoint from one base config. It is safe
// for concurrent use.
type Pool struct {
	options
	base     rest.Config
	origin   string // the base's; empty if it has no host
	baseConn *Conn

	mu    sync.Mutex
	conns map[*Conn]struct{} // nil once closed
}

// NewPool returns a pool for base, whose Host may end in /clusters/... and may
// be empty if only endpoints are used. It does no I/O: certificate and token
// files are read by the first request, and again by the next if that failed.
//
// It refuses a nil config, a malformed Host and a malformed option.
func NewPool(base *rest.Config, opts ...Option) (*Pool, error) {
	if base == nil {
		return nil, errors.New("the base config is nil")
	}
	p := &Pool{base: *base, conns: map[*Conn]struct{}{}}
	for _, opt := range opts {
		if opt == nil {
			return nil, errors.New("an option is nil")
		}
		if err := opt(&p.options); err != nil {
			return nil, err
		}
	}

	if strings.TrimSpace(base.Host) == "" {
		p.baseConn = newConn(p, "", &url.URL{})
		return p, nil
	}
	host, cluster, err := kcpurl.Split(base.Host)
	if err != nil {
		return nil, fmt.Errorf("the base config's host: %w", err)
	}
	u, err := url.Parse(host)
	if err != nil {
		return nil, fmt.Errorf("the base config's host: %w", err)
	}
	if !cluster.Empty() {
		host += cluster.RequestPath()
	}
	p.origin, p.baseConn = kcpurl.Origin(u), newConn(p, host, u)
	return p, nil
}

// Base returns a new config for the base's own server, as [Conn.Config] does
// for an endpoint. Its Host is the base's, cleaned but with its /clusters/...
// ending kept. If the base has no host, requests fail.
func (p *Pool) Base() *rest.Config {
	return p.baseConn.Config()
}

// Open returns a connection to the endpoint at url, which may be spelt as
// people type it. It does no I/O. While the Conn is open, redirects may lead to
// its host. Each call returns a Conn of its own, which the caller must close.
//
// It refuses a malformed URL, http when the base is https, and a host that is
// not allowed; see [WithExtraHosts]. After Close the error is [ErrClosed].
func (p *Pool) Open(url string) (*Conn, error) {
	u, err := parseBase(url)
	if err != nil {
		return nil, err
	}
	if _, _, err := p.route(u); err != nil {
		return nil, err
	}
	c := newConn(p, u.String(), u)

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conns == nil {
		return nil, ErrClosed
	}
	p.conns[c] = struct{}{}
	return c, nil
}

// Close closes every Conn, and the connections to the base's server. Calling it
// again does nothing.
func (p *Pool) Close() {
	p.mu.Lock()
	conns := slices.Collect(maps.Keys(p.conns))
	p.conns = nil
	p.mu.Unlock()
	for _, c := range conns {
		c.Close()
	}
	p.baseConn.Close()
}

func (p *Pool) forget(c *Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.conns, c)
}

// clientConfig returns the base's settings for clients, and none for the
// transport: client-go would refuse those, or apply them a second time.
func (p *Pool) clientConfig(host string, transport http.RoundTripper) *rest.Config {
	return &rest.Config{
		Host:                      host,
		Transport:                 transport,
		APIPath:                   p.base.APIPath,
		ContentConfig:             p.base.ContentConfig,
		UserAgent:                 p.base.UserAgent,
		QPS:                       p.base.QPS,
		Burst:                     p.base.Burst,
		RateLimiter:               p.base.RateLimiter,
		WarningHandler:            p.base.WarningHandler,
		WarningHandlerWithContext: p.base.WarningHandlerWithContext,
	}
}
