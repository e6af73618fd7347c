package conformance

import (
	"net/http"
	"slices"
	"strings"

	"github.com/shardwatch/shardwatch/test/internal/await"
)

func (p provider) testLifecycle(c client) {
	name := p.home.cluster + ":guarded"
	initializing, terminating := p.shards[1]+"/services/initializingworkspaces/"+name, p.shards[1]+"/services/terminatingworkspaces/"+name
	await.Equal(c, "the type's URLs", true, func() bool {
		status := field(c.get(p.url()+tenancy+"/workspacetypes/guarded").Unstructured, "status", "virtualWorkspaces")
		return strings.Contains(status, "type:initializing url:"+initializing) && strings.Contains(status, "type:terminating url:"+terminating)
	})
	ws := p.newTenant(c, "guarded", p.home.path, "guarded", "Initializing")
	object, own := p.url()+tenancy+"/workspaces/guarded", "/clusters/"+ws.cluster
	// finish takes the name out of a list, in which kcp has some of its own for a while.
	finish := func(base, list string) {
		c.eventually("the end of "+list, "200", func() answer {
			cluster := c.get(base + own + ownCluster + "/cluster")
			if cluster.code != http.StatusOK || !slices.Equal(textsAt(cluster.Unstructured, "status", list), []string{name}) {
				return answer{cluster.Unstructured, http.StatusConflict, cluster.body}
			}
			c.answers("adding to "+list, c.patch(base+own+ownCluster+"/cluster/status", mergePatch, c.asJSON(`{status: {%s: [%q, "root:other"]}}`, list, name)), "422 Invalid")
			return c.patch(base+own+ownCluster+"/cluster/status", mergePatch, c.asJSON(`{status: {%s: []}}`, list))
		})
	}

	waiting := workspace{cluster: ws.cluster}
	c.holds(initializing+"/clusters/*"+ownCluster, waiting)
	c.holds(terminating + "/clusters/*" + ownCluster)
	c.answers("another resource on the wildcard", c.get(initializing+"/clusters/*/api/v1/configmaps"), "404 text")
	c.answers("a write to the LogicalCluster", c.patch(initializing+own+ownCluster+"/cluster", mergePatch, `{}`), "405 MethodNotAllowed")
	c.answers("a terminator that is early", c.get(terminating+own+"/api/v1/namespaces"), "403 text")
	c.add(initializing+own+"/api/v1/namespaces", `{metadata: {name: prepared}}`)
	const prepared = "/api/v1/namespaces/prepared/configmaps"
	c.add(initializing+own+prepared, `{metadata: {name: plain}}`)
	c.add(initializing+own+prepared, `{metadata: {name: held, finalizers: [things.example/keep]}}`)
	stream := c.watch(initializing + "/clusters/*" + ownCluster + "?watch=true")
	finish(initializing, "initializers")
	stream.until("DELETED cluster")
	c.awaitField(object, "Ready", "status", "phase")
	c.awaitGet(initializing+own+"/api/v1/namespaces", "403 text")

	c.ok(c.do(http.MethodDelete, object, ""))
	c.holds(terminating+"/clusters/*"+ownCluster, waiting)
	c.awaitField(terminating+own+ownCluster+"/cluster", "Terminating", "status", "phase")
	// The objects do not wait for terminators. Only the LogicalCluster does.
	c.awaitGet(terminating+own+prepared+"/plain", "404 NotFound")
	await.Equal(c, "the held object to be marked", true, func() bool { return c.get(terminating+own+prepared+"/held").GetDeletionTimestamp() != nil })
	c.answers("a create in a namespace", c.do(http.MethodPost, terminating+own+prepared, c.asJSON(`{metadata: {name: late}}`)), "403 Forbidden")
	c.answers("a create outside one", c.do(http.MethodPost, terminating+own+"/api/v1/namespaces", c.asJSON(`{metadata: {name: late}}`)), "201")
	c.ok(c.patch(terminating+own+prepared+"/held", mergePatch, `{"metadata":{"finalizers":null}}`))
	c.awaitGet(terminating+own+"/api/v1/namespaces/prepared", "404 NotFound")
	c.awaitGet(terminating+own+"/api/v1/namespaces/late", "404 NotFound")
	c.holds(terminating+"/clusters/*"+ownCluster, waiting)
	finish(terminating, "terminators")
	c.awaitGet(object, "404 NotFound")
	c.holds(terminating + "/clusters/*" + ownCluster)
}

func (p provider) testDeletion(c client) {
	ws := p.boundTenant(c, "deleted", acceptAll)
	object := p.url() + tenancy + "/workspaces/deleted"
	c.add(ws.url+ownThings, `{apiVersion: things.example/v1, kind: Thing, metadata: {name: x, finalizers: [things.example/keep]}}`)
	c.add(ws.url+ownSecrets, `{metadata: {name: claimed}}`)
	c.awaitGet(ws.virtual+ownSecrets+"/claimed", "200")

	c.ok(c.do(http.MethodDelete, object, ""))
	c.awaitGet(ws.virtual+ownSecrets+"/claimed", "404 NotFound")
	await.Equal(c, "the thing to be marked", true, func() bool { return c.get(ws.virtual+ownThings+"/x").GetDeletionTimestamp() != nil })
	equal(c, "deletionTimestamp of the binding", field(c.ok(c.get(ws.virtual+apisGroup+"/apibindings/mine")).Unstructured, "metadata", "deletionTimestamp"), "")
	c.answers("a create", c.do(http.MethodPost, ws.virtual+ownSecrets, `{"apiVersion":"v1","kind":"Secret","metadata":{"name":"late"}}`), "403 Forbidden")
	c.answers("the Workspace meanwhile", c.get(object), "200")

	bindings := c.watch(p.virtual() + allBindings + watchList)
	bindings.until("END")
	c.ok(c.patch(ws.virtual+ownThings+"/x", mergePatch, `{"metadata":{"finalizers":null}}`))
	if binding := bindings.until("DELETED mine"); binding.GetDeletionTimestamp() == nil {
		c.Errorf("a deletion looks like a move: %v", binding)
	}
	c.awaitGet(object, "404 NotFound")
}
