package fake_test

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

func typed[T any](obj *unstructured.Unstructured) *T {
	out := new(T)
	return must(out, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(obj.Object, out, true))
}

func (w *world) expectEndpoints(want ...string) {
	w.Helper()
	var urls []string
	slice := typed[apisv1alpha1.APIExportEndpointSlice](w.k.Workspace("root:provider").Get(endpointSlices, "", "widgets"))
	for _, endpoint := range slice.Status.APIExportEndpoints {
		urls = append(urls, endpoint.URL)
	}
	equal(w, "endpoints", urls, want)
}

func TestAnExportAndItsBindingShowOneIdentity(t *testing.T) {
	inWorld(t, func(w *world) {
		hash := w.export.Identity()
		equal(w, "is a hash", regexp.MustCompile(`^[0-9a-f]{64}$`).MatchString(hash), true)
		older := exports
		older.Version = "v1alpha1"
		provider := w.k.Workspace("root:provider")
		equal(w, "v1alpha2", typed[apisv1alpha2.APIExport](provider.Get(exports, "", "widgets")).Status.IdentityHash, hash)
		old := typed[apisv1alpha1.APIExport](provider.Get(older, "", "widgets"))
		equal(w, "v1alpha1", append(old.Spec.LatestResourceSchemas, old.Status.IdentityHash), []string{"v1.widgets.demo.example", hash})

		binding := typed[apisv1alpha2.APIBinding](&w.get(w.vw + allBindings).list().Items[0])
		equal(w, "annotations", binding.Annotations, map[string]string{"kcp.io/cluster": "alpha", "kcp.io/path": "root:alpha"})
		equal(w, "finalizers", binding.Finalizers, []string{"apis.kcp.io/apibinding-finalizer"})
		equal(w, "export", *binding.Spec.Reference.Export, apisv1alpha2.ExportBindingReference{Path: "root:provider", Name: "widgets"})
		equal(w, "bound identity", binding.Status.BoundResources[0].Schema.IdentityHash, hash)
	})
}

func TestTheSliceFollowsBindings(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.follow(w.k.Config().Host + "/clusters/root:provider/apis/apis.kcp.io/v1alpha1/apiexportendpointslices")
		w.expectEndpoints("https://b.kcp.test/services/apiexport/provider/widgets")
		beta := w.b.Workspace("root:beta")
		beta.Bind(w.export)
		w.alpha.Unbind(w.export)
		s.expect()
		beta.Unbind(w.export)
		s.expect("MODIFIED provider/widgets")
		equal(w, "endpoints", field(s.last(1), "status", "endpoints"), "<nil>")

		w.k.Workspace("root:provider").Delete(endpointSlices, "", "widgets")
		beta.Bind(w.export)
		s.expect("DELETED provider/widgets")
	})
}

func TestATestsOwnSliceIsLeftAlone(t *testing.T) {
	w := newWorld(t)
	provider := w.k.Workspace("root:provider")
	created := provider.Create(&apisv1alpha1.APIExportEndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Name: "own"},
		Status:     apisv1alpha1.APIExportEndpointSliceStatus{APIExportEndpoints: []apisv1alpha1.APIExportEndpoint{{URL: "no URL"}}},
	})
	w.alpha.Unbind(w.export)
	equal(t, "endpoints", field(created, "status", "endpoints"), "[map[url:no URL]]")
	equal(t, "slice", provider.Get(endpointSlices, "", "own"), created)
}

func TestABindingTakesRequestsOnceItIsReady(t *testing.T) {
	inWorld(t, func(w *world) {
		s, beta := w.follow(w.vw+allBindings), w.b.Workspace("root:beta")
		state := func() string {
			status := typed[apisv1alpha2.APIBinding](s.last(1)).Status
			answer := w.get(w.vw + strings.Replace(alphaWidgets, "alpha", "beta", 1))
			return fmt.Sprintf("%s %s=%s %s", status.Phase, status.Conditions[0].Type, status.Conditions[0].Status, answer)
		}
		beta.BeginBind(w.export)
		s.expect("ADDED beta/widgets")
		equal(w, "before", state(), "Binding Ready=False 403 Forbidden")
		beta.Bind(w.export)
		s.expect("MODIFIED beta/widgets")
		equal(w, "after", state(), "Bound Ready=True 200")
	})
}

func TestUnbindingWaitsForFinalizers(t *testing.T) {
	inWorld(t, func(w *world) {
		held := sized("held", 1)
		held.SetFinalizers([]string{"demo.example/hold"})
		w.alpha.Create(held)
		objects, bound := w.follow(w.vw+allWidgets), w.follow(w.vw+allBindings)

		w.do(http.MethodDelete, w.alpha.Config().Host+"/apis/apis.kcp.io/v1alpha2/apibindings/widgets", "")
		bound.expect("MODIFIED alpha/widgets", "MODIFIED alpha/widgets") // The second sets kcp's condition.
		objects.expect("MODIFIED alpha/held", "DELETED alpha/x")
		w.expectEndpoints(w.vw)
		equal(w, "create", w.do(http.MethodPost, w.vw+alphaWidgets, `{"metadata":{"name":"y"}}`).code, http.StatusForbidden)

		w.do(http.MethodPatch, w.vw+alphaWidgets+"/held", `{"metadata":{"finalizers":null}}`, "Content-Type", "application/merge-patch+json")
		objects.expect("DELETED alpha/held", "closed")
		bound.expect("MODIFIED alpha/widgets", "DELETED alpha/widgets")
		equal(w, "has a deletionTimestamp", bound.last(1).GetDeletionTimestamp() != nil, true)
		equal(w, "finalizers", bound.last(1).GetFinalizers(), []string{"apis.kcp.io/apibinding-finalizer"})
		w.expectEndpoints()
	})
}

