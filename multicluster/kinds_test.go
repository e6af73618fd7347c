package multicluster_test

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/multicluster"
)

func widgetLists() []client.ObjectList {
	return []client.ObjectList{&WidgetList{}, ofKind(&unstructured.UnstructuredList{}, "WidgetList"), ofKind(&metav1.PartialObjectMetadataList{}, "WidgetList")}
}

func firstItem(t *testing.T, list client.ObjectList) client.Object {
	t.Helper()
	items, err := meta.ExtractList(list)
	must(t, err)
	return items[0].(client.Object)
}

func TestAKindsSelectorHoldsForEveryGoTypeAndVersion(t *testing.T) {
	otherVersion := widgets.New("", "")
	otherVersion.SetAPIVersion("demo.example/v2")
	for name, example := range map[string]client.Object{"typed": &Widget{}, "metadata": ofKind(&metav1.PartialObjectMetadata{}, "Widget"), "another version": otherVersion} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.bind("a", "alpha", widget("x", "red"), widget("y", "blue"))
				w.start()
				for _, list := range widgetLists() {
					must(t, w.cluster("alpha").GetClient().List(t.Context(), list, client.Limit(5)))
					equal(t, names(t, list), []string{"alpha|x"})
				}
				for _, r := range w.kcp.Requests() {
					if r.Resource == widgets.GVR && r.Query.Get("labelSelector") != "color=red" {
						t.Errorf("a request lacks the selector: %v", r)
					}
				}
			}, multicluster.WithDeclaredType(example, informer.WithLabelSelector("color=red")))
		})
	}
}

func TestAKindsOptionsReplaceTheDefaults(t *testing.T) {
	stamp := func(text string) informer.Option {
		return informer.WithTransform(func(obj client.Object) (client.Object, error) {
			obj.SetGenerateName(obj.GetGenerateName() + text)
			return obj, nil
		})
	}
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("a", "alpha", widget("x", "red"), widgets.New("other", "y"), configMapIn("other", "kept"), configMapIn("third", "left-out"))
		w.start()
		for _, list := range widgetLists() {
			must(t, w.provider.List(t.Context(), list))
			equal(t, names(t, list), []string{"alpha|x"})
			equal(t, firstItem(t, list).GetGenerateName(), "own")
		}
		var others corev1.ConfigMapList
		must(t, w.provider.List(t.Context(), &others))
		equal(t, names(t, &others), []string{"alpha|kept"})
		equal(t, others.Items[0].GenerateName, "default")
	}, multicluster.WithDeclaredType(&Widget{}, informer.WithNamespaces("default"), stamp("own")),
		multicluster.WithInformerOptions(informer.WithNamespaces("default", "other"), stamp("default")))
}

func TestOnlyAListThatNoOptionFiltersGoesToTheShard(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("a", "alpha", widget("x", "red"), widget("y", "blue"), zones.New("", "north"))
		w.start()
		c, list := w.cluster("alpha").GetClient(), ofKind(&unstructured.UnstructuredList{}, "WidgetList")
		failsWith(t, c.List(t.Context(), list, client.MatchingFields{"metadata.name": "y"}), "no index")

		// The selector of a namespace does not concern a kind that has no namespaces.
		for _, opts := range [][]client.ListOption{nil, {client.MatchingFields{"metadata.name": "north"}}} {
			list = ofKind(&unstructured.UnstructuredList{}, "ZoneList")
			must(t, c.List(t.Context(), list, opts...))
			equal(t, names(t, list), []string{"alpha|north"})
		}
	}, multicluster.WithInformerOptions(informer.WithCompaction(), informer.WithNamespaceSelectors("default", informer.WithLabelSelector("color=red"))))
}

func TestTwoTypesOfAKindCannotHaveDifferentSelectors(t *testing.T) {
	build := func(second ...informer.Option) error {
		p, err := multicluster.New(&rest.Config{Host: "https://kcp.test"}, "root:provider:widgets", newScheme(t),
			multicluster.WithDeclaredType(&Widget{}, informer.WithLabelSelector("color=red")), multicluster.WithDeclaredType(widgets.New("", ""), second...))
		if err == nil {
			p.Factory().Shutdown()
		}
		return err
	}
	must(t, build())
	must(t, build(informer.WithLabelSelector("color=red"), informer.WithPacking()))
	failsWith(t, build(informer.WithLabelSelector("color=blue")), "color=red", "color=blue")
	failsWith(t, build(informer.WithLabelSelector("")), "color=red")
}

