package multicluster_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcbuilder "sigs.k8s.io/multicluster-runtime/pkg/builder"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/multicluster"
)

func settings() *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "settings"}}
}

func TestErrorsAreThoseOfControllerRuntime(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "alpha")
		stop := w.start()
		synctest.Wait()
		w.kcp.Shard("b").Stall(fake.Only(widgets.GVR))
		c := w.cluster("alpha").GetCache()
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		_, informerErr := c.GetInformer(cancelled, &Widget{}, cache.BlockUntilSynced(true))
		for _, err := range []error{informerErr, c.Get(cancelled, key("x"), &Widget{}), c.List(cancelled, &WidgetList{}), w.provider.List(cancelled, &WidgetList{})} {
			if !apierrors.IsTimeout(err) || !errors.Is(err, context.Canceled) {
				t.Errorf("a cancelled read gives %v", err)
			}
		}
		must(t, c.Start(cancelled))
		if err := c.Start(cancelled); err == nil || !strings.Contains(err.Error(), "informer already started") {
			t.Errorf("a second Start gives %v", err)
		}
		i, err := c.GetInformer(t.Context(), &Widget{}, cache.BlockUntilSynced(false))
		must(t, err)
		stop()
		if _, err := i.AddEventHandler(new(fake.Recorder)); !errors.Is(err, informer.ErrStopped) || !strings.Contains(err.Error(), "has stopped already") {
			t.Errorf("a stopped informer gives %v", err)
		}
	})
}

func TestTypesCanBeLiveOrMustBeDeclared(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "alpha", widget("x", "red"), settings())
		w.start()
		synctest.Wait()
		c := w.cluster("alpha").GetClient()
		must(t, c.Get(t.Context(), key("settings"), &corev1.ConfigMap{}))
		must(t, c.List(t.Context(), &corev1.ConfigMapList{}))
		if slices.ContainsFunc(w.kcp.Requests(), func(r fake.Request) bool { return r.Resource == configMaps && r.Verb == "watch" }) {
			t.Error("a live type is watched")
		}
		must(t, c.Get(t.Context(), key("x"), &Widget{}))
		if _, ok := errors.AsType[*cache.ErrResourceNotCached](c.Get(t.Context(), key("x"), widgets.New("", ""))); !ok {
			t.Error("a type that was not declared can be read")
		}
	}, multicluster.WithLiveReads(&corev1.ConfigMap{}), multicluster.WithDeclaredTypesOnly(), multicluster.WithDeclaredType(&Widget{}, informer.WithPacking()))
}

func TestUnstructuredListsThatTheCacheCannotAnswerGoToTheShard(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "alpha", widget("x", "red"), widget("y", "red"))
		w.start()
		synctest.Wait()
		list := new(unstructured.UnstructuredList)
		list.SetGroupVersionKind(demo.WithKind("WidgetList"))
		expect := func(want string, opts ...client.ListOption) {
			t.Helper()
			if must(t, w.cluster("alpha").GetClient().List(t.Context(), list, opts...)); len(list.Items) != 1 || list.Items[0].GetName() != want {
				t.Errorf("got %v, want %s", list.Items, want)
			}
		}
		expect("y", client.MatchingFields{"metadata.name": "y"})
		expect("x", client.Limit(1))
		expect("y", client.Limit(1), client.Continue(list.GetContinue()))
	})
}

func TestTheMergedInformerWorksBeforeAnyWorkspaceIsBound(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		all, err := w.provider.GetInformer(&Widget{})
		must(t, err)
		var kept, removed fake.Recorder
		registration, err := all.AddEventHandler(&kept)
		must(t, err)
		other, err := all.AddEventHandler(&removed)
		must(t, errors.Join(err, all.RemoveEventHandler(other)))
		if synctest.Wait(); all.HasSynced() {
			t.Error("it has synced before the start")
		}
		w.start()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if !toolscache.WaitForCacheSync(ctx.Done(), all.HasSynced, registration.HasSynced) {
			t.Fatal("it does not sync while no workspace is bound")
		}
		w.bind("b", "alpha", widget("x", "red"))
		w.bind("c", "beta", widget("x", "red"))
		time.Sleep(5 * time.Second)
		must(t, all.RemoveEventHandler(registration))
		w.bind("c", "gamma", widget("x", "red"))
		synctest.Wait()
		if got := slices.Sorted(slices.Values(append(kept.Take(), removed.Take()...))); !slices.Equal(got, []string{"add alpha|default/x", "add beta|default/x"}) {
			t.Errorf("heard %q", got)
		}
	})
}