func TestClaimedObjectsComeWithTheBindingAndOutlastIt(t *testing.T) {
	inWorld(t, func(w *world) {
		beta := w.b.Workspace("root:beta")
		beta.Create(configMaps.New("", "c"))
		w.alpha.Create(configMaps.New("", "c"))
		w.export.Claim(configMaps.GVR)
		s := w.watch(w.vw + allConfigMaps + watchList)
		s.expect("ADDED alpha/c", "END")
		beta.Bind(w.export)
		w.alpha.Unbind(w.export)
		s.expect("ADDED beta/c")
		w.alpha.Update(configMaps.New("", "c"))
		s.expect("DELETED alpha/c")
		equal(w, "still stored", len(w.alpha.List(configMaps.GVR)), 1)
	})
}

func TestAClaimedResourceIsServedOnceItsOwnExportIsBound(t *testing.T) {
	inWorld(t, func(w *world) {
		other := w.k.Export("root:other", "gadgets", gadgets)
		w.export.Claim(gadgets.GVR)
		claim := typed[apisv1alpha2.APIBinding](w.alpha.Get(bindings, "", "widgets")).Spec.PermissionClaims[0]
		equal(w, "claim", claim.IdentityHash, other.Identity())
		equal(w, "version", w.get(w.vw+allGadgets).list().GetResourceVersion(), "")

		beta := w.b.Workspace("root:beta")
		beta.Bind(other)
		beta.Create(gadgets.New("", "g"))
		s := w.watch(w.vw + allGadgets + watchList)
		s.expect("END")
		equal(w, "in alpha", w.get(w.vw+strings.Replace(allGadgets, "*", "alpha", 1)).code, http.StatusNotFound)
		w.alpha.Bind(other)
		w.alpha.Create(gadgets.New("", "g"))
		s.expect("ADDED alpha/g")
	})
}

func TestARecreatedExportHasAnotherIdentityAndNoObjects(t *testing.T) {
	inWorld(t, func(w *world) {
		direct, old, version := w.b.URL()+allWidgets+":", w.export.Identity(), w.version()
		s := w.follow(direct + old)
		w.export.Recreate()
		w.alpha.Create(sized("y", 1))
		s.expect("closed")
		equal(w, "old identity", w.get(direct+old).String(), "404 text")
		equal(w, "new identity", w.get(direct+w.export.Identity()).keys(), []string{"alpha/y"})
		w.watch(w.vw+allWidgets+watchFrom+version).expect("ERROR 410 Expired", "closed")
		contains(w, w.get(w.vw+allBindings).body, w.export.Identity())

		w.k.Workspace("root:provider").Delete(exports, "", "widgets")
		equal(w, "deleted", w.get(w.vw+allWidgets).String(), "500 text")
	})
}

func TestRootsIdentitiesAreOnTheOtherShards(t *testing.T) {
	inWorld(t, func(w *world) {
		const cache = "/clusters/system:shard/api/v1/namespaces/default/configmaps/apiexport-identity-cache"
		equal(w, "root shard", w.get(w.a.URL()+cache).code, http.StatusNotFound)
		export := w.k.Export("root", "shards.core.kcp.io")
		for range 2 {
			contains(w, w.get(w.c.URL()+cache).body, `"shards.core.kcp.io":"`+export.Identity()+`"`)
			all := w.a.URL() + "/clusters/*/apis/core.kcp.io/v1alpha1/shards"
			equal(w, "no identity", w.get(all).code, http.StatusNotFound)
			equal(w, "shards", w.get(all+":"+export.Identity()).keys(), []string{"root/a", "root/b", "root/c"})
			export.Recreate()
		}
	})
}

func TestShardsJoinAndLeave(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.follow(w.k.Config().Host + "/clusters/root/apis/core.kcp.io/v1alpha1/shards")
		d := w.k.AddShard("d")
		d.SetLabels(map[string]string{"region": "east"})
		s.expect("ADDED root/d", "MODIFIED root/d")
		equal(w, "labels", s.last(1).GetLabels(), map[string]string{"name": "d", "region": "east"})
		equal(w, "URLs", field(s.last(1), "spec"), "map[baseURL:https://d.kcp.test externalURL:https://kcp.test virtualWorkspaceURL:https://d.kcp.test]")

		objects := w.follow(w.vw + allWidgets)
		w.b.Remove()
		s.expect("DELETED root/b")
		objects.expect("broken")
		w.expectEndpoints()
		w.expectRefusal()

		w.k.AddShard("b").Workspace("root:alpha").Bind(w.export)
		equal(w, "keys", w.get(w.vw+allWidgets).keys(), nil)
		w.expectEndpoints(w.vw)
	})
}

func TestAVersionThatIsNotServedGets404AndKeepsItsObjects(t *testing.T) {
	inWorld(t, func(w *world) {
		watch, discovery := w.follow(w.vw+allWidgets), w.vw+"/clusters/*/apis/"+widgets.GVR.GroupVersion().String()
		w.export.SetServed(widgets.GVR, false)
		watch.expect("closed")
		for _, url := range []string{w.vw + allWidgets, w.vw + alphaWidgets, w.b.URL() + alphaWidgets, w.b.URL() + allWidgets + ":" + w.export.Identity()} {
			equal(w, url, w.get(url).code, http.StatusNotFound)
		}
		equal(w, "in discovery", strings.Contains(w.get(discovery).String(), `"widgets"`), false)
		w.alpha.Create(sized("y", 1))

		w.export.SetServed(widgets.GVR, true)
		equal(w, "keys", w.get(w.vw+allWidgets).keys(), []string{"alpha/x", "alpha/y"})
	})
}
