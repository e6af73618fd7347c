package conformance

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	oldAPIsGroup = "/apis/apis.kcp.io/v1alpha1"
	ownShapes    = "/apis/shapes.example/v1/namespaces/default/shapes"

	shapeSchema = `{apiVersion: apis.kcp.io/v1alpha1, kind: APIResourceSchema, metadata: {name: first.shapes.shapes.example}, spec: {
  group: shapes.example, scope: Namespaced, names: {plural: shapes, singular: shape, kind: Shape, listKind: ShapeList, shortNames: [sh]},
  versions: [{name: v1, served: true, storage: true,
    subresources: {status: {}, scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}},
    additionalPrinterColumns: [{name: Colour, type: string, jsonPath: .spec.colour}],
    schema: {type: object, properties: {
      spec: {type: object, required: [size], x-kubernetes-validations: [{rule: "!has(self.limit) || self.size <= self.limit", message: size is over the limit}], properties: {
        size: {type: integer, minimum: 0, description: How large the shape is.}, limit: {type: integer},
        colour: {type: string, default: red, enum: [red, green]},
        maker: {type: string, maxLength: 8, x-kubernetes-validations: [{rule: self == oldSelf, message: maker cannot be changed}]},
        note: {type: string, nullable: true}, tags: {type: array, x-kubernetes-list-type: set, items: {type: string}},
        free: {type: object, x-kubernetes-preserve-unknown-fields: true}, ` + ports + `}},
      status: {type: object, properties: {size: {type: integer}, phase: {type: string, enum: [Ready, Failed]}}}}}}]}}`
	shapeExport = `{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: shapes}, spec: {
  resources: [{group: shapes.example, name: shapes, schema: first.shapes.shapes.example, storage: {crd: {}}}],
  permissionClaims: [{resource: secrets, verbs: ["*"]}, {resource: configmaps, verbs: ["*"]}]}}`
	shapeBinding = `{apiVersion: apis.kcp.io/v1alpha2, kind: APIBinding, metadata: {name: shapes}, spec: {reference: {export: {path: %q, name: shapes}}, permissionClaims: [
  {resource: secrets, verbs: ["*"], state: Accepted, selector: {matchAll: true}}, {resource: configmaps, verbs: ["*"], state: Accepted, selector: {matchAll: true}}]}}`
)

// withShapes returns a tenant that binds an export whose schema has rules of each sort.
func withShapes(c client, in installation) tenant {
	c.Helper()
	p := provider{in, in.workspace(c.T, "shapes", 0)}
	c.add(p.url()+oldAPIsGroup+"/apiresourceschemas", shapeSchema)
	c.add(p.url()+apisGroup+"/apiexports", shapeExport)
	ws := p.newTenant(c, "tenant", "root", "universal", "Ready")
	ws.virtual = strings.Replace(ws.virtual, "/things/", "/shapes/", 1)
	c.add(ws.url+apisGroup+"/apibindings", shapeBinding, p.home.path)
	for _, path := range []string{ownShapes, ownSecrets, ownSettings} {
		c.awaitGet(ws.url+path, "200")
		c.awaitGet(ws.virtual+path, "200")
	}
	return ws
}

// causes has the fields that a refusal names.
func (a answer) causes() (fields []string) {
	all, _, _ := unstructured.NestedSlice(a.Object, "details", "causes")
	for _, cause := range all {
		fields = append(fields, field(&unstructured.Unstructured{Object: cause.(map[string]any)}, "field"))
	}
	slices.Sort(fields)
	return slices.Compact(fields)
}

func TestSchemas(t *testing.T) {
	onEachKCP(t, func(t *testing.T, in installation) {
		ws := withShapes(newClient(t, in.admin), in)
		t.Run("front-proxy", func(t *testing.T) { testRules(newClient(t, in.admin), ws.url, "direct") })
		t.Run("virtual workspace", func(t *testing.T) { testRules(newClient(t, in.admin), ws.virtual, "virtual") })
		t.Run("scale", func(t *testing.T) { testScale(newClient(t, in.admin), ws) })
		t.Run("metadata", func(t *testing.T) { testMetadata(newClient(t, in.admin), ws) })
		t.Run("discovery", func(t *testing.T) { testDescriptions(newClient(t, in.admin), ws) })
	})
}

func (c client) shape(name, spec string) string {
	return c.asJSON(`{apiVersion: shapes.example/v1, kind: Shape, metadata: {name: %s}, spec: %s}`, name, spec)
}

func testRules(c client, base, name string) {
	for spec, cause := range map[string]string{
		`{size: -1}`:              "spec.size",
		`{size: big}`:             "spec.size",
		`{colour: red}`:           "spec.size",
		`{size: 1, colour: blue}`: "spec.colour",
		`{size: 1, tags: [a, a]}`: "spec.tags[1]",
		`{size: 2, limit: 1}`:     "spec",
	} {
		refusal := c.do(http.MethodPost, base+ownShapes, c.shape(name, spec))
		if c.answers(spec, refusal, "422 Invalid"); !slices.Contains(refusal.causes(), cause) {
			c.Errorf("%s: the causes are %q, want %s among them", spec, refusal.causes(), cause)
		}
	}
	const sloppy = `{size: 1, maker: me, unknown: 2, limit: null, free: {kept: 1}}`
	c.answers("an unknown field, strictly", c.do(http.MethodPost, base+ownShapes+"?fieldValidation=Strict", c.shape(name, sloppy)), "400 BadRequest")
	created := c.ok(c.do(http.MethodPost, base+ownShapes, c.shape(name, sloppy)))
	equal(c, "the defaulted and pruned spec", field(created.Unstructured, "spec"), "map[colour:red free:map[kept:1] maker:me size:1]")

	object := base + ownShapes + "/" + name
	c.answers("a rule about the old value", c.patch(object, mergePatch, `{"spec":{"maker":"you"}}`), "422 Invalid")
	c.answers("an invalid status", c.patch(object+"/status", mergePatch, `{"status":{"phase":"Odd"}}`), "422 Invalid")
	equal(c, "generation after a change that is pruned", c.ok(c.patch(object, mergePatch, `{"spec":{"unknown":3}}`)).GetGeneration(), 1)
}

