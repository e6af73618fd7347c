package conformance

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardwatch/shardwatch/test/internal/await"
)

const (
	allWidgets  = "/clusters/*/apis/demo.example/v1/widgets"
	allGadgets  = "/clusters/*/apis/other.example/v1/gadgets"
	allBindings = "/clusters/*/apis/apis.kcp.io/v1alpha2/apibindings"
	ownWidgets  = "/apis/demo.example/v1/namespaces/default/widgets"
	finalizer   = "apis.kcp.io/apibinding-finalizer"
)

// world has two workspaces on the second shard that bind widgets, each with a
// widget x, and one there that binds nothing. No other shard has a binding.
type world struct {
	installation
	alpha, beta, unbound workspace
	proxy                string
}

// The later steps change the world, so their order matters.
func TestKCP(t *testing.T) {
	onEachKCP(t, func(t *testing.T, in installation) {
		w := world{in, in.workspace(t, "alpha", 1), in.workspace(t, "beta", 1), in.workspace(t, "unbound", 1), in.admin.Host}
		w.awaitEndpoints(newClient(t, in.admin))
		for _, ws := range []workspace{w.alpha, w.beta} {
			ws.bind(t, widgets)
			ws.create(t, widgets.New("default", "x"))
		}
		w.awaitEndpoints(newClient(t, in.admin), 1)
		for _, step := range []struct {
			name string
			run  func(client)
		}{
			{"front-proxy", w.testFrontProxy},
			{"shard", w.testShard},
			{"virtual workspace", w.testVirtualWorkspace},
			{"identities", w.testIdentities},
			{"built-in types", w.testBuiltInTypes},
			{"unserved", w.testUnserved},
			{"claims", w.testClaims},
			{"unbind", w.testUnbind},
			{"move", w.testMove},
		} {
			if step.name == "unserved" && in.isV032 {
				t.Skip("skipped from here on: the fake follows a later kcp than v0.32 in how it shows an unserved resource")
			}
			t.Run(step.name, func(t *testing.T) { step.run(newClient(t, in.admin)) })
		}
	})
}

func (w world) awaitEndpoints(c client, shards ...int) {
	c.Helper()
	var want []string
	for _, shard := range shards {
		want = append(want, w.virtual(shard))
	}
	await.Equal(c, "the slice", slices.Sorted(slices.Values(want)), func() (urls []string) {
		slice := c.get(w.proxy + "/clusters/" + w.provider + "/apis/apis.kcp.io/v1alpha1/apiexportendpointslices/widgets")
		if slice.code != http.StatusOK {
			return []string{slice.body}
		}
		endpoints, _, _ := unstructured.NestedSlice(slice.Object, "status", "endpoints")
		for _, endpoint := range endpoints {
			urls = append(urls, endpoint.(map[string]any)["url"].(string))
		}
		return slices.Sorted(slices.Values(urls))
	})
}

func clusterOf(obj *unstructured.Unstructured) string { return obj.GetAnnotations()["kcp.io/cluster"] }

// holds waits until a list has one object from each of these workspaces.
func (c client) holds(url string, workspaces ...workspace) {
	c.Helper()
	want := []string{"200"}
	for _, ws := range workspaces {
		want = append(want, ws.cluster)
	}
	await.Equal(c, url, slices.Sorted(slices.Values(want)), func() []string {
		list := c.get(url)
		got := []string{list.outcome()}
		for _, obj := range list.items() {
			got = append(got, clusterOf(obj))
		}
		return slices.Sorted(slices.Values(got))
	})
}

func (w world) testFrontProxy(c client) {
	c.holds(w.proxy+"/clusters/"+w.alpha.path+ownWidgets, w.alpha)
	c.holds(w.proxy+"/clusters/"+w.beta.cluster+ownWidgets, w.beta)
	c.answers("wildcard", c.get(w.proxy+allWidgets+":"+w.identity[widgets]), "403 Forbidden")
	c.answers("unknown workspace", c.get(w.proxy+"/clusters/root:absent"+ownWidgets), "403 Forbidden")
	c.answers("no binding", c.get(w.proxy+"/clusters/"+w.unbound.path+ownWidgets), "404 text")

	claiming := c.ok(c.patch(w.proxy+"/clusters/"+w.alpha.path+ownWidgets+"/x", mergePatch, `{"metadata":{"annotations":{"kcp.io/cluster":"other"}}}`))
	equal(c, "cluster after a write that names another", clusterOf(claiming.Unstructured), w.alpha.cluster)
}

