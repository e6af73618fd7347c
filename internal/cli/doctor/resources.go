package doctor

import (
	"slices"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
)

const (
	resourceCheck = "resource"
	identityCheck = "identity"
	snapshotCheck = "snapshot"
)

// offered returns the shard's discovery, and what the bindings show where that is not enough.
func (v *visit) offered() target.Catalog { return v.Offers(v.catalog, v.catalogErr, v.bindings) }

// find takes a whole name as it is, unless discovery knows better.
func (v *visit) find(name target.ResourceName) (schema.GroupVersionResource, error) {
	found, err := v.offered().Find(name)
	if err != nil && name.Version != "" && (v.catalogErr != nil || !v.isExport()) {
		return name.AsTyped(), nil
	}
	return found, err
}

func (v *visit) chooseResources() (chosen []schema.GroupVersionResource) {
	if len(v.e.Resources) == 0 {
		return v.allOfTheExport()
	}
	for _, name := range v.e.Resources {
		switch found, err := v.find(name); {
		case err == nil:
			chosen = append(chosen, found)
		case apierrors.IsForbidden(v.catalogErr):
			v.add(failed(resourceCheck, err.Error(), "Check its name, and "+target.ErrNeedsFullName.Error()+".").of(name.String()).because(informer.ReasonUnexplained))
		case v.catalogErr != nil:
			v.add(trouble(resourceCheck, v.catalogErr).of(name.String()))
		case !v.isExport():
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
	case !v.isExport():
		v.add(skipped(resourceCheck, "name a resource to check it"))
		return nil
	case v.catalogErr != nil && !apierrors.IsForbidden(v.catalogErr):
		v.add(trouble(resourceCheck, v.catalogErr))
	}
	all := slices.DeleteFunc(v.offered().Resources(), func(r schema.GroupVersionResource) bool {
		return r.GroupResource() == shardset.Bindings.GroupResource()
	})
	for _, expected := range v.expected() {
		switch {
		case expected == shardset.Bindings.GroupResource(), slices.ContainsFunc(all, func(r schema.GroupVersionResource) bool { return r.GroupResource() == expected }):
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
	} else if len(v.tenants) > 0 {
		claims = v.tenants[0].Binding.Status.ExportPermissionClaims
	}
	for _, claim := range claims {
		all = append(all, schema.GroupResource(claim.GroupResource))
	}
	return all
}
