package target

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-logr/logr"
	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/roundtripper"
)

// Patience is how long one question to a server may take.
const Patience = 6 * time.Second

// ErrNeedsFullName means that discovery is forbidden.
var ErrNeedsFullName = errors.New("give it as PLURAL.VERSION.GROUP, as in widgets.v1.demo.example, or allow the verb get on apiexports/content")

// Catalog is what discovery offers. Each entry has its group and version.
type Catalog []metav1.APIResource

// Discover reads the catalog of one endpoint, in a workspace or the wildcard.
func Discover(ctx context.Context, endpoint *rest.Config, scope logicalcluster.Path) (catalog Catalog, _ error) {
	config := rest.CopyConfig(endpoint)
	config.Host += scope.RequestPath()
	config.QPS, config.Timeout, config.WarningHandlerWithContext = -1, Patience, rest.NoWarnings{}
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	// client-go's own functions for this take no context.
	var groups metav1.APIGroupList
	if err := client.RESTClient().Get().AbsPath("apis").Do(ctx).Into(&groups); err != nil {
		return nil, err
	}
	paths := map[string]schema.GroupVersion{"api/v1": {Version: "v1"}}
	for _, group := range groups.Groups {
		for _, v := range group.Versions {
			paths["apis/"+group.Name+"/"+v.Version] = schema.GroupVersion{Group: group.Name, Version: v.Version}
		}
	}
	for path, gv := range paths {
		var list metav1.APIResourceList
		if err := client.RESTClient().Get().AbsPath(path).Do(ctx).Into(&list); err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
		for _, r := range list.APIResources {
			if r.Group, r.Version = gv.Group, gv.Version; !strings.Contains(r.Name, "/") {
				catalog = append(catalog, r)
			}
		}
	}
	return catalog, nil
}

// BoundBy returns the resources of these bindings. A shard's own discovery leaves them out.
func BoundBy(bindings ...*apisv1alpha2.APIBinding) (catalog Catalog) {
	for _, b := range bindings {
		for _, r := range b.Status.BoundResources {
			if n := len(r.StorageVersions); n > 0 {
				catalog = append(catalog, metav1.APIResource{Group: r.Group, Version: r.StorageVersions[n-1], Name: r.Resource, SingularName: strings.TrimSuffix(r.Resource, "s")})
			}
		}
	}
	return catalog
}

// discoverBound returns nothing if the bindings cannot be read. A whole name still works then.
func discoverBound(ctx context.Context, shard *rest.Config) (catalog Catalog) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	client, err := discovery.NewDiscoveryClientForConfig(shard)
	if err != nil {
		return nil
	}
	var bindings apisv1alpha2.APIBindingList
	body, err := client.RESTClient().Get().AbsPath(logicalcluster.Wildcard.RequestPath(), "apis", apisv1alpha2.SchemeGroupVersion.String(), "apibindings").DoRaw(ctx)
	if err != nil || json.Unmarshal(body, &bindings) != nil {
		return nil
	}
	for n := range bindings.Items {
		catalog = append(catalog, BoundBy(&bindings.Items[n])...)
	}
	return catalog
}

// FirstAnswer runs a source until it names its endpoints or fails.
func FirstAnswer(ctx context.Context, base *rest.Config, source shards.Source) (endpoints []shards.Endpoint, err error) {
	ctx, cancel := context.WithTimeout(logr.NewContext(ctx, logr.Discard()), Patience)
	defer cancel()
	var first sync.Once
	err = fmt.Errorf("the list of shards: %w", context.DeadlineExceeded)
	source.Run(ctx, base, func(named []shards.Endpoint, failure error) {
		first.Do(func() { endpoints, err = named, failure })
		cancel()
	})
	return endpoints, err
}

// DiscoverAll returns what the source's endpoints offer together. With an error, that may be a part.
func (t *Target) DiscoverAll(ctx context.Context, config *rest.Config) (Catalog, error) {
	pool, err := roundtripper.NewPool(config, t.Hosts)
	if err != nil {
		return nil, err
	}
	defer pool.Close()
	endpoints, err := FirstAnswer(ctx, pool.Base(), t.Source)
	if len(endpoints) == 0 {
		return nil, cmp.Or(err, errors.New("there are no shards to ask; an export has none until a workspace binds it"))
	}
	catalogs, errs := make([]Catalog, len(endpoints)), make([]error, len(endpoints))
	var asking sync.WaitGroup
	for n, endpoint := range endpoints {
		asking.Go(func() {
			_, scope, _ := kcpurl.Endpoint(endpoint.URL) // The source or the pool refuses a malformed one.
			var conn *roundtripper.Conn
			if conn, errs[n] = pool.Open(endpoint.URL); errs[n] == nil {
				catalogs[n], errs[n] = Discover(ctx, conn.Config(), scope)
			}
			if errs[n] == nil && scope == logicalcluster.Wildcard && !strings.Contains(endpoint.URL, "/services/") {
				catalogs[n] = append(catalogs[n], discoverBound(ctx, conn.Config())...)
			}
		})
	}
	asking.Wait()
	if err = cmp.Or(errs...); slices.Contains(errs, nil) {
		err = nil
	} else if apierrors.IsForbidden(err) {
		err = fmt.Errorf("it cannot be looked up: %w: %w", err, ErrNeedsFullName)
	}
	return slices.Concat(catalogs...), err
}

// Resources returns each resource once, in its highest version.
func (c Catalog) Resources() (resources []schema.GroupVersionResource) {
	for _, r := range c {
		resources = append(resources, schema.GroupVersionResource{Group: r.Group, Version: r.Version, Resource: r.Name})
	}
	slices.SortFunc(resources, func(a, b schema.GroupVersionResource) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Resource, b.Resource), version.CompareKubeAwareVersionStrings(b.Version, a.Version))
	})
	return slices.CompactFunc(resources, func(a, b schema.GroupVersionResource) bool { return a.GroupResource() == b.GroupResource() })
}

// Find returns the resource that a name stands for. A version in the name is kept, even if it
// is not offered. As in kubectl, the core group goes before others.
func (c Catalog) Find(name ResourceName) (found schema.GroupVersionResource, _ error) {
	matches := slices.DeleteFunc(slices.Clone(c), func(r metav1.APIResource) bool {
		return name.Group != "" && r.Group != name.Group || !slices.Contains(append([]string{r.Name, r.SingularName, strings.ToLower(r.Kind)}, r.ShortNames...), name.Name)
	}).Resources()
	switch {
	case len(matches) == 0:
		return found, fmt.Errorf("it is not offered%s", c.suggest(name))
	case len(matches) > 1 && matches[0].Group != "":
		return found, fmt.Errorf("it could be %s or %s", matches[0].GroupResource(), matches[1].GroupResource())
	}
	return matches[0].GroupResource().WithVersion(cmp.Or(name.Version, matches[0].Version)), nil
}

func (c Catalog) suggest(name ResourceName) string {
	byWord := map[string]string{}
	for _, r := range c.Resources() {
		if name.Group == "" {
			byWord[r.Resource] = r.GroupResource().String()
		} else {
			byWord[r.GroupResource().String()] = r.GroupResource().String()
		}
	}
	if nearest := Nearest(schema.GroupResource{Group: name.Group, Resource: name.Name}.String(), sets.List(sets.KeySet(byWord))); nearest != "" {
		return "; the nearest is " + byWord[nearest]
	}
	return ""
}
