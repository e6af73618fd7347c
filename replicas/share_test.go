package replicas_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/metrics"
)

func TestReplicasDivideTheWorkspacesOfOneShard(t *testing.T) {
	bubble(t, 1, func(w *world) {
		all := w.startAll(4)
		equal(w, "loads", loads(all...), []int{64, 64, 64, 64})
		before := w.count(" reconciles ")
		w.populate(201)
		pass(10 * time.Minute)
		equal(w, "reconciles", w.count(" reconciles ")-before, 200)
		equal(w, "snapshots, one for each replica", w.snapshots(), 4)
		for _, r := range all {
			equal(w, "readiness", r.Ready(), nil)
			equal(w, "the status on "+r.name, r.Status().Replicas.Assignments, all[0].Status().Replicas.Assignments)
			if n := w.count(r.name + " reconciles"); n < 35 || n > 65 {
				w.Fatalf("%s has done %d reconciles", r.name, n)
			}
		}
	})
}

func TestEveryReplicaReadsAndOnlyTheOwnerWrites(t *testing.T) {
	bubble(t, 3, func(w *world) {
		all := w.startAll(3)
		ws := w.workspaces[0]
		for _, r := range all {
			lister := r.widgets.Lister().Cluster(ws.Cluster()).Namespace("default")
			var write error
			if r != ownerOf(ws, all...) {
				write = informer.ErrNotOwned
			}
			equal(w, "NotFound", apierrors.IsNotFound(errorOf(lister.Get("absent"))), true)
			equal(w, "Get", must(lister.Get("x")), ws.Get(gvr, "default", "x"))
			equal(w, "List", errorOf(lister.List(nil)), nil)
			equal(w, "Wait", lister.Wait(context.Background()), nil)
			equal(w, "WaitForWrite", r.widgets.WaitForWrite(context.Background(), ws.Get(gvr, "default", "x")), nil)
			equal(w, "a routed read", errorOf(r.client(ws.Cluster()).Get(context.Background(), "x", metav1.GetOptions{})), nil)
			equal(w, "a routed write", r.write(ws), write)
			found, err := r.Workspaces().Wait(context.Background(), ws.Path())
			equal(w, "the workspace", err, nil)
			equal(w, "standby", found.Standby, write != nil)
			equal(w, "a list of all", len(must(r.widgets.Lister().List(nil))), 3)
			work, err := r.BeginWork(ws.Path())
			equal(w, "work by its path", err, write)
			if err == nil {
				work.End()
			}
		}
	})
}

func TestOnlyTheOwnerKeepsAnObjectDecoded(t *testing.T) {
	bubble(t, 1, func(w *world) {
		w.populate(12)
		first := w.startAll(1)[0]
		check := func(r *replica) {
			for _, ws := range w.workspaces {
				a, b := must(r.widgets.Lister().GetByKey(keyIn(ws, "x"))), must(r.widgets.Lister().GetByKey(keyIn(ws, "x")))
				equal(w, "whether two reads share an object", a == b, r.owns(ws))
			}
		}
		check(first)
		second := w.start("second")
		pass(10 * time.Second)
		check(first)
		check(second)
	})
}

func TestAReconcileWritesToAnyWorkspaceWhileItOwnsItsKey(t *testing.T) {
	bubble(t, 1, func(w *world) {
		w.populate(8)
		all := w.startAll(2)
		contexts, unblock := w.blocking()
		mine, theirs := w.oneOf(all[0]), w.oneOf(all[1])
		touch(mine, "x")
		ctx := context.WithoutCancel(<-contexts)
		equal(w, "a write of the reconcile", all[0].writeWith(ctx, theirs), nil)
		all[0].network.set(noLeases)
		pass(11 * time.Second)
		all[0].network.set(everything)
		pass(time.Minute)
		equal(w, "its writes after the Lease was lost", []error{all[0].writeWith(ctx, theirs), all[0].writeWith(ctx, mine)}, []error{informer.ErrNotOwned, informer.ErrNotOwned})
		unblock()
		pass(time.Minute)
		equal(w, "a write after it has ended", all[0].writeWith(ctx, w.oneOf(all[1])), informer.ErrNotOwned)
	})
}

