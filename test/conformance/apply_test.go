package conformance

import (
	"net/http"
	"slices"
	"strings"
)

const applyPatch = "application/apply-patch+yaml"

// apply sends a widget x with these further fields, in YAML.
func (c collection) apply(pathAndQuery, fields string) answer {
	c.Helper()
	return c.patch(c.url+"/x"+pathAndQuery, applyPatch, "apiVersion: demo.example/v1\nkind: Widget\n"+fields)
}

// managers names each entry of managedFields.
func (a answer) managers() (names []string) {
	for _, entry := range a.GetManagedFields() {
		names = append(names, strings.TrimSpace(entry.Manager+" "+string(entry.Operation)+" "+entry.Subresource))
	}
	return slices.Sorted(slices.Values(names))
}

func testApply(c collection) {
	if strings.Contains(c.url, "/services/") {
		testForwardedApply(c)
		return
	}
	const first = "metadata: {name: x, labels: {a: '1'}, finalizers: [demo.example/a]}\nspec: {size: 1, colour: red}\nstatus: {ignored: true}"
	c.answers("no manager", c.apply("", first), "422 Invalid")
	c.answers("status of nothing", c.apply("/status?fieldManager=a", first), "404 NotFound")
	created := c.apply("?fieldManager=a", first)
	c.answers("create", created, "201")
	equal(c, "status", field(created.Unstructured, "status"), "")
	equal(c, "managers", created.managers(), []string{"a Apply"})
	again := c.ok(c.apply("?fieldManager=a", first)) // kcp may write this one.
	equal(c, "version after the same again", c.ok(c.apply("?fieldManager=a", first)).GetResourceVersion(), again.GetResourceVersion())

	const second = "metadata: {name: x, labels: {b: '1'}, finalizers: [demo.example/b]}\nspec: {size: 2}"
	c.answers("another's field", c.apply("?fieldManager=b", second), "409 Conflict")
	forced := c.ok(c.apply("?fieldManager=b&force=true", second))
	equal(c, "spec", field(forced.Unstructured, "spec"), "map[colour:red size:2]")
	equal(c, "labels", forced.GetLabels(), map[string]string{"a": "1", "b": "1"})
	equal(c, "finalizers", slices.Sorted(slices.Values(forced.GetFinalizers())), []string{"demo.example/a", "demo.example/b"})
	equal(c, "generation", forced.GetGeneration(), 2)

	status := c.ok(c.apply("/status?fieldManager=b", "metadata: {name: x}\nspec: {size: 9}\nstatus: {ready: true}"))
	equal(c, "after a status", field(status.Unstructured, "spec", "size")+field(status.Unstructured, "status"), "2map[ready:true]")
	patched := c.ok(c.patch(c.url+"/x?fieldManager=c", mergePatch, `{"spec":{"shape":"round"}}`))
	equal(c, "managers", patched.managers(), []string{"a Apply", "b Apply", "b Apply status", "c Update"})
	c.answers("an updater's field", c.apply("?fieldManager=a", "metadata: {name: x}\nspec: {shape: flat}"), "409 Conflict")
	c.answers("an old version", c.apply("?fieldManager=a", "metadata: {name: x, resourceVersion: '"+created.GetResourceVersion()+"'}"), "409 Conflict")

	c.ok(c.apply("?fieldManager=a", "metadata: {name: x}"))
	left := c.ok(c.apply("?fieldManager=b", "metadata: {name: x}\nspec: {size: 2}"))
	equal(c, "what nobody applies any more", field(left.Unstructured, "spec"), "map[shape:round size:2]")
	equal(c, "finalizers", left.GetFinalizers(), nil)
}

