// Package objects lists one resource on all shards, and prints it as kubectl does.
package objects

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/identity"
	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/internal/cli/tenants"
	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/roundtripper"
)

// Query says which objects to list. An empty Cluster, Namespace or Names means all.
type Query struct {
	Resource  schema.GroupVersionResource
	Cluster   logicalcluster.Name
	Namespace string
	Names     []string
	Labels    string
	Fields    fields.Selector
	// AsTable asks for the server's columns and each object's metadata, and not for whole objects.
	AsTable     bool
	Identities  *identity.Resolver
	PageTimeout time.Duration
}

func (q Query) isForOneObject() bool {
	return !q.Cluster.Empty() && q.Namespace != "" && len(q.Names) == 1
}

// Item is one object. Cells is set for [Query.AsTable].
type Item struct {
	Object           *unstructured.Unstructured
	Workspace, Shard string
	Cells            []any
}

// Result is what the shards have.
type Result struct {
	Resource schema.GroupVersionResource
	// Items is sorted by workspace, namespace and name. Failed has the shards whose objects it may lack.
	Items  []Item
	Failed map[*target.Shard]error
	// Columns is set for [Query.AsTable].
	Columns []metav1.TableColumnDefinition
	// InOtherNamespaces counts the objects that only the query's namespace has left out.
	InOtherNamespaces int
	// NotServed says that no shard has the resource.
	NotServed bool
}

// List asks all shards at once. A workspace that is moving can be on two, and each object is returned once.
func List(ctx context.Context, q Query, shards []*target.Shard, survey tenants.Survey) Result {
	paths := map[logicalcluster.Name]string{}
	for _, t := range survey.Tenants {
		paths[t.Cluster()] = t.Path()
	}
	parts, errs := target.OnEach(shards, func(s *target.Shard) (Result, error) { return q.listOn(ctx, s, survey.BindingsOn(s)) })
	all := Result{Resource: q.Resource, Failed: map[*target.Shard]error{}, NotServed: len(shards) > 0}
	seen := sets.New[[3]string]()
	for n, part := range parts {
		if errs[n] != nil {
			all.Failed[shards[n]] = errs[n]
		}
		if len(all.Items) == 0 {
			all.Columns = part.Columns
		}
		all.NotServed, all.InOtherNamespaces = all.NotServed && part.NotServed, all.InOtherNamespaces+part.InOtherNamespaces
		for _, item := range part.Items {
			cluster := logicalcluster.From(item.Object)
			key := [3]string{cluster.String(), item.Object.GetNamespace(), item.Object.GetName()}
			if !seen.Has(key) || place.IsFixed(key[0]) { // Each shard has its own system: clusters.
				seen.Insert(key)
				item.Workspace = cmp.Or(paths[cluster], key[0])
				all.Items = append(all.Items, item)
			}
		}
	}
	slices.SortStableFunc(all.Items, func(a, b Item) int {
		return cmp.Or(cmp.Compare(a.Workspace, b.Workspace),
			cmp.Compare(a.Object.GetNamespace(), b.Object.GetNamespace()), cmp.Compare(a.Object.GetName(), b.Object.GetName()))
	})
	return all
}

const acceptTable = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json"

// isKeyField reports whether a field is one that kcp wrongly matches with nothing across workspaces.
func isKeyField(field string) bool { return field == "metadata.name" || field == "metadata.namespace" }

// fieldTerms returns the terms of the field selector that are applied here, or else those for the server.
func (q Query) fieldTerms(here bool) fields.Selector {
	// Transform drops a term that comes back empty. It cannot fail here.
	kept, _ := q.Fields.Transform(func(field, value string) (string, string, error) {
		if field = strings.TrimSpace(field); isKeyField(field) != here {
			return "", "", nil
		}
		return field, strings.TrimSpace(value), nil
	})
	return kept
}

