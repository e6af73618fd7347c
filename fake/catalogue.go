package fake

import (
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
)

// This file lists the resources that every workspace has.

const (
	admissionGroup = "admissionregistration.k8s.io"
	rbacGroup      = "rbac.authorization.k8s.io"
)

var (
	namespacesAPI = nativeAPI("", "namespaces", "Namespace", clusterScoped, withStatus, shortNames("ns"), func(a *api) {
		a.verbs = slices.DeleteFunc(slices.Clone(allVerbs), func(verb string) bool { return verb == "deletecollection" })
		a.validName = apivalidation.ValidateNamespaceName
	}, selectable("status.phase"), columns("Status", ".status.phase"))
	configMapsAPI      = nativeAPI("", "configmaps", "ConfigMap", shortNames("cm"))
	secretsAPI         = nativeAPI("", "secrets", "Secret", selectable("type"), columns("Type", ".type"))
	serviceAccountsAPI = nativeAPI("", "serviceaccounts", "ServiceAccount", shortNames("sa"))

	rolesAPI               = nativeAPI(rbacGroup, "roles", "Role", likeRBAC)
	roleBindingsAPI        = nativeAPI(rbacGroup, "rolebindings", "RoleBinding", likeRBAC, columns("Role", ".roleRef.name"))
	clusterRolesAPI        = nativeAPI(rbacGroup, "clusterroles", "ClusterRole", likeRBAC, clusterScoped)
	clusterRoleBindingsAPI = nativeAPI(rbacGroup, "clusterrolebindings", "ClusterRoleBinding", likeRBAC, clusterScoped, columns("Role", ".roleRef.name"))

	definitionsAPI = nativeAPI(apiextensionsv1.GroupName, "customresourcedefinitions", "CustomResourceDefinition",
		likeExtension, withStatus, shortNames("crd", "crds"))

	logicalClustersAPI = kcpAPI("core", "v1alpha1", "logicalclusters", "LogicalCluster", columns("Phase", ".status.phase", "URL", ".status.URL"))
	exportsAPI         = kcpAPI("apis", "v1alpha2", "apiexports", "APIExport")
	bindingsAPI        = kcpAPI("apis", "v1alpha2", "apibindings", "APIBinding", readyColumn)
	oldBindingsAPI     = kcpAPI("apis", "v1alpha1", "apibindings", "APIBinding", readyColumn, storedAs(bindingsAPI))
	schemasAPI         = kcpAPI("apis", "v1alpha1", "apiresourceschemas", "APIResourceSchema", withoutStatus)
	slicesAPI          = kcpAPI("apis", "v1alpha1", "apiexportendpointslices", "APIExportEndpointSlice", unclaimable,
		columns("Export", ".spec.export.name", "Partition", ".spec.partition"))

	builtIns = []*api{
		namespacesAPI, configMapsAPI, secretsAPI, serviceAccountsAPI,
		nativeAPI("", "events", "Event", likeEvents("involvedObject", "reportingComponent", ".message"), func(a *api) {
			a.selectable["source"], a.validName = "source.component", isPathSegment
		}),
		nativeAPI("events.k8s.io", "events", "Event", likeEvents("regarding", "reportingController", ".note")),
		nativeAPI("", "resourcequotas", "ResourceQuota", optional, withStatus, shortNames("quota")),
		nativeAPI("coordination.k8s.io", "leases", "Lease", conditional, createdByUpdate, columns("Holder", ".spec.holderIdentity")),
		nativeAPI("certificates.k8s.io", "certificatesigningrequests", "CertificateSigningRequest", optional, clusterScoped, withStatus,
			shortNames("csr"), selectable("spec.signerName"), func(a *api) { a.validName = isPathSegment }),
		rolesAPI, roleBindingsAPI, clusterRolesAPI, clusterRoleBindingsAPI,

		definitionsAPI,
		nativeAPI(admissionGroup, "mutatingadmissionpolicies", "MutatingAdmissionPolicy", likeExtension),
		nativeAPI(admissionGroup, "mutatingadmissionpolicybindings", "MutatingAdmissionPolicyBinding", likeExtension),
		nativeAPI(admissionGroup, "mutatingwebhookconfigurations", "MutatingWebhookConfiguration", likeExtension),
		nativeAPI(admissionGroup, "validatingadmissionpolicies", "ValidatingAdmissionPolicy", likeExtension, withStatus),
		nativeAPI(admissionGroup, "validatingadmissionpolicybindings", "ValidatingAdmissionPolicyBinding", likeExtension),
		nativeAPI(admissionGroup, "validatingwebhookconfigurations", "ValidatingWebhookConfiguration", likeExtension),

		nativeAPI("authentication.k8s.io", "selfsubjectreviews", "SelfSubjectReview", likeReview, clusterScoped, unclaimable),
		nativeAPI("authentication.k8s.io", "tokenreviews", "TokenReview", likeReview, clusterScoped),
		nativeAPI("authorization.k8s.io", "localsubjectaccessreviews", "LocalSubjectAccessReview", likeReview),
		nativeAPI("authorization.k8s.io", "selfsubjectaccessreviews", "SelfSubjectAccessReview", likeReview, clusterScoped, unclaimable),
		nativeAPI("authorization.k8s.io", "selfsubjectrulesreviews", "SelfSubjectRulesReview", likeReview, clusterScoped, unclaimable),
		nativeAPI("authorization.k8s.io", "subjectaccessreviews", "SubjectAccessReview", likeReview, clusterScoped),

		logicalClustersAPI, exportsAPI, bindingsAPI, slicesAPI, oldBindingsAPI,
		kcpAPI("apis", "v1alpha1", "apiexports", "APIExport", storedAs(exportsAPI)),
		schemasAPI,
		kcpAPI("apis", "v1alpha1", "apiconversions", "APIConversion", optional, unclaimable, withoutStatus),
		kcpAPI("cache", "v1alpha1", "cachedresources", "CachedResource"),
		kcpAPI("cache", "v1alpha1", "cachedresourceendpointslices", "CachedResourceEndpointSlice"),
		// The last two have these names after kcp v0.32.
		kcpAPI("cache", "v1alpha1", "clustercachedresources", "ClusterCachedResource", optional, withoutGoType),
		kcpAPI("cache", "v1alpha1", "clustercachedresourceendpointslices", "ClusterCachedResourceEndpointSlice", optional, withoutGoType),
	}

	shardsResource = kcpResource("core", "v1alpha1", "shards", "Shard")
	workspaces     = kcpResource("tenancy", "v1alpha1", "workspaces", "Workspace")
	workspaceTypes = kcpResource("tenancy", "v1alpha1", "workspacetypes", "WorkspaceType")

	// rootAPIs are the patterns for the resources of rootExports.
	rootAPIs = []*api{
		kcpAPI("core", "v1alpha1", "shards", "Shard", columns("Region", ".metadata.labels.region", "URL", ".spec.baseURL", "External URL", ".spec.externalURL")),
		kcpAPI("tenancy", "v1alpha1", "workspaces", "Workspace", shortNames("ws"), func(a *api) { a.validName = apivalidation.NameIsDNSLabel },
			columns("Type", ".spec.type.name", "Region", ".metadata.labels.region", "Phase", ".status.phase", "URL", ".spec.URL")),
		kcpAPI("tenancy", "v1alpha1", "workspacetypes", "WorkspaceType"),
		kcpAPI("tenancy", "v1alpha1", "workspaceauthenticationconfigurations", "WorkspaceAuthenticationConfiguration", optional, withoutStatus),
		kcpAPI("topology", "v1alpha1", "partitions", "Partition", withoutStatus),
		kcpAPI("topology", "v1alpha1", "partitionsets", "PartitionSet"),
		kcpAPI("migration", "v1alpha1", "logicalclustermigrations", "LogicalClusterMigration"),
	}

	// rootExports are the exports that kcp itself makes in the workspace root.
	rootExports = []struct {
		name      string
		resources []Resource
	}{
		{"shards.core.kcp.io", rootResources("core.kcp.io")},
		{"tenancy.kcp.io", rootResources("tenancy.kcp.io")},
		{"topology.kcp.io", rootResources("topology.kcp.io")},
		{"migration.kcp.io", rootResources("migration.kcp.io")},
	}
)