func (w world) testShard(c client) {
	c.answers("workspace on another shard", c.get(w.shards[2]+"/clusters/"+w.alpha.cluster+ownWidgets), "403 Forbidden")
	c = newClient(c.T, w.master(c.T))
	shard, exported := w.shards[1], allWidgets+":"+w.identity[widgets]
	c.holds(shard+exported, w.alpha, w.beta)
	c.holds(shard+strings.Replace(exported, "*", "%2A", 1), w.alpha, w.beta)
	c.holds(shard+"/clusters/"+w.alpha.cluster+ownWidgets, w.alpha)
	c.holds(shard + exported + "?fieldSelector=metadata.namespace%3Ddefault")
	c.watch(shard+exported+watchList).expect("ADDED x", "ADDED x", "END")
	for what, url := range map[string]string{
		"no identity":              shard + allWidgets,
		"wrong identity":           shard + allWidgets + ":" + strings.Repeat("0", 64),
		"no binding on that shard": w.shards[2] + exported,
	} {
		c.answers(what, c.get(url), "404 text")
		c.answers("WatchList with "+what, c.get(url+watchList), "404 text")
	}
	c.holds(shard + "/clusters/*" + ownWidgets + ":" + w.identity[widgets])
	c.holds(shard + "/clusters/*/api/v1/namespaces/default/configmaps")
	c.answers("get on the wildcard", c.get(shard+allBindings+"/widgets"), "405 MethodNotAllowed")

	// Other tests' widgets may be there as well.
	metadata := c.ok(c.metadataOnly("PartialObjectMetadataList").get(shard + allWidgets)).items()
	if !slices.ContainsFunc(metadata, func(obj *unstructured.Unstructured) bool { return clusterOf(obj) == w.alpha.cluster }) {
		c.Errorf("metadata with no identity lacks alpha's widget: %v", metadata)
	}
}

func (w world) testVirtualWorkspace(c client) {
	virtual := w.virtual(1)
	c.holds(virtual+allWidgets, w.alpha, w.beta)
	c.holds(virtual+allWidgets+"?fieldSelector=metadata.name%3Dx", w.alpha, w.beta)
	c.holds(virtual + allWidgets + "?fieldSelector=metadata.namespace%3Ddefault")
	c.holds(virtual+"/clusters/"+w.alpha.cluster+ownWidgets, w.alpha)
	end := c.watch(virtual+allWidgets+watchList).expect("ADDED x", "ADDED x", "END")[2]
	equal(c, "cluster of the bookmark", clusterOf(end), "")

	for _, test := range []struct{ what, url, want string }{
		{"identity", virtual + allWidgets + ":" + w.identity[widgets], "404 text"},
		{"wildcard in a namespace", virtual + "/clusters/*" + ownWidgets, "400"},
		{"not in the export", virtual + "/clusters/*/api/v1/secrets", "404 text"},
		{"unknown export", strings.TrimSuffix(virtual, "widgets") + "absent" + allWidgets, "500 text"},
		{"workspace on another shard", w.virtual(2) + "/clusters/" + w.alpha.cluster + ownWidgets + "/x", "403 Forbidden"},
		{"workspace by its path", virtual + "/clusters/" + w.alpha.path + ownWidgets, "403 Forbidden"},
		{"claimed and not bound in the workspace", virtual + strings.Replace(allGadgets, "*", w.alpha.cluster, 1) + "/g", "404 NotFound"},
		{"workspace with no binding", virtual + "/clusters/" + w.unbound.cluster + ownWidgets, "403 Forbidden"},
	} {
		c.answers(test.what, c.get(test.url), test.want)
	}
	c.accept = "application/vnd.kubernetes.protobuf, application/json"
	equal(c, "answer to a client that prefers protobuf", c.get(virtual+"/clusters/*/api/v1/configmaps").GetKind(), "ConfigMapList")
	c.accept = ""

	c.holds(virtual+allBindings, w.alpha, w.beta)
	await.Equal(c, "the binding", []string{w.alpha.path, "Bound", finalizer}, func() []string {
		binding := c.get(virtual + strings.Replace(allBindings, "*", w.alpha.cluster, 1) + "/widgets")
		return append([]string{binding.GetAnnotations()["kcp.io/path"], field(binding.Unstructured, "status", "phase")}, binding.GetFinalizers()...)
	})
}

func (w world) testIdentities(c client) {
	identityOf := func(cluster, version, export string) string {
		return field(c.ok(c.get(w.proxy+"/clusters/"+cluster+"/apis/apis.kcp.io/"+version+"/apiexports/"+export)).Unstructured, "status", "identityHash")
	}
	equal(c, "in v1alpha1", identityOf(w.provider, "v1alpha1", "widgets"), w.identity[widgets])
	equal(c, "in v1alpha2", identityOf(w.provider, "v1alpha2", "widgets"), w.identity[widgets])
	binding := c.ok(c.get(w.proxy + strings.Replace(allBindings, "*", w.alpha.path, 1) + "/widgets"))
	if bound := field(binding.Unstructured, "status", "boundResources"); !strings.Contains(bound, "identityHash:"+w.identity[widgets]) {
		c.Errorf("the binding has the resources %s", bound)
	}

	const copyOfRoots = "/clusters/system:shard/api/v1/namespaces/default/configmaps/apiexport-identity-cache"
	master := newClient(c.T, w.master(c.T))
	master.answers("the copy on the root shard", master.get(w.shards[0]+copyOfRoots), "404 NotFound")
	copied := master.ok(master.get(w.shards[1] + copyOfRoots))
	for _, export := range []string{"tenancy.kcp.io", "topology.kcp.io", "shards.core.kcp.io"} {
		equal(c, "the copy of "+export, field(copied.Unstructured, "data", export), identityOf("root", "v1alpha2", export))
	}
}

