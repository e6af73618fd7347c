package disk_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

var bindings = apisv1alpha2.SchemeGroupVersion.WithResource("apibindings")

// ends is one life of a program, which records only how objects and workspaces end.
type ends struct {
	*run
	heard chan string
}

// startForEnds takes nil for the usual source.
func (w *world) startForEnds(source shards.Source) *ends {
	e := &ends{w.prepared(nil, source), make(chan string, 1000)}
	must(e.objects.AddHandler(w.Context(), informer.Handler[object]{
		OnDelete:  func(obj object) { e.heard <- "delete " + obj.GetAnnotations()["kcp.io/cluster"] + "/" + obj.GetName() },
		OnRelease: func(obj object) { e.heard <- "release " + obj.GetAnnotations()["kcp.io/cluster"] + "/" + obj.GetName() },
	}))
	must(e.factory.Workspaces().AddHandler(w.Context(), informer.Handler[informer.Workspace]{
		OnDelete:  func(ws informer.Workspace) { e.heard <- "delete " + ws.Name.String() },
		OnRelease: func(ws informer.Workspace) { e.heard <- "release " + ws.Name.String() },
	}))
	e.factory.Start(w.Context())
	return e
}

// stopAfter lets some time pass, stops, and checks all that was heard.
func (e *ends) stopAfter(d time.Duration, want ...string) {
	e.Helper()
	pass(d)
	e.stop()
	var got []string
	for len(e.heard) > 0 {
		got = append(got, <-e.heard)
	}
	slices.Sort(got)
	equal(e, "the ends", got, want)
}

var (
	deletesOfWa  = []string{"delete wa", "delete wa/x", "delete wa/y"}
	releasesOfWa = []string{"release wa", "release wa/x", "release wa/y"}
)

func (w *world) move(ws *fake.Workspace, to *fake.Shard) {
	move := ws.BeginMove(to)
	move.Arrive()
	move.Leave()
}

// addNeighbour keeps shard a in the slice when wa goes.
func (w *world) addNeighbour() { w.a.Workspace("root:neighbour").Bind(w.export) }

// eachWayToStart runs a test with shards that resume, and with shards that send snapshots.
func eachWayToStart(t *testing.T, test func(w *world, beforeStart func())) {
	for name, compact := range map[string]bool{"resumed": false, "refused": true} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(w *world) {
				test(w, func() {
					if compact {
						w.a.Compact()
						w.b.Compact()
					}
				})
			})
		})
	}
}

func TestBindingsResumeToo(t *testing.T) {
	bubble(t, func(w *world) {
		w.startForEnds(nil).stopAfter(time.Minute)
		w.a.Workspace("root:new").Bind(w.export)
		w.kcp.ForgetRequests()

		e := w.startForEnds(nil)
		e.waitForSync()
		var paths []string
		for _, ws := range e.factory.Workspaces().List() {
			paths = append(paths, ws.Path.String())
		}
		equal(w, "the workspaces", paths, []string{"root:new", "root:wa", "root:wb"})
		e.stopAfter(time.Minute)
		for _, req := range w.kcp.Requests() {
			isSnapshot := req.Query.Has("sendInitialEvents") || req.Verb == "list" && req.Query.Get("limit") != "1"
			if req.Resource == bindings && isSnapshot {
				w.Errorf("asked for a snapshot: %s?%s", req.Path, req.Query.Encode())
			}
		}
	})
}

func TestAnUnbindDuringTheDowntimeIsHeardOnce(t *testing.T) {
	for name, meanwhile := range map[string]func(*world){
		"the last of its shard": func(*world) {},
		"with a neighbour":      (*world).addNeighbour,
		"with no grace":         func(w *world) { w.factory = []informer.FactoryOption{informer.WithMoveGrace(0)} },
		"after a move":          func(w *world) { w.addNeighbour(); w.move(w.wa, w.b) },
		"after a move and back": func(w *world) { w.addNeighbour(); w.move(w.wa, w.b); w.move(w.wa, w.a) },
		"of a second binding, after a move and back": func(w *world) {
			w.addNeighbour()
			w.wa.Unbind(w.export)
			w.wa.Bind(w.export)
			w.move(w.wa, w.b)
			w.move(w.wa, w.a)
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachWayToStart(t, func(w *world, beforeStart func()) {
				w.startForEnds(nil).stopAfter(time.Minute)
				meanwhile(w)
				w.wa.Unbind(w.export)
				beforeStart()
				w.startForEnds(nil).stopAfter(2*time.Minute, deletesOfWa...)
				w.startForEnds(nil).stopAfter(2 * time.Minute)
			})
		})
	}
}

