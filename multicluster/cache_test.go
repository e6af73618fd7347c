package multicluster_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	mc "sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/multicluster"
)

func ofKind[T runtime.Object](obj T, kind string) T {
	obj.GetObjectKind().SetGroupVersionKind(demo.WithKind(kind))
	return obj
}

func byColor(obj client.Object) []string { return []string{obj.GetLabels()["color"]} }
func byName(obj client.Object) []string  { return []string{obj.GetName()} }

// failsWith checks an error's text, and that it does not pass for an absent object.
func failsWith(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil || apierrors.IsNotFound(err) {
		t.Fatalf("got %v, want an error with %q that is not NotFound", err, parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("%q lacks %q", err, part)
		}
	}
}

func is(t *testing.T, err, target error, want bool) {
	t.Helper()
	if errors.Is(err, target) != want {
		t.Errorf("errors.Is(%v, %v) = %t", err, target, !want)
	}
}

func TestEveryFormIsReadFromTheCache(t *testing.T) {
	for name, form := range map[string]func() (client.Object, client.ObjectList){
		"typed": func() (client.Object, client.ObjectList) { return &Widget{}, &WidgetList{} },
		"unstructured": func() (client.Object, client.ObjectList) {
			return ofKind(&unstructured.Unstructured{}, "Widget"), ofKind(&unstructured.UnstructuredList{}, "WidgetList")
		},
		"metadata": func() (client.Object, client.ObjectList) {
			return ofKind(&metav1.PartialObjectMetadata{}, "Widget"), ofKind(&metav1.PartialObjectMetadataList{}, "WidgetList")
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				far := widget("z", "red")
				far.Namespace = "far"
				w.bind("a", "alpha", widget("x", "red"), widget("y", "blue"), far)
				w.bind("a", "beta", widget("x", "red"), widget("only-beta", "red"))
				w.bind("b", "gamma", widget("x", "green"))
				obj, list := form()
				must(t, w.manager.GetFieldIndexer().IndexField(t.Context(), obj, "color", byColor))
				w.start()
				c := w.cluster("alpha").GetClient()

				must(t, c.Get(t.Context(), key("x"), obj))
				equal(t, obj.GetObjectKind().GroupVersionKind(), demo.WithKind("Widget"))
				pass(time.Second)
				w.kcp.ForgetRequests()
				if err := c.Get(t.Context(), key("only-beta"), obj); !apierrors.IsNotFound(err) {
					t.Errorf("another workspace's object: got %v, want NotFound", err)
				}

				// What a caller does to its copies, the cache must not see.
				scribble := func(obj runtime.Object) error {
					if u, ok := obj.(*unstructured.Unstructured); ok {
						return unstructured.SetNestedField(u.Object, "spoilt", "metadata", "labels", "color")
					}
					obj.(client.Object).GetLabels()["color"] = "spoilt"
					return nil
				}
				must(t, scribble(obj))
				must(t, c.List(t.Context(), list))
				must(t, meta.EachListItem(list, scribble))

				must(t, w.cluster("gamma").GetFieldIndexer().IndexField(t.Context(), obj, "name", byName))
				red := client.MatchingFields{"color": "red"}
				for _, test := range []struct {
					opts []client.ListOption
					want []string
				}{
					{nil, []string{"alpha|x", "alpha|y", "alpha|z"}},
					{[]client.ListOption{client.InNamespace("far")}, []string{"alpha|z"}},
					{[]client.ListOption{client.MatchingLabels{"color": "red"}}, []string{"alpha|x", "alpha|z"}},
					{[]client.ListOption{red}, []string{"alpha|x", "alpha|z"}},
					{[]client.ListOption{red, client.InNamespace("default")}, []string{"alpha|x"}},
					{[]client.ListOption{red, client.MatchingLabels{"color": "blue"}}, nil},
					{[]client.ListOption{client.MatchingFields{"name": "x"}}, []string{"alpha|x"}},
					{[]client.ListOption{client.MatchingFields{"name": "z", "color": "red"}}, []string{"alpha|z"}},
					{[]client.ListOption{client.MatchingFields{"name": "y", "color": "red"}}, nil},
					{[]client.ListOption{client.UnsafeDisableDeepCopy}, []string{"alpha|x", "alpha|y", "alpha|z"}},
				} {
					must(t, c.List(t.Context(), list, test.opts...))
					equal(t, names(t, list), test.want)
				}

				must(t, w.provider.List(t.Context(), list, client.MatchingFields{"name": "x"}))
				equal(t, names(t, list), []string{"alpha|x", "beta|x", "gamma|x"})
				must(t, w.provider.List(t.Context(), list, client.InNamespace("default"), client.MatchingLabels{"color": "red"}))
				equal(t, names(t, list), []string{"alpha|x", "beta|only-beta", "beta|x"})
				equal(t, len(w.kcp.Requests()), 0)
			})
		})
	}
}

