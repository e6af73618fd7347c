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

// ErrClosed is the error for a [Pool] or a [Conn] that is used after Close, and for the requests that Close has cancelled.
var ErrClosed = errors.New("the endpoint was closed")

// A Pool derives a connection to each endpoint from one rest.Config. It is safe for concurrent use.
type Pool struct {
	options
	base     rest.Config
	origin   string // the base's; empty if it has no host
	baseConn *Conn

	mu    sync.Mutex
	conns map[*Conn]struct{} // nil once closed
}

// NewPool returns a pool for a rest.Config. Its Host may end in /clusters/..., and may be empty if you use only endpoints.
// NewPool does no I/O. The first request reads the certificate and token files. If that fails, the next request reads them
// again.
//
// It returns an error for a nil config, a malformed Host or a malformed option.
func NewPool(base *rest.Config, opts ...Option) (*Pool, error) {
	if base == nil {
		return nil, errors.New("the config is nil")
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
		return nil, fmt.Errorf("the rest.Config's host: %w", err)
	}
	u, err := url.Parse(host)
	if err != nil {
		return nil, fmt.Errorf("the rest.Config's host: %w", err)
	}
	if !cluster.Empty() {
		host += cluster.RequestPath()
	}
	p.origin, p.baseConn = kcpurl.Origin(u), newConn(p, host, u)
	return p, nil
}

// Base returns a new config for the server of the pool's rest.Config, as [Conn.Config] does for an endpoint. Its Host is
// normalized, but keeps its /clusters/... suffix. If the pool's rest.Config has no Host, requests fail.
func (p *Pool) Base() *rest.Config {
	return p.baseConn.Config()
}

// Open returns a connection to the endpoint at url, which it normalizes first. It does no I/O. While the Conn is open,
// redirects to its host are allowed. Each call returns a new Conn, which the caller must close.
//
// It returns an error for a malformed URL, for http when the pool's rest.Config uses https, and for a host that is not allowed
// (see [WithExtraHosts]). After Close, the error is [ErrClosed].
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

// Close closes every Conn, and the connections to the server of the pool's rest.Config. Calling it again does nothing.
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