func TestDeepCopiesAreSkippedByKindUnlessAReadSaysOtherwise(t *testing.T) {
	disable := multicluster.WithUnsafeDisableDeepCopy
	for name, c := range map[string]struct {
		options []multicluster.Option
		read    *bool
		shared  bool
	}{
		"no option":           {},
		"the default":         {options: []multicluster.Option{disable(true)}, shared: true},
		"the kind":            {options: []multicluster.Option{disable(true, widgets.New("", ""))}, shared: true},
		"another kind":        {options: []multicluster.Option{disable(true, &corev1.ConfigMap{})}},
		"all but the kind":    {options: []multicluster.Option{disable(false, &Widget{}), disable(true)}},
		"a read wants a copy": {options: []multicluster.Option{disable(true)}, read: new(false)},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.bind("a", "alpha", widget("x", "red"))
				w.start()
				reader := w.cluster("alpha").GetClient()
				var cached, got Widget
				var list WidgetList
				must(t, reader.Get(t.Context(), key("x"), &cached, client.UnsafeDisableDeepCopy))
				must(t, reader.Get(t.Context(), key("x"), &got, &client.GetOptions{UnsafeDisableDeepCopy: c.read}))
				must(t, reader.List(t.Context(), &list, &client.ListOptions{UnsafeDisableDeepCopy: c.read}))
				for _, read := range []Widget{got, list.Items[0]} {
					equal(t, reflect.ValueOf(read.Labels).Pointer() == reflect.ValueOf(cached.Labels).Pointer(), c.shared)
				}
			}, c.options...)
		})
	}
}

func TestNewRefusesOptionsThatCannotHold(t *testing.T) {
	typed := func(opts ...informer.Option) multicluster.Option {
		return multicluster.WithDeclaredType(&Widget{}, opts...)
	}
	untyped := func(opts ...informer.Option) multicluster.Option {
		return multicluster.WithDeclaredType(widgets.New("", ""), opts...)
	}
	misspelt := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "configmap"}}
	for cause, opts := range map[string][]multicluster.Option{
		"color=red":         {typed(informer.WithLabelSelector("")), untyped(informer.WithLabelSelector("color=red"))},
		`"other"`:           {typed(informer.WithNamespaces()), untyped(informer.WithNamespaces("other"))},
		"label selector":    {typed(informer.WithLabelSelector("=="))},
		`"a,b"`:             {multicluster.WithInformerOptions(informer.WithNamespaces("a,b"))},
		`spelt "ConfigMap"`: {multicluster.WithDeclaredType(misspelt)},
	} {
		_, err := multicluster.New(&rest.Config{Host: "https://kcp.test"}, "root:provider:widgets", newScheme(t), opts...)
		failsWith(t, err, cause)
	}
}

func TestTheCacheAppliesRawSelectors(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("a", "alpha", widget("x", "red"), widget("y", "blue"))
		w.start()
		c, list := w.cluster("alpha").GetClient(), ofKind(&unstructured.UnstructuredList{}, "WidgetList")
		must(t, c.List(t.Context(), list, &client.ListOptions{Namespace: "default", Raw: &metav1.ListOptions{LabelSelector: "color=red"}}))
		equal(t, names(t, list), []string{"alpha|x"})
		failsWith(t, c.List(t.Context(), list, &client.ListOptions{Namespace: "default", Raw: &metav1.ListOptions{FieldSelector: "metadata.name=x"}}), "no index")
	}, multicluster.WithInformerOptions(informer.WithNamespaces("default")))
}

func TestAKindsNamespaceHasTheDefaultOfAllOtherNamespaces(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("a", "alpha", widget("x", "red"), widget("y", "blue"))
		w.start()
		var list WidgetList
		must(t, w.cluster("alpha").GetClient().List(t.Context(), &list))
		equal(t, names(t, &list), []string{"alpha|x"})
	}, multicluster.WithInformerOptions(informer.WithNamespaceSelectors("", informer.WithLabelSelector("color=red")), informer.WithNamespaces("system")),
		multicluster.WithDeclaredType(&Widget{}, informer.WithNamespaces("default")))
}

func TestAListFailsIfTheSourceCannotTellItsWorkspaces(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("a", "alpha", widget("x", "red"))
		w.follow(shards.Static(shards.Endpoint{URL: w.export.URL(w.kcp.Shard("a")) + "/clusters/alpha"}))
		defer w.provider.Factory().Shutdown()
		failsWith(t, w.provider.List(t.Context(), &WidgetList{}), "WithWorkspaceMarker")
	})
}
