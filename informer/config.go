package informer

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/internal/net/transport"
)

// Config returns a rest.Config that sends each request for /clusters/<name or path>/… to the workspace's current shard. Its
// Host has no /clusters/…, as kcp's cluster clientsets expect. For a plain client, add that with kcp's client.SetCluster. If
// the source is a single cluster, the config is for that cluster, and needs nothing added.
//
// After a write with this config, reads from the factory's informers include that write. If the rest.Config given to
// [NewFactory] sets no QPS, this config has no rate limit.
//
// A request can fail with these errors:
//
//   - [ErrWorkspaceUnknown] or [ErrWorkspaceGone]: no shard has the workspace, or it is moving. The request is not sent.
//   - [ErrNotOwned]: the workspace has moved to a shard outside the source, or [WithReplicas] does not allow the write.
//   - [ErrClaimNotAccepted]: kcp refused the request because a permission claim is not in effect. If kcp responded with status
//     403, the error is also a Forbidden error.
func (f *Factory) Config() *rest.Config {
	config := f.pool.Routed(f.locate)
	t := &ownRequests{factory: f, next: config.Transport}
	if one := f.sourceInfo.One; one != nil {
		base := f.pool.Base()
		host, _ := kcpurl.Normalize(base.Host) // NewFactory has checked it.
		parsed, _ := url.Parse(host + one.Path)
		config.Host, t.next, t.prefix = parsed.String(), base.Transport, parsed.Path
	}
	if config.QPS == 0 {
		config.QPS = -1 // One client serves all workspaces, and client-go would allow it five requests a second.
	}
	config.Transport = t
	return config
}

// ownRequests is the transport in front of the router. It records successful writes, and explains errors that a permission
// claim causes.
type ownRequests struct {
	factory *Factory
	next    http.RoundTripper
	// prefix is the path of a source that is one cluster.
	prefix string
}

// destination is where the router has sent a request.
type destination struct {
	cluster string
	shard   *shardset.Shard
}

// route goes from ownRequests to the router, in the request's context.
type route struct {
	destination
	// needsOwner is true for a write, except that of an Event. Events are sent in the background, and do no harm.
	needsOwner bool
}

type routeKey struct{}

// CancelRequest keeps client-go from logging a warning at each timeout. The context cancels the request.
func (*ownRequests) CancelRequest(*http.Request) {}

func (t *ownRequests) RoundTrip(req *http.Request) (*http.Response, error) {
	f, writes, below := t.factory, isWrite(req), strings.TrimPrefix(req.URL.Path, t.prefix)
	path, isResource := kcpurl.ParseRequest(below)
	r := &route{needsOwner: writes && place.ClaimName(path.Resource.GroupResource()) != place.ClaimName(corev1.Resource("events"))}
	if f.sourceInfo.One != nil {
		if cluster, _, named := kcpurl.CutCluster(below); named || !strings.HasPrefix(req.URL.Path, t.prefix+"/") {
			return transport.Refuse(req, fmt.Errorf("the source is one cluster, so a request must name no other, and this one names %q", cmp.Or(cluster, req.URL.Path)))
		}
		if shards := f.state().Shards; len(shards) > 0 {
			r.shard = shards[0]
		}
		if err := f.replica.whyNoWrite(req.Context(), r); err != nil {
			return transport.Refuse(req, err)
		}
	}
	req = req.WithContext(context.WithValue(req.Context(), routeKey{}, r))
	if writes {
		defer f.works.hold()()
		acceptJSON(req)
	}
	began := f.directory.Now()
	resp, err := t.next.RoundTrip(req)
	switch {
	case err != nil || !isResource:
	case resp.StatusCode == http.StatusForbidden, resp.StatusCode == http.StatusNotFound:
		if why := f.whyRefused(r.cluster, path, resp); why != nil {
			_ = resp.Body.Close() // The error has what it said.
			return nil, why
		}
	case writes && resp.StatusCode/100 == 2:
		if w, ok := readWrite(req, path, r.destination, resp); ok {
			w.Began = began
			f.noteWrite(req.Context(), path, w)
		}
	}
	return resp, err
}

// whyRefused returns an error if a permission claim hides the resource in this workspace, and otherwise nil. A 403 stays a
// Forbidden error. A 404 does not stay a NotFound, because that would mean that the object does not exist.
func (f *Factory) whyRefused(cluster string, path kcpurl.Request, resp *http.Response) error {
	resource := path.Resource.GroupResource()
	access := f.directory.ClaimOn(f.directory.Locate(cluster).State, place.ClaimName(resource)).Access
	if !access.IsRefused() {
		return nil
	}
	why := access.Refusal(cluster, resource)
	if resp.StatusCode != http.StatusForbidden {
		return why
	}
	status := metav1.Status{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: resp.Status}
	_ = json.Unmarshal(peekBody(resp), &status) // Without a Status in the body, those values stay.
	return fmt.Errorf("%w: %w", why, &apierrors.StatusError{ErrStatus: status})
}
