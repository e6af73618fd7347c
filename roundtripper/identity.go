package roundtripper

import (
	"net/http"

	clienttransport "k8s.io/client-go/transport"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/identity"
	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/internal/net/transport"
)

// Identities returns a wrapper for rest.Config's Wrap. The wrapper adds the identity hash to wildcard requests that go to a
// shard or to the cache server. For a [Pool], use [WithIdentities] instead.
//
// A request that needs a hash waits for it until the request's context ends, and is never sent without it. Other requests pass
// through at once: those for one cluster, to a virtual workspace, for a resource with no rule, or with a hash already in their
// path. With a nil resolver, all requests pass through.
//
// After a 404, the resolver checks the hash again (see [identity.Resolver.Recheck]), and then the 404 is returned. The request
// is not sent again, because its resource version or continue token belongs to the objects of the old identity hash.
func Identities(resolver *identity.Resolver) clienttransport.WrapperFunc {
	return func(next http.RoundTripper) http.RoundTripper {
		if resolver == nil {
			return next
		}
		return &identityTransport{resolver: resolver, next: next}
	}
}

type identityTransport struct {
	resolver *identity.Resolver
	next     http.RoundTripper
}

func (t *identityTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	path, ok := kcpurl.ParseRequest(req.URL.Path)
	if !ok || !path.TakesIdentity() {
		return t.next.RoundTrip(req)
	}
	ctx, resource := req.Context(), path.Resource.GroupResource()
	if path.Identity == "" {
		hash, err := t.resolver.Hash(ctx, resource)
		if err != nil {
			return transport.Refuse(req, err)
		}
		if hash != "" {
			path.Identity = hash
			req = withPath(req, path.String())
		}
	}

	resp, err := t.next.RoundTrip(req)
	if err == nil && resp.StatusCode == http.StatusNotFound {
		// Most 404s only mean that the shard does not serve the resource, so
		// a failed recheck must not take the answer's place.
		if err := t.resolver.Recheck(ctx, resource); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Info("Keeping the known identity", "resource", resource.String(), "err", err)
		}
	}
	return resp, err
}

// WrappedRoundTripper lets client-go reach the transport underneath.
func (t *identityTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

// withPath returns a copy of req for another path, given unescaped.
func withPath(req *http.Request, path string) *http.Request {
	req = req.Clone(req.Context())
	req.URL.Path, req.URL.RawPath = path, ""
	return req
}
