package target

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
)

// ErrNeedsFullName means that discovery is forbidden.
var ErrNeedsFullName = errors.New("give it as PLURAL.VERSION.GROUP, as in widgets.v1.demo.example, or allow the verb get on apiexports/content")

// Discover reads an endpoint's discovery. client-go's own functions for this take no context.
func (s *Shard) Discover(ctx context.Context) (catalog Catalog, _ error) {
	ctx, cancel := context.WithTimeout(ctx, ShortTimeout)
	defer cancel()
	groups, err := Get[metav1.APIGroupList](ctx, Request{Server: s.Server, Workspace: s.Scope, Path: "apis"})
	if err != nil {
		return nil, err
	}
	versions := []schema.GroupVersion{{Version: "v1"}}
	for _, group := range groups.Groups {
		for _, v := range group.Versions {
			versions = append(versions, schema.GroupVersion{Group: group.Name, Version: v.Version})
		}
	}
	for _, gv := range versions {
		list, err := Get[metav1.APIResourceList](ctx, s.Request(gv.WithResource("")))
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		for _, r := range list.APIResources {
			r.Group, r.Version = gv.Group, gv.Version
			if !strings.Contains(r.Name, "/") {
				catalog = append(catalog, r)
			}
		}
	}
	return catalog, nil
}

// BoundBy returns the resources that these bindings bind.
func BoundBy(bindings ...*apisv1alpha2.APIBinding) (catalog Catalog) {
	all := sets.New[schema.GroupVersionResource]()
	for _, b := range bindings {
		for _, r := range b.Status.BoundResources {
			if n := len(r.StorageVersions); n > 0 {
				all.Insert(schema.GroupVersionResource{Group: r.Group, Version: r.StorageVersions[n-1], Resource: r.Resource})
			}
		}
	}
	for r := range all {
		catalog = append(catalog, metav1.APIResource{Group: r.Group, Version: r.Version, Name: r.Resource, SingularName: strings.TrimSuffix(r.Resource, "s")})
	}
	return catalog
}

// claimedIn returns those of Kubernetes' own resources that the exports of these bindings claim.
func claimedIn(bindings ...*apisv1alpha2.APIBinding) (catalog Catalog) {
	claimed := sets.New[schema.GroupResource]()
	for _, b := range bindings {
		for _, claim := range b.Status.ExportPermissionClaims {
			claimed.Insert(schema.GroupResource(claim.GroupResource))
		}
	}
	for kind := range scheme.Scheme.AllKnownTypes() {
		if r, _ := meta.UnsafeGuessKindToResource(kind); r.Version == "v1" && claimed.Has(r.GroupResource()) {
			catalog = append(catalog, metav1.APIResource{Group: r.Group, Version: r.Version, Name: r.Resource, Kind: kind.Kind})
		}
	}
	return catalog
}

// Offers takes the results of Discover. Discovery may be forbidden, and on a shard itself it lacks the bound
// resources. In those cases Offers adds what the shard's bindings show.
func (s *Shard) Offers(discovered Catalog, err error, bindings func() []*apisv1alpha2.APIBinding) Catalog {
	if s.Service.Kind == shardset.Direct || s.Service.Kind == shardset.Export && err != nil {
		all := bindings()
		return slices.Concat(discovered, BoundBy(all...), claimedIn(all...))
	}
	return discovered
}

// Bindings lists the APIBindings of an endpoint, without their managedFields. On an export's, those to other exports are left out.
func (c *Connection) Bindings(ctx context.Context, s *Shard) (all []*apisv1alpha2.APIBinding, _ error) {
	request := s.Request(shardset.Bindings)
	request.Timeout = c.PageTimeout
	for page, err := range Pages[*apisv1alpha2.APIBinding](ctx, request) {
		if err != nil {
			return nil, err
		}
		for _, b := range page.Items {
			if b != nil && s.Service.Owns(b) {
				b.ManagedFields = nil
				all = append(all, b)
			}
		}
	}
	return all, nil
}

// ErrNotYet wraps the error of a lookup that may succeed later.
var ErrNotYet = errors.New("no shard can say what that name stands for")

// FindResource asks the shards what a name stands for. bindings returns those of a shard, or nil.
func FindResource(ctx context.Context, name ResourceName, all []*Shard, bindings func(*Shard) []*apisv1alpha2.APIBinding) (none schema.GroupVersionResource, _ error) {
	if name.IsComplete() {
		return name.AsTyped(), nil
	}
	catalogs, errs := OnEach(all, func(s *Shard) (Catalog, error) {
		discovered, err := s.Discover(ctx)
		return s.Offers(discovered, err, func() []*apisv1alpha2.APIBinding { return bindings(s) }), err
	})
	resource, notFound := slices.Concat(catalogs...).Find(name)
	switch err := cmp.Or(errs...); {
	case notFound == nil:
		return resource, nil
	case name.Version != "":
		return name.AsTyped(), nil // The requests for it will say what is wrong.
	case slices.Contains(errs, nil):
		return none, fmt.Errorf("the resource %s: %w", name, notFound)
	case apierrors.IsForbidden(err):
		return none, fmt.Errorf("the resource %s cannot be looked up: %s: %w", name, Cause(err), ErrNeedsFullName)
	default:
		return none, fmt.Errorf("the resource %s: %w: %s", name, ErrNotYet, Cause(cmp.Or(err, ErrNoShards)))
	}
}