func rootResources(group string) (resources []Resource) {
	for _, a := range rootAPIs {
		if a.GVR.Group == group {
			resources = append(resources, a.Resource)
		}
	}
	return resources
}

// trait sets one thing in which a built-in resource differs from most.
type trait func(*api)

func (a *api) with(traits ...trait) *api {
	for _, set := range traits {
		set(a)
	}
	return a
}

func nativeAPI(group, resource, kind string, traits ...trait) *api {
	a := &api{Resource: Resource{GVR: gvr(group, "v1", resource), Kind: kind, NoStatus: true}, native: true}
	a.claimable, a.unconditional = true, true
	return a.with(traits...)
}

func kcpResource(group, version, resource, kind string) Resource {
	return Resource{GVR: gvr(group+".kcp.io", version, resource), Kind: kind, ClusterScoped: true}
}

func kcpAPI(group, version, resource, kind string, traits ...trait) *api {
	a := &api{Resource: kcpResource(group, version, resource, kind)}
	a.ofKCP, a.claimable, a.categories = true, true, []string{"kcp"}
	return a.with(traits...)
}

func clusterScoped(a *api)   { a.ClusterScoped = true }
func withStatus(a *api)      { a.NoStatus = false }
func withoutStatus(a *api)   { a.NoStatus = true }
func withoutGoType(a *api)   { a.ofKCP = false }
func optional(a *api)        { a.optional = true }
func unclaimable(a *api)     { a.claimable = false }
func conditional(a *api)     { a.unconditional = false }
func createdByUpdate(a *api) { a.createdByUpdate = true }

