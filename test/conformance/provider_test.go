package conformance

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/shardwatch/shardwatch/test/internal/await"
)

// These tests set everything up through the API, as a provider's manifests would.

const (
	apisGroup   = "/apis/apis.kcp.io/v1alpha2"
	tenancy     = "/apis/tenancy.kcp.io/v1alpha1"
	ownCluster  = "/apis/core.kcp.io/v1alpha1/logicalclusters"
	ownSecrets  = "/api/v1/namespaces/default/secrets"
	ownSettings = "/api/v1/namespaces/default/configmaps"
	ownThings   = "/apis/things.example/v1/namespaces/default/things"

	ports        = `ports: {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name], items: {type: object, required: [name], properties: {name: {type: string}}}}`
	thingVersion = `{name: %s, served: true, storage: %t, subresources: {status: {}}, schema: {type: object, properties: {` + ports + `,
  open: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {` + ports + `}}}}}`
	acceptAll = `[{resource: secrets, verbs: ["*"], state: Accepted, selector: {matchAll: true}},
  {resource: configmaps, verbs: ["*"], state: Accepted, selector: {matchAll: true}}, {resource: events, verbs: ["*"], state: Accepted, selector: {matchAll: true}}]`
)

// provider has a workspace with the export things and the WorkspaceType guarded.
type provider struct {
	installation
	home workspace
}

// tenant is a workspace on the second shard.
type tenant struct {
	name, cluster string
	// url is at the front-proxy, and virtual at the export's virtual workspace.
	url, virtual string
}

func (c client) asJSON(text string, args ...any) string {
	c.Helper()
	converted, err := yaml.YAMLToJSON(fmt.Appendf(nil, text, args...))
	c.check(err)
	return string(converted)
}

// eventually repeats a request until it has this outcome.
func (c client) eventually(what, want string, request func() answer) (last answer) {
	c.Helper()
	await.Equal(c, what, want, func() string {
		if last = request(); last.outcome() == want {
			return want
		}
		return last.outcome() + ": " + last.body
	})
	return last
}

// add creates an object from YAML, once the server takes it.
func (c client) add(url, text string, args ...any) answer {
	c.Helper()
	return c.eventually("a create at "+url, "201", func() answer { return c.do(http.MethodPost, url, c.asJSON(text, args...)) })
}

func (c client) awaitGet(url, want string) answer {
	c.Helper()
	return c.eventually(url, want, func() answer { return c.get(url) })
}

func (c client) awaitField(url, want string, path ...string) {
	c.Helper()
	await.Equal(c, url+" "+strings.Join(path, "."), want, func() string { return field(c.get(url).Unstructured, path...) })
}

func (p provider) url() string { return p.admin.Host + "/clusters/" + p.home.path }

func (p provider) virtual() string {
	return p.shards[1] + "/services/apiexport/" + p.home.cluster + "/things"
}

func TestProvider(t *testing.T) {
	onEachKCP(t, func(t *testing.T, in installation) {
		p, c := provider{in, in.workspace(t, "things", 0)}, newClient(t, in.admin)
		c.add(p.url()+"/apis/apis.kcp.io/v1alpha1/apiresourceschemas", `{apiVersion: apis.kcp.io/v1alpha1, kind: APIResourceSchema, metadata: {name: first.things.things.example},
  spec: {group: things.example, scope: Namespaced, names: {plural: things, singular: thing, kind: Thing, listKind: ThingList}, conversion: {strategy: None}, versions: [`+
			thingVersion+`, `+thingVersion+`]}}`, "v1", true, "v2", false)
		c.add(p.url()+apisGroup+"/apiexports", `{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: things}, spec: {
  resources: [{group: things.example, name: things, schema: first.things.things.example, storage: {crd: {}}}],
  permissionClaims: [{resource: secrets, verbs: ["*"]}, {resource: configmaps, verbs: [get, list, patch]}, {resource: events, verbs: ["*"]}]}}`)
		c.add(p.url()+tenancy+"/workspacetypes", `{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: guarded},
  spec: {initializer: true, terminator: true, extend: {with: [{path: root, name: universal}]}}}`)
		for name, test := range map[string]func(client){
			"versions": p.testVersions, "claims": p.testClaims, "rights": p.testRights, "dead shard": p.testDeadShard,
			"lifecycle": p.testLifecycle, "deletion": p.testDeletion, "default bindings": p.testDefaultBindings,
			"convergence": p.testConvergence, "schema manifests": p.testSchemaManifests, "garbage": p.testGarbage, "namespaces": p.testNamespaces,
			"a provider's deletion": p.testProviderDeletion, "service accounts": p.testAccounts, "narrow initializer": p.testNarrowInitializer,
		} {
			t.Run(name, func(t *testing.T) { test(newClient(t, in.admin)) })
		}
	})
}

