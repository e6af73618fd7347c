package replicas_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/metrics"
)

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
			equal(w, "Get", errorOf(lister.Get("x")), nil)
			equal(w, "List", errorOf(lister.List(nil)), nil)
			equal(w, "Wait", lister.Wait(context.Background()), nil)
			equal(w, "WaitForWrite", r.widgets.WaitForWrite(context.Background(), ws.Get(gvr, "default", "x")), nil)
			equal(w, "a routed read", errorOf(r.client(ws.Cluster()).Get(context.Background(), "x", metav1.GetOptions{})), nil)
			equal(w, "a routed write", r.write(ws), write)
			found, err := r.Workspaces().Wait(context.Background(), ws.Path())
			equal(w, "the workspace", err, nil)
			equal(w, "standby", found.Standby, write != nil)
			equal(w, "a list of all", len(must(r.widgets.Lister().List(nil))), 3)
		}
	})
}

func TestWorkspaceHandlersHearOfOwnership(t *testing.T) {
	bubble(t, 2, func(w *world) {
		first := w.startAll(1)[0]
		must(first.Workspaces().AddHandler(context.Background(), informer.Handler[informer.Workspace]{
			OnAdd:     func(ws informer.Workspace, _ bool) { w.logf("workspace added, standby %t", ws.Standby) },
			OnUpdate:  func(old, ws informer.Workspace) { w.logf("workspace standby %t to %t", old.Standby, ws.Standby) },
			OnRelease: func(informer.Workspace) { w.logf("workspace released") },
			OnDelete:  func(informer.Workspace) { w.logf("workspace deleted") },
		}))
		second := w.start("second")
		pass(10 * time.Second)
		second.stop()
		pass(10 * time.Second)
		for text, want := range map[string]int{"standby false to true": 1, "standby true to false": 1, "released": 0, "deleted": 0} {
			equal(w, text, w.count("workspace "+text), want)
		}
		for _, ws := range first.Workspaces().List() {
			equal(w, "standby", ws.Standby, false)
		}
	})
}

var moveOrders = map[string][]func(*fake.Move){
	"leaves first":  {(*fake.Move).Leave, (*fake.Move).Arrive},
	"arrives first": {(*fake.Move).Arrive, (*fake.Move).Leave},
}

func TestAMoveToAnotherReplicaPassesOnlyTheWork(t *testing.T) {
	for name, steps := range moveOrders {
		t.Run(name, func(t *testing.T) {
			bubble(t, 2, func(w *world) {
				all := w.startAll(2)
				ws := w.workspaces[0]
				from, to := ownerOf(ws, all...), ownerOf(w.workspaces[1], all...)
				ws.Shard().Workspace("root:stays").Bind(w.export)
				move := ws.BeginMove(w.workspaces[1].Shard())
				for _, step := range steps {
					step(move)
					pass(10 * time.Second)
					for _, r := range all {
						if err := errorOf(r.widgets.Lister().GetByKey("w0|default/x")); apierrors.IsNotFound(err) {
							w.Fatalf("%s: %v", r.name, err)
						}
					}
				}
				pass(2 * time.Minute)
				equal(w, "releases and deletes", []int{w.count("hears the release"), w.count("hears the delete")}, []int{0, 0})
				equal(w, "the new owner's reconciles", w.count(to.name+" reconciles w0"), 1)
				equal(w, "the old owner's read", errorOf(from.widgets.Lister().GetByKey("w0|default/x")), nil)
				equal(w, "writes", []error{from.write(ws), to.write(ws)}, []error{informer.ErrNotOwned, nil})
			})
		})
	}
}

func TestAMovedWorkspaceWaitsForItsOldOwner(t *testing.T) {
	bubble(t, 2, func(w *world) {
		all := w.startAll(2)
		ws := w.workspaces[0]
		from, to := ownerOf(ws, all...), ownerOf(w.workspaces[1], all...)
		contexts, unblock := w.blocking()
		touch(ws, "x")
		inFlight := <-contexts
		// The old owner has no way to see the move.
		from.network.set(noShards)
		move := ws.BeginMove(w.workspaces[1].Shard())
		move.Arrive()
		move.Leave()
		w.workspaces[1].Shard().Workspace("root:new").Bind(w.export)
		w.kcp.Workspace("root:new").Create(widgets.New("default", "x"))
		pass(20 * time.Second)
		equal(w, "why the reconcile is to stop", context.Cause(inFlight), informer.ErrNotOwned)
		equal(w, "reconciles", []int{w.count(to.name + " reconciles w0"), w.count("reconciles new")}, []int{0, 1})
		unblock()
		pass(5 * time.Second)
		equal(w, "reconciles", []int{w.count(from.name + " reconciles w0"), w.count(to.name + " reconciles w0")}, []int{2, 1})
	})
}

func TestAnArrivingWorkspaceIsNotTakenForComplete(t *testing.T) {
	bubble(t, 2, func(w *world) {
		all := w.startAll(2)
		ws, destination := w.workspaces[0], w.workspaces[1].Shard()
		to := ownerOf(w.workspaces[1], all...)
		// The binding comes, and the watch of widgets says nothing.
		destination.Intercept(func(rw http.ResponseWriter, r *http.Request, _ http.Handler) {
			rw.Header().Set("Content-Type", "application/json")
			_ = http.NewResponseController(rw).Flush()
			<-r.Context().Done()
		}, fake.Only(gvr), fake.Verbs("watch"), fake.Times(1))
		destination.CloseWatches(fake.Only(gvr))
		pass(time.Second)
		move := ws.BeginMove(destination)
		move.Arrive()
		move.Leave()
		w.until("the widget", func() bool {
			err := errorOf(to.widgets.Lister().GetByKey("w0|default/x"))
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

func TestStatusAndMetricsShowWhoHasEachShard(t *testing.T) {
	bubble(t, 1, func(w *world) {
		all := w.startAll(2)
		owner := ownerOf(w.workspaces[0], all...)
		standby, registry := without(owner, all)[0], prometheus.NewPedanticRegistry()
		registry.MustRegister(metrics.NewCollector(standby.Factory))
		scrape := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
		mentions(w, get(scrape, "/"), "shardwatch_replicas 2", `shardwatch_shard_owner{replica="`+owner.name+`",shard="s0.kcp.test"} 1`,
			`shardwatch_shard_cached_by{replica="r0",shard="s0.kcp.test"} 1`, `shardwatch_shard_cached_by{replica="r1",shard="s0.kcp.test"} 1`)
		mentions(w, get(standby.StatusHandler(), "/"), "in a group of 2", "s0.kcp.test "+owner.name+" - r0,r1 -")

		w.kcp.Shard("root").Fail(http.StatusServiceUnavailable, fake.Only(leases))
		pass(15 * time.Second)
		mentions(w, get(scrape, "/"), `shardwatch_replica_reason{reason="LeasesUnavailable"} 1`, `shardwatch_shard_unowned{reason="LeasesUnavailable",shard="s0.kcp.test"} 1`)
		mentions(w, get(standby.StatusHandler(), "/?format=json"), `"reason": "LeasesUnavailable"`, `"error": "cannot `, `"message": "cannot `)
	})
}