func TestARejectedClaimIsItsOwnError(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ws := w.bind("b", "alpha", settings())
		w.start()
		synctest.Wait()
		c := w.cluster("alpha").GetClient()
		must(t, c.Get(t.Context(), key("settings"), &corev1.ConfigMap{}))
		ws.RejectClaim(w.export, configMaps)
		synctest.Wait()
		for _, err := range []error{c.Get(t.Context(), key("settings"), &corev1.ConfigMap{}), c.List(t.Context(), &corev1.ConfigMapList{})} {
			if !errors.Is(err, informer.ErrClaimNotAccepted) || apierrors.IsNotFound(err) {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestAnIndexedUnstructuredListWithALimitUsesTheCache(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "alpha", widget("x", "red"), widget("y", "blue"))
		must(t, w.provider.IndexField(t.Context(), widgets.New("", ""), "color", func(obj client.Object) []string { return []string{obj.GetLabels()["color"]} }))
		w.start()
		pass(time.Second)
		list := new(unstructured.UnstructuredList)
		list.SetGroupVersionKind(demo.WithKind("WidgetList"))
		must(t, w.cluster("alpha").GetClient().List(t.Context(), list, client.MatchingFields{"color": "blue"}, client.Limit(1)))
		equal(t, names(t, list), []string{"alpha|y"})
	})
}

func TestAnAcceptedClaimIsRetriedPastAPredicate(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ws := w.bind("b", "alpha", widget("x", "red"))
		ws.RejectClaim(w.export, configMaps)
		var worked atomic.Bool
		must(t, w.controller().For(&Widget{}, mcbuilder.WithPredicates(predicate.GenerationChangedPredicate{})).Owns(&corev1.ConfigMap{}).
			Complete(mcreconcile.Func(func(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
				err := w.cluster(req.ClusterName).GetClient().Get(ctx, key("settings"), &corev1.ConfigMap{})
				worked.Store(client.IgnoreNotFound(err) == nil)
				return reconcile.Result{}, client.IgnoreNotFound(err)
			})))
		w.start()
		pass(time.Minute)
		ws.AcceptClaim(w.export, configMaps, "")
		if pass(time.Hour); !worked.Load() {
			t.Error("the widget was not reconciled after the claim was accepted")
		}
	})
}

func TestALaterGetInformerCanRemoveAnEarlyHandler(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "alpha", widget("x", "red"))
		early, err := w.provider.GetInformer(&Widget{})
		must(t, err)
		registration, err := early.AddEventHandler(new(fake.Recorder))
		must(t, err)
		w.start()
		pass(time.Second)
		later, err := w.provider.GetInformer(&Widget{})
		must(t, err)
		must(t, later.RemoveEventHandler(registration))
	})
}

func TestACacheWaitsForItsOwnShardToSync(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "alpha")
		w.bind("c", "beta").RejectClaim(w.export, configMaps)
		w.kcp.Shard("b").Stall(fake.Only(widgets.GVR))
		w.start()
		within := func() context.Context {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			t.Cleanup(cancel)
			return ctx
		}
		stalled, working := w.cluster("alpha").GetCache(), w.cluster("beta").GetCache()
		_, err := stalled.GetInformer(within(), &Widget{})
		equal(t, apierrors.IsTimeout(err), true)
		i, err := stalled.GetInformer(within(), &Widget{}, cache.BlockUntilSynced(false))
		must(t, err)
		equal(t, i.HasSynced(), false)
		equal(t, stalled.WaitForCacheSync(within()), false)

		for _, obj := range []client.Object{&Widget{}, &corev1.ConfigMap{}} {
			i, err = working.GetInformer(t.Context(), obj)
			must(t, err)
			equal(t, i.HasSynced(), true)
		}
		equal(t, working.WaitForCacheSync(within()), true)
	})
}
