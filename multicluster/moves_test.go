package multicluster_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	mc "sigs.k8s.io/multicluster-runtime/pkg/multicluster"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/multicluster"
)

func inBothOrders(t *testing.T, test func(t *testing.T, w *world, first, second func(*fake.Move))) {
	t.Run("leaves first", func(t *testing.T) {
		inWorld(t, func(t *testing.T, w *world) { test(t, w, (*fake.Move).Leave, (*fake.Move).Arrive) })
	})
	t.Run("arrives first", func(t *testing.T) {
		inWorld(t, func(t *testing.T, w *world) { test(t, w, (*fake.Move).Arrive, (*fake.Move).Leave) })
	})
}

// pollWidgets adds a controller that reconciles each widget once a second.
func (w *world) pollWidgets() {
	must(w.t, w.controller().For(&Widget{}).Complete(mcreconcile.Func(func(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
		if _, err := w.reconcile(ctx, req); err != nil {
			return reconcile.Result{}, err
		}
		return reconcile.Result{RequeueAfter: time.Second}, nil
	})))
}

// usePartition replaces the provider and the manager by those of a Partition that has only the shard b.
func (w *world) usePartition() {
	w.kcp.Shard("b").SetLabels(map[string]string{"region": "europe"})
	w.kcp.Workspace("root:provider").Create(&unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "apis.kcp.io/v1alpha1", "kind": "APIExportEndpointSlice", "metadata": map[string]any{"name": "europe"},
		"status": map[string]any{"shardSelector": "region=europe", "endpoints": []any{map[string]any{"url": w.export.URL(w.kcp.Shard("b"))}}},
	}})
	scheme := newScheme(w.t)
	var err error
	w.provider, err = multicluster.New(w.kcp.Config(), "root:provider:europe", scheme)
	must(w.t, err)
	w.t.Cleanup(w.provider.Factory().Shutdown)
	w.manager, err = mcmanager.New(w.kcp.Config(), w.provider, managerOptions(scheme))
	must(w.t, err)
}

func wantErrors(t *testing.T, what string, err error, want ...error) {
	t.Helper()
	for _, target := range want {
		if !errors.Is(err, target) || apierrors.IsNotFound(err) {
			t.Errorf("%s gave %v, want %q", what, err, target)
		}
	}
}

const xIsRed = `alpha: x is "red" among [alpha|x]`

func TestAWorkspaceThatLeavesThePartitionIsDroppedAndNotDeleted(t *testing.T) {
	inBothOrders(t, func(t *testing.T, w *world, first, second func(*fake.Move)) {
		alpha := w.bind("b", "alpha", widget("x", "red"))
		w.bind("b", "stays")
		w.usePartition()
		w.pollWidgets()
		w.start()
		pass(time.Second)
		c := w.cluster("alpha").GetClient()
		moveTo := func(shard string) {
			move := alpha.BeginMove(w.kcp.Shard(shard))
			first(move)
			pass(time.Minute)
			second(move)
			pass(time.Minute)
		}

		moveTo("c")
		w.heard.expect(t, xIsRed)
		_, err := w.manager.GetCluster(t.Context(), "alpha")
		for what, err := range map[string]error{
			"GetCluster": err,
			"a get":      c.Get(t.Context(), key("x"), &Widget{}),
			"a list":     c.List(t.Context(), &WidgetList{}),
			"a write":    c.Create(t.Context(), widget("y", "red")),
		} {
			wantErrors(t, what, err, mc.ErrClusterNotFound, informer.ErrNotOwned)
		}

		moveTo("b")
		w.heard.expect(t, xIsRed)
	})
}

func TestAStartInTheMiddleOfAMoveCallsNothingAbsent(t *testing.T) {
	inBothOrders(t, func(t *testing.T, w *world, first, second func(*fake.Move)) {
		move := w.bind("b", "alpha", widget("x", "red")).BeginMove(w.kcp.Shard("c"))
		first(move)
		w.pollWidgets()
		w.start()
		for range 3 {
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			var list WidgetList
			if err := w.provider.List(ctx, &list); err == nil {
				equal(t, names(t, &list), []string{"alpha|x"})
			} else if apierrors.IsNotFound(err) {
				t.Errorf("the provider's list gave %v", err)
			}
			if _, err := w.provider.Get(ctx, "alpha"); errors.Is(err, mc.ErrClusterNotFound) {
				t.Errorf("Get gave %v", err)
			}
			if ctx.Err() != nil {
				t.Error("the reads waited for the move")
			}
			cancel()
			pass(20 * time.Second)
		}
		second(move)
		pass(2 * time.Minute)
		w.heard.expect(t, xIsRed)
	})
}

func TestAReadDoesNotWaitForAMoveToEnd(t *testing.T) {
	inBothOrders(t, func(t *testing.T, w *world, first, _ func(*fake.Move)) {
		alpha := w.bind("b", "alpha", widget("x", "red"), configMapIn("default", "x"))
		w.start()
		c := w.cluster("alpha").GetClient()
		must(t, c.Get(t.Context(), key("x"), &Widget{}))
		first(alpha.BeginMove(w.kcp.Shard("c")))
		synctest.Wait()

		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		must(t, c.Get(ctx, key("x"), &Widget{}))
		wantErrors(t, "a miss", c.Get(ctx, key("y"), &Widget{}), informer.ErrNotSynced)
		var list corev1.ConfigMapList // Its informer starts now.
		if err := c.List(ctx, &list); err == nil {
			equal(t, names(t, &list), []string{"alpha|x"})
		} else {
			wantErrors(t, "a list of a new type", err, informer.ErrIncomplete)
		}
		must(t, ctx.Err())
	})
}

func TestARejectedClaimIsNoDelete(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		alpha := w.bind("b", "alpha", configMapIn("default", "x"))
		must(t, w.controller().For(&corev1.ConfigMap{}).Complete(mcreconcile.Func(func(_ context.Context, req mcreconcile.Request) (reconcile.Result, error) {
			w.heard.add("%s", req.Name)
			return reconcile.Result{}, nil
		})))
		w.start()
		pass(time.Second)
		w.heard.expect(t, "x")

		alpha.RejectClaim(w.export, configMaps)
		pass(time.Minute)
		w.heard.expect(t)
		c := w.cluster("alpha").GetClient()
		wantErrors(t, "a get", c.Get(t.Context(), key("x"), &corev1.ConfigMap{}), informer.ErrClaimNotAccepted)
		wantErrors(t, "a list", c.List(t.Context(), &corev1.ConfigMapList{}), informer.ErrClaimNotAccepted)

		alpha.AcceptClaim(w.export, configMaps, "")
		pass(time.Second)
		w.heard.expect(t, "x")
	})
}

func TestAListThatLacksAShardHasTheRestAndAnError(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "alpha", widget("x", "red"), widget("y", "blue"))
		w.bind("c", "beta", widget("x", "red"))
		w.kcp.Shard("c").Down()
		w.start()
		var list WidgetList
		wantErrors(t, "the list", w.provider.List(t.Context(), &list, client.MatchingLabels{"color": "red"}), informer.ErrIncomplete)
		equal(t, names(t, &list), []string{"alpha|x"})
	})
}
