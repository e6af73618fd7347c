package conformance

import (
	"net/http"

	"github.com/shardwatch/shardwatch/test/internal/await"
)

const releaseAll = `{"metadata":{"finalizers":null}}`

func (c client) awaitMarked(url string) {
	c.Helper()
	await.Equal(c, url+" to be marked for deletion", true, func() bool { return c.get(url).GetDeletionTimestamp() != nil })
}

func (p provider) testGarbage(c client) {
	ws := p.boundTenant(c, "garbage", "[]")
	// family makes a thing that owns a Secret, and returns their URLs.
	family := func(name, finalizers string) (owner, dependent string) {
		thing := c.add(ws.url+ownThings, `{apiVersion: things.example/v1, kind: Thing, metadata: {name: %s}}`, name)
		c.add(ws.url+ownSecrets, `{metadata: {name: %s, finalizers: %s,
  ownerReferences: [{apiVersion: things.example/v1, kind: Thing, name: %[1]s, uid: %[3]q, blockOwnerDeletion: true}]}}`, name, finalizers, thing.GetUID())
		return ws.url + ownThings + "/" + name, ws.url + ownSecrets + "/" + name
	}

	owner, dependent := family("background", "[]")
	c.ok(c.do(http.MethodDelete, owner, ""))
	c.answers("the owner", c.get(owner), "404 NotFound")
	c.awaitGet(dependent, "404 NotFound")

	owner, dependent = family("foreground", "[things.example/keep]")
	c.ok(c.do(http.MethodDelete, owner, `{"propagationPolicy":"Foreground"}`))
	c.awaitMarked(dependent)
	equal(c, "the waiting owner's finalizers", c.ok(c.get(owner)).GetFinalizers(), []string{"foregroundDeletion"})
	c.ok(c.patch(dependent, mergePatch, releaseAll))
	c.awaitGet(owner, "404 NotFound")

	owner, dependent = family("orphan", "[]")
	c.ok(c.do(http.MethodDelete, owner+"?propagationPolicy=Orphan", ""))
	c.awaitGet(owner, "404 NotFound")
	equal(c, "the orphan's owners", len(c.ok(c.get(dependent)).GetOwnerReferences()), 0)

	c.add(ws.url+ownSecrets, `{metadata: {name: stray, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: absent, uid: "1"}]}}`)
	c.awaitGet(ws.url+ownSecrets+"/stray", "404 NotFound")
}

func (p provider) testNamespaces(c client) {
	ws := p.boundTenant(c, "namespaces", "[]")
	const team, thing = "/api/v1/namespaces/team", `{apiVersion: things.example/v1, kind: Thing, metadata: {name: %s, finalizers: [things.example/keep]}}`
	things := ws.url + "/apis/things.example/v1/namespaces/team/things"
	c.answers("a create with no namespace", c.do(http.MethodPost, things, c.asJSON(thing, "early")), "404 NotFound")
	c.add(ws.url+"/api/v1/namespaces", `{metadata: {name: team}}`)
	c.add(things, thing, "held")
	c.add(ws.url+team+"/configmaps", `{metadata: {name: plain}}`)

	equal(c, "phase", field(c.ok(c.do(http.MethodDelete, ws.url+team, "")).Unstructured, "status", "phase"), "Terminating")
	c.awaitMarked(things + "/held")
	c.awaitGet(ws.url+team+"/configmaps/plain", "404 NotFound")
	c.answers("a create meanwhile", c.do(http.MethodPost, things, c.asJSON(thing, "late")), "403 Forbidden")
	c.ok(c.patch(things+"/held", mergePatch, releaseAll))
	c.awaitGet(ws.url+team, "404 NotFound")
	c.answers("deleting default", c.do(http.MethodDelete, ws.url+"/api/v1/namespaces/default", ""), "403 Forbidden")
}

// testProviderDeletion deletes a workspace whose export another one binds.
func (p provider) testProviderDeletion(c client) {
	ws, home := p.newTenant(c, "consumer", "root", "universal", "Ready"), p.newTenant(c, "doomed", "root", "universal", "Ready")
	c.add(home.url+oldAPIsGroup+"/apiresourceschemas", openSchema, "bolt", "Bolt")
	c.add(home.url+apisGroup+"/apiexports", lateExport)
	c.add(ws.url+apisGroup+"/apibindings", bindingTo, p.home.path+":doomed", "late")
	c.add(ws.url+inLate+"bolts", `{apiVersion: late.example/v1, kind: Bolt, metadata: {name: x}}`)

	c.ok(c.do(http.MethodDelete, p.url()+tenancy+"/workspaces/doomed", ""))
	c.awaitGet(p.url()+tenancy+"/workspaces/doomed", "404 NotFound")
	c.add(p.url()+ownSettings, `{metadata: {name: unrelated}}`)
	c.answers("the consumer's object", c.get(ws.url+inLate+"bolts/x"), "200")
	c.ok(c.do(http.MethodDelete, ws.url+apisGroup+"/apibindings/late", ""))
	c.awaitGet(ws.url+apisGroup+"/apibindings/late", "404 NotFound")
}