func TestKeysOfOtherWorkspacesAndOfNoneAreReconciledOnce(t *testing.T) {
	bubble(t, 1, func(w *world) {
		w.populate(8)
		var watched, external []string
		for n, ws := range w.workspaces {
			watched, external = append(watched, keyIn(ws, "watched")), append(external, fmt.Sprintf("left%d|default/x", n))
		}
		w.sources = func(r *replica) []controller.Option {
			return []controller.Option{
				controller.ExternalKeys(func(context.Context) ([]string, error) { return external, nil }),
				controller.Watches(r.widgets, func(_ context.Context, obj object) ([]string, error) {
					return map[string][]string{"trigger": watched}[obj.GetName()], nil
				}),
			}
		}
		all := w.startAll(3)
		w.workspaces[0].Create(widgets.New("default", "trigger"))
		for _, ws := range w.workspaces {
			all[0].controller.Queue().AddAndForward(keyIn(ws, "forwarded"))
		}
		pass(5 * time.Minute)
		for n, ws := range w.workspaces {
			owner := ownerOf(ws, all...).name
			for _, name := range []string{"watched", "forwarded"} {
				equal(w, name, []int{w.count(" reconciles " + keyIn(ws, name)), w.count(owner + " reconciles " + keyIn(ws, name))}, []int{1, 1})
			}
			mentions(w, w.transcript(), all[0].Status().Replicas.AssignmentOf(logicalcluster.Name(fmt.Sprint("left", n))).Owner+" reconciles "+external[n])
		}
	})
}

func TestWorkspaceHandlersHearOfOwnership(t *testing.T) {
	bubble(t, 1, func(w *world) {
		w.populate(8)
		first := w.startAll(1)[0]
		must(first.Workspaces().AddHandler(context.Background(), informer.Handler[informer.Workspace]{
			OnUpdate:  func(old, ws informer.Workspace) { w.logf("workspace standby %t to %t", old.Standby, ws.Standby) },
			OnRelease: func(informer.Workspace) { w.logf("workspace released") },
			OnDelete:  func(informer.Workspace) { w.logf("workspace deleted") },
		}))
		second := w.start("second")
		pass(10 * time.Second)
		passed := len(slices.DeleteFunc(slices.Clone(w.workspaces), first.owns))
		second.stop()
		pass(10 * time.Second)
		equal(w, "whether some have passed", passed > 0, true)
		for text, want := range map[string]int{"standby false to true": passed, "standby true to false": passed, "released": 0, "deleted": 0} {
			equal(w, text, w.count("workspace "+text), want)
		}
		for _, ws := range first.Workspaces().List() {
			equal(w, "standby", ws.Standby, false)
		}
	})
}

func TestAWorkspaceKeepsItsOwnerThroughAMove(t *testing.T) {
	for name, steps := range map[string][]func(*fake.Move){
		"leaves first":  {(*fake.Move).Leave, (*fake.Move).Arrive},
		"arrives first": {(*fake.Move).Arrive, (*fake.Move).Leave},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, 2, func(w *world) {
				all := w.startAll(2)
				ws := w.workspaces[0]
				owner := ownerOf(ws, all...)
				other := without(owner, all)[0]
				before := w.count(other.name + " reconciles w0")
				move := ws.BeginMove(w.workspaces[1].Shard())
				for _, step := range steps {
					step(move)
					pass(10 * time.Second)
					for _, r := range all {
						equal(w, "a read", errorOf(r.widgets.Lister().GetByKey("w0|default/x")), nil)
					}
				}
				pass(2 * time.Minute)
				equal(w, "releases and deletes", []int{w.count("hears the release"), w.count("hears the delete")}, []int{0, 0})
				equal(w, "the other's reconciles", w.count(other.name+" reconciles w0"), before)
				equal(w, "writes", []error{owner.write(ws), other.write(ws)}, []error{nil, informer.ErrNotOwned})
			})
		})
	}
}