func (q Query) request(shard *target.Shard) target.Request {
	request := shard.Request(q.Resource).With("labelSelector", q.Labels).With("fieldSelector", q.fieldTerms(false).String())
	request.Server, request.Timeout = rest.CopyConfig(request.Server), q.PageTimeout
	request.Server.Wrap(roundtripper.Identities(q.Identities))
	if !q.Cluster.Empty() {
		request.Workspace = q.Cluster.Path()
	}
	if q.AsTable {
		request.Accept = acceptTable
	}
	return request
}

// listOn returns the pages that it has read, also with an error.
func (q Query) listOn(ctx context.Context, shard *target.Shard, bindings []*apisv1alpha2.APIBinding) (result Result, _ error) {
	// An export's endpoint also sends the claimed objects of former tenants, and the objects of another export with the same identity.
	bound := sets.New[logicalcluster.Name]()
	for _, b := range bindings {
		bound.Insert(logicalcluster.From(b))
	}
	byKey := q.fieldTerms(true)
	for page, err := range target.Pages[map[string]any](ctx, q.request(shard)) {
		if target.IsUnserved(err) && len(result.Items) == 0 {
			return Result{NotServed: true}, q.whyUnserved(shard, bindings)
		} else if err != nil {
			return result, err
		}
		if len(page.Columns) > 0 {
			result.Columns = page.Columns
		}
		for _, item := range q.itemsOf(page) {
			name, namespace := item.Object.GetName(), item.Object.GetNamespace()
			switch {
			case shard.Service.Kind == shardset.Export && !bound.Has(logicalcluster.From(item.Object)):
			case len(q.Names) > 0 && !slices.Contains(q.Names, name):
			case !byKey.Matches(fields.Set{"metadata.name": name, "metadata.namespace": namespace}):
			case namespace != "" && q.Namespace != "" && namespace != q.Namespace:
				result.InOtherNamespaces++
			default:
				item.Shard = shard.Name
				result.Items = append(result.Items, item)
			}
		}
	}
	return result, nil
}

func (q Query) itemsOf(page *target.Page[map[string]any]) (items []Item) {
	for _, row := range page.Rows {
		content, _ := row["object"].(map[string]any)
		cells, _ := row["cells"].([]any)
		item := Item{Object: &unstructured.Unstructured{Object: content}, Cells: cells}
		item.Object.SetManagedFields(nil)
		items = append(items, item)
	}
	for _, content := range page.Items {
		item := Item{Object: &unstructured.Unstructured{Object: content}}
		if item.Object.GetKind() == "" { // A shard leaves it out for Kubernetes' own types.
			item.Object.SetGroupVersionKind(q.Resource.GroupVersion().WithKind(strings.TrimSuffix(page.Kind, "List")))
		}
		items = append(items, item)
	}
	return items
}

// whyUnserved returns nil if a shard that does not serve the resource cannot have any of its objects.
func (q Query) whyUnserved(shard *target.Shard, bindings []*apisv1alpha2.APIBinding) error {
	resource, name := q.Resource.GroupResource(), target.FullName(q.Resource)
	if !q.Cluster.Empty() {
		bindings = slices.DeleteFunc(slices.Clone(bindings), func(b *apisv1alpha2.APIBinding) bool { return logicalcluster.From(b) != q.Cluster })
	}
	binds := slices.ContainsFunc(target.BoundBy(bindings...), func(r metav1.APIResource) bool { return r.Group == resource.Group && r.Name == resource.Resource })
	hasClaim := func(b *apisv1alpha2.APIBinding) bool {
		return place.ClaimsOf(b).Of(place.ClaimName(resource)).Access == place.Accepted
	}
	switch {
	case binds && shard.Service.Kind == shardset.Direct:
		return fmt.Errorf("it does not serve %s, although a workspace there binds it: check the version, and give --identity", name)
	case binds:
		return fmt.Errorf("it does not serve %s, although a workspace there binds it: check the version, or wait if that workspace has just arrived", name)
	case shard.Service.Kind == shardset.Export && slices.ContainsFunc(bindings, hasClaim):
		return errors.New("it does not serve " + name + ", although a workspace there has accepted the permission claim. That is normal if none there binds that resource")
	}
	return nil
}
