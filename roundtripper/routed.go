package roundtripper

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/internal/net/transport"
)

// routedHost never resolves, so a client that bypasses the Transport reaches
// nothing, rather than the wrong shard.
const routedHost = "https://shardwatch.invalid"

// Routed returns a config that sends each request for /clusters/<name or path>/... to the Conn that locate returns, as
// /clusters/<name>/... Its Host is a placeholder with no /clusters/... suffix, as kcp's cluster clientsets expect. For other
// clients, append the RequestPath of a workspace's path. It keeps the rate limits, Timeout, user agent, and content and warning
// settings of the pool's rest.Config.
//
// locate is called once for each request, with the request's context. If it returns an error, the request fails with that
// error. Requests for the wildcard or for no cluster fail.
//
// A write is sent only once, and fails if it is redirected. The Retry-After header is removed from its response, because
// client-go would otherwise send the write again.
func (p *Pool) Routed(locate func(ctx context.Context, cluster logicalcluster.Path) (logicalcluster.Name, *Conn, error)) *rest.Config {
	config := p.clientConfig(routedHost, &router{locate: locate})
	config.Timeout = p.base.Timeout
	return config
}

type router struct {
	locate func(context.Context, logicalcluster.Path) (logicalcluster.Name, *Conn, error)
}

// CancelRequest keeps client-go from logging a warning at each timeout. The context cancels the request.
func (*router) CancelRequest(*http.Request) {}

func (r *router) RoundTrip(req *http.Request) (*http.Response, error) {
	conn, path, err := r.destination(req)
	if err != nil {
		return transport.Refuse(req, err)
	}
	out := withPath(req, conn.url.Path+path)
	out.URL.Scheme, out.URL.Host, out.Host = conn.url.Scheme, conn.url.Host, ""

	resp, err := connTransport{conn}.RoundTrip(out)
	if err != nil {
		return nil, transport.KeepTimeout(req, fmt.Errorf("routed to %s: %w", conn.host, err))
	}
	if !transport.IsRead(req) {
		resp.Header.Del("Retry-After")
	}
	return resp, nil
}

// destination returns the endpoint for req, and the path below its URL.
func (r *router) destination(req *http.Request) (*Conn, string, error) {
	segment, rest, found := kcpurl.CutCluster(req.URL.Path)
	cluster := logicalcluster.NewPath(segment)
	switch {
	case !found:
		return nil, "", errors.New("cannot route a request that names no cluster: its path must start with /clusters/<name>")
	case cluster == logicalcluster.Wildcard:
		return nil, "", errors.New("cannot route a wildcard request: no one shard holds every cluster")
	case kcpurl.HasDotSegment(rest):
		return nil, "", errors.New(`cannot route a path with a "." or ".." segment`)
	case r.locate == nil:
		return nil, "", errors.New("cannot route: the locate function is nil")
	}
	if err := kcpurl.CheckCluster(cluster); err != nil {
		return nil, "", fmt.Errorf("cannot route: %w", err)
	}

	name, conn, err := r.locate(req.Context(), cluster)
	if err != nil {
		return nil, "", err
	}
	if conn == nil {
		return nil, "", fmt.Errorf("cannot route %s: it was located at no endpoint", cluster)
	}
	if err := kcpurl.CheckCluster(name.Path()); err != nil {
		return nil, "", fmt.Errorf("cannot route %s: %w", cluster, err)
	}
	return conn, name.Path().RequestPath() + rest, nil
}
