package main

import (
	"fmt"
	"net/http"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shardwatch/shardwatch/fake"
)

const leaseDuration = 15 * time.Second

func TestSharingReplicasEachReserveForTheirWorkspaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		first, second := w.start(t, "--share"), w.start(t, "--share")
		time.Sleep(leaseDuration)
		w.alpha.Create(newWidget("gear", 3))
		delta := w.Shard("b").Workspace("root:delta") // Its slot is in the other half.
		delta.Bind(w.export)
		delta.Create(newWidget("gear", 5))
		eventually(t, "both", func() bool { return reserved(w.alpha, "gear") == 3 && reserved(delta, "gear") == 5 })
		if first.logged("Reserved") != 1 || second.logged("Reserved") != 1 {
			t.Errorf("the replicas logged %v and %v", first.logs.All(), second.logs.All())
		}
		second.wantMetrics(t, "shardwatch_replicas 2")
		if !second.leads() {
			t.Error("the second replica owns no workspace")
		}

		first.stop()
		resize(w.alpha, "gear", 4)
		delta.Delete(widgetResource, "default", "gear")
		<-time.After(5 * time.Second)
		w.wantReservations(t, map[string]int64{"alpha|default/gear": 4})
	})
}

func TestNewTermCatchesUpFromTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.beta.Create(newWidget("gear", 5))
		r := w.start(t)
		w.depose(t, r)

		w.ForgetRequests()
		w.alpha.Create(newWidget("spring", 1))
		w.beta.Delete(widgetResource, "default", "gear")
		w.wantReservations(t, map[string]int64{"beta|default/gear": 5})
		r.wantMetrics(t, `shardwatch_queue_depth{controller="widgets"} 0`)

		w.Shard("root").Heal()
		eventually(t, "the next term", r.leads)
		time.Sleep(catchUp)
		w.wantReservations(t, map[string]int64{"alpha|default/spring": 1})
		r.wantMetrics(t, `shardwatch_queue_depth{controller="widgets"} 0`)
		for _, request := range w.Requests() {
			if isSnapshot := request.Query.Has("sendInitialEvents") || request.Verb == "list" && request.Query.Get("limit") != "1"; request.Resource == widgetResource && isSnapshot {
				t.Errorf("the new term asked for %s %s", request.Verb, request.Path)
			}
		}
	})
}

func TestFollowerIsReadyAndTakesOverAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		first, second := w.start(t), w.start(t)
		w.alpha.Create(newWidget("gear", 3))
		<-time.After(time.Minute)
		if code, body := second.get("/readyz"); code != http.StatusOK || second.leads() || second.logged("Reserved") > 0 {
			t.Fatalf("the follower: %d %s, logs %v", code, body, second.logs.All())
		}

		first.stop()
		stopped := time.Now()
		resize(w.alpha, "gear", 4)
		eventually(t, "the takeover", func() bool { return reserved(w.alpha, "gear") == 4 })
		if took := time.Since(stopped); took > leaseDuration/2 {
			t.Errorf("the takeover took %v, so the Lease was left to expire", took)
		}
	})
}

func TestTermEndsBeforeItsLeaseDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		r := w.start(t)
		w.Shard("root").Stall(fake.Only(leaseResource))
		<-time.After(leaseDuration - time.Second)
		if r.leads() {
			t.Error("it still leads as another replica is about to")
		}
	})
}

func TestStoppingLeavesAnotherReplicasLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		r := w.start(t)
		lease := w.provider.Get(leaseResource, leaseNamespace, leaseName)
		lease.Object["spec"].(map[string]any)["holderIdentity"] = "another"
		taken := w.provider.Update(lease)
		r.stop()
		if lease = w.provider.Get(leaseResource, leaseNamespace, leaseName); lease.GetResourceVersion() != taken.GetResourceVersion() {
			t.Errorf("the Lease is now %v", lease.Object["spec"])
		}
	})
}

func TestHundredTermsLeaveEverythingReconciledAndNothingBehind(t *testing.T) {
	if testing.Short() {
		t.Skip("it is long")
	}
	synctest.Test(t, func(t *testing.T) {
		const terms, names = 100, 10
		w := newWorld(t, fake.WithHistory(50))
		workspaces := []*fake.Workspace{w.alpha, w.beta}
		for i := range names {
			workspaces[i%2].Create(newWidget(fmt.Sprint("w", i), 0))
		}
		r := w.start(t)

		// Each look at the leadership, once a virtual second, also changes a Widget.
		var size int64
		want := map[string]int64{}
		writing := func(done func() bool) func() bool {
			return func() bool {
				size++
				workspace, name := workspaces[size%2], fmt.Sprint("w", size%names)
				resize(workspace, name, size)
				want[fmt.Sprintf("%s|default/%s", workspace.Cluster(), name)] = size
				return done()
			}
		}
		measure := func() (goroutines int, heap int64) {
			time.Sleep(catchUp)
			w.wantReservations(t, want)
			w.ForgetRequests()
			r.logs.TakeAll()
			runtime.GC()
			runtime.GC()
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			return runtime.NumGoroutine(), int64(stats.HeapAlloc)
		}

		var goroutines int
		var heap int64
		for term := 1; term <= terms; term++ {
			w.Shard("root").Fail(http.StatusServiceUnavailable, fake.Only(leaseResource))
			eventually(t, "the term's end", writing(r.follows))
			w.Shard("root").Heal()
			eventually(t, "the next term", writing(r.leads))
			if term == 20 {
				goroutines, heap = measure()
			}
		}
		goroutinesAfter, heapAfter := measure()
		t.Logf("from term 20 to %d: goroutines %d to %d, heap %d to %d bytes", terms, goroutines, goroutinesAfter, heap, heapAfter)
		if goroutinesAfter > goroutines+10 || heapAfter > heap+512<<10 {
			t.Error("terms leave something behind")
		}
		for i := range names {
			workspace, name := workspaces[i%2], fmt.Sprint("w", i)
			if got, want := reserved(workspace, name), want[fmt.Sprintf("%s|default/%s", workspace.Cluster(), name)]; got != want {
				t.Errorf("%s has %d reserved, want %d", name, got, want)
			}
		}
	})
}
