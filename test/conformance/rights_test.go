package conformance

import "net/http"

func (p provider) testRights(c client) {
	const rbac = "/apis/rbac.authorization.k8s.io/v1"
	ws, u := p.boundTenant(c, "rights", "[]"), newClient(c.T, p.user("limited"))
	grant := func(base, name, rule string) {
		c.add(base+rbac+"/clusterroles", `{metadata: {name: %s}, rules: [%s]}`, name, rule)
		c.add(base+rbac+"/clusterrolebindings", `{metadata: {name: %s}, roleRef: {kind: ClusterRole, name: %[1]s}, subjects: [{kind: User, name: limited}]}`, name)
	}
	const access = `{verbs: [access], nonResourceURLs: [/]}`
	all, slices := p.virtual()+"/clusters/*/apis/things.example/v1/things", p.url()+"/apis/apis.kcp.io/v1alpha1/apiexportendpointslices"

	grant(p.url(), "slice", `{verbs: [list], apiGroups: [apis.kcp.io], resources: [apiexportendpointslices], resourceNames: [things]}`)
	grant(p.url(), "content", `{verbs: [list], apiGroups: [apis.kcp.io], resources: [apiexports/content], resourceNames: [things]}`)
	u.answers("with no access to the workspace", u.get(slices+"?fieldSelector=metadata.name%3Dthings"), "403 Forbidden")
	u.answers("the virtual workspace with no access", u.get(all), "403 Forbidden")
	grant(p.url(), "access", access)
	u.awaitGet(slices+"?fieldSelector=metadata.name%3Dthings", "200")
	u.answers("other names", u.get(slices), "403 Forbidden")
	u.awaitGet(all, "200")
	u.answers("a watch", u.get(all+"?watch=true&timeoutSeconds=1"), "403 Forbidden")
	u.answers("discovery", u.get(p.virtual()+"/clusters/*/apis"), "403 Forbidden")
	u.answers("a create", u.do(http.MethodPost, ws.virtual+ownThings, `{}`), "403 Forbidden")
	u.answers("a shard's wildcard", u.get(p.shards[1]+"/clusters/*/api/v1/configmaps"), "403 Forbidden")

	initializing := p.shards[1] + "/services/initializingworkspaces/" + p.home.cluster + ":guarded/clusters/*" + ownCluster
	u.answers("an initializer", u.get(initializing), "403 Forbidden")
	grant(p.url(), "initialize", `{verbs: [initialize], apiGroups: [tenancy.kcp.io], resources: [workspacetypes]}`)
	u.awaitGet(initializing, "200")

	other := p.newTenant(c, "unbound", "root", "universal", "Ready")
	grant(other.url, "access", access)
	c.add(other.url+rbac+"/namespaces/default/roles", `{metadata: {name: reader}, rules: [{verbs: [list], apiGroups: [""], resources: [configmaps]}]}`)
	c.add(other.url+rbac+"/namespaces/default/rolebindings", `{metadata: {name: reader}, roleRef: {kind: Role, name: reader}, subjects: [{kind: User, name: limited}]}`)
	u.awaitGet(other.url+ownSettings, "200")
	u.answers("all namespaces", u.get(other.url+"/api/v1/configmaps"), "403 Forbidden")

	// kcp gives an impersonated user no rights outside the request's workspace, so the binding is beside its export.
	bindings := p.url() + apisGroup + "/apibindings"
	grant(p.url(), "bindings", `{verbs: ["*"], apiGroups: [apis.kcp.io], resources: [apibindings]}`)
	u.awaitGet(bindings, "200")
	c.add(p.url()+apisGroup+"/apiexports", `{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: own}, spec: {permissionClaims: [{resource: secrets, verbs: [get]}]}}`)
	const binding = `{apiVersion: apis.kcp.io/v1alpha2, kind: APIBinding, metadata: {name: mine}, spec: {reference: {export: {name: own}}}}`
	u.answers("a binding", u.do(http.MethodPost, bindings, c.asJSON(binding)), "403 Forbidden")
	grant(p.url(), "bind", `{verbs: [bind], apiGroups: [apis.kcp.io], resources: [apiexports]}`)
	u.add(bindings, binding)
	u.ok(u.do(http.MethodDelete, bindings+"/mine", ""))
	u.awaitGet(bindings+"/mine", "404 NotFound")
}
