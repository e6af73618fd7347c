package multicluster_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"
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

// replicaManager takes a nil cutOff for a replica that always reaches its Leases.
func (w *world) replicaManager(name string, cutOff *atomic.Bool, opts ...replicas.Option) (*multicluster.Provider, mcmanager.Manager) {
	config, scheme := w.kcp.Workspace("root:provider").Config(), newScheme(w.t)
	leases := rest.CopyConfig(config)
	leases.Wrap(func(next http.RoundTripper) http.RoundTripper { return valve{next, cutOff} })
	group, err := replicas.New(leases, "default", "widgets", append(opts, replicas.WithIdentity(name))...)
	must(w.t, err)
	provider, err := multicluster.New(config, "widgets", scheme, multicluster.WithFactoryOptions(informer.WithReplicas(group)), multicluster.WithDeclaredType(&Widget{}))
	must(w.t, err)
	manager, err := mcmanager.New(config, provider, managerOptions(scheme))
	must(w.t, err)
	return provider, manager
}

type valve struct {
	next http.RoundTripper
	shut *atomic.Bool
}

func (v valve) RoundTrip(req *http.Request) (*http.Response, error) {
	if v.shut != nil && v.shut.Load() {
		return nil, errors.New("cut off")
	}
	return v.next.RoundTrip(req)
}

func (w *world) control(provider *multicluster.Provider, manager mcmanager.Manager, work func(context.Context, mcreconcile.Request) error) {
	options := mccontroller.Options{SkipNameValidation: new(true), MaxConcurrentReconciles: 4, NewQueue: provider.NewQueue}
	must(w.t, mcbuilder.ControllerManagedBy(manager).WithOptions(options).For(&Widget{}).Complete(provider.Guard(mcreconcile.Func(
		func(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
			return reconcile.Result{}, work(ctx, req)
		}))))
}

// replica starts a manager of its own. Its reconciler notes "name: cluster" in w.heard once
// it has the cluster, and then calls work if that is set.
func (w *world) replica(name string, work func(context.Context), opts ...replicas.Option) (_ *multicluster.Provider, stop func()) {
	provider, manager := w.replicaManager(name, nil, opts...)
	w.control(provider, manager, func(ctx context.Context, req mcreconcile.Request) error {
		if _, err := manager.GetCluster(ctx, req.ClusterName); err != nil {
			return err
		}
		if w.heard.add("%s: %s", name, req.ClusterName); work != nil {
			work(ctx)
		}
		return nil
	})
	return provider, run(w.t, manager)
}

// Of two replicas, the first by name keeps the lower slots. One of these workspaces is in them.
const stays, passes = "delta", "beta"

func TestAReplicaEngagesOnlyWhatItOwnsAndReadsAll(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", stays, widget("x", "red"))
		w.bind("b", passes, widget("x", "red"))
		first, _ := w.replica("first", nil)
		pass(10 * time.Second)
		w.heard.expect(t, "first: "+stays, "first: "+passes)

		_, stop := w.replica("second", nil)
		pass(10 * time.Second)
		equal(t, slices.Compact(w.heard.take()), []string{"second: " + passes})
		given, err := first.Get(t.Context(), passes)
		must(t, err)
		var x Widget
		must(t, given.GetClient().Get(t.Context(), key("x"), &x))
		if err := given.GetClient().Update(t.Context(), &x); !errors.Is(err, informer.ErrNotOwned) {
			t.Errorf("a write outside a reconcile: %v", err)
		}
		var all WidgetList
		must(t, first.List(t.Context(), &all))
		equal(t, len(all.Items), 2)

		stop()
		pass(5 * time.Second)
		equal(t, slices.Compact(w.heard.take()), []string{"first: " + passes})
	})
}

func TestANewReplicaSyncsItsDeclaredTypesBeforeItTakesOver(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", stays, widget("x", "red"))
		w.bind("c", passes, widget("x", "red"))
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
		equal(t, first.Factory().Status().Replicas.AssignmentOf(passes).Owner, "first")
		w.heard.expect(t)
		w.kcp.Shard("b").Heal()
		w.kcp.Shard("c").Heal()
		pass(time.Minute)
		equal(t, len(slices.Compact(w.heard.take())), 1)
	})
}

func TestAManagerRefusesAControllerThatIsNotSafeWithReplicas(t *testing.T) {
	for name, test := range map[string]struct{ queue, guard, besideASafeOne bool }{
		"plain": {}, "only a queue": {queue: true}, "only a guard": {guard: true},
		"plain, beside a safe one": {besideASafeOne: true}, "only a queue, beside a safe one": {true, false, true}, "only a guard, beside a safe one": {false, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.bind("b", "beta", widget("x", "red"))
				provider, manager := w.replicaManager("only", nil)
				if test.besideASafeOne {
					safe := mccontroller.Options{SkipNameValidation: new(true), NewQueue: provider.NewQueue}
					must(t, mcbuilder.ControllerManagedBy(manager).WithOptions(safe).For(&corev1.ConfigMap{}).Complete(provider.Guard(idle)))
				}
				options := mccontroller.Options{SkipNameValidation: new(true)}
				var reconciler mcreconcile.Reconciler = mcreconcile.Func(func(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
					_, err := manager.GetCluster(ctx, req.ClusterName)
					if err == nil {
						t.Error("the controller has got its cluster")
					}
					return reconcile.Result{}, err
				})
				if test.queue {
					options.NewQueue = provider.NewQueue
				}
				if test.guard {
					reconciler = provider.Guard(reconciler)
				}
				must(t, mcbuilder.ControllerManagedBy(manager).Named("unsafe").WithOptions(options).For(&Widget{}).Complete(reconciler))
				expectRefusal(t, manager)
			})
		})
	}
}

