package conformance

import (
	"net/http"
	"strings"
)

func (p provider) testDefaultBindings(c client) {
	c.add(p.url()+apisGroup+"/apiexports", `{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: vault},
  spec: {permissionClaims: [{resource: serviceaccounts, verbs: ["*"], defaultSelector: {matchLabels: {shared: "yes"}}}]}}`)
	c.add(p.url()+tenancy+"/workspacetypes", `{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: prebound},
  spec: {defaultAPIBindings: [{path: %q, export: things}, {path: %[1]q, export: vault}], extend: {with: [{path: root, name: universal}]}}}`, p.home.path)
	ws := p.newTenant(c, "prebound", p.home.path, "prebound", "Ready")
	c.awaitGet(ws.virtual+ownThings, "200")
	c.awaitGet(ws.virtual+ownSecrets, "200")

	var selectors []string
	for _, binding := range c.ok(c.get(ws.url + apisGroup + "/apibindings")).items() {
		if strings.HasPrefix(binding.GetName(), "vault-") {
			selectors = append(selectors, field(binding, "spec", "permissionClaims"))
		}
	}
	if len(selectors) != 1 || !strings.Contains(selectors[0], "matchLabels:map[shared:yes]") {
		c.Errorf("the bindings whose names add a hash to vault have accepted %q", selectors)
	}
	if shard := c.ok(c.get(p.url() + tenancy + "/workspaces/prebound")).GetAnnotations()["internal.tenancy.kcp.io/shard"]; len(shard) != 8 {
		c.Errorf("the Workspace names its shard as %q", shard)
	}
}

// testNarrowInitializer has a type that lists its initializer's rights, and does not extend universal.
func (p provider) testNarrowInitializer(c client) {
	c.add(p.url()+tenancy+"/workspacetypes", `{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: narrow},
  spec: {initializer: true, initializerPermissions: [{apiGroups: [""], resources: [namespaces], verbs: [get]}]}}`)
	// The provider's workspace is an organization, which takes only children that extend universal.
	parent := p.newTenant(c, "open", "root", "universal", "Ready")
	below := provider{p.installation, workspace{path: p.home.path + ":open", cluster: parent.cluster}}
	ws := below.newTenant(c, "narrow", p.home.path, "narrow", "Initializing")
	initializing := p.shards[1] + "/services/initializingworkspaces/" + p.home.cluster + ":narrow/clusters/" + ws.cluster
	c.awaitGet(initializing+"/api/v1/namespaces/default", "404 NotFound")
	equal(c, "code for a resource outside its rights", c.get(initializing+"/api/v1/secrets").code, http.StatusForbidden)
}
