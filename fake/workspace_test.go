package fake_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/fake"
)

type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Status            string `json:"status"`
}

func (w *Widget) DeepCopyObject() runtime.Object {
	return &Widget{w.TypeMeta, *w.DeepCopy(), w.Status}
}

func TestTypedObjectsNeedNoTypeMeta(t *testing.T) {
	w := newWorld(t)
	named := metav1.ObjectMeta{Name: "y"}
	for want, obj := range map[string]runtime.Object{
		"demo.example/v1 Widget default alpha":         &Widget{ObjectMeta: named},
		"v1 Event default alpha":                       &corev1.Event{ObjectMeta: named},
		"events.k8s.io/v1 Event default alpha":         &eventsv1.Event{ObjectMeta: named},
		"tenancy.kcp.io/v1alpha1 WorkspaceType  alpha": &tenancyv1alpha1.WorkspaceType{ObjectMeta: named},
	} {
		got := w.alpha.Create(obj)
		equal(t, "created", strings.Join([]string{got.GetAPIVersion(), got.GetKind(), got.GetNamespace(), got.GetAnnotations()["kcp.io/cluster"]}, " "), want)
	}
	got := w.alpha.Update(&Widget{ObjectMeta: named, Status: "ready"})
	equal(t, "status", field(got, "status"), "ready")
	equal(t, "generation", got.GetGeneration(), 1)
}

func TestStoresWhatItIsGivenAndSharesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		given := sized("y", []string{"not", "a number"})
		given.Object["metadata"] = map[string]any{"name": "y", "labels": map[string]any{"count": 3}}
		w.alpha.Create(given).Object["spec"] = nil
		given.Object["spec"] = nil
		w.b.List(widgets.GVR)[1].Object["spec"] = nil
		body := w.get(w.vw + alphaWidgets + "/y").body
		contains(w, body, `"spec":{"size":["not","a number"]}`)
		contains(w, body, `"labels":{"count":3}`)
	})
}

func TestReadsBackByWorkspaceAndShard(t *testing.T) {
	w := newWorld(t)
	team := w.b.Workspace("root:org:team")
	team.Bind(w.export)
	team.Create(sized("x", 1))
	keys := func(objects []*unstructured.Unstructured) (keys []string) {
		for _, obj := range objects {
			keys = append(keys, keyOf(obj))
		}
		return keys
	}
	equal(t, "names", fmt.Sprint(team.Path(), " ", team.Cluster()), "root:org:team org-team")
	equal(t, "found again", w.k.Workspace("root:org:team") == team, true)
	equal(t, "workspace", keys(team.List(widgets.GVR)), []string{"org-team/x"})
	equal(t, "its shard", keys(w.b.List(widgets.GVR)), []string{"alpha/x", "org-team/x"})
	equal(t, "another shard", keys(w.a.List(widgets.GVR)), nil)
	equal(t, "absent", team.Get(widgets.GVR, "default", "y"), nil)
}

func TestRegisteredResourcesAreEverywhereInEachVersion(t *testing.T) {
	v2 := gadgets
	v2.GVR.Version = "v2"
	inWorld(t, func(w *world) {
		w.c.Workspace("root:beta").Create(gadgets.New("default", "g"))
		equal(w, "v1", w.get(w.c.URL()+allGadgets).keys(), []string{"beta/g"})
		items := w.get(w.c.URL() + strings.Replace(allGadgets, "v1", "v2", 1)).list().Items
		equal(w, "v2", items[0].GetAPIVersion(), "other.example/v2")
	}, fake.WithResources(gadgets, v2))
}

