package multicluster

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/informer"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// CancelRequest keeps client-go from logging a warning at each timeout. The context cancels the request.
func (roundTripFunc) CancelRequest(*http.Request) {}

// routedConfig is the factory's config, fitted to controller-runtime. With replicas, a write that
// is refused as not owned is retried, as it may be only the Lease that was lost.
func routedConfig(factory *informer.Factory, replicated bool) *rest.Config {
	config := factory.Config()
	// controller-runtime would pick protobuf for built-in types, and a virtual
	// workspace speaks only JSON.
	config.ContentType = runtime.ContentTypeJSON
	config.UserAgent = cmp.Or(config.UserAgent, rest.DefaultKubernetesUserAgent())
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if errors.Is(err, informer.ErrWorkspaceGone) || !replicated && errors.Is(err, informer.ErrNotOwned) {
				err = clusterNotFound(err)
			}
			return resp, err
		})
	})
	return config
}

// within returns a client whose requests have ctx in place of their own, for the
// parts of client-go that take no context.
func within(ctx context.Context, client *http.Client) *http.Client {
	bound := *client
	bound.Transport = roundTripFunc(func(req *http.Request) (*http.Response, error) {
		return client.Transport.RoundTrip(req.WithContext(ctx))
	})
	return &bound
}