func TestAManagerRefusesAGuardWithNoQueueThatRunsOnlyBesideASafeReconcile(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "beta", widget("x", "red"))
		provider, manager := w.replicaManager("only", nil)
		begun := make(chan struct{})
		w.control(provider, manager, func(ctx context.Context, _ mcreconcile.Request) error {
			close(begun)
			<-ctx.Done()
			return nil
		})
		must(t, mcbuilder.ControllerManagedBy(manager).Named("unsafe").WithOptions(mccontroller.Options{SkipNameValidation: new(true)}).For(&Widget{}).Complete(mcreconcile.Func(
			func(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
				<-begun
				return provider.Guard(idle).Reconcile(ctx, req)
			})))
		expectRefusal(t, manager)
	})
}

var idle = mcreconcile.Func(func(context.Context, mcreconcile.Request) (reconcile.Result, error) { return reconcile.Result{}, nil })

func expectRefusal(t *testing.T, manager mcmanager.Manager) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	said := fmt.Sprint(manager.Start(ctx))
	if !strings.Contains(said, "NewQueue: provider.NewQueue") || !strings.Contains(said, "provider.Guard") {
		t.Errorf("Start returned %s", said)
	}
}

func TestDeletesPassFromOneManagerToTheNext(t *testing.T) {
	for name, mode := range map[string]replicas.Option{"sharing": nil, "single leader": replicas.WithSingleLeader()} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				beta := w.bind("b", "beta", widget("failing", "red"), widget("missed", "red"))
				var backendIsUp, isCutOff atomic.Bool
				start := func(name string, cutOff *atomic.Bool) (stop func()) {
					provider, manager := w.replicaManager(name, cutOff, mode)
					w.control(provider, manager, func(ctx context.Context, req mcreconcile.Request) error {
						cl, err := manager.GetCluster(ctx, req.ClusterName)
						if err == nil {
							err = cl.GetClient().Get(ctx, req.NamespacedName, &Widget{})
						}
						if apierrors.IsNotFound(err) && backendIsUp.Load() {
							w.heard.add("cleaned %s", req.Name)
							return nil
						}
						return err
					})
					defer pass(10 * time.Second)
					return run(t, manager)
				}
				stop := start("a", nil)
				beta.Delete(widgets.GVR, "default", "failing")
				pass(time.Second)
				start("b", &isCutOff)
				stop()
				start("c", nil)
				// Whichever of the two has the workspace, b is then out, and only c hears of the next delete in time.
				isCutOff.Store(true)
				pass(11 * time.Second)
				beta.Delete(widgets.GVR, "default", "missed")
				backendIsUp.Store(true)
				pass(time.Minute)
				equal(t, slices.Compact(slices.Sorted(slices.Values(w.heard.take()))), []string{"cleaned failing", "cleaned missed"})
			})
		})
	}
}

func TestARequestAndAWriteReachAnotherReplicasWorkspace(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		source := w.bind("b", stays, widget("x", "red"))
		w.bind("b", passes)
		for _, name := range []string{"first", "second"} {
			provider, manager := w.replicaManager(name, nil)
			toOther := func(mc.ClusterName, cluster.Cluster) handler.TypedEventHandler[client.Object, mcreconcile.Request] {
				return handler.TypedEnqueueRequestsFromMapFunc(func(_ context.Context, obj client.Object) []mcreconcile.Request {
					if obj.GetName() != "trigger" {
						return nil
					}
					return []mcreconcile.Request{{ClusterName: passes, Request: reconcile.Request{NamespacedName: key("mapped")}}}
				})
			}
			must(t, mcbuilder.ControllerManagedBy(manager).Named("mapper").Watches(&Widget{}, toOther).
				WithOptions(mccontroller.Options{SkipNameValidation: new(true), NewQueue: provider.NewQueue}).
				Complete(provider.Guard(mcreconcile.Func(func(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
					other, err := manager.GetCluster(ctx, stays)
					if err == nil {
						err = other.GetClient().Create(ctx, widget("answer", "blue"))
					}
					w.heard.add("%s: %s %v", name, req.Name, err)
					return reconcile.Result{}, nil
				}))))
			run(t, manager)
			pass(time.Minute)
		}
		source.Create(widget("trigger", "red"))
		pass(time.Minute)
		w.heard.expect(t, "second: mapped <nil>")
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
		w.bind("b", stays, widget("x", "red"))
		w.bind("c", passes, widget("x", "red"))
		w.replica("first", func(context.Context) {
			select {
			case <-time.After(30 * time.Second):
			case <-t.Context().Done(): // It takes over again when the second stops.
			}
		})
		pass(5 * time.Second)
		w.replica("second", nil)
		pass(24 * time.Second)
		w.heard.expect(t, "first: "+stays, "first: "+passes)
		pass(5 * time.Second)
		equal(t, slices.Compact(w.heard.take()), []string{"second: " + passes})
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
