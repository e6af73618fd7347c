package doctor

import (
	"slices"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/cli/target"
)

const (
	resourceCheck = "resource"
	identityCheck = "identity"
	snapshotCheck = "snapshot"
)

// offered is the shard's discovery, and what the bindings show where that is not enough.
func (v *visit) offered() target.Catalog {
	if v.catalogErr == nil && v.virtual {
		return v.catalog
	}
	catalog := slices.Concat(v.catalog, target.BoundBy(v.bindings...))
	claimed := map[schema.GroupResource]bool{}
	for _, b := range v.bindings {
		for _, claim := range b.Status.ExportPermissionClaims {
			claimed[schema.GroupResource(claim.GroupResource)] = true
		}
	}
	for kind := range scheme.Scheme.AllKnownTypes() {
		if r, _ := meta.UnsafeGuessKindToResource(kind); r.Version == "v1" && claimed[r.GroupResource()] {
			catalog = append(catalog, metav1.APIResource{Group: r.Group, Version: r.Version, Name: r.Resource, Kind: kind.Kind})
		}
	}
	return catalog
}

// find takes a whole name as it is, unless discovery knows better.
func (v *visit) find(name target.ResourceName) (schema.GroupVersionResource, error) {
	found, err := v.offered().Find(name)
	if err != nil && name.Version != "" && (v.catalogErr != nil || v.exportName == "") {
		return name.AsTyped(), nil
	}
	return found, err
}

func (v *visit) chooseResources() (chosen []schema.GroupVersionResource) {
	if len(v.e.target.Resources) == 0 {
		return v.allOfTheExport()
	}
	for _, name := range v.e.target.Resources {
		switch found, err := v.find(name); {
		case err == nil:
			chosen = append(chosen, found)
		case apierrors.IsForbidden(v.catalogErr):
			v.add(failed(resourceCheck, err.Error(), "Check its name, and "+target.ErrNeedsFullName.Error()+".").of(name.String()).because(informer.ReasonUnexplained))
		case v.catalogErr != nil:
			v.add(trouble(resourceCheck, v.catalogErr).of(name.String()))
		case v.exportName == "":
			v.served[name.String()] = false // Another shard may have it.
			v.add(skipped(resourceCheck, err.Error()).of(name.String()))
		default:
			v.add(failed(resourceCheck, err.Error(), informer.ReasonNotInExport.Advice()).of(name.String()).because(informer.ReasonNotInExport))
		}
	}
	return chosen
}

func (v *visit) allOfTheExport() []schema.GroupVersionResource {
	switch {
	case v.exportName == "":
		v.add(skipped(resourceCheck, "give --resource to check one"))
		return nil
	case v.catalogErr != nil && !apierrors.IsForbidden(v.catalogErr):
		v.add(trouble(resourceCheck, v.catalogErr))
	}
	all := slices.DeleteFunc(v.offered().Resources(), func(r schema.GroupVersionResource) bool { return r.GroupResource() == bindings.GroupResource() })
	for _, expected := range v.expected() {
		switch {
		case expected == bindings.GroupResource(), slices.ContainsFunc(all, func(r schema.GroupVersionResource) bool { return r.GroupResource() == expected }):
		case v.catalogErr != nil:
			v.add(skipped(resourceCheck, "to check it, "+target.ErrNeedsFullName.Error()).of(expected.String()))
		default:
			v.add(failed(resourceCheck, "the export names it, but kcp does not offer it",
				"For the export's own resource, check that its schema serves a version. For a claim, check its name and identityHash.").of(expected.String()).because(informer.ReasonNotInExport))
		}
	}
	return all
}

// expected is what the export has and claims.
func (v *visit) expected() (all []schema.GroupResource) {
	var claims []apisv1alpha2.PermissionClaim
	if export := v.e.export; export != nil {
		for _, r := range export.Spec.Resources {
			all = append(all, schema.GroupResource{Group: r.Group, Resource: r.Name})
		}
		claims = export.Spec.PermissionClaims
	} else if len(v.bindings) > 0 {
		claims = v.bindings[0].Status.ExportPermissionClaims
	}
	for _, claim := range claims {
		all = append(all, schema.GroupResource(claim.GroupResource))
	}
	return all
}
