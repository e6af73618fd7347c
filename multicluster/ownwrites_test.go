package multicluster_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcbuilder "sigs.k8s.io/multicluster-runtime/pkg/builder"
	mccontroller "sigs.k8s.io/multicluster-runtime/pkg/controller"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/multicluster"
)

type lateWriter struct {
	http.ResponseWriter
	ctx   context.Context
	delay time.Duration
}

func (l lateWriter) Write(data []byte) (int, error) {
	select {
	case <-time.After(l.delay):
	case <-l.ctx.Done():
	}
	return l.ResponseWriter.Write(data)
}

func (l lateWriter) Flush() { _ = http.NewResponseController(l.ResponseWriter).Flush() }

// delayWatches makes each event of a resource's new watches come late.
func (w *world) delayWatches(resource schema.GroupVersionResource, delay time.Duration) {
	for _, shard := range w.kcp.Shards() {
		shard.Intercept(func(out http.ResponseWriter, req *http.Request, next http.Handler) {
			if req.URL.Query().Has("watch") {
				out = lateWriter{out, req.Context(), delay}
			}
			next.ServeHTTP(out, req)
		}, fake.Only(resource))
	}
}

// widgetForms returns an empty object and list, by the name of their form.
func widgetForms() map[string]func() (client.Object, client.ObjectList) {
	return map[string]func() (client.Object, client.ObjectList){
		"typed": func() (client.Object, client.ObjectList) { return &Widget{}, &WidgetList{} },
		"unstructured": func() (client.Object, client.ObjectList) {
			return ofKind(&unstructured.Unstructured{}, "Widget"), ofKind(&unstructured.UnstructuredList{}, "WidgetList")
		},
		"metadata": func() (client.Object, client.ObjectList) {
			return ofKind(&metav1.PartialObjectMetadata{}, "Widget"), ofKind(&metav1.PartialObjectMetadataList{}, "WidgetList")
		},
	}
}

// widgetReaders each return the version of beta's widget x, or nothing if they find none.
func widgetReaders(w *world, obj client.Object, list client.ObjectList) map[string]func(context.Context) (string, error) {
	get := func(reader client.Reader) func(context.Context) (string, error) {
		return func(ctx context.Context) (string, error) {
			if err := reader.Get(ctx, key("x"), obj); err != nil {
				return "", client.IgnoreNotFound(err)
			}
			return obj.GetResourceVersion(), nil
		}
	}
	find := func(fill func(context.Context, client.ObjectList, ...client.ListOption) error, opts ...client.ListOption) func(context.Context) (string, error) {
		return func(ctx context.Context) (version string, err error) {
			if err := fill(ctx, list, opts...); err != nil {
				return "", err
			}
			err = meta.EachListItem(list, func(item runtime.Object) error {
				version += item.(client.Object).GetResourceVersion()
				return nil
			})
			return version, err
		}
	}
	cl, named := w.cluster("beta"), client.MatchingFields{"name": "x"}
	return map[string]func(context.Context) (string, error){
		"client's Get":     get(cl.GetClient()),
		"cache's Get":      get(cl.GetCache()),
		"List":             find(cl.GetClient().List),
		"index":            find(cl.GetClient().List, named),
		"provider's List":  find(w.provider.List),
		"provider's index": find(w.provider.List, named),
	}
}

