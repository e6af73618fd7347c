package multicluster_test

import (
	"context"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/shardwatch/shardwatch/fake"
)

// populate spreads workspaces over the shards, each with a widget and a configmap.
func (w *world) populate(workspaces int) {
	for n := range workspaces {
		w.bind([]string{"a", "b", "c"}[n%3], fmt.Sprint("team", n), widget("x", "red"), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "x"}})
	}
}

func TestAThousandWorkspacesNeedNoRequestEach(t *testing.T) {
	for _, workspaces := range []int{3, 1000} {
		inWorld(t, func(t *testing.T, w *world) {
			w.populate(workspaces)
			w.watchWidgets()
			w.start()
			pass(time.Minute)
			equal(t, len(slices.Compact(slices.Sorted(slices.Values(w.heard.take())))), workspaces)
			equal(t, w.watches(), 10)

			asked, discovery := map[string]int{}, 0
			for _, r := range w.kcp.Requests() {
				if r.Resource.Empty() {
					discovery++
				} else {
					asked[r.Verb+" "+r.Resource.Resource]++
				}
			}
			// The markers and each informer may have the three shards' versions read. Each informer
			// also asks for up to 16 workspaces that are read before all its shards have responded.
			if lists := asked["list apibindings"]; lists > 3*3+2*16 {
				t.Errorf("%d workspaces made %d lists of APIBindings", workspaces, lists)
			}
			delete(asked, "list apibindings")
			equal(t, asked, map[string]int{"watch apiexportendpointslices": 1, "watch apibindings": 3, "watch widgets": 3, "watch configmaps": 3})
			// Each shard may be asked for /api, /apis and four group versions.
			if discovery > 3*6 {
				t.Errorf("%d workspaces made %d requests for discovery", workspaces, discovery)
			}
		})
	}
}

// census counts goroutines. Those apart are multicluster-runtime's, one for each
// watch of each engagement, which wait for the controller to stop whatever the
// provider does.
func census() (goroutines, apart int) {
	stacks := make([]byte, 16<<20)
	for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
		header, _, _ := strings.Cut(stack, "\n")
		_, creator, _ := strings.Cut(stack, "created by ")
		switch {
		case !strings.Contains(header, "synctest bubble"):
		case strings.HasPrefix(creator, "sigs.k8s.io/multicluster-runtime/pkg/controller.") && !strings.Contains(creator, ".Engage in "):
			apart++
		default:
			goroutines++
		}
	}
	return goroutines, apart
}

func track(cl cluster.Cluster) weak.Pointer[byte] {
	return weak.Make((*byte)(reflect.ValueOf(cl).UnsafePointer()))
}

func TestBindingAndUnbindingLeaksNothing(t *testing.T) {
	// On b, each round also adds the shard's endpoint and removes it.
	for name, shard := range map[string]string{"beside another workspace": "a", "alone on its shard": "b"} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.export.Claim(coreEvents)
				w.export.Claim(newEvents)
				w.bind("a", "resident")
				w.watchWidgets()
				w.start()

				var clusters []weak.Pointer[byte]
				round := func() {
					x := widget("x", "red")
					ws := w.bind(shard, "alpha", x)
					pass(5 * time.Second) // A new workspace may wait for a bookmark.
					w.heard.expect(t, `alpha: x is "red" among [alpha|x]`)
					cl := w.cluster("alpha")
					must(t, cl.GetAPIReader().Get(t.Context(), key("x"), x))
					must(t, cl.GetClient().Status().Update(t.Context(), x))
					recordBoth(cl, x)
					clusters = append(clusters, track(cl))
					pass(time.Second)
					ws.Unbind(w.export)
					pass(time.Second)
					w.heard.take()
				}
				holdings := func() map[string]int {
					pass(5 * time.Second) // After an unbind, a stream may wait 4 s for a bookmark.
					goroutines, _ := census()
					held := map[string]int{"goroutines": goroutines, "watches": w.watches(), "connections": w.kcp.Shard(shard).Connections()}
					status := w.provider.Factory().Status()
					for _, r := range append(status.Resources, status.Workspaces) {
						held["handlers"] += r.Handlers
						held["streams"] += len(r.Shards)
					}
					return held
				}

				round()
				before := holdings()
				_, apartBefore := census()
				for range 100 {
					round()
				}
				equal(t, holdings(), before)
				if _, apart := census(); apart-apartBefore > 2*100 {
					t.Errorf("multicluster-runtime kept %d goroutines for 100 engagements of two watches", apart-apartBefore)
				}
				runtime.GC()
				runtime.GC()
				for n, cl := range clusters {
					if cl.Value() != nil {
						t.Errorf("the cluster of round %d is still reachable", n)
					}
				}
			})
		})
	}
}