func TestIndexFollowsChangesAndServesLaterWorkspaces(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		alpha := w.bind("a", "alpha", widget("x", "red"))
		w.start()
		var list WidgetList
		must(t, w.provider.List(t.Context(), &list))
		must(t, w.provider.IndexField(t.Context(), &Widget{}, "color", byColor))
		must(t, w.provider.IndexField(t.Context(), &Widget{}, "color", byColor))
		failsWith(t, w.provider.IndexField(t.Context(), &Widget{}, "color", byName), "indexer conflict", "cache_test.go")
		blue := client.MatchingFields{"color": "blue"}
		must(t, w.provider.List(t.Context(), &list, blue))
		equal(t, names(t, &list), nil)

		alpha.Update(widget("x", "blue"))
		w.bind("c", "gamma", widget("y", "blue"))
		pass(time.Second)
		must(t, w.provider.List(t.Context(), &list, blue))
		equal(t, names(t, &list), []string{"alpha|x", "gamma|y"})
		must(t, w.cluster("gamma").GetClient().List(t.Context(), &list, blue))
		equal(t, names(t, &list), []string{"gamma|y"})
	})
}

func TestClusterScopedGetIgnoresTheNamespace(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("a", "alpha", zones.New("", "north"))
		w.start()
		zone := ofKind(&unstructured.Unstructured{}, "Zone")
		must(t, w.cluster("alpha").GetClient().Get(t.Context(), key("north"), zone))
		equal(t, zone.GetName(), "north")
	})
}

func TestLimitedListCannotPassForTheWhole(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("a", "alpha", widget("x", "red"), widget("y", "red"))
		w.start()
		c := w.cluster("alpha").GetClient()
		var list WidgetList
		must(t, c.List(t.Context(), &list, client.Limit(1)))
		equal(t, len(list.Items), 1)
		failsWith(t, c.List(t.Context(), &list, client.Continue(list.Continue)), "cannot continue")
		must(t, c.List(t.Context(), &list, client.Limit(2)))
		equal(t, list.Continue, "")
	})
}

func TestBadReadsNameTheCause(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("a", "alpha")
		w.start()
		ctx, c := t.Context(), w.cluster("alpha").GetCache()
		must(t, c.IndexField(ctx, &Widget{}, "color", byColor))

		failsWith(t, c.List(ctx, &WidgetList{}, client.MatchingFields{"size": "1"}), `"size"`, "IndexField")
		failsWith(t, c.List(ctx, &WidgetList{}, client.MatchingFieldsSelector{Selector: fields.OneTermNotEqualSelector("color", "red")}), "equality")
		failsWith(t, c.Get(ctx, key("x"), nil), "nil")
		failsWith(t, c.List(ctx, (*WidgetList)(nil)), "nil")
		failsWith(t, c.Get(ctx, key("x"), &unstructured.Unstructured{}), "Kind")
		failsWith(t, c.IndexField(ctx, &Widget{}, "size", nil), "function")
		failsWith(t, c.RemoveInformer(ctx, &Widget{}), "share")

		type unregistered struct{ Widget }
		if err := c.Get(ctx, key("x"), &unregistered{}); !runtime.IsNotRegisteredError(err) {
			t.Errorf("a type that the scheme lacks: got %v", err)
		}
		if err := c.Get(ctx, key("x"), &corev1.Secret{}); !meta.IsNoMatchError(err) {
			t.Errorf("a kind that the export lacks: got %v", err)
		}
	})
}

func TestReadWaitsForAnAnswerOnItsWayButNotForAFailedShard(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("a", "alpha", widget("x", "red"))
		w.bind("b", "beta", widget("x", "red"))
		w.bind("c", "gamma", widget("x", "red"))
		w.kcp.Shard("b").Stall(fake.Only(widgets.GVR))
		w.kcp.Shard("c").Fail(403, fake.Only(widgets.GVR))
		w.start()
		get := func(ctx context.Context, name mc.ClusterName) error {
			return w.cluster(name).GetClient().Get(ctx, key("x"), &Widget{})
		}

		start := time.Now()
		must(t, get(t.Context(), "alpha"))
		err := get(t.Context(), "gamma")
		is(t, err, informer.ErrNotSynced, true)
		failsWith(t, err, "c.kcp.test", "widgets", "403")
		_, err = w.cluster("gamma").GetCache().GetInformer(t.Context(), &Widget{}, cache.BlockUntilSynced(true))
		is(t, err, informer.ErrNotSynced, true)
		equal(t, time.Since(start), 0)

		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err = get(brief, "beta")
		is(t, err, context.DeadlineExceeded, true)
		failsWith(t, err, "b.kcp.test", "widgets")

		time.AfterFunc(3*time.Second, w.kcp.Shard("b").Heal)
		must(t, get(t.Context(), "beta"))

		err = w.provider.List(t.Context(), &WidgetList{})
		is(t, err, informer.ErrNotSynced, true)
		failsWith(t, err, "c.kcp.test")
	})
}

