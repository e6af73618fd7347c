package multicluster_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcbuilder "sigs.k8s.io/multicluster-runtime/pkg/builder"
	mccontroller "sigs.k8s.io/multicluster-runtime/pkg/controller"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	mc "sigs.k8s.io/multicluster-runtime/pkg/multicluster"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/multicluster"
	"github.com/shardwatch/shardwatch/replicas"
)

// replica starts a manager of its own. Its reconciler notes "name: cluster" in w.heard once
// it has the cluster, and then calls work if that is set.
func (w *world) replica(name string, work func(context.Context), opts ...replicas.Option) (_ *multicluster.Provider, stop func()) {
	config, scheme := w.kcp.Workspace("root:provider").Config(), newScheme(w.t)
	group, err := replicas.New(config, "default", "widgets", append(opts, replicas.WithIdentity(name))...)
	must(w.t, err)
	provider, err := multicluster.New(config, "widgets", scheme, multicluster.WithFactoryOptions(informer.WithReplicas(group)), multicluster.WithDeclaredType(&Widget{}))
	must(w.t, err)
	manager, err := mcmanager.New(config, provider, managerOptions(scheme))
	must(w.t, err)
	options := mccontroller.Options{SkipNameValidation: new(true), MaxConcurrentReconciles: 4, NewQueue: provider.NewQueue}
	must(w.t, mcbuilder.ControllerManagedBy(manager).WithOptions(options).For(&Widget{}).Complete(provider.Guard(mcreconcile.Func(
		func(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
			if _, err := manager.GetCluster(ctx, req.ClusterName); err != nil {
				return reconcile.Result{}, err
			}
			if w.heard.add("%s: %s", name, req.ClusterName); work != nil {
				work(ctx)
			}
			return reconcile.Result{}, nil
		}))))
	return provider, run(w.t, manager)
}

func TestAReplicaEngagesOnlyWhatItOwns(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "beta", widget("x", "red"))
		w.bind("c", "gamma", widget("x", "red"))
		first, _ := w.replica("first", nil)
		pass(10 * time.Second)
		w.heard.expect(t, "first: beta", "first: gamma")
		before := map[mc.ClusterName]func() error{}
		for _, name := range []mc.ClusterName{"beta", "gamma"} {
			cl, err := first.Get(t.Context(), name)
			must(t, err)
			before[name] = func() error { return cl.GetClient().Get(t.Context(), key("x"), &Widget{}) }
		}

		_, stop := w.replica("second", nil)
		pass(10 * time.Second)
		heard := slices.Compact(w.heard.take())
		if len(heard) != 1 {
			t.Fatalf("heard %q", heard)
		}
		given := mc.ClusterName(heard[0][len("second: "):])
		_, err := first.Get(t.Context(), given)
		for _, err := range []error{err, before[given]()} {
			if !errors.Is(err, mc.ErrClusterNotFound) || !errors.Is(err, informer.ErrNotOwned) {
				t.Errorf("for a workspace given up: %v", err)
			}
		}
		var all WidgetList
		must(t, first.List(t.Context(), &all))
		equal(t, len(all.Items), 2)

		stop()
		pass(5 * time.Second)
		w.heard.expect(t, "first: "+given.String())
	})
}

func TestANewReplicaSyncsItsDeclaredTypesBeforeItTakesOver(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "beta", widget("x", "red"))
		w.bind("c", "gamma", widget("x", "red"))
		first, _ := w.replica("first", nil)
		pass(10 * time.Second)
		for _, shard := range []string{"b", "c"} {
			w.kcp.Shard(shard).Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
				time.Sleep(time.Second)
				next.ServeHTTP(rw, r)
			}, fake.Verbs("get"))
			w.kcp.Shard(shard).Fail(http.StatusForbidden, fake.Only(widgets.GVR))
		}
		w.heard.take()
		w.replica("second", nil)
		pass(time.Minute)
		for _, shard := range first.Factory().Status().Replicas.Shards {
			equal(t, shard.Owner, "first")
		}
		w.heard.expect(t)
		w.kcp.Shard("b").Heal()
		w.kcp.Shard("c").Heal()
		pass(time.Minute)
		equal(t, len(slices.Compact(w.heard.take())), 1)
	})
}

func TestAFollowerCanList(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "beta", widget("x", "red"))
		w.replica("leader", nil, replicas.WithSingleLeader())
		pass(time.Second)
		follower, _ := w.replica("follower", nil, replicas.WithSingleLeader())
		var all WidgetList
		must(t, follower.List(t.Context(), &all))
		equal(t, names(t, &all), []string{"beta|x"})
		pass(time.Minute)
		w.heard.expect(t, "leader: beta")
	})
}

func TestAHandoverWaitsForTheManagersReconciles(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "beta", widget("x", "red"))
		w.bind("c", "gamma", widget("x", "red"))
		w.replica("first", func(context.Context) {
			select {
			case <-time.After(30 * time.Second):
			case <-t.Context().Done(): // It takes over again when the second stops.
			}
		})
		pass(5 * time.Second)
		w.replica("second", nil)
		pass(25 * time.Second)
		w.heard.expect(t, "first: beta", "first: gamma")
		pass(5 * time.Second)
		heard := fmt.Sprint(slices.Compact(w.heard.take()))
		equal(t, heard == "[second: beta]" || heard == "[second: gamma]", true)
	})
}

func TestALostLeaseEndsAGuardedReconcile(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "beta", widget("x", "red"))
		w.replica("only", func(ctx context.Context) {
			<-ctx.Done()
			w.heard.add("not owned: %t", errors.Is(context.Cause(ctx), informer.ErrNotOwned))
		})
		pass(5 * time.Second)
		w.kcp.Shard("a").Fail(http.StatusServiceUnavailable, fake.Only(coordinationv1.SchemeGroupVersion.WithResource("leases")))
		pass(time.Minute)
		w.heard.expect(t, "only: beta", "not owned: true")
		w.kcp.Shard("a").Heal()
		pass(10 * time.Second)
		w.heard.expect(t, "only: beta")
	})
}

func TestTheQueueTakesTurnsAndHonoursALowPriority(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		queue := w.provider.NewQueue("", nil).(priorityqueue.PriorityQueue[mcreconcile.Request])
		defer queue.ShutDown()
		request := func(cluster mc.ClusterName, name string) mcreconcile.Request {
			return mcreconcile.Request{ClusterName: cluster, Request: reconcile.Request{NamespacedName: key(name)}}
		}
		queue.AddWithOpts(priorityqueue.AddOpts{After: time.Minute}, request("gamma", "late"))
		queue.AddWithOpts(priorityqueue.AddOpts{RateLimited: true}, request("gamma", "retried"))
		queue.AddWithOpts(priorityqueue.AddOpts{Priority: new(-100)}, request("gamma", "low"))
		queue.AddWithOpts(priorityqueue.AddOpts{}, request("alpha", "a1"), request("alpha", "a2"), request("beta", "b"))
		var order []string
		for range 6 {
			req, _, _ := queue.GetWithPriority()
			queue.Done(req)
			order = append(order, req.Name)
		}
		equal(t, order, []string{"a1", "b", "a2", "low", "retried", "late"})
	})
}
