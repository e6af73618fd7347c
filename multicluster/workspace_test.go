package multicluster_test

import (
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"
	mc "sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
)

func TestWritesAndLiveReadsGoToTheWorkspacesShard(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("a", "alpha")
		w.bind("b", "beta")
		w.start()
		pass(time.Second)
		w.kcp.ForgetRequests()
		ctx, cl := t.Context(), w.cluster("root:beta")
		c := cl.GetClient()

		x := widget("x", "red")
		must(t, c.Create(ctx, x))
		stale := x.DeepCopyObject().(*Widget)
		x.Status.Color = "red"
		must(t, c.Status().Update(ctx, x))
		if err := c.Update(ctx, stale); !apierrors.IsConflict(err) {
			t.Errorf("a stale update: got %v, want a conflict", err)
		}
		must(t, c.Patch(ctx, x, client.RawPatch("application/merge-patch+json", []byte(`{"spec":{"color":"blue"}}`))))
		var live WidgetList
		must(t, cl.GetAPIReader().List(ctx, &live))
		equal(t, []string{live.Items[0].Spec.Color, live.Items[0].Status.Color}, []string{"blue", "red"})
		must(t, c.Delete(ctx, x))
		if err := cl.GetAPIReader().Get(ctx, key("x"), x); !apierrors.IsNotFound(err) {
			t.Errorf("after the delete: got %v, want NotFound", err)
		}

		var verbs []string
		for _, r := range w.kcp.Requests() {
			equal(t, []string{r.Shard, r.Export, r.Cluster}, []string{"b", "widgets", "beta"})
			verbs = append(verbs, r.Verb)
		}
		equal(t, verbs, []string{"create", "update", "update", "patch", "list", "delete", "get"})
	})
}

func TestBuiltInTypesAreWrittenAsJSON(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		beta := w.bind("b", "beta")
		w.kcp.Shard("b").Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
			w.heard.add("%s", r.Header.Get("Content-Type"))
			next.ServeHTTP(rw, r)
		}, fake.Verbs("create"))
		w.start()
		cl := w.cluster("beta")
		named := func(name string) *corev1.ConfigMap {
			return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
		}

		must(t, cl.GetClient().Create(t.Context(), named("by-client")))
		clientset, err := kubernetes.NewForConfig(cl.GetConfig())
		must(t, err)
		_, err = clientset.CoreV1().ConfigMaps("default").Create(t.Context(), named("by-clientset"), metav1.CreateOptions{})
		must(t, err)
		equal(t, w.heard.take(), []string{"application/json", "application/json"})
		equal(t, len(beta.List(configMaps)), 2)
	})
}

func TestClusterThatHasLeftSaysSo(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("a", "alpha")
		beta := w.bind("a", "beta", &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "x"}})
		w.start()
		ctx, cl := t.Context(), w.cluster("beta")
		must(t, cl.GetClient().Get(ctx, key("x"), &corev1.ConfigMap{}))
		beta.Unbind(w.export)
		pass(time.Second)

		for _, err := range []error{
			cl.GetClient().Get(ctx, key("x"), &corev1.ConfigMap{}),
			cl.GetClient().List(ctx, &corev1.ConfigMapList{}),
			cl.GetClient().Create(ctx, widget("y", "red")),
			cl.GetAPIReader().Get(ctx, key("x"), &corev1.ConfigMap{}),
		} {
			is(t, err, mc.ErrClusterNotFound, true)
			is(t, err, informer.ErrWorkspaceGone, true)
			failsWith(t, err, "beta")
		}
	})
}

func TestMapperKnowsTheExportAndLearnsNewClaims(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "beta")
		w.start()
		mapper := w.cluster("beta").GetRESTMapper()

		mapping, err := mapper.RESTMapping(demo.WithKind("Zone").GroupKind())
		must(t, err)
		equal(t, mapping.Resource, zones.GVR)
		equal(t, mapping.Scope.Name(), meta.RESTScopeNameRoot)
		kind, err := mapper.KindFor(schema.GroupVersionResource{Resource: "widgets"})
		must(t, err)
		equal(t, kind, demo.WithKind("Widget"))
		resource, err := mapper.ResourceFor(schema.GroupVersionResource{Resource: "configmap"})
		must(t, err)
		equal(t, resource, configMaps)

		pass(time.Minute)
		w.kcp.ForgetRequests()
		secret := schema.GroupKind{Kind: "Secret"}
		for range 100 {
			if _, err := mapper.RESTMapping(secret); !meta.IsNoMatchError(err) {
				t.Fatalf("an unclaimed kind: got %v", err)
			}
		}
		if asked := len(w.kcp.Requests()); asked > 6 {
			t.Errorf("100 misses made %d requests, which is more than one discovery", asked)
		}

		w.export.Claim(corev1.SchemeGroupVersion.WithResource("secrets"))
		pass(time.Second)
		mapping, err = mapper.RESTMapping(secret)
		must(t, err)
		equal(t, mapping.Resource.Resource, "secrets")
	})
}

func TestFailedDiscoveryIsNeitherNoMatchNorNotFound(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "beta", widget("x", "red"))
		w.kcp.Shard("b").Fail(http.StatusNotFound, fake.Verbs("get"))
		w.watchWidgets()
		w.start()
		err := w.cluster("beta").GetClient().Get(t.Context(), key("x"), &Widget{})
		failsWith(t, err, "discovery", "b.kcp.test")
		equal(t, meta.IsNoMatchError(err), false)

		pass(time.Minute)
		w.kcp.Shard("b").Heal()
		pass(2 * time.Minute)
		w.heard.expect(t, `beta: x is "red" among [beta|x]`)
	})
}