func TestStaleShardServesWhatItHadAndDeniesNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		beta := w.bind("b", "beta", widget("x", "red"))
		w.start()
		c := w.cluster("beta").GetClient()
		must(t, c.Get(t.Context(), key("x"), &Widget{}))
		w.kcp.Shard("b").Down()
		beta.Create(widget("y", "red"))
		pass(time.Minute)

		must(t, c.Get(t.Context(), key("x"), &Widget{}))
		err := c.Get(t.Context(), key("y"), &Widget{})
		is(t, err, informer.ErrNotSynced, true)
		failsWith(t, err, "b.kcp.test")
	})
}

func TestInformerIsScopedAndLeavesWithItsWorkspace(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		alpha, beta := w.bind("a", "alpha", widget("x", "red")), w.bind("a", "beta", widget("x", "red"))
		w.start()
		c := w.cluster("alpha").GetCache()
		i, err := c.GetInformerForKind(t.Context(), demo.WithKind("Widget"), cache.BlockUntilSynced(true))
		must(t, err)
		equal(t, i.HasSynced(), true)
		var heard fake.Recorder
		_, err = i.AddEventHandler(&heard)
		must(t, err)
		beta.Create(widget("y", "red"))
		pass(time.Second)
		equal(t, heard.Take(), []string{"add alpha|default/x"})

		alpha.Unbind(w.export)
		pass(time.Second)
		heard.Take()
		// A controller that is still starting does this, and an error would end its manager.
		i, err = c.GetInformer(t.Context(), &corev1.ConfigMap{})
		must(t, err)
		_, err = i.AddEventHandler(&heard)
		must(t, err)

		w.bind("a", "alpha", widget("again", "red"), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "again"}})
		pass(time.Second)
		equal(t, heard.Take(), nil)
	})
}

func TestInformerOptionsApplyToEveryForm(t *testing.T) {
	stamp := informer.WithTransform(func(obj client.Object) (client.Object, error) {
		obj.SetGenerateName("stamped " + obj.GetObjectKind().GroupVersionKind().Kind)
		return obj, nil
	})
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("a", "alpha", widget("x", "red"), widget("y", "blue"))
		w.start()
		for stamped, list := range map[string]client.ObjectList{
			"stamped ":       &WidgetList{},
			"stamped Widget": ofKind(&metav1.PartialObjectMetadataList{}, "WidgetList"),
		} {
			must(t, w.provider.List(t.Context(), list))
			equal(t, names(t, list), []string{"alpha|x"})
			items, err := meta.ExtractList(list)
			must(t, err)
			equal(t, items[0].(client.Object).GetGenerateName(), stamped)
		}
	}, multicluster.WithInformerOptions(informer.WithLabelSelector("color=red"), informer.WithCompaction(), stamp))
}

func TestAControllerGoesOnAfterATransformDropsTheAnnotations(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "beta", widget("x", "red"))
		w.watchWidgets()
		w.start()
		pass(time.Second)
		w.heard.expect(t, `beta: x is "red" among [beta|x]`)
	}, multicluster.WithInformerOptions(informer.WithTransform(func(obj client.Object) (client.Object, error) {
		obj.SetAnnotations(nil)
		return obj, nil
	})))
}

func TestAControllerGoesOnAfterAnotherUserStopsItsInformer(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		beta := w.bind("b", "beta")
		w.watchWidgets()
		w.start()
		pass(time.Second)
		watches := w.watches()
		shared, err := informer.For[client.Object](w.provider.Factory(), widgets.GVR, informer.WithType(&Widget{}), informer.WithKind("Widget"))
		must(t, err)
		pass(time.Second)
		equal(t, w.watches(), watches)
		shared.Stop()
		beta.Create(widget("x", "red"))
		pass(time.Second)
		w.heard.expect(t, `beta: x is "red" among [beta|x]`)
	})
}
