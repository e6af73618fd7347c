package shardset

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/patience"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
)

// This file has the single requests with which a factory checks what its
// watches cannot tell. None is retried here.

// maxAnswerBytes bounds what one answer can make the factory read.
const maxAnswerBytes = 64 << 20

// ErrNotHere is a shard's answer that it does not have a workspace, or that the
// workspace does not bind the export.
var ErrNotHere = errors.New("the workspace is not on this shard")

var errNoVersion = errors.New("the list has no resourceVersion")

// longestTimeout is twice the time after which a server itself gives up.
const longestTimeout = 2 * time.Minute

// timeouts has one for each kind of request, as quick answers to one say nothing
// about another.
type timeouts struct {
	least  time.Duration
	byKind sync.Map // requestKind to *patience.Timeout
}

type requestKind struct {
	wildcard bool
	path     string
}

func (t *timeouts) of(wildcard bool, path string) *patience.Timeout {
	timeout, _ := t.byKind.LoadOrStore(requestKind{wildcard, path}, patience.New(t.least, longestTimeout))
	return timeout.(*patience.Timeout)
}

func newRESTClient(config *rest.Config) (*rest.RESTClient, error) {
	config.ContentConfig = rest.ContentConfig{ContentType: runtime.ContentTypeJSON, NegotiatedSerializer: metascheme.Codecs.WithoutConversion()}
	// The callers bound their requests. A user's rate limit is for the user's own.
	config.QPS, config.RateLimiter = -1, nil
	config.WarningHandlerWithContext = rest.NoWarnings{}
	if config.UserAgent == "" {
		config.UserAgent = rest.DefaultKubernetesUserAgent()
	}
	return rest.UnversionedRESTClientFor(config)
}

// get decodes the answer to a GET. The query is pairs of names and values.
func get[T any](ctx context.Context, l *Link, cluster logicalcluster.Path, below string, query ...string) (T, error) {
	return getAs[T](ctx, l, runtime.ContentTypeJSON, cluster, below, query...)
}

func getAs[T any](ctx context.Context, l *Link, accept string, cluster logicalcluster.Path, below string, query ...string) (answer T, err error) {
	if l.Refused != nil {
		return answer, l.Refused
	}
	timeout := l.timeouts.of(cluster == logicalcluster.Wildcard, below)
	began, limit := time.Now(), timeout.Get()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	defer func() {
		if err == nil {
			timeout.Answered(time.Since(began))
		} else if time.Since(began) >= limit {
			timeout.Expired(limit)
		}
	}()
	request := l.client.Get().AbsPath(cluster.RequestPath(), below).SetHeader("Accept", accept).MaxRetries(0)
	for pair := range slices.Chunk(query, 2) {
		if pair[1] != "" {
			request.Param(pair[0], pair[1])
		}
	}
	body, err := request.Stream(ctx)
	if err != nil {
		return answer, printable.Error(err)
	}
	defer func() { _ = body.Close() }() // Nothing was written, so nothing can be lost.
	return answer, printable.Error(json.UnmarshalRead(io.LimitReader(body, maxAnswerBytes), &answer))
}

func pathOf(gv schema.GroupVersion, resource string) string {
	if gv.Group == "" {
		return path.Join("api", gv.Version, resource)
	}
	return path.Join("apis", gv.Group, gv.Version, resource)
}

type list[T any] struct {
	Metadata metav1.ListMeta `json:"metadata"`
	Items    []T             `json:"items"`
}

// listOne returns the shard's present version, and whether there is any object.
func (l *Link) listOne(ctx context.Context, cluster logicalcluster.Path, resource schema.GroupVersionResource) (version string, found bool, err error) {
	page, err := get[list[struct{}]](ctx, l, cluster, pathOf(resource.GroupVersion(), resource.Resource), "limit", "1")
	if err == nil && page.Metadata.ResourceVersion == "" {
		err = errNoVersion
	}
	return page.Metadata.ResourceVersion, len(page.Items) > 0, err
}

// Version returns the shard's present version, by a list of one object. It also
// makes the server bring its own cache of the resource up to that version.
func (l *Link) Version(ctx context.Context, resource schema.GroupVersionResource) (string, error) {
	version, _, err := l.listOne(ctx, logicalcluster.Wildcard, resource)
	return version, err
}

// Glimpse is a shard's answer to a list of one object.
type Glimpse struct {
	Version string
	// First is that object's JSON, if there was one. Empty says that the shard has none.
	First []byte
	Empty bool
}

// Glimpse is [Link.Version] with the object, in the form that an Accept header names.
func (l *Link) Glimpse(ctx context.Context, resource schema.GroupVersionResource, accept string) (Glimpse, error) {
	if hash, _ := l.Identity(ctx, resource.GroupResource()); hash != "" {
		accept = runtime.ContentTypeJSON // As identityCheck does. The request reports a missing identity.
	}
	page, err := getAs[list[jsontext.Value]](ctx, l, accept, logicalcluster.Wildcard, pathOf(resource.GroupVersion(), resource.Resource), "limit", "1")
	g := Glimpse{Version: page.Metadata.ResourceVersion, Empty: len(page.Items) == 0 && page.Metadata.Continue == ""}
	if err == nil && g.Version == "" {
		err = errNoVersion
	}
	if len(page.Items) > 0 {
		g.First = page.Items[0]
	}
	return g, err
}

