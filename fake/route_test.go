package fake_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/restmapper"

	"github.com/shardwatch/shardwatch/fake"
)

func TestEachURLAnswersAsKCPDoes(t *testing.T) {
	inWorld(t, func(w *world) {
		w.a.Workspace("root:beta").Bind(w.export)
		w.b.Workspace("root:unbound")
		proxy, shard, hash := w.k.Config().Host, w.b.URL(), ":"+w.export.Identity()
		in := func(cluster string) string { return strings.Replace(alphaWidgets, "alpha", cluster, 1) }
		for _, tc := range []struct{ name, url, want, message string }{
			{"proxy by name", proxy + alphaWidgets + "/x", "200", `"name":"x"`},
			{"proxy by path", proxy + in("root:alpha") + "/x", "200", `"kcp.io/cluster":"alpha"`},
			{"proxy wildcard", proxy + allWidgets + hash, "403 Forbidden", "workspace access not permitted"},
			{"proxy unknown workspace", proxy + in("root:nowhere"), "403 Forbidden", "workspace access not permitted"},
			{"proxy without a binding", proxy + in("unbound"), "404 text", "404 page not found"},
			{"proxy without a cluster", proxy + "/api/v1/configmaps", "404 NotFound", "/clusters/NAME"},
			{"proxy readiness", proxy + "/readyz", "200", "ok"},

			{"shard with the identity", shard + allWidgets + hash, "200", `"name":"x"`},
			{"shard with an escaped star", shard + strings.Replace(allWidgets, "*", "%2A", 1) + hash, "200", `"name":"x"`},
			{"shard with no identity", shard + allWidgets + watchList, "404 text", "404 page not found"},
			{"shard with another identity", shard + allWidgets + ":" + strings.Repeat("0", 64), "404 text", ""},
			{"shard with no binding", w.c.URL() + allWidgets + hash + watchList, "404 text", ""},
			{"shard built-in", shard + allConfigMaps, "200", "ConfigMapList"},
			{"shard built-in with an identity", shard + allConfigMaps + hash, "404 text", ""},
			{"shard one workspace", shard + alphaWidgets, "200", `"name":"x"`},
			{"shard one workspace with an identity", shard + alphaWidgets + hash, "403 Forbidden", "widgets" + hash},
			{"shard another shard's workspace", shard + in("beta"), "403 Forbidden", ""},
			{"shard get across clusters", shard + "/clusters/*/api/v1/namespaces/default", "405 MethodNotAllowed", ""},
			{"shard namespace in a wildcard", shard + in("*") + hash, "200", `"items":[]`},
			{"shard cache server", shard + "/services/cache/shards/*" + allWidgets, "404 NotFound", "the fake does not serve"},

			{"virtual wildcard", w.vw + allWidgets, "200", `"name":"x"`},
			{"virtual with an identity", w.vw + allWidgets + hash, "404 text", ""},
			{"virtual unclaimed resource", w.vw + "/clusters/*/api/v1/secrets" + watchList, "404 text", ""},
			{"virtual one workspace", w.vw + alphaWidgets + "/x", "200", `"name":"x"`},
			{"virtual by path", w.vw + in("root:alpha"), "403 Forbidden", ""},
			{"virtual without a binding", w.vw + in("unbound"), "403 Forbidden", ""},
			{"virtual another shard's workspace", w.vw + in("beta") + "/x", "403 Forbidden", `in the namespace \"default\": access denied`},
			{"virtual namespace in a wildcard", w.vw + in("*"), "400", "not scoped to namespace default"},
			{"virtual missing export", strings.Replace(w.vw, "widgets", "nope", 1) + allWidgets, "500 text", `"nope" not found`},
			{"virtual bindings", w.vw + allBindings, "200", `"apiVersion":"apis.kcp.io/v1alpha2"`},
			{"virtual older bindings", w.vw + strings.Replace(allBindings, "v1alpha2", "v1alpha1", 1), "200", `"apiVersion":"apis.kcp.io/v1alpha1","kind":"APIBinding",`},
			{"virtual bindings where there are none", w.export.URL(w.c) + allBindings, "200", "resourceVersion"},
		} {
			got := w.get(tc.url)
			equal(w, tc.name, got.String(), tc.want)
			contains(w, got.body, tc.message)
		}
	})
}

