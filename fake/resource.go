package fake

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Resource describes a resource to serve. It has no schema, so any content is
// accepted, and server-side apply replaces each list outside the metadata as a whole. For
// lists that merge, create an APIResourceSchema and an APIExport instead.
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
	// export is where it comes from, or nil if it needs no identity.
	export *Export
	// native marks Kubernetes' own types. They have no generation, and accept
	// strategic merge patches and updates that name no version.
	native bool
	// storage is the version to convert to and from, where versions differ in shape.
	storage *api
	// withdrawn marks a version that has served: false.
	withdrawn bool
	// schema is its OpenAPI schema, and schemaObject the APIResourceSchema's name, if there is one.
	schema, schemaObject string
	// optional marks a built-in resource that gives way to one of the test's own.
	optional bool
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

func (k *KCP) newAPIs(resources []Resource, export *Export) ([]*api, error) {
	var apis []*api
	for _, r := range resources {
		if err := r.validate(); err != nil {
			return nil, err
		}
		k.common = slices.DeleteFunc(slices.Clone(k.common), func(a *api) bool { return a.optional && a.groupResource() == r.GVR.GroupResource() })
		if hasGroupResource(k.common, r.GVR.GroupResource()) {
			return nil, fmt.Errorf("%s is already served in every workspace", r.GVR.GroupResource())
		}
		if findAPI(apis, r.GVR) != nil {
			return nil, fmt.Errorf("resource %q is given twice", r.GVR)
		}
		apis = append(apis, &api{Resource: r, export: export, native: scheme().Recognizes(r.gvk()) && !isKCPGroup(r.GVR.Group)})
	}
	return apis, nil
}

func isKCPGroup(group string) bool { return strings.HasSuffix(group, ".kcp.io") }

func gvr(group, version, resource string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: group, Version: version, Resource: resource}
}

func nativeAPI(group, resource, kind string) *api {
	return &api{Resource: Resource{GVR: gvr(group, "v1", resource), Kind: kind, NoStatus: true}, native: true}
}

func rbacAPI(resource, kind string) *api {
	a := nativeAPI("rbac.authorization.k8s.io", resource, kind)
	a.ClusterScoped, a.optional = strings.HasPrefix(kind, "Cluster"), true
	return a
}

// api returns a resource of one of root's exports.
func (k *KCP) api(r Resource) *api { return findAPI(k.common, r.GVR) }

func kcpResource(group, version, resource, kind string) Resource {
	return Resource{GVR: gvr(group+".kcp.io", version, resource), Kind: kind, ClusterScoped: true}
}

var (
	namespacesAPI      = &api{Resource: Resource{GVR: gvr("", "v1", "namespaces"), Kind: "Namespace", ClusterScoped: true}, native: true}
	configMapsAPI      = nativeAPI("", "configmaps", "ConfigMap")
	logicalClustersAPI = &api{Resource: kcpResource("core", "v1alpha1", "logicalclusters", "LogicalCluster")}
	exportsAPI         = &api{Resource: kcpResource("apis", "v1alpha2", "apiexports", "APIExport")}
	slicesAPI          = &api{Resource: kcpResource("apis", "v1alpha1", "apiexportendpointslices", "APIExportEndpointSlice")}
	bindingsAPI        = &api{Resource: kcpResource("apis", "v1alpha2", "apibindings", "APIBinding")}
	oldBindingsAPI     = &api{Resource: kcpResource("apis", "v1alpha1", "apibindings", "APIBinding"), storage: bindingsAPI}
	schemasAPI         = &api{Resource: kcpResource("apis", "v1alpha1", "apiresourceschemas", "APIResourceSchema")}

	serviceAccountsAPI     = nativeAPI("", "serviceaccounts", "ServiceAccount")
	rolesAPI               = rbacAPI("roles", "Role")
	roleBindingsAPI        = rbacAPI("rolebindings", "RoleBinding")
	clusterRolesAPI        = rbacAPI("clusterroles", "ClusterRole")
	clusterRoleBindingsAPI = rbacAPI("clusterrolebindings", "ClusterRoleBinding")

	builtIns = []*api{
		namespacesAPI,
		configMapsAPI,
		nativeAPI("", "secrets", "Secret"),
		serviceAccountsAPI,
		nativeAPI("", "events", "Event"),
		nativeAPI("events.k8s.io", "events", "Event"),
		nativeAPI("coordination.k8s.io", "leases", "Lease"),
		rolesAPI, roleBindingsAPI, clusterRolesAPI, clusterRoleBindingsAPI,
		logicalClustersAPI,
		exportsAPI,
		bindingsAPI,
		slicesAPI,
		oldBindingsAPI,
		{Resource: kcpResource("apis", "v1alpha1", "apiexports", "APIExport"), storage: exportsAPI},
		schemasAPI,
		{Resource: kcpResource("cache", "v1alpha1", "cachedresources", "CachedResource")},
		{Resource: kcpResource("cache", "v1alpha1", "cachedresourceendpointslices", "CachedResourceEndpointSlice")},
	}

	shardsResource = kcpResource("core", "v1alpha1", "shards", "Shard")
	workspaces     = kcpResource("tenancy", "v1alpha1", "workspaces", "Workspace")
	workspaceTypes = kcpResource("tenancy", "v1alpha1", "workspacetypes", "WorkspaceType")

	// rootExports are the exports that kcp itself makes in the workspace root.
	rootExports = []struct {
		name      string
		resources []Resource
	}{
		{"shards.core.kcp.io", []Resource{shardsResource}},
		{"tenancy.kcp.io", []Resource{workspaces, workspaceTypes}},
		{"topology.kcp.io", []Resource{
			kcpResource("topology", "v1alpha1", "partitions", "Partition"),
			kcpResource("topology", "v1alpha1", "partitionsets", "PartitionSet"),
		}},
		{"migration.kcp.io", []Resource{
			kcpResource("migration", "v1alpha1", "logicalclustermigrations", "LogicalClusterMigration"),
		}},
	}
)
