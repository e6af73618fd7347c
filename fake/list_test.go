package fake_test

import (
	"net/url"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"

	"github.com/shardwatch/shardwatch/fake"
)

func TestPagesShowOneMoment(t *testing.T) {
	inWorld(t, func(w *world) {
		w.alpha.Create(sized("y", 1))
		w.alpha.Create(sized("z", 1))
		first := w.get(w.vw + allWidgets + "?limit=1")
		equal(w, "first page", first.keys(), []string{"alpha/x"})

		w.alpha.Delete(widgets.GVR, "default", "y")
		w.alpha.Update(sized("z", 2))
		w.alpha.Create(sized("zz", 1))
		equal(w, "now", w.get(w.vw+allWidgets).keys(), []string{"alpha/x", "alpha/z", "alpha/zz"})

		second := w.get(w.vw + allWidgets + "?limit=2&continue=" + first.list().GetContinue())
		equal(w, "second page", second.keys(), []string{"alpha/y", "alpha/z"})
		equal(w, "size", field(&second.list().Items[1], "spec", "size"), "1")
		equal(w, "version", second.list().GetResourceVersion(), first.list().GetResourceVersion())
		equal(w, "token", second.list().GetContinue(), "")

		exact := w.vw + alphaWidgets + "?resourceVersionMatch=Exact&resourceVersion=" + first.list().GetResourceVersion()
		equal(w, "exact", w.get(exact).keys(), []string{"alpha/x", "alpha/y", "alpha/z"})
	})
}

func TestContinueTokensExpire(t *testing.T) {
	for name, expire := range map[string]func(*world){
		"by compaction": func(w *world) { w.b.Compact(fake.Only(widgets.GVR)) },
		"with the history": func(w *world) {
			for i := range 3 {
				w.alpha.Update(sized("x", i))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.alpha.Create(sized("y", 1))
				token := w.get(w.vw + allWidgets + "?limit=1").list().GetContinue()
				expire(w)
				equal(w, "answer", w.get(w.vw+allWidgets+"?continue="+token).String(), "410 Expired")
			}, fake.WithHistory(2))
		})
	}
}

func TestSelectors(t *testing.T) {
	inWorld(t, func(w *world) {
		red := widgets.New("other", "y")
		red.SetLabels(map[string]string{"color": "red"})
		w.alpha.Create(red)
		const inAlpha = "/clusters/alpha/apis/demo.example/v1/widgets"
		for _, tc := range []struct {
			path, parameter, selector string
			want                      []string
		}{
			{allWidgets, "labelSelector", "color=red", []string{"alpha/y"}},
			{allWidgets, "labelSelector", "!color", []string{"alpha/x"}},
			{allWidgets, "fieldSelector", "metadata.name=x", []string{"alpha/x"}},
			{allWidgets, "fieldSelector", "metadata.namespace!=default", []string{"alpha/y"}},
			{inAlpha, "fieldSelector", "metadata.namespace=default", []string{"alpha/x"}},
			{alphaWidgets, "labelSelector", "", []string{"alpha/x"}},
			// On a wildcard, kcp finds nothing for these two.
			{allWidgets, "fieldSelector", "metadata.namespace=default", nil},
			{allBindings, "fieldSelector", "metadata.name=widgets", nil},
		} {
			got := w.get(w.vw + tc.path + "?" + tc.parameter + "=" + url.QueryEscape(tc.selector))
			equal(w, tc.selector, got.keys(), tc.want)
			equal(w, "version", got.list().GetResourceVersion(), w.version())
		}
	})
}

func TestRefusesBadQueries(t *testing.T) {
	inWorld(t, func(w *world) {
		for query, want := range map[string]string{
			"labelSelector=(":                              "400 BadRequest",
			"fieldSelector=spec.size%3D1":                  "400 BadRequest",
			"limit=many":                                   "400 BadRequest",
			"continue=nonsense":                            "400 BadRequest",
			"resourceVersion=new":                          "400 BadRequest",
			"resourceVersion=99999999":                     "504 Timeout",
			"resourceVersion=1&resourceVersionMatch=Exact": "410 Expired",
			"watch=true&sendInitialEvents=true":            "422 Invalid",
		} {
			equal(w, query, w.get(w.vw+allWidgets+"?"+query).String(), want)
		}
		equal(w, "protobuf alone", w.get(w.vw+allWidgets, "Accept", "application/vnd.kubernetes.protobuf").String(), "406 NotAcceptable")
	})
}

func TestMetadataOnly(t *testing.T) {
	inWorld(t, func(w *world) {
		w.alpha.Update(sized("x", 1))
		client := metadata.NewForConfigOrDie(w.alpha.Config()).Resource(widgets.GVR).Namespace("default")
		want := map[string]string{"kcp.io/cluster": "alpha"}
		equal(w, "get", must(client.Get(w.Context(), "x", metav1.GetOptions{})).Annotations, want)
		equal(w, "list", must(client.List(w.Context(), metav1.ListOptions{})).Items[0].Annotations, want)

		s := w.watch(w.vw+allWidgets+watchList, "Accept", asMetadata)
		s.expect("ADDED alpha/x", "END")
		equal(w, "spec", field(s.last(2), "spec"), "<nil>")
		equal(w, "bookmark", s.last(1).Object, map[string]any{
			"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata",
			"metadata": map[string]any{
				"resourceVersion": w.version(),
				"annotations":     map[string]any{"k8s.io/initial-events-end": "true", "kcp.io/original-api-version": "demo.example/v1"},
			},
		})
		equal(w, "stored", w.alpha.Get(widgets.GVR, "", "x").GetAnnotations(), map[string]string{"kcp.io/cluster": "alpha"})
	})
}