func TestIdentitiesKeepSameNamedResourcesApart(t *testing.T) {
	inWorld(t, func(w *world) {
		rival, beta := w.k.Export("root:rival", "widgets", widgets), w.b.Workspace("root:beta")
		beta.Bind(rival)
		held := widgets.New("default", "x")
		held.SetFinalizers([]string{"demo.example/hold"})
		beta.Create(held)
		beta.Delete(widgets.GVR, "default", "x")

		equal(w, "virtual workspace", w.get(w.vw+allWidgets).keys(), []string{"alpha/x"})
		equal(w, "its bindings", w.get(w.vw+allBindings).keys(), []string{"alpha/widgets"})
		equal(w, "shard", w.get(w.b.URL()+allWidgets+":"+rival.Identity()).keys(), []string{"beta/x"})
		equal(w, "metadata alone", w.get(w.b.URL()+allWidgets, "Accept", asMetadata).keys(), []string{"alpha/x", "beta/x"})
	})
}

func TestDiscoveryFeedsARESTMapper(t *testing.T) {
	inWorld(t, func(w *world) {
		widget, secret := schema.GroupKind{Group: "demo.example", Kind: "Widget"}, schema.GroupKind{Kind: "Secret"}
		for host, hasSecrets := range map[string]bool{
			w.alpha.Config().Host:             true,
			w.b.URL() + "/clusters/*":         true,
			w.vw + "/clusters/alpha":          false,
			w.export.URL(w.c) + "/clusters/*": false,
		} {
			cfg := w.k.Config()
			cfg.Host = host
			client := discovery.NewDiscoveryClientForConfigOrDie(cfg)
			if _, _, err := client.ServerGroupsAndResources(); err != nil {
				w.Fatal(host, err)
			}
			equal(w, "version", must(client.ServerVersion()).Major, "1")
			mapper := restmapper.NewDiscoveryRESTMapper(must(restmapper.GetAPIGroupResources(client)))
			mapping := must(mapper.RESTMapping(widget))
			equal(w, host, mapping.Resource, widgets.GVR)
			equal(w, host, mapping.Scope.Name(), meta.RESTScopeNameNamespace)
			equal(w, host, must(mapper.RESTMapping(schema.GroupKind{Group: "apis.kcp.io", Kind: "APIBinding"})).Resource, bindings)
			_, err := mapper.RESTMapping(secret)
			equal(w, host+" has secrets", err == nil, hasSecrets)
		}
		contains(w, w.get(w.vw+"/clusters/*/apis/demo.example").body, `"kind":"APIGroup"`)
		equal(w, "unknown version", w.get(w.vw+"/clusters/*/apis/demo.example/v9").code, http.StatusNotFound)
	})
}

func TestRecordsRequests(t *testing.T) {
	inWorld(t, func(w *world) {
		w.get(w.vw + allBindings)
		w.k.ForgetRequests()
		w.b.Fail(http.StatusTeapot, fake.Times(1))
		hash := w.export.Identity()
		w.get(w.b.URL() + allWidgets + ":" + hash + "?limit=1")
		w.follow(w.vw + allWidgets)
		must(w.widgets().Get(w.Context(), "x", metav1.GetOptions{}, "status"))

		now := time.Now()
		equal(w, "requests", w.k.Requests(), []fake.Request{
			{Time: now, Shard: "b", Cluster: "*", Verb: "list", Resource: widgets.GVR, Identity: hash, Path: allWidgets + ":" + hash, Query: url.Values{"limit": {"1"}}},
			{Time: now, Shard: "b", Export: "widgets", Cluster: "*", Verb: "watch", Resource: widgets.GVR, Path: "/services/apiexport/provider/widgets" + allWidgets, Query: must(url.ParseQuery(watchList[1:]))},
			{
				Time: now, Shard: "b", Cluster: "root:alpha", Verb: "get", Resource: widgets.GVR, Namespace: "default", Name: "x", Subresource: "status",
				Path: "/clusters/root:alpha/apis/demo.example/v1/namespaces/default/widgets/x/status",
			},
		})
	})
}
