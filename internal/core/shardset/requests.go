package shardset

import (
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strconv"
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

var errNoVersion = errors.New("the list has no resourceVersion")

// longestTimeout is twice the time after which a server itself gives up.
const longestTimeout = 2 * time.Minute

// timeouts has a timeout for each kind of request, because quick responses to one kind say nothing about another.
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
	// The callers limit their own requests. The user's rate limit is only for the user's requests.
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
	request := l.client.Get().AbsPath(l.pathOf(cluster), below).SetHeader("Accept", accept).MaxRetries(0)
	for pair := range slices.Chunk(query, 2) {
		if pair[1] != "" {
			request.Param(pair[0], pair[1])
		}
	}
	body, err := request.Stream(ctx)
	if cluster == logicalcluster.Wildcard && len(query) > 0 {
		err = l.AddMissingRight(err, "list")
	}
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

// Page is one answer to a LIST.
type Page[T any] struct {
	Metadata metav1.ListMeta `json:"metadata"`
	Items    []T             `json:"items"`
}

// Version returns the shard's, at the time of the list's first page.
func (p Page[T]) Version() Version { return ParseVersion(p.Metadata.ResourceVersion) }

// List returns one page of a resource in one workspace, or in all. The token is empty for the
// first. A page with no version is an error, as kcp answers so for a resource that it does not serve.
func List[T any](ctx context.Context, l *Link, cluster logicalcluster.Path, resource schema.GroupVersionResource, limit int, token string) (Page[T], error) {
	if err := kcpurl.CheckCluster(cluster); err != nil && cluster != logicalcluster.Wildcard {
		return Page[T]{}, err
	}
	page, err := get[Page[T]](ctx, l, cluster, pathOf(resource.GroupVersion(), resource.Resource), "limit", strconv.Itoa(limit), "continue", token)
	if err == nil && page.Version() == 0 {
		err = errNoVersion
	}
	return page, err
}

// Version returns the shard's present version, by a list of one object. It also
// makes the server bring its own cache of the resource up to that version.
func (l *Link) Version(ctx context.Context, resource schema.GroupVersionResource) (Version, error) {
	page, err := List[struct{}](ctx, l, logicalcluster.Wildcard, resource, 1, "")
	return page.Version(), err
}

// Glimpse is a shard's answer to a list of one object.
type Glimpse struct {
	Version Version
	// First is that object's JSON, if there was one. Empty says that the shard has none.
	First []byte
	Empty bool
}

// Glimpse is [Link.Version] with the object, in the form that an Accept header names.
func (l *Link) Glimpse(ctx context.Context, resource schema.GroupVersionResource, accept string) (Glimpse, error) {
	if hash, _ := l.Identity(ctx, resource.GroupResource()); hash != "" {
		accept = runtime.ContentTypeJSON // As identityCheck does. The request reports a missing identity.
	}
	page, err := getAs[Page[jsontext.Value]](ctx, l, accept, logicalcluster.Wildcard, pathOf(resource.GroupVersion(), resource.Resource), "limit", "1")
	g := Glimpse{Version: page.Version(), Empty: len(page.Items) == 0 && page.Metadata.Continue == ""}
	if err == nil && g.Version == 0 {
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
	if err := kcpurl.CheckCluster(workspace); err != nil && l.one == nil {
		return nil, err
	}
	type item struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
	}
	below := pathOf(resource.GroupVersion(), resource.Resource)
	page, err := get[Page[item]](ctx, l, workspace, below, "fieldSelector", selector.AsSelector().String())
	if apierrors.IsForbidden(err) && namespace != "" {
		// The permission claim may lack the verb, or may have ended, so try across workspaces. There, kcp can select by name
		// only objects that have a namespace.
		const metadataOnly = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
		page, err = getAs[Page[item]](ctx, l, metadataOnly, logicalcluster.Wildcard, below, "fieldSelector", fields.OneTermEqualSelector("metadata.name", name).String())
	}
	for _, found := range page.Items {
		if l.Key(keys.Of(&found.Metadata)) == key {
			return &found.Metadata, err
		}
	}
	return nil, err
}

// Bindings returns one page of the shard's APIBindings.
func (l *Link) Bindings(ctx context.Context, token string) (Page[apisv1alpha2.APIBinding], error) {
	return List[apisv1alpha2.APIBinding](ctx, l, logicalcluster.Wildcard, Bindings, 500, token)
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