func testScale(c client, ws tenant) {
	c.add(ws.url+ownShapes, "%s", c.shape("scaled", `{size: 3, limit: 5}`))
	scale := ws.url + ownShapes + "/scaled/scale"
	equal(c, "replicas", field(c.ok(c.get(scale)).Unstructured, "spec", "replicas"), "3")
	c.ok(c.patch(scale, mergePatch, `{"spec":{"replicas":4}}`))
	equal(c, "size", field(c.ok(c.get(ws.url+ownShapes+"/scaled")).Unstructured, "spec", "size"), "4")
	c.answers("past the limit", c.patch(scale, mergePatch, `{"spec":{"replicas":6}}`), "422 Invalid")
	c.answers("an apply", c.patch(scale+"?fieldManager=a&force=true", applyPatch, `{apiVersion: autoscaling/v1, kind: Scale, metadata: {name: scaled}, spec: {replicas: 1}}`), "500")
	equal(c, "code in a virtual workspace", c.get(ws.virtual+ownShapes+"/scaled/scale").code, http.StatusNotFound)
}

func testMetadata(c client, ws tenant) {
	for _, metadata := range []string{
		`{name: My_Shape}`,
		`{name: x, labels: {workspace: "root:tenant"}}`,
		`{name: x, annotations: {a: ` + strings.Repeat("x", 300_000) + `}}`,
		`{name: x, ownerReferences: [{name: x, uid: "1"}]}`,
		`{name: x, finalizers: ["a b"]}`,
	} {
		c.answers(metadata[:min(len(metadata), 60)], c.do(http.MethodPost, ws.url+ownShapes, c.asJSON(`{apiVersion: shapes.example/v1, kind: Shape, metadata: %s, spec: {size: 1}}`, metadata)), "422 Invalid")
		c.answers(metadata[:min(len(metadata), 60)], c.do(http.MethodPost, ws.url+ownSettings, c.asJSON(`{metadata: %s}`, metadata)), "422 Invalid")
	}

	whole := c.add(ws.url+ownSettings, `{metadata: {name: plain}}`)
	equal(c, "annotations of the metadata alone", c.ok(c.metadataOnly("PartialObjectMetadata").get(ws.url+ownSettings+"/plain")).GetAnnotations(), whole.GetAnnotations())
	equal(c, "kind of a listed ConfigMap", c.ok(c.get(ws.url + ownSettings + "?fieldSelector=metadata.name%3Dplain")).items()[0].GetKind(), "")
	c.answers("a dry run of a renamed copy", c.do(http.MethodPost, ws.url+ownSettings+"?dryRun=All", c.asJSON(`{metadata: {name: copy, resourceVersion: %q}}`, whole.GetResourceVersion())), "201")
	c.answers("an apply of an absent object by its UID", c.patch(ws.url+ownSettings+"/absent?fieldManager=a", applyPatch,
		c.asJSON(`{apiVersion: v1, kind: ConfigMap, metadata: {name: absent, uid: %q}}`, whole.GetUID())), "409 Conflict")

	const leases = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
	c.add(ws.url+leases, `{metadata: {name: x}}`)
	c.answers("an update of a Lease with no version", c.do(http.MethodPut, ws.url+leases+"/x", `{"metadata":{"name":"x"}}`), "422 Invalid")
}

func testDescriptions(c client, ws tenant) {
	for path, short := range map[string]string{"/api/v1": "cm", "/apis/shapes.example/v1": "sh", tenancy: "ws"} {
		if listed := c.ok(c.get(ws.url + path)).body; !strings.Contains(listed, `"shortNames":["`+short+`"]`) {
			c.Errorf("%s lacks the short name %s: %s", path, short, listed)
		}
	}
	if described := c.awaitGet(ws.url+"/openapi/v3/apis/shapes.example/v1", "200").body; !strings.Contains(described, "How large the shape is.") {
		c.Errorf("OpenAPI lacks the schema: %.600s", described)
	}

	c.add(ws.url+ownShapes, "%s", c.shape("listed", `{size: 1, colour: green}`))
	c.accept = "application/json;as=Table;g=meta.k8s.io;v=v1"
	if rows := field(c.ok(c.get(ws.url+ownShapes+"/listed")).Unstructured, "rows"); !strings.Contains(rows, "cells:[listed green]") {
		c.Errorf("the table has %s", rows)
	}

	const events = "/api/v1/namespaces/default/events"
	c.accept = ""
	for _, name := range []string{"listed", "other"} {
		c.add(ws.url+events, `{metadata: {name: %s}, involvedObject: {namespace: default, name: %[1]s}}`, name)
	}
	equal(c, "events of one object", c.ok(c.get(ws.url+events+"?fieldSelector=involvedObject.name%3Dlisted")).names(), []string{"listed"})
	c.answers("a field that cannot be selected", c.get(ws.url+ownShapes+"?fieldSelector=spec.size%3D1"), "400 BadRequest")
}