func TestTheGraceOfSavedObjectsCountsFromWhenTheirShardsWorkspacesAreRead(t *testing.T) {
	bubble(t, func(w *world) {
		w.addNeighbour()
		onlyA := shards.Static(shards.Endpoint{URL: w.export.URL(w.a)})
		w.startForEnds(onlyA).stopAfter(time.Minute)
		w.move(w.wa, w.b)
		w.a.Compact()
		w.a.Fail(http.StatusInternalServerError, fake.Only(bindings))
		e := w.startForEnds(onlyA)
		pass(2 * time.Minute)
		w.a.Heal()
		for i := 0; i < 60 && len(e.factory.Workspaces().List()) == 0; i++ {
			pass(time.Second)
		}
		equal(w, "workspaces", len(e.factory.Workspaces().List()), 1)
		pass(20 * time.Second)
		equal(w, "held deletes", e.objects.Status().HeldDeletes, 2)
		e.stopAfter(0)
	})
}

func TestHeldDeletesLastOverRestarts(t *testing.T) {
	eachWayToStart(t, func(w *world, beforeStart func()) {
		w.addNeighbour()
		w.startForEnds(nil).stopAfter(time.Minute)
		w.wa.Unbind(w.export)
		w.a.Compact() // So nothing shows that it was an unbind, and wa may be on b.
		w.b.Down()
		for range 3 {
			e := w.startForEnds(nil)
			pass(2 * time.Minute)
			equal(w, "held deletes", e.objects.Status().HeldDeletes, 2)
			e.stopAfter(0)
			beforeStart()
		}
		w.b.Heal()
		w.startForEnds(nil).stopAfter(2*time.Minute, deletesOfWa...)
	})
}

func TestADeleteThatIsHeldAtTheStopIsHeardAfterIt(t *testing.T) {
	eachWayToStart(t, func(w *world, beforeStart func()) {
		e := w.startForEnds(nil)
		pass(time.Minute)
		w.a.Fail(http.StatusServiceUnavailable, fake.Only(bindings), fake.Verbs("list"))
		w.wa.Delete(gvr, "ns", "y")
		e.stopAfter(time.Minute)
		w.a.Heal()
		beforeStart()
		w.startForEnds(nil).stopAfter(time.Minute, "delete wa/y")
	})
}

// A workspace's objects are shown only once its binding is known.
func TestADeleteIsHeardIfItComesBeforeTheSavedObjectIsShown(t *testing.T) {
	eachWayToStart(t, func(w *world, beforeStart func()) {
		w.startForEnds(nil).stopAfter(time.Minute)
		w.wa.Create(widget("z", ""))
		beforeStart()
		w.a.Stall(fake.Only(bindings))
		e := w.startForEnds(nil)
		pass(5 * time.Second)
		w.wa.Delete(gvr, "ns", "y")
		pass(time.Second)
		w.a.Heal()
		e.stopAfter(2*time.Minute, "delete wa/y")
	})
}

func TestAMoveDuringTheDowntimeIsNoDelete(t *testing.T) {
	eachWayToStart(t, func(w *world, beforeStart func()) {
		w.startForEnds(nil).stopAfter(time.Minute)
		w.move(w.wa, w.b)
		w.wa.Delete(gvr, "ns", "y")
		beforeStart()
		w.b.Down()
		w.startForEnds(nil).stopAfter(2 * time.Minute)
		w.b.Heal()
		e := w.startForEnds(nil)
		pass(2 * time.Minute)
		e.expectRight()
		e.stopAfter(0, "delete wa/y")
	})
}

func TestAMoveOutOfTheSourceAroundARestartIsARelease(t *testing.T) {
	for _, seen := range []bool{false, true} {
		t.Run(fmt.Sprint("seen before the stop: ", seen), func(t *testing.T) {
			bubble(t, func(w *world) {
				w.addNeighbour()
				onlyA := shards.Static(shards.Endpoint{URL: w.export.URL(w.a)})
				e := w.startForEnds(onlyA)
				if pass(time.Minute); seen {
					w.move(w.wa, w.b)
				}
				if e.stopAfter(time.Second); !seen {
					w.move(w.wa, w.b)
				}
				w.startForEnds(onlyA).stopAfter(10 * time.Second) // The grace is not over.
				e = w.startForEnds(onlyA)
				pass(2 * time.Minute)
				if _, err := e.objects.Lister().GetByKey("wa|ns/x"); !errors.Is(err, informer.ErrNotOwned) {
					w.Errorf("got %v, want ErrNotOwned", err)
				}
				e.stopAfter(0, releasesOfWa...)
			})
		})
	}
}

// namesAAfter is a source that names no shard at first, and then only a.
func (w *world) namesAAfter(delay time.Duration) shards.Source {
	return shards.Func(func(ctx context.Context, _ *rest.Config, report func([]shards.Endpoint, error)) {
		report(nil, nil)
		select {
		case <-time.After(delay):
			report([]shards.Endpoint{{URL: w.export.URL(w.a)}}, nil)
		case <-ctx.Done():
		}
	})
}