// Metadata returns that of the object with a key, or nil. It needs only the right to list.
func (l *Link) Metadata(ctx context.Context, resource schema.GroupVersionResource, key string) (*metav1.ObjectMeta, error) {
	cluster, namespace, name := keys.Split(key)
	selector := fields.Set{"metadata.name": name}
	if namespace != "" {
		selector["metadata.namespace"] = namespace
	}
	workspace := logicalcluster.NewPath(cluster)
	if err := kcpurl.CheckCluster(workspace); err != nil {
		return nil, err
	}
	type item struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
	}
	page, err := get[list[item]](ctx, l, workspace, pathOf(resource.GroupVersion(), resource.Resource), "fieldSelector", selector.AsSelector().String())
	if len(page.Items) != 1 {
		return nil, err
	}
	return &page.Items[0].Metadata, err
}

// Ask finds out whether the shard serves a workspace now, and if so returns the
// shard's version. The error is [ErrNotHere], or else means that the shard did
// not say. kcp gives no clear answer for a workspace that is moving.
//
// resource is one that the factory watches, and so may list. It may be empty.
func (l *Link) Ask(ctx context.Context, cluster string, resource schema.GroupVersionResource) (version string, err error) {
	workspace := logicalcluster.NewPath(cluster)
	if err := kcpurl.CheckCluster(workspace); err != nil {
		return "", fmt.Errorf("%w: %w", ErrNotHere, err)
	}
	// An administrator gets an empty list for any workspace, even one that does not
	// exist. So ask for an object that the workspace must have.
	proof := Bindings
	if l.Service.Kind == Direct {
		proof = LogicalClusters
	}
	version, found, err := l.listOne(ctx, workspace, proof)
	switch {
	case err == nil && !found:
		return "", ErrNotHere
	case proof == LogicalClusters || resource.Empty():
	case apierrors.IsForbidden(err), apierrors.IsNotFound(err):
		// It may be only the bindings that this user cannot read. If the resource is not
		// served either, the shard has not said anything about the workspace.
		version, _, err = l.listOne(ctx, workspace, resource)
	}
	return version, refusal(err)
}

// HasBinding reports whether a workspace has any APIBinding.
func (l *Link) HasBinding(ctx context.Context, cluster string) (bool, error) {
	_, found, err := l.listOne(ctx, logicalcluster.NewPath(cluster), Bindings)
	return found, err
}

// refusal trusts only a 403 that is a Status. Any other is a gateway's.
func refusal(err error) error {
	if apierrors.IsForbidden(err) && !apierrors.IsUnexpectedServerError(err) {
		return fmt.Errorf("%w: %w", ErrNotHere, err)
	}
	return err
}

// Bindings returns one page of the shard's APIBindings, and the token for the
// next page, which is empty after the last.
func (l *Link) Bindings(ctx context.Context, token string) (page []*apisv1alpha2.APIBinding, next string, err error) {
	answer, err := get[list[apisv1alpha2.APIBinding]](ctx, l, logicalcluster.Wildcard,
		pathOf(Bindings.GroupVersion(), Bindings.Resource), "limit", "500", "continue", token)
	if err == nil && answer.Metadata.ResourceVersion == "" {
		err = errNoVersion
	}
	for n := range answer.Items {
		page = append(page, &answer.Items[n])
	}
	return page, answer.Metadata.Continue, err
}

// Versions returns the versions in which discovery offers a resource. If the
// resource's own version is offered, it returns only that.
func (l *Link) Versions(ctx context.Context, resource schema.GroupVersionResource) (versions []string, err error) {
	switch offered, err := l.offers(ctx, resource); {
	case err != nil:
		return nil, err
	case offered:
		return []string{resource.Version}, nil
	}
	others := []metav1.GroupVersionForDiscovery{{Version: "v1"}}
	if resource.Group != "" {
		group, err := get[metav1.APIGroup](ctx, l, logicalcluster.Wildcard, path.Join("apis", resource.Group))
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
		others = group.Versions
	}
	for _, other := range others {
		offered, err := l.offers(ctx, resource.GroupResource().WithVersion(other.Version))
		if err != nil {
			return nil, err
		}
		if offered {
			versions = append(versions, printable.String(other.Version))
		}
	}
	return versions, nil
}

func (l *Link) offers(ctx context.Context, resource schema.GroupVersionResource) (bool, error) {
	found, err := get[metav1.APIResourceList](ctx, l, logicalcluster.Wildcard, pathOf(resource.GroupVersion(), ""))
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return slices.ContainsFunc(found.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource }), err
}
