package fake

import (
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Resource describes a resource to serve. It has no schema, so any content outside
// the metadata is accepted, and server-side apply replaces each list there as a whole. For
// validation, defaults and lists that merge, create an APIResourceSchema and an APIExport instead.
//
// To serve several versions, give one Resource for each: they share
// their objects, which differ only in apiVersion.
type Resource struct {
	// GVR is the resource's group, version and plural name.
	GVR schema.GroupVersionResource
	// Kind is the kind of its objects.
	Kind string
	// ClusterScoped is set if its objects have no namespace.
	ClusterScoped bool
	// NoStatus is set if it has no status subresource.
	NoStatus bool
}

// New returns an object of this resource that has only its type and name.
func (r Resource) New(namespace, name string) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(r.gvk())
	obj.SetNamespace(namespace)
	obj.SetName(name)
	return obj
}

func (r Resource) gvk() schema.GroupVersionKind { return r.GVR.GroupVersion().WithKind(r.Kind) }

func (r Resource) validate() error {
	problems := slices.Concat(validation.IsDNS1035Label(r.GVR.Resource), validation.IsDNS1035Label(r.GVR.Version))
	if r.GVR.Group != "" {
		problems = append(problems, validation.IsDNS1123Subdomain(r.GVR.Group)...)
	}
	if r.Kind == "" {
		problems = append(problems, "it has no Kind")
	}
	if len(problems) > 0 {
		return fmt.Errorf("resource %q: %s", r.GVR, strings.Join(problems, "; "))
	}
	return nil
}

// api is a Resource as it is served. Only withdrawn changes, under the lock.
type api struct {
	Resource
	traits
	// export is where it comes from, or nil if it needs no identity.
	export *Export
	// native marks Kubernetes' own types. They have no generation, and accept
	// strategic merge patches.
	native bool
	// storage is the version to convert to and from, where versions differ in shape.
	storage *api
	// withdrawn marks a version that has served: false.
	withdrawn bool
	// schema is its OpenAPI schema, and schemaObject the APIResourceSchema's name, if there is one.
	schema, schemaObject string
	// storageSchema is the schema of the version in which its objects are stored.
	storageSchema string
}

// traits are what differs between resources besides their names and schemas.
type traits struct {
	// optional marks a built-in resource that gives way to one of the test's own.
	optional bool
	// claimable is set if an export's virtual workspace can serve it under a permission claim.
	claimable bool
	// ofKCP marks kcp's own types. Their schemas come from their Go types.
	ofKCP bool
	// verbs is nil if it has them all.
	verbs []string
	// unconditional is set if an update needs no resourceVersion.
	unconditional bool
	// createdByUpdate is set if an update creates an object that does not exist.
	createdByUpdate bool
	// validName is nil if a name must be a DNS subdomain.
	validName apivalidation.ValidateNameFunc

	// singular and listKind are empty if they follow from the kind.
	singular, listKind     string
	shortNames, categories []string
	// columns follow the name in a table. If there are none, the table has the age.
	columns []apiextensionsv1.CustomResourceColumnDefinition
	// selectable has the path of each field that a selector can name, besides name and namespace.
	selectable map[string]string
	scale      *apiextensionsv1.CustomResourceSubresourceScale
}

func (a *api) servedVerbs() []string {
	if a.verbs == nil {
		return allVerbs
	}
	return a.verbs
}

func servedVersions(apis []*api) []*api {
	return slices.DeleteFunc(slices.Clone(apis), func(a *api) bool { return a.withdrawn })
}

func (a *api) groupResource() schema.GroupResource { return a.GVR.GroupResource() }

func findAPI(apis []*api, gvr schema.GroupVersionResource) *api {
	for _, a := range apis {
		if a.GVR == gvr {
			return a
		}
	}
	return nil
}

func hasGroupResource(apis []*api, gr schema.GroupResource) bool {
	return slices.ContainsFunc(apis, func(a *api) bool { return a.groupResource() == gr })
}

// ownAPIs is newAPIs for the test's own resources, to which the optional built-in ones give way.
func (k *KCP) ownAPIs(resources []Resource, export *Export) ([]*api, error) {
	for _, r := range resources {
		k.common = slices.DeleteFunc(slices.Clone(k.common), func(a *api) bool { return a.optional && a.groupResource() == r.GVR.GroupResource() })
	}
	return k.newAPIs(resources, export)
}

func (k *KCP) newAPIs(resources []Resource, export *Export) ([]*api, error) {
	var apis []*api
	for _, r := range resources {
		if err := r.validate(); err != nil {
			return nil, err
		}
		if hasGroupResource(k.common, r.GVR.GroupResource()) {
			return nil, fmt.Errorf("%s is already served in every workspace", r.GVR.GroupResource())
		}
		if findAPI(apis, r.GVR) != nil {
			return nil, fmt.Errorf("resource %q is given twice", r.GVR)
		}
		a := &api{Resource: r, export: export, native: scheme().Recognizes(r.gvk()) && !isKCPGroup(r.GVR.Group)}
		a.unconditional, a.claimable = a.native, true
		if own := findAPI(rootAPIs, r.GVR); own != nil && own.Resource == r {
			a.traits = own.traits
		}
		apis = append(apis, a)
	}
	return apis, nil
}

func isKCPGroup(group string) bool { return strings.HasSuffix(group, ".kcp.io") }

func gvr(group, version, resource string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: group, Version: version, Resource: resource}
}

// api returns a resource of one of root's exports.
func (k *KCP) api(r Resource) *api { return findAPI(k.common, r.GVR) }