// newTenant takes a WorkspaceType as a path and a name, and waits for a phase.
func (p provider) newTenant(c client, name, typePath, typeName, phase string) tenant {
	c.Helper()
	object := p.url() + tenancy + "/workspaces/" + name
	c.add(p.url()+tenancy+"/workspaces", `{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: %s},
  spec: {type: {path: %q, name: %s}, location: {selector: {matchLabels: {name: shard-1}}}}}`, name, typePath, typeName)
	c.Cleanup(func() {
		c.do(http.MethodDelete, object, "")
		c.awaitGet(object, "404 NotFound")
	})
	c.awaitField(object, phase, "status", "phase")
	cluster := field(c.get(object).Unstructured, "spec", "cluster")
	return tenant{name, cluster, p.url() + ":" + name, p.virtual() + "/clusters/" + cluster}
}

// boundTenant takes the binding's claims.
func (p provider) boundTenant(c client, name, claims string) tenant {
	c.Helper()
	ws := p.newTenant(c, name, "root", "universal", "Ready")
	c.add(ws.url+apisGroup+"/apibindings", `{apiVersion: apis.kcp.io/v1alpha2, kind: APIBinding, metadata: {name: mine},
  spec: {reference: {export: {path: %q, name: things}}, permissionClaims: %s}}`, p.home.path, claims)
	c.awaitField(ws.url+apisGroup+"/apibindings/mine", "Bound", "status", "phase")
	c.awaitGet(ws.virtual+ownThings, "200")
	return ws
}

func (p provider) testVersions(c client) {
	ws := p.boundTenant(c, "versions", "[]")
	inV2 := strings.Replace(ownThings, "v1", "v2", 1)
	c.add(ws.url+ownThings+"?fieldManager=first", `{apiVersion: things.example/v1, kind: Thing, metadata: {name: x}, ports: [{name: a}], open: {ports: [{name: a}]}}`)
	for _, base := range []string{ws.url, ws.virtual} {
		equal(c, "read in v2", c.awaitGet(base+inV2+"/x", "200").GetAPIVersion(), "things.example/v2")
		equal(c, "preferred version", field(c.ok(c.get(base+"/apis/things.example")).Unstructured, "preferredVersion", "version"), "v2")
	}
	stream := c.watch(p.virtual() + "/clusters/*/apis/things.example/v1/things" + watchList)
	stream.until("END")
	applied := c.ok(c.patch(ws.virtual+inV2+"/x?fieldManager=second", applyPatch, `{apiVersion: things.example/v2, kind: Thing, metadata: {name: x}, ports: [{name: b}]}`))
	equal(c, "a list that the schema merges", field(applied.Unstructured, "ports"), "[map[name:a] map[name:b]]")
	equal(c, "version in the watch", stream.expect("MODIFIED x")[0].GetAPIVersion(), "things.example/v1")

	const open = `{apiVersion: things.example/v1, kind: Thing, metadata: {name: x}, open: {ports: [{name: b}]}}`
	c.answers("a list among unknown fields, in a virtual workspace", c.patch(ws.virtual+ownThings+"/x?fieldManager=third", applyPatch, open), "409 Conflict")
	c.answers("the same in the workspace", c.patch(ws.url+ownThings+"/x?fieldManager=third", applyPatch, open), "200")
}

func (p provider) testDeadShard(c client) {
	url, slice := p.deadShard(c.T, p.home, "things"), p.url()+"/apis/apis.kcp.io/v1alpha1/apiexportendpointslices/things"
	p.boundTenant(c, "survivor", "[]")
	await.Equal(c, "both URLs in the slice", []bool{true, true}, func() []bool {
		listed := c.get(slice).body
		return []bool{strings.Contains(listed, url), strings.Contains(listed, p.virtual())}
	})
}

func textsAt(obj *unstructured.Unstructured, path ...string) []string {
	list, _, _ := unstructured.NestedStringSlice(obj.Object, path...)
	return list
}