func TestMisuseEndsWithAnError(t *testing.T) {
	type env struct {
		fake.TB
		k      *fake.KCP
		a, b   *fake.Shard
		ws     *fake.Workspace
		export *fake.Export
	}
	for want, misuse := range map[string]func(env){
		"at least one shard":        func(e env) { fake.New(e, fake.WithShards()) },
		"already a shard":           func(e env) { e.k.AddShard("a") },
		"shard name":                func(e env) { e.k.AddShard("A/B") },
		"no shard \"z\"":            func(e env) { e.k.Shard("z") },
		"at least one change":       func(e env) { fake.New(e, fake.WithHistory(0)) },
		"has no Kind":               func(e env) { fake.New(e, fake.WithResources(fake.Resource{GVR: gadgets.GVR})) },
		"already served":            func(e env) { e.k.Export("root", "maps", configMaps) },
		"use WithLoopback":          func(e env) { e.k.WriteKubeconfig("unwritten") },
		"not a path":                func(e env) { e.a.Workspace("alpha") },
		"not on this shard":         func(e env) { e.a.Workspace("root:alpha") },
		"already an export":         func(e env) { e.k.Export("root", "widgets", gadgets) },
		"not an export of this kcp": func(e env) { e.ws.Bind(nil) },
		"not a shard of this kcp":   func(e env) { e.ws.BeginMove(fake.New(e).Shard("root")) },
		"is already bound":          func(e env) { e.ws.Bind(e.export); e.ws.Bind(e.export) },
		"from another export":       func(e env) { e.ws.Bind(e.export); e.ws.Bind(e.k.Export("root", "rival", widgets)) },
		"is not bound":              func(e env) { e.ws.Unbind(e.export) },
		"bind its export":           func(e env) { e.ws.Create(sized("x", 1)) },
		"object is nil":             func(e env) { e.ws.Create((*Widget)(nil)) },
		"unsupported type":          func(e env) { e.ws.Bind(e.export); e.ws.Create(sized("x", func() {})) },
		"\"c\" not found":           func(e env) { e.ws.Update(configMaps.New("", "c")) },
		"\"d\" not found":           func(e env) { e.ws.Delete(configMaps.GVR, "", "d") },
		"is not built in":           func(e env) { e.b.Stall(fake.Only(gadgets.GVR)) },
		"Times does not apply":      func(e env) { e.b.Cut(fake.Times(2)) },
		"Times needs":               func(e env) { e.b.Flap(fake.Times(0)) },
		"not a verb":                func(e env) { e.b.Stall(fake.Verbs("GET")) },
		"not the code of a failure": func(e env) { e.b.Fail(200) },
		"not a way to be unserved":  func(e env) { e.b.Unserve(widgets.GVR, 0) },
		"middleware is nil":         func(e env) { e.b.Intercept(nil) },
		"holds the export":          func(e env) { e.a.Remove() },
		"shard was removed":         func(e env) { e.b.Remove(); e.b.Cut() },
		"already on that shard":     func(e env) { e.ws.BeginMove(e.b) },
		"the workspace is moving":   func(e env) { e.ws.BeginMove(e.a); e.ws.Bind(e.export) },
		"already called":            func(e env) { m := e.ws.BeginMove(e.a); m.Arrive(); m.Arrive() },
		"no shard holds":            func(e env) { e.ws.BeginMove(e.a).Leave(); e.ws.List(widgets.GVR) },
	} {
		err := fake.Run(func(tb fake.TB) {
			k := fake.New(tb, fake.WithShards("a", "b"))
			misuse(env{tb, k, k.Shard("a"), k.Shard("b"), k.Shard("b").Workspace("root:alpha"), k.Export("root", "widgets", widgets)})
			t.Errorf("%s: went on", want)
		})
		contains(t, fmt.Sprint(err), want)
	}
}

func TestRunCleansUpInReverseAfterAFailure(t *testing.T) {
	var order []int
	err := fake.Run(func(tb fake.TB) {
		tb.Cleanup(func() { order = append(order, 1) })
		tb.Cleanup(func() { order = append(order, 2); tb.Fatalf("cleanup") })
		tb.Fatalf("after %v", time.Second)
	})
	equal(t, "order", order, []int{2, 1})
	equal(t, "error", fmt.Sprint(err), errors.Join(errors.New("after 1s"), errors.New("cleanup")).Error())
}

func TestWhatIsCreatedDuringARemovalGoesToo(t *testing.T) {
	things := fake.Resource{GVR: schema.GroupVersionResource{Group: "late.example", Version: "v1", Resource: "things"}, Kind: "Thing", ClusterScoped: true}
	k := fake.New(t)
	shard := k.Shards()[0]
	ws := shard.Workspace("root:team")
	ws.Bind(k.Export("root:provider", "things", things))
	held := things.New("", "held")
	held.SetFinalizers([]string{"late.example/keep"})
	ws.Create(held)
	ws.Remove()
	ws.Create(&tenancyv1alpha1.Workspace{ObjectMeta: metav1.ObjectMeta{Name: "child"}})
	held = ws.Get(things.GVR, "", "held")
	held.SetFinalizers(nil)
	if ws.Update(held); ws.Shard() != nil {
		t.Error("the workspace is still there")
	}
}