// The wait has the factory look for the workspace, and find it on no shard, before it can read the old shard's log.
func TestASavedMoveIsAReleaseAlthoughItsShardJoinsLate(t *testing.T) {
	bubble(t, func(w *world) {
		w.addNeighbour()
		w.startForEnds(w.namesAAfter(0)).stopAfter(time.Minute)
		w.move(w.wa, w.b)

		e := w.startForEnds(w.namesAAfter(2 * time.Minute))
		check(e.objects.WaitForWrite(w.Context(), w.wa.Update(widget("x", "second"))))
		e.stopAfter(5*time.Minute, releasesOfWa...)
	})
}

// The old shard has forgotten how the workspace left, and the source does not name the new one. So nothing tells the two apart.
func TestAnUnseenMoveOutOfTheSourceLooksLikeAnUnbindWheneverItsShardJoins(t *testing.T) {
	for name, leave := range map[string]func(*world){
		"unbind": func(w *world) { w.wa.Unbind(w.export) },
		"move":   func(w *world) { w.move(w.wa, w.b) },
	} {
		for _, delay := range []time.Duration{0, 10 * time.Minute} {
			t.Run(fmt.Sprint(name, ", and a joins after ", delay), func(t *testing.T) {
				bubble(t, func(w *world) {
					w.addNeighbour()
					w.startForEnds(w.namesAAfter(0)).stopAfter(time.Minute)
					leave(w)
					w.a.Compact()
					w.startForEnds(w.namesAAfter(delay)).stopAfter(delay+2*time.Minute, deletesOfWa...)
				})
			})
		}
	}
}

// restartCost counts the requests of a start, watches aside, after some workspaces have unbound unseen.
func restartCost(t *testing.T, unbound int, grace time.Duration) (requests int) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.factory = []informer.FactoryOption{informer.WithMoveGrace(grace)}
		for n := range 6 {
			w.kcp.AddShard(fmt.Sprint("s", n)).Workspace(fmt.Sprint("root:stays", n)).Bind(w.export)
		}
		var leaving []*fake.Workspace
		for n := range unbound {
			ws := w.a.Workspace(fmt.Sprint("root:leaves", n))
			ws.Bind(w.export)
			ws.Create(widget("x", ""))
			leaving = append(leaving, ws)
		}
		w.synced().stop()
		for _, ws := range leaving {
			ws.Unbind(w.export)
		}
		w.a.Compact()
		w.kcp.ForgetRequests()

		r := w.start()
		pass(2*grace + time.Minute)
		deletes := slices.DeleteFunc(r.events.Take(), func(event string) bool { return !strings.HasPrefix(event, "delete leaves") })
		equal(w, "deletes", len(deletes), unbound)
		requests = len(slices.DeleteFunc(w.kcp.Requests(), func(req fake.Request) bool { return req.Verb == "watch" }))
	})
	return requests
}

func TestRequestsAfterUnbindsGrowWithNeitherWorkspacesNorTime(t *testing.T) {
	// The order of goroutines can cost one more census, which is a request to each of the 8 shards.
	limit := restartCost(t, 1, 30*time.Second) + 8
	if requests := restartCost(t, 30, 10*time.Minute); requests > limit {
		t.Errorf("30 workspaces and a long grace cost %d requests, want %d at most", requests, limit)
	}
}

func TestAShardThatJoinsLateDeletesNoSavedObjectOfAWorkspaceThatWasTakenForGone(t *testing.T) {
	bubble(t, func(w *world) {
		x := w.wa.Get(gvr, "ns", "x")
		first := w.prepared(nil, shards.Static(shards.Endpoint{URL: w.export.URL(w.a)}, shards.Endpoint{URL: w.export.URL(w.b)}))
		first.heardInAMinute()
		first.stop()
		endpoints := make(chan []shards.Endpoint, 1)
		endpoints <- []shards.Endpoint{{URL: w.export.URL(w.b)}}
		w.a.Down()
		r := w.prepared(nil, shards.Func(func(ctx context.Context, _ *rest.Config, report func([]shards.Endpoint, error)) {
			for {
				select {
				case all := <-endpoints:
					report(all, nil)
				case <-ctx.Done():
					return
				}
			}
		}))
		r.factory.Start(w.Context())
		check(r.objects.WaitForWrite(w.Context(), x))
		w.a.Heal()
		w.a.Unserve(gvr, fake.StatusNotFound)
		w.a.Stall(fake.Only(apisv1alpha2.SchemeGroupVersion.WithResource("apibindings")))
		r.events.Take()
		endpoints <- []shards.Endpoint{{URL: w.export.URL(w.a)}, {URL: w.export.URL(w.b)}}
		pass(5 * time.Second)
		w.a.Heal()
		w.a.Serve(gvr)
		pass(time.Minute)
		r.expectHeard("add wa|ns/x", "add wa|ns/y")
	})
}