func TestAnArrivingWorkspaceIsNotTakenForComplete(t *testing.T) {
	bubble(t, 2, func(w *world) {
		all := w.startAll(2)
		all[0].network.set(lateWatches)
		move(w.workspaces[0], w.workspaces[1].Shard())
		w.workspaces[0].Create(widgets.New("default", "y"))
		pass(5 * time.Second)
		all[0].network.set(everything)
		w.until("the widget", func() bool {
			err := errorOf(all[0].widgets.Lister().GetByKey("w0|default/y"))
			if err != nil && !errors.Is(err, informer.ErrNotSynced) {
				w.Fatalf("%v", err)
			}
			return err == nil
		})
	})
}

func get(handler http.Handler, path string) string {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	return strings.Join(strings.Fields(response.Body.String()), " ")
}

func TestStatusAndMetricsShowWhoHasEachWorkspace(t *testing.T) {
	bubble(t, 1, func(w *world) {
		all := w.startAll(2)
		owner := ownerOf(w.workspaces[0], all...)
		other := without(owner, all)[0]
		scrape := func(r *replica) string {
			registry := prometheus.NewPedanticRegistry()
			registry.MustRegister(metrics.NewCollector(r.Factory))
			return get(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), "/")
		}
		mentions(w, scrape(other), "shardwatch_replicas 2", "shardwatch_owned_workspaces 0")
		mentions(w, scrape(owner), "shardwatch_owned_workspaces 1")
		mentions(w, scrape(owner), `shardwatch_workspace_owner{replica="`+owner.name+`",workspace="w0"} 1`)
		mentions(w, get(other.StatusHandler(), "/"), "in a group of 2", owner.name+" - 128 w0 -")

		owner.crash()
		pass(8 * time.Second)
		mentions(w, scrape(other), `shardwatch_unowned_slots{reason="Handover"} 128`)
		mentions(w, get(other.StatusHandler(), "/"), "- "+other.name+` 128 w0 replica "`+owner.name+`" has stopped answering`)

		w.kcp.Shard("root").Fail(http.StatusServiceUnavailable, fake.Only(leases))
		pass(15 * time.Second)
		mentions(w, scrape(other), `shardwatch_replica_reason{reason="LeasesUnavailable"} 1`, `shardwatch_unowned_slots{reason="LeasesUnavailable"} 256`)
		mentions(w, get(other.StatusHandler(), "/?format=json"), `"reason": "LeasesUnavailable"`, `"error": "cannot `, `"message": "cannot `, `"workspaces": [ "w0" ]`)
	})
}

func TestLeaseTrafficDoesNotGrowWithTheWorkspaces(t *testing.T) {
	traffic := func(workspaces, replicas int) (requests, bytes int) {
		bubble(t, 1, func(w *world) {
			w.populate(workspaces)
			w.startAll(replicas)
			w.kcp.ForgetRequests()
			pass(20 * time.Second)
			for _, r := range w.kcp.Requests() {
				if r.Resource == leases {
					requests++
				}
			}
			for _, lease := range w.provider.List(leases) {
				bytes = max(bytes, len(lease.GetAnnotations()["shardwatch/report"]))
			}
		})
		return requests, bytes
	}
	few, small := traffic(2, 2)
	many, large := traffic(200, 2)
	crowded, _ := traffic(2, 16)
	const each = 2 * 11 // requests for its own Lease and for the group's, in each period
	if max(few, many) > 2*each || large != small || crowded > 16*each {
		t.Errorf("%d requests and %d bytes with 2 workspaces, %d and %d with 200, and %d requests with 16 replicas", few, small, many, large, crowded)
	}
}
