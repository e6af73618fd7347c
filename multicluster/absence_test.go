package multicluster_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/multicluster"
)

func configMapIn(namespace, name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
}

func TestOtherNamespacesAreNotCachedAndClusterScopedObjectsAre(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "alpha", configMapIn("other", "x"), zones.New("", "north"))
		w.start()
		c := w.cluster("alpha").GetClient()
		for what, err := range map[string]error{
			"a get":               c.Get(t.Context(), client.ObjectKey{Namespace: "other", Name: "x"}, &corev1.ConfigMap{}),
			"a list":              c.List(t.Context(), &corev1.ConfigMapList{}, client.InNamespace("other")),
			"the provider's list": w.provider.List(t.Context(), &corev1.ConfigMapList{}, client.InNamespace("other")),
		} {
			if !errors.Is(err, informer.ErrNotCached) {
				t.Errorf("%s gave %v, want ErrNotCached", what, err)
			}
		}
		must(t, c.Get(t.Context(), client.ObjectKey{Name: "north"}, zones.New("", "")))
	}, multicluster.WithInformerOptions(informer.WithNamespaces("default")))
}

func TestAnObjectStaysWhileItsNewShardIsSlowToServe(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		alpha := w.bind("b", "alpha", widget("x", "red"))
		w.start()
		c := w.cluster("alpha").GetClient()
		must(t, c.Get(t.Context(), key("x"), &Widget{}))
		w.kcp.Shard("c").Unserve(widgets.GVR, fake.Silent)
		move := alpha.BeginMove(w.kcp.Shard("c"))
		move.Leave()
		move.Arrive()
		pass(time.Hour)
		must(t, c.Get(t.Context(), key("x"), &Widget{}))
		if err := c.Get(t.Context(), key("y"), &Widget{}); informer.ReasonOf(err) != informer.ReasonNotServedYet {
			t.Errorf("another object gave %v, want that it is not served yet", err)
		}
	})
}

func TestTheProvidersListLacksTheClaimedObjectsOfAnUnboundWorkspace(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "before", configMapIn("default", "x")).Unbind(w.export)
		after := w.bind("b", "after", configMapIn("default", "x"))
		w.bind("b", "stays", configMapIn("default", "x"))
		w.start()
		var list corev1.ConfigMapList
		must(t, w.provider.List(t.Context(), &list))
		equal(t, names(t, &list), []string{"after|x", "stays|x"})
		after.Unbind(w.export)
		pass(2 * time.Second) // The watch of configmaps first has to show that none was deleted.
		must(t, w.provider.List(t.Context(), &list))
		equal(t, names(t, &list), []string{"stays|x"})
	})
}

// The owned object's delete queues its owner again. If the owner's own delete came
// later than that, the reconciler would find it with its finalizer still on.
func TestAFinalizersCleanUpRunsOnce(t *testing.T) {
	const finalizer = "demo.example/clean-up"
	inWorld(t, func(t *testing.T, w *world) {
		owner := widget("x", "red")
		owner.Finalizers = []string{finalizer}
		alpha := w.bind("b", "alpha")
		created, owned := alpha.Create(owner), configMapIn("default", "owned")
		owned.OwnerReferences = append(owned.OwnerReferences, *metav1.NewControllerRef(created, created.GroupVersionKind()))
		alpha.Create(owned)

		var runs atomic.Int64
		must(t, w.controller().For(&Widget{}).Owns(&corev1.ConfigMap{}).Complete(mcreconcile.Func(func(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
			c, obj := w.cluster(req.ClusterName).GetClient(), &Widget{}
			if err := c.Get(ctx, req.NamespacedName, obj); err != nil || obj.DeletionTimestamp == nil || !controllerutil.RemoveFinalizer(obj, finalizer) {
				return reconcile.Result{}, client.IgnoreNotFound(err)
			}
			runs.Add(1)
			deleteErr := c.Delete(ctx, owned)
			time.Sleep(10 * time.Millisecond)
			defer time.Sleep(time.Millisecond) // for the watch to deliver
			return reconcile.Result{}, errors.Join(client.IgnoreNotFound(deleteErr), client.IgnoreNotFound(c.Update(ctx, obj)))
		})))
		w.start()
		pass(time.Second)
		w.kcp.Shard("b").Stall(fake.Verbs("list"))
		alpha.Delete(widgets.GVR, "default", "x")
		pass(time.Minute)
		equal(t, runs.Load(), 1)
	})
}
