package target

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/version"
)

// Catalog is the resources that endpoints offer. Each entry has its group and version.
type Catalog []metav1.APIResource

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

// Versions returns the versions of one resource, sorted.
func (c Catalog) Versions(resource schema.GroupResource) []string {
	versions := sets.New[string]()
	for _, r := range c {
		if r.Group == resource.Group && r.Name == resource.Resource {
			versions.Insert(r.Version)
		}
	}
	return sets.List(versions)
}

// claimedShortNames are kubectl's for the resources that an export can claim. A virtual workspace's discovery lacks them.
var claimedShortNames = map[schema.GroupResource][]string{
	{Resource: "configmaps"}:      {"cm"},
	{Resource: "events"}:          {"ev"},
	{Resource: "namespaces"}:      {"ns"},
	{Resource: "resourcequotas"}:  {"quota"},
	{Resource: "serviceaccounts"}: {"sa"},
	{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"}: {"crd", "crds"},
	{Group: "certificates.k8s.io", Resource: "certificatesigningrequests"}: {"csr"},
}

func namesOf(r metav1.APIResource) []string {
	return slices.Concat([]string{r.Name, r.SingularName, strings.ToLower(r.Kind)}, r.ShortNames, claimedShortNames[schema.GroupResource{Group: r.Group, Resource: r.Name}])
}

// Find returns the resource that a name stands for. A version in the name is kept, even if it
// is not offered. As in kubectl, the core group goes before others.
func (c Catalog) Find(name ResourceName) (found schema.GroupVersionResource, _ error) {
	matches := slices.DeleteFunc(slices.Clone(c), func(r metav1.APIResource) bool {
		return name.Group != "" && r.Group != name.Group || !slices.Contains(namesOf(r), name.Name)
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
	return "; an export offers only its own resources, and those that it claims"
}
