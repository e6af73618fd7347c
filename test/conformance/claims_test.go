package conformance

import (
	"net/http"
	"strings"

	"github.com/shardwatch/shardwatch/test/internal/await"
)

func (p provider) testClaims(c client) {
	ws := p.boundTenant(c, "claims", "[]")
	binding := ws.url + apisGroup + "/apibindings/mine"
	answerWith := func(claims string) {
		c.ok(c.patch(binding, mergePatch, c.asJSON(`{spec: {permissionClaims: %s}}`, claims)))
	}
	secret := func(name, labels string) string {
		return c.asJSON(`{apiVersion: v1, kind: Secret, metadata: {name: %s, labels: {%s}}, stringData: {a: b}}`, name, labels)
	}
	awaitApplied := func(want int) {
		await.Equal(c, "applied claims", want, func() int {
			return strings.Count(field(c.get(binding).Unstructured, "status", "appliedPermissionClaims"), "resource:")
		})
	}
	equal(c, "stringData", field(c.add(ws.url+ownSecrets, "%s", secret("private", "tested: claims")).Unstructured, "data"), "map[a:Yg==]")
	c.add(ws.url+ownSecrets, "%s", secret("shared", "tested: claims, shared: 'yes'"))
	stream := c.watch(p.virtual() + "/clusters/*/api/v1/secrets" + watchList + "&labelSelector=tested%3Dclaims")
	stream.expect("END")
	c.answers("a claim with no answer", c.get(ws.virtual+ownSecrets+"/shared"), "403 Forbidden")

	answerWith(`[{resource: secrets, verbs: ["*"], state: Accepted, selector: {matchLabels: {shared: 'yes'}}}]`)
	stream.expect("ADDED shared")
	awaitApplied(1)
	c.awaitGet(ws.virtual+ownSecrets+"/shared", "200")
	c.answers("outside the selector", c.get(ws.virtual+ownSecrets+"/private"), "404 NotFound")
	c.answers("a create with another value", c.do(http.MethodPost, ws.virtual+ownSecrets, secret("wrong", "shared: 'no'")), "403 Forbidden")
	applied := c.patch(ws.virtual+ownSecrets+"/made?fieldManager=a", applyPatch, secret("made", ""))
	c.answers("an apply with no label", applied, "200")
	equal(c, "the label that it gets", applied.GetLabels()["shared"], "yes")
	c.answers("an apply outside the selector", c.patch(ws.virtual+ownSecrets+"/private?fieldManager=a", applyPatch, secret("private", "")), "409 AlreadyExists")

	answerWith(`[{resource: secrets, verbs: ["*"], state: Rejected, selector: {matchAll: true}}]`)
	stream.until("DELETED shared")
	awaitApplied(0)
	c.awaitGet(ws.virtual+ownSecrets+"/shared", "403 Forbidden")
	c.answers("the object itself", c.get(ws.url+ownSecrets+"/shared"), "200")

	answerWith(`[{resource: configmaps, verbs: [get, create], state: Accepted, selector: {matchAll: true}}, {resource: events, verbs: ["*"], state: Accepted, selector: {matchAll: true}}]`)
	awaitApplied(2)
	c.add(ws.url+ownSettings, `{metadata: {name: settings}}`)
	c.awaitGet(ws.virtual+ownSettings+"/settings", "200")
	c.answers("a verb that only the export asks for", c.get(ws.virtual+ownSettings), "403 Forbidden")
	c.answers("a verb that only the tenant gives", c.do(http.MethodPost, ws.virtual+ownSettings, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"new"}}`), "403 Forbidden")
	c.watch(p.virtual() + "/clusters/*/api/v1/configmaps?watch=true").until("ADDED settings") // The wildcard needs no verb.
	described := c.ok(c.get(p.virtual() + "/clusters/*/api/v1")).body
	equal(c, "discovery has ConfigMaps, and their short name", []bool{strings.Contains(described, `"configmaps"`), strings.Contains(described, `"cm"`)}, []bool{true, false})
	c.answers("the other group of events", c.get(ws.virtual+"/apis/events.k8s.io/v1/namespaces/default/events"), "200")
	c.answers("a write to the binding", c.patch(ws.virtual+apisGroup+"/apibindings/mine", mergePatch, `{}`), "403 Forbidden")

	answerWith(`[{resource: configmaps, verbs: [patch], state: Accepted, selector: {matchAll: true}}]`)
	applyTo := func(name string) answer {
		return c.patch(ws.virtual+ownSettings+"/"+name+"?fieldManager=a", applyPatch, c.asJSON(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {a: b}}`, name))
	}
	c.awaitGet(ws.virtual+ownSettings+"/settings", "403 Forbidden")
	c.answers("an apply that changes, with only the verb patch", applyTo("settings"), "200")
	c.answers("an apply that creates, with only that verb", applyTo("new"), "403 Forbidden")
}
