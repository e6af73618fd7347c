package roundtripper

import (
	"errors"
	"fmt"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime/schema"
	clienttransport "k8s.io/client-go/transport"

	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/internal/net/transport"
)

// Projection returns a wrapper for rest.Config's Wrap. The wrapper turns each read of projected into a read of source. Use it
// for a resource that is only a view of another, and that a shard redirects or does not serve. For a [Pool], use
// [WithProjection] instead.
//
// The response is not converted, so its objects have the source's kind. That suits unstructured and metadata-only clients.
// Writes are not changed. Wrap with [Identities] first and Projection second, so that the request gets the source's identity
// hash.
//
// It returns an error for a name that would change the structure of the request's path.
func Projection(projected, source schema.GroupVersionResource) (clienttransport.WrapperFunc, error) {
	if err := errors.Join(kcpurl.CheckResource(projected), kcpurl.CheckResource(source)); err != nil {
		return nil, fmt.Errorf("projection: %w", err)
	}
	if projected == source {
		return nil, fmt.Errorf("projection: %s is its own source", projected.GroupResource())
	}
	return func(next http.RoundTripper) http.RoundTripper {
		return &projectionTransport{projected: projected, source: source, next: next}
	}, nil
}

type projectionTransport struct {
	projected, source schema.GroupVersionResource
	next              http.RoundTripper
}

func (t *projectionTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if path, ok := kcpurl.ParseRequest(req.URL.Path); ok && transport.IsRead(req) && path.Resource == t.projected {
		path.Resource = t.source
		req = withPath(req, path.String())
	}
	return t.next.RoundTrip(req)
}

// WrappedRoundTripper lets client-go reach the transport underneath.
func (t *projectionTransport) WrappedRoundTripper() http.RoundTripper { return t.next }
