// Package transport is what all of the project's requests have in common below
// the level of clients: credentials that cannot hang a request, one dial at a
// time, and one policy for redirects.
package transport

import (
	"net/http"
	"strings"

	"k8s.io/client-go/rest"
	clienttransport "k8s.io/client-go/transport"
)

// For is rest.TransportFor for one server, with these differences:
//
//   - White space around a token, such as the newline at the end of a YAML block, is ignored.
//   - Requests that find no connection share one dial.
//   - A request ends with its context, also while it waits for credentials.
//   - A 401 from this server does not disturb the transports of other servers
//     that use the same exec plugin.
//   - No response or error shows the request's credentials, and no Retry-After
//     is longer than [MaxRetryAfter].
func For(config *rest.Config) (http.RoundTripper, error) {
	config = new(*config)
	config.BearerToken = strings.TrimSpace(config.BearerToken)
	config.WrapTransport = clienttransport.Wrappers(makeResponsesSafe, config.WrapTransport)
	if config.Transport == nil {
		config.WrapTransport = clienttransport.Wrappers(shareDials, config.WrapTransport)
	}
	switch {
	case config.AuthProvider != nil:
		transport, err := rest.TransportFor(config)
		if err != nil {
			return nil, err
		}
		return abandonable(transport), nil
	case config.ExecProvider != nil:
		return withPlugin(config)
	}
	return rest.TransportFor(config)
}

// Func is a function as an http.RoundTripper.
type Func func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f Func) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// Refuse fails a request that was not sent. A RoundTripper must close the body
// even then.
func Refuse(req *http.Request, err error) (*http.Response, error) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
	return nil, KeepTimeout(req, err)
}

// abandonable returns when a request's context ends, even if next does not. An
// auth provider refreshes its token inside RoundTrip, with no context.
func abandonable(next http.RoundTripper) http.RoundTripper {
	type result struct {
		resp *http.Response
		err  error
	}
	return Func(func(req *http.Request) (*http.Response, error) {
		done := make(chan result)
		go func() {
			resp, err := next.RoundTrip(req)
			select {
			case done <- result{resp, err}:
			case <-req.Context().Done():
				if err == nil {
					_ = resp.Body.Close()
				}
			}
		}()
		select {
		case r := <-done:
			return r.resp, r.err
		case <-req.Context().Done():
			return nil, req.Context().Err()
		}
	})
}