func storedAs(storage *api) trait      { return func(a *api) { a.storage = storage } }
func shortNames(names ...string) trait { return func(a *api) { a.shortNames = names } }

func selectable(paths ...string) trait {
	return func(a *api) {
		a.selectable = map[string]string{}
		for _, path := range paths {
			a.selectable[strings.TrimPrefix(path, ".")] = strings.TrimPrefix(path, ".")
		}
	}
}

// columns takes pairs of a heading and a JSONPath, and adds the age.
func columns(pairs ...string) trait {
	return func(a *api) {
		for pair := range slices.Chunk(pairs, 2) {
			a.columns = append(a.columns, apiextensionsv1.CustomResourceColumnDefinition{Name: pair[0], Type: "string", JSONPath: pair[1]})
		}
		a.columns = append(a.columns, ageColumn)
	}
}

var ageColumn = apiextensionsv1.CustomResourceColumnDefinition{Name: "Age", Type: "date", JSONPath: ".metadata.creationTimestamp"}

func readyColumn(a *api) {
	a.columns = []apiextensionsv1.CustomResourceColumnDefinition{ageColumn, {Name: "Ready", Type: "string", JSONPath: `.status.conditions[?(@.type=="Ready")].status`}}
}

func likeRBAC(a *api) { a.with(optional, createdByUpdate).validName = isPathSegment }

func likeExtension(a *api) {
	a.with(optional, clusterScoped, conditional).categories = []string{"api-extensions"}
}

func likeReview(a *api) { a.with(optional).verbs = []string{"create"} }

// likeEvents takes the names of the fields that differ between the two groups.
func likeEvents(object, reporter, message string) trait {
	paths := []string{"reason", "type", reporter}
	for _, part := range []string{"kind", "namespace", "name", "uid", "apiVersion", "resourceVersion", "fieldPath"} {
		paths = append(paths, object+"."+part)
	}
	return func(a *api) {
		a.with(shortNames("ev"), createdByUpdate, selectable(paths...),
			columns("Type", ".type", "Reason", ".reason", "Object", "."+object+".name", "Message", message))
	}
}

func isPathSegment(name string, prefix bool) []string {
	if prefix {
		return content.IsPathSegmentPrefix(name)
	}
	return content.IsPathSegmentName(name)
}
