package multicluster_test

import (
	"context"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mc "sigs.k8s.io/multicluster-runtime/pkg/multicluster"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/shardwatch/shardwatch/informer"
)

func TestGuardKeepsARequestUntilItsOwnWorkspaceIsGone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		alpha, beta := w.bind("a", "alpha"), w.bind("b", "beta")
		guarded := w.provider.Guard(mcreconcile.Func(func(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
			w.heard.add("%s", req.ClusterName)
			_, err := w.manager.GetCluster(ctx, "beta")
			return reconcile.Result{}, err
		}))
		must(t, w.controller().For(&Widget{}).Complete(guarded))
		w.start()
		pass(time.Second)
		beta.Unbind(w.export)
		pass(time.Second)
		alpha.Create(widget("x", "red"))
		pass(time.Second)
		w.heard.take()
		pass(time.Minute)
		w.heard.expect(t, "alpha")

		for name, dropped := range map[mc.ClusterName]bool{"alpha": false, "": false, "beta": true} {
			_, err := guarded.Reconcile(t.Context(), mcreconcile.Request{ClusterName: name})
			is(t, err, mc.ErrClusterNotFound, dropped)
			is(t, err, informer.ErrWorkspaceGone, true)
		}

		alpha.Unbind(w.export)
		pass(time.Hour)
		w.heard.take()
		pass(time.Hour)
		w.heard.expect(t)
	})
}

func TestGuardKeepsADeadline(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := w.provider.Guard(mcreconcile.Func(func(ctx context.Context, _ mcreconcile.Request) (reconcile.Result, error) {
			pass(time.Second)
			return reconcile.Result{}, ctx.Err()
		})).Reconcile(ctx, mcreconcile.Request{ClusterName: "alpha"})
		is(t, err, context.DeadlineExceeded, true)
	})
}