func TestEveryReadShowsTheWriteBeforeIt(t *testing.T) {
	recolor := func(color string) client.Patch {
		return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"labels":{"color":%q}}}`, color))
	}
	for form, empty := range widgetForms() {
		for _, reader := range []string{"client's Get", "cache's Get", "List", "index", "provider's List", "provider's index"} {
			t.Run(form+"/"+reader, func(t *testing.T) {
				inWorld(t, func(t *testing.T, w *world) {
					ctx, beta := t.Context(), w.bind("b", "beta")
					w.bind("c", "gamma")
					w.delayWatches(widgets.GVR, 4*time.Second) // A read with no context would give up sooner.
					w.start()
					obj, list := empty()
					must(t, w.provider.IndexField(ctx, obj, "name", byName))
					c, read := w.cluster("beta").GetClient(), widgetReaders(w, obj, list)[reader]
					shows := func(write string, err error) {
						t.Helper()
						must(t, err)
						want := ""
						if stored := beta.Get(widgets.GVR, "default", "x"); stored != nil && stored.GetLabels()["color"] != "hidden" {
							want = stored.GetResourceVersion()
						}
						if got, err := read(ctx); got != want || err != nil {
							t.Errorf("after %s: read the version %q and %v, want %q", write, got, err, want)
						}
					}
					shows("nothing", nil)

					x := widget("x", "red")
					shows("create", c.Create(ctx, x))
					x.Spec.Color = "blue"
					shows("update", c.Update(ctx, x))
					x.Status.Color = "blue"
					shows("status", c.Status().Update(ctx, x))
					shows("a patch that the selector hides", c.Patch(ctx, x, recolor("hidden")))
					shows("a patch of metadata", c.Patch(ctx, ofKind(&metav1.PartialObjectMetadata{ObjectMeta: x.ObjectMeta}, "Widget"), recolor("red")))
					shows("delete", c.Delete(ctx, x))
					shows("a create that the selector hides", c.Create(ctx, widget("x", "hidden")))
					shows("a hidden delete", c.Delete(ctx, x))
					shows("apply", c.Apply(ctx, client.ApplyConfigurationFromUnstructured(widgets.New("default", "x")), client.FieldOwner("test")))

					move := beta.BeginMove(w.kcp.Shard("c"))
					move.Arrive()
					move.Leave()
					pass(time.Second)
					shows("a move and a patch", c.Patch(ctx, x, recolor("green")))
					shows("deleteAllOf", c.DeleteAllOf(ctx, &Widget{}, client.InNamespace("default")))
				}, multicluster.WithInformerOptions(informer.WithLabelSelector("color!=hidden")))
			})
		}
	}
}

func TestAReadThatWaitsForAWriteEndsWithItsContext(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "beta")
		w.delayWatches(widgets.GVR, 5*time.Second)
		w.start()
		must(t, w.provider.IndexField(t.Context(), &Widget{}, "name", byName))
		must(t, w.provider.List(t.Context(), &WidgetList{}))
		must(t, w.cluster("beta").GetClient().Create(t.Context(), widget("x", "red")))
		for name, read := range widgetReaders(w, &Widget{}, &WidgetList{}) {
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			_, err := read(ctx)
			cancel()
			if !apierrors.IsTimeout(err) {
				t.Errorf("%s: got %v, want a timeout", name, err)
			}
			is(t, err, informer.ErrNotSynced, true)
		}
	})
}

func TestEachOwnerGetsOneChildWhileTheWatchIsLate(t *testing.T) {
	for _, fair := range []bool{false, true} {
		t.Run(fmt.Sprint("NewQueue=", fair), func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				beta := w.bind("b", "beta")
				for n := range 100 {
					beta.Create(widget(fmt.Sprint("x", n), "red"))
				}
				w.delayWatches(configMaps, 100*time.Millisecond)
				options := mccontroller.Options{SkipNameValidation: new(true), MaxConcurrentReconciles: 8}
				if fair {
					options.NewQueue = w.provider.NewQueue
				}
				must(t, mcbuilder.ControllerManagedBy(w.manager).WithOptions(options).For(&Widget{}).Owns(&corev1.ConfigMap{}).Complete(mcreconcile.Func(w.giveAChild)))
				w.start()
				pass(time.Minute)
				equal(t, len(beta.List(configMaps)), 100)
			})
		})
	}
}

// giveAChild also writes the status, which brings the request back before the watch has the child.
func (w *world) giveAChild(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
	c, x, children := w.cluster(req.ClusterName).GetClient(), &Widget{}, &corev1.ConfigMapList{}
	label := client.MatchingLabels{"owner": req.Name}
	if err := cmp.Or(c.Get(ctx, req.NamespacedName, x), c.List(ctx, children, label)); err != nil || len(children.Items) > 0 {
		return reconcile.Result{}, err
	}
	child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: x.Namespace, GenerateName: x.Name + "-", Labels: label}}
	x.Status.Color = x.Spec.Color
	return reconcile.Result{}, cmp.Or(controllerutil.SetControllerReference(x, child, c.Scheme()), c.Create(ctx, child), c.Status().Update(ctx, x))
}

func TestAConfigWithNoQPSHasNoLimit(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "beta")
		config := w.kcp.Config()
		config.QPS, config.Burst, config.RateLimiter = 0, 0, nil
		provider, err := multicluster.New(config, "root:provider:widgets", newScheme(t))
		must(t, err)
		defer provider.Factory().Shutdown()
		cl, err := provider.Get(t.Context(), "beta")
		must(t, err)
		began := time.Now()
		for n := range 300 {
			must(t, cl.GetClient().Create(t.Context(), widget(fmt.Sprint("x", n), "red")))
		}
		equal(t, time.Since(began), 0) // Only a wait moves virtual time.
	})
}

func TestAWriteUnderARejectedClaimNamesIt(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		paint := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "paint"}}
		w.bind("b", "beta", paint).RejectClaim(w.export, configMaps)
		w.start()
		c := w.cluster("beta").GetClient()
		for _, err := range []error{c.Create(t.Context(), paint), c.Update(t.Context(), paint), c.Delete(t.Context(), paint)} {
			is(t, err, informer.ErrClaimNotAccepted, true)
			failsWith(t, err, "configmaps")
		}
	})
}