// A virtual workspace merges an apply itself, and sends its shard a plain create or update. So
// each field that an apply changes belongs to an updater, and no longer to the one who applied it.
func testForwardedApply(c collection) {
	const first = "metadata: {name: x, labels: {a: '1'}}\nspec: {size: 1, colour: red}\nstatus: {ignored: true}"
	c.answers("no manager", c.apply("", first), "422 Invalid")
	c.answers("status of nothing", c.apply("/status?fieldManager=a", first), "405 MethodNotAllowed")
	created := c.apply("?fieldManager=a", first)
	c.answers("create", created, "200")
	equal(c, "status", field(created.Unstructured, "status"), "")
	equal(c, "managers", created.managers(), []string{"a Update"})

	const second = "metadata: {name: x}\nspec: {size: 2}"
	c.answers("a change of one's own field", c.apply("?fieldManager=a", second), "409 Conflict")
	forced := c.ok(c.apply("?fieldManager=a&force=true", second))
	equal(c, "what is not applied any more", field(forced.Unstructured, "spec")+forced.GetLabels()["a"], "map[colour:red size:2]1")
	equal(c, "generation", forced.GetGeneration(), 2)

	status := c.ok(c.apply("/status?fieldManager=b", "metadata: {name: x}\nspec: {size: 9}\nstatus: {ready: true}"))
	equal(c, "after a status", field(status.Unstructured, "spec", "size")+field(status.Unstructured, "status"), "2map[ready:true]")
	c.answers("a change of one's own status", c.apply("/status?fieldManager=b", "metadata: {name: x}\nstatus: {ready: false}"), "409 Conflict")
	c.answers("an old version", c.apply("?fieldManager=a", "metadata: {name: x, resourceVersion: '"+created.GetResourceVersion()+"'}"), "409 Conflict")

	again := c.ok(c.apply("?fieldManager=a", second))
	equal(c, "version after the same again", c.ok(c.apply("?fieldManager=a", second)).GetResourceVersion(), again.GetResourceVersion())
}

func testDryRun(c collection) {
	before := c.create("x")
	created := c.do(http.MethodPost, c.url+"?dryRun=All", widget(`"name":"y"`))
	c.answers("create", created, "201")
	equal(c, "its name", created.GetName(), "y")
	c.answers("create of what exists", c.do(http.MethodPost, c.url+"?dryRun=All", widget(`"name":"x"`)), "409 AlreadyExists")
	equal(c, "patch", field(c.ok(c.patch(c.url+"/x?dryRun=All", mergePatch, `{"spec":{"size":5}}`)).Unstructured, "spec", "size"), "5")
	equal(c, "apply", field(c.ok(c.apply("?dryRun=All&fieldManager=a", "metadata: {name: x}\nspec: {new: 1}")).Unstructured, "spec", "new"), "1")
	c.answers("delete", c.do(http.MethodDelete, c.url+"/x", `{"dryRun":["All"]}`), "200")
	c.answers("delete all", c.do(http.MethodDelete, c.url+"?dryRun=All", ""), "200")
	c.answers("another value", c.do(http.MethodPost, c.url+"?dryRun=true", widget(`"name":"y"`)), "422 Invalid")

	after := c.ok(c.get(c.url))
	equal(c, "names", after.names(), []string{"x"})
	equal(c, "version", after.items()[0].GetResourceVersion(), before.GetResourceVersion())
}

func testDeleteCollection(c collection) {
	c.create("other")
	for _, metadata := range []string{`"name":"x"`, `"name":"y","finalizers":["demo.example/keep"]`} {
		c.ok(c.do(http.MethodPost, c.url, widget(metadata+`,"labels":{"old":"yes"}`)))
	}
	equal(c, "the answer", c.ok(c.do(http.MethodDelete, c.url+"?labelSelector=old", "")).names(), []string{"x", "y"})
	equal(c, "what is left", c.ok(c.get(c.url)).names(), []string{"other", "y"})
	c.ok(c.patch(c.url+"/y", mergePatch, `{"metadata":{"finalizers":null}}`))
	c.ok(c.do(http.MethodDelete, c.url, ""))
	equal(c, "what is left at last", c.ok(c.get(c.url)).names(), nil)
}