// work is what a reconciler does with a widget that it has read.
type work func(context.Context, *world, cluster.Cluster, *Widget) error

func read(context.Context, *world, cluster.Cluster, *Widget) error { return nil }

func write(ctx context.Context, _ *world, cl cluster.Cluster, x *Widget) error {
	return cl.GetClient().Status().Update(ctx, x)
}

func record(ctx context.Context, w *world, cl cluster.Cluster, x *Widget) error {
	cl.GetEventRecorder("painter").Eventf(x, nil, corev1.EventTypeNormal, "Painted", "Paint", "done")
	ws := w.kcp.Workspace("root:" + logicalcluster.From(x).String())
	return wait.PollUntilContextCancel(ctx, time.Millisecond, true, func(context.Context) (bool, error) {
		return len(ws.List(newEvents)) > 0, nil
	})
}

// BenchmarkWorkspaces gives what each of 1,000 workspaces adds to a manager with
// one controller of two types. The fake is filled before the first reading, so
// those objects are left out. Run each case with -benchtime 1x in a process of its
// own, as the runtime reuses the memory of goroutines that have ended.
func BenchmarkWorkspaces(b *testing.B) {
	const workspaces = 1000
	for name, work := range map[string]work{"read": read, "write": write, "record": record} {
		b.Run(name, func(b *testing.B) {
			var added usage
			for range b.N {
				few := footprint(b, 3, work)
				added = footprint(b, 3+workspaces, work).minus(few)
			}
			b.ReportMetric(added.heap/workspaces, "heap-B/workspace")
			b.ReportMetric(added.stacks/workspaces, "stack-B/workspace")
			b.ReportMetric(added.goroutines/workspaces, "goroutines/workspace")
			b.ReportMetric(added.watches/workspaces, "watches/workspace")
			b.ReportMetric(0, "ns/op")
		})
	}
}

type usage struct{ heap, stacks, goroutines, watches float64 }

func (u usage) minus(v usage) usage {
	return usage{u.heap - v.heap, u.stacks - v.stacks, u.goroutines - v.goroutines, u.watches - v.watches}
}

func (w *world) usage() usage {
	w.kcp.ForgetRequests()
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return usage{float64(m.HeapAlloc), float64(m.StackInuse), float64(runtime.NumGoroutine()), float64(w.watches())}
}

// scope is a benchmark whose cleanups run when the fake's do.
type scope struct {
	testing.TB
	owner fake.TB
}

func (s scope) Cleanup(f func()) { s.owner.Cleanup(f) }

// footprint is what a manager holds once it has reconciled every workspace.
func footprint(b *testing.B, workspaces int, work work) (held usage) {
	must(b, fake.Run(func(owner fake.TB) {
		w := newWorld(scope{b, owner})
		w.export.Claim(newEvents)
		w.populate(workspaces)
		var reconciled atomic.Int64
		done := make(chan struct{})
		must(b, w.controller().For(&Widget{}).Owns(&corev1.ConfigMap{}).Complete(mcreconcile.Func(
			func(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
				cl, err := w.manager.GetCluster(ctx, req.ClusterName)
				if err != nil {
					return reconcile.Result{}, err
				}
				var x Widget
				if err := cl.GetClient().Get(ctx, req.NamespacedName, &x); err != nil {
					return reconcile.Result{}, err
				}
				if err := cl.GetClient().Get(ctx, req.NamespacedName, &corev1.ConfigMap{}); err != nil {
					return reconcile.Result{}, err
				}
				if err = work(ctx, w, cl, &x); err == nil && reconciled.Add(1) == int64(workspaces) {
					close(done)
				}
				return reconcile.Result{}, err
			})))

		before := w.usage()
		w.start()
		select {
		case <-done:
		case <-time.After(2 * time.Minute):
			b.Errorf("reconciled %d of %d workspaces", reconciled.Load(), workspaces)
		}
		held = w.usage().minus(before)
	}))
	return held
}
