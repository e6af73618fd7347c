package conformance

import (
	"net/http"
	"strings"

	"github.com/shardwatch/shardwatch/test/internal/await"
)

const (
	openSchema = `{apiVersion: apis.kcp.io/v1alpha1, kind: APIResourceSchema, metadata: {name: first.%[1]ss.late.example}, spec: {group: late.example, scope: Namespaced,
  names: {plural: %[1]ss, singular: %[1]s, kind: %[2]s, listKind: %[2]sList},
  versions: [{name: v1, served: true, storage: true, schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}]}}`
	lateExport = `{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: late}, spec: {resources: [` + bolts + `]}}`
	bolts      = `{group: late.example, name: bolts, schema: first.bolts.late.example, storage: {crd: {}}}`
	nuts       = `{group: late.example, name: nuts, schema: first.nuts.late.example, storage: {crd: {}}}`
	inLate     = "/apis/late.example/v1/namespaces/default/"
	bindingTo  = `{apiVersion: apis.kcp.io/v1alpha2, kind: APIBinding, metadata: {name: %[2]s}, spec: {reference: {export: {path: %[1]q, name: %[2]s}}}}`
)

// testConvergence gives the manifests in the worst order, and then changes them.
func (p provider) testConvergence(c client) {
	ws, export := p.newTenant(c, "late", "root", "universal", "Ready"), p.url()+apisGroup+"/apiexports/late"
	virtual, binding := strings.TrimSuffix(p.virtual(), "things")+"late", ws.url+apisGroup+"/apibindings/late"
	c.answers("a binding before its export", c.do(http.MethodPost, ws.url+apisGroup+"/apibindings", c.asJSON(bindingTo, p.home.path, "late")), "403 Forbidden")
	c.answers("the same in root, where kcp does not look", c.do(http.MethodPost, ws.url+apisGroup+"/apibindings?dryRun=All", c.asJSON(bindingTo, "root", "absent")), "201")
	c.add(p.url()+apisGroup+"/apiexports", lateExport)
	c.add(ws.url+apisGroup+"/apibindings", bindingTo, p.home.path, "late")
	c.awaitField(binding, "Binding", "status", "phase")
	c.add(p.url()+oldAPIsGroup+"/apiresourceschemas", openSchema, "bolt", "Bolt")
	c.awaitField(binding, "Bound", "status", "phase")
	c.add(ws.url+inLate+"bolts", `{apiVersion: late.example/v1, kind: Bolt, metadata: {name: x}}`)

	c.add(p.url()+oldAPIsGroup+"/apiexportendpointslices",
		`{apiVersion: apis.kcp.io/v1alpha1, kind: APIExportEndpointSlice, metadata: {name: everywhere}, spec: {export: {path: %q, name: late}}}`, p.home.path)
	c.awaitField(p.url()+oldAPIsGroup+"/apiexportendpointslices/everywhere", "[map[url:"+virtual+"]]", "status", "endpoints")

	c.add(p.url()+oldAPIsGroup+"/apiresourceschemas", openSchema, "nut", "Nut")
	c.ok(c.patch(export, mergePatch, c.asJSON(`{spec: {resources: [`+bolts+`, `+nuts+`], permissionClaims: [{resource: resourcequotas, verbs: ["*"]},
  {group: apis.kcp.io, resource: apiexportendpointslices, verbs: ["*"]}]}}`)))
	c.add(ws.url+inLate+"nuts", `{apiVersion: late.example/v1, kind: Nut, metadata: {name: x}}`)
	c.awaitGet(virtual+"/clusters/"+ws.cluster+inLate+"nuts/x", "200")
	await.Equal(c, "the new claim in the binding", true, func() bool {
		return strings.Contains(field(c.get(binding).Unstructured, "status", "exportPermissionClaims"), "resourcequotas")
	})
	quotas := virtual + "/clusters/" + ws.cluster + "/api/v1/namespaces/default/resourcequotas"
	c.awaitGet(quotas, "403 Forbidden")
	c.ok(c.patch(binding, mergePatch, c.asJSON(`{spec: {permissionClaims: [{resource: resourcequotas, verbs: ["*"], state: Accepted, selector: {matchAll: true}}]}}`)))
	c.awaitGet(quotas, "200")
	c.answers("claimed slices", c.get(virtual+"/clusters/*"+oldAPIsGroup+"/apiexportendpointslices"), "404 text")

	c.ok(c.patch(export, mergePatch, c.asJSON(`{spec: {resources: [`+nuts+`]}}`)))
	c.awaitGet(virtual+"/clusters/*/apis/late.example/v1/bolts", "404 text")
	c.answers("a resource that has left the export, in the workspace", c.get(ws.url+inLate+"bolts/x"), "200")
}

// testSchemaManifests checks what kcp refuses of an APIResourceSchema.
func (p provider) testSchemaManifests(c client) {
	schemas, valid := p.url()+oldAPIsGroup+"/apiresourceschemas", c.asJSON(openSchema, "pin", "Pin")
	for what, change := range map[string][2]string{
		"a name with no prefix": {"first.pins", "pins"},
		"no listKind":           {`"listKind":"PinList",`, ""},
		"no storage version":    {`"storage":true`, `"storage":false`},
		"a rule that is no CEL": {`"type":"object"`, `"type":"object","x-kubernetes-validations":[{"rule":"self ="}]`},
	} {
		c.answers(what, c.do(http.MethodPost, schemas, strings.Replace(valid, change[0], change[1], 1)), "403 Forbidden")
	}
	c.add(schemas, "%s", valid)
	c.answers("a claim with no verbs", c.do(http.MethodPost, p.url()+apisGroup+"/apiexports",
		c.asJSON(`{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: x}, spec: {permissionClaims: [{resource: secrets}]}}`)), "422 Invalid")
	for _, version := range []string{"v1alpha1", "v1alpha2", "v1alpha1"} {
		spec := map[string]string{"v1alpha1": "latestResourceSchemas: [first.bolts.late.example]", "v1alpha2": "resources: [" + bolts + "]"}[version]
		c.ok(c.patch(p.url()+"/apis/apis.kcp.io/"+version+"/apiexports/upgraded?fieldManager=a&force=true", applyPatch,
			c.asJSON(`{apiVersion: apis.kcp.io/%s, kind: APIExport, metadata: {name: upgraded}, spec: {%s}}`, version, spec)))
	}
	c.answers("a change", c.patch(schemas+"/first.pins.late.example", mergePatch, `{"spec":{"scope":"Cluster"}}`), "403 Forbidden")
}