func (w world) testBuiltInTypes(c client) {
	url := w.proxy + "/clusters/" + w.unbound.path + "/api/v1/namespaces/default/configmaps"
	w.unbound.create(c.T, configMaps.New("default", "settings"))
	updated := c.do(http.MethodPut, url+"/settings", `{"metadata":{"name":"settings"},"data":{"a":"1"}}`)
	c.answers("update with no version", updated, "200")
	equal(c, "generation", updated.GetGeneration(), 0)
	patched := c.patch(url+"/settings", "application/strategic-merge-patch+json", `{"data":{"b":"2"}}`)
	equal(c, "data", field(patched.Unstructured, "data"), "map[a:1 b:2]")
}

func (w world) testUnserved(c client) {
	for what, url := range map[string]string{"no binding on the shard": w.virtual(2) + allWidgets, "claimed and not bound": w.virtual(1) + allGadgets} {
		list := c.get(url + "?limit=1")
		c.answers(what, list, "200")
		equal(c, what+": items", field(list.Unstructured, "items"), "[]")
		equal(c, what+": metadata", field(list.Unstructured, "metadata"), "")
		c.watch(url + watchList + "&timeoutSeconds=1").expect("closed")
	}
}

func (w world) testClaims(c client) {
	virtual := w.virtual(1)
	w.beta.create(c.T, configMaps.New("default", "settings"))
	c.holds(virtual+"/clusters/*/api/v1/configmaps?fieldSelector=metadata.name%3Dsettings", w.beta)

	silent := c.watch(virtual + allGadgets + watchList + "&timeoutSeconds=10")
	for _, ws := range []workspace{w.beta, w.unbound} {
		ws.bind(c.T, gadgets)
		ws.create(c.T, gadgets.New("", "g"))
	}
	c.holds(virtual+allGadgets, w.beta)
	c.holds(virtual + allGadgets + "?fieldSelector=metadata.name%3Dg")
	silent.expect("closed") // It was opened too soon, and stays silent for good.
}

func (w world) testUnbind(c client) {
	objects, bindings := c.watch(w.virtual(1)+allWidgets+watchList), c.watch(w.virtual(1)+allBindings+watchList)
	objects.until("END")
	bindings.until("END")
	w.beta.unbind(c.T, widgets)
	equal(c, "cluster of the delete", clusterOf(objects.expect("DELETED x")[0]), w.beta.cluster)
	if binding := bindings.until("DELETED widgets"); binding.GetDeletionTimestamp() == nil {
		c.Errorf("an unbind looks like a move: %v", binding)
	}

	// What was claimed stays on the wildcard until it is next written.
	c.holds(w.virtual(1)+allGadgets, w.beta)
	c.answers("a claimed object on its own", c.get(w.virtual(1)+strings.Replace(allGadgets, "*", w.beta.cluster, 1)+"/g"), "403 Forbidden")
	await.Equal(c, "a write to end the claim", 0, func() int {
		c.ok(c.patch(w.proxy+strings.Replace(allGadgets, "*", w.beta.path, 1)+"/g", mergePatch, `{"spec":{"size":2}}`))
		return len(c.ok(c.get(w.virtual(1) + allGadgets)).items())
	})
}

func (w world) testMove(c client) {
	kept := widgets.New("default", "y")
	kept.SetFinalizers([]string{"demo.example/keep"})
	w.alpha.create(c.T, kept)
	objects, bindings := c.watch(w.virtual(1)+allWidgets+watchList), c.watch(w.virtual(1)+allBindings+watchList)
	objects.until("END")
	bindings.until("END")
	before := c.ok(c.get(w.virtual(1) + allWidgets)).items()

	w.alpha.move(c.T, 2)
	deleted := objects.expect("DELETED x", "DELETED y")
	equal(c, "version of the second delete", deleted[1].GetResourceVersion(), deleted[0].GetResourceVersion())
	equal(c, "deletionTimestamp", field(deleted[1], "metadata", "deletionTimestamp"), "")
	binding := bindings.until("DELETED widgets")
	equal(c, "deletionTimestamp of the binding", field(binding, "metadata", "deletionTimestamp"), "")
	equal(c, "its finalizers", binding.GetFinalizers(), []string{finalizer})

	if a := c.get(w.virtual(1) + "/clusters/" + w.alpha.cluster + ownWidgets); a.code == http.StatusOK {
		c.Error("the origin still answers for the workspace")
	}
	c.holds(w.virtual(2)+allWidgets, w.alpha, w.alpha)
	for i, obj := range c.get(w.virtual(2) + allWidgets).items() {
		equal(c, "UID on the destination", obj.GetUID(), before[i].GetUID())
	}
	url := w.proxy + "/clusters/" + w.alpha.path + ownWidgets
	c.holds(url, w.alpha, w.alpha)
	c.ok(c.patch(url+"/y", mergePatch, `{"metadata":{"finalizers":null}}`))
	w.awaitEndpoints(c, 2)

	w.alpha.unbind(c.T, widgets)
	w.awaitEndpoints(c)
}
