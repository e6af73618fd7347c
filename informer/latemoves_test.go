package informer_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

// lateWatches can hold back each watch of the shards a and b. Bit n of a set stands for watch n.
type lateWatches []*atomic.Bool

func (r *rig) lateWatches() lateWatches {
	return lateWatches{holding(r.a, gvr), holding(r.a, bindingGVR), holding(r.b, gvr), holding(r.b, bindingGVR)}
}

func (all lateWatches) hold(set int) {
	for n, held := range all {
		held.Store(set&(1<<n) != 0)
	}
}

// neverAbsent lets time pass, and fails if anything says meanwhile that wa or its widget is gone.
func (r *rig) neverAbsent(d time.Duration) {
	r.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); pass(250 * time.Millisecond) {
		if _, err := r.widgets.Lister().GetByKey("wa|ns/x"); err != nil && !errors.Is(err, informer.ErrNotSynced) {
			r.Fatalf("a read gave %v", err)
		}
		if list, err := r.widgets.Lister().Cluster("wa").List(nil); err == nil && len(list) == 0 {
			r.Fatal("a list was empty, with no error")
		}
		if _, err := r.factory.Workspaces().Get(r.wa.Path()); errors.Is(err, informer.ErrWorkspaceGone) || apierrors.IsNotFound(err) {
			r.Fatalf("Workspaces gave %v", err)
		}
	}
}

// onlyUpdates requires that handlers have heard of a move, and of nothing else.
func (r *rig) onlyUpdates() {
	r.Helper()
	events := r.events.Take()
	if len(events) == 0 {
		r.Error("handlers heard nothing")
	}
	for _, event := range events {
		equal(r, "an event", event, "update wa|ns/x")
	}
}

func TestAMoveIsAnUpdateWhicheverWatchesAreLate(t *testing.T) {
	for name, moves := range map[string]func(*rig){
		"one way":       func(r *rig) { r.move(r.wa, r.b) },
		"away and back": func(r *rig) { r.move(r.wa, r.b); r.move(r.wa, r.a) },
		"during an unbind": func(r *rig) {
			held := r.wa.Get(gvr, "ns", "x")
			held.SetFinalizers([]string{"demo.example/hold"})
			r.wa.Update(held)
			r.wa.Unbind(r.export)
			r.move(r.wa, r.b)
		},
	} {
		for set := range 1 << 4 {
			t.Run(fmt.Sprintf("%s/%04b", name, set), func(t *testing.T) {
				bubble(t, func(r *rig) {
					r.bound(r.a, "neighbour")
					late := r.lateWatches()
					r.warm()
					late.hold(set)
					moves(r)
					r.neverAbsent(40 * time.Second)
					late.hold(0)
					r.neverAbsent(15 * time.Second)
					r.onlyUpdates()
					equal(r, "the version", must(r.widgets.Lister().GetByKey("wa|ns/x")).ResourceVersion, r.wa.Get(gvr, "ns", "x").GetResourceVersion())
					r.absent(r.get("wa"))
				})
			})
		}
	}
}

func TestAStartAfterTheOriginsDeletesFindsNothingAbsent(t *testing.T) {
	moving(t, func(r *rig, to *fake.Shard) {
		r.wa.Create(widgets.New("ns", "x"))
		move := r.wa.BeginMove(to)
		move.Leave()
		r.start()
		r.neverAbsent(time.Minute)
		if all, err := r.widgets.Lister().List(nil); len(all) == 0 {
			equal(r, "an empty list of all", err, informer.ErrIncomplete)
		}
		move.Arrive()
		r.neverAbsent(15 * time.Second)
		r.expect(0, "add wa|ns/x")
		equal(r, "objects", len(must(r.widgets.Lister().List(nil))), 1)
	})
}

func TestAShardThatTheSourceLeavesOutKeepsItsWorkspaces(t *testing.T) {
	for name, test := range map[string]struct {
		trouble func(*rig)
		lasts   time.Duration
	}{
		"it works": {func(*rig) {}, 20 * time.Minute},
		"only its bindings fail": {func(r *rig) {
			r.a.Fail(http.StatusForbidden, fake.Only(bindingGVR))
			r.a.Cut(fake.Only(bindingGVR))
		}, 20 * time.Minute},
		"it is silent": {func(r *rig) { r.a.Down() }, 9 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.wa.Create(widgets.New("ns", "x"))
				report := r.manual()
				r.start()
				report(nil, r.endpoint(r.a), r.endpoint(r.b))
				r.expect(time.Second, "add wa|ns/x")
				test.trouble(r)
				report(nil, r.endpoint(r.b))
				r.expect(test.lasts)
				r.neverAbsent(time.Second)
				r.a.Heal()
				report(nil, r.endpoint(r.a), r.endpoint(r.b))
				r.expect(time.Hour)
			})
		})
	}
}

func TestAShardThatWasEmptyKeepsTheWorkspaceThatItGetsWhileTheSourceFails(t *testing.T) {
	bubble(t, func(r *rig) {
		r.wb.Unbind(r.export)
		r.wa.Create(widgets.New("ns", "x"))
		report := r.manual()
		r.start()
		report(nil, r.endpoint(r.a), r.endpoint(r.b))
		r.expect(time.Second, "add wa|ns/x")
		report(nil, r.endpoint(r.a))
		report(errors.New("the slice cannot be read"))
		pass(time.Minute)
		r.move(r.wa, r.b)
		r.neverAbsent(time.Minute)
		r.expect(time.Hour, "update wa|ns/x")
	})
}

func TestListsStayCompleteHoweverLongAMoveTakes(t *testing.T) {
	moving(t, func(r *rig, to *fake.Shard) {
		r.warm()
		r.wa.BeginMove(to).Arrive()
		pass(5 * time.Minute)
		equal(r, "wa's objects", len(must(r.widgets.Lister().Cluster("wa").List(nil))), 1)
		equal(r, "all objects", len(must(r.widgets.Lister().List(nil))), 3)
	})
}

func TestAnUnseenWorkspaceIsNotAbsentUntilANewShardHasBeenCounted(t *testing.T) {
	bubble(t, func(r *rig) {
		report := r.manual()
		r.start()
		report(nil, r.endpoint(r.a))
		pass(time.Minute)
		r.absent(r.get("nowhere"))

		r.a.Fail(http.StatusServiceUnavailable, fake.Verbs("list")) // Its watches go on, but no census succeeds.
		report(nil, r.endpoint(r.a), r.endpoint(r.b))
		pass(time.Minute)
		r.unknown(r.get("nowhere"), informer.ReasonWaiting)
		r.a.Heal()
		pass(time.Minute)
		r.absent(r.get("nowhere"))
	})
}

// Shard a deletes the widget when its workspace first leaves. The informer never sees that the widget was back.
func TestADeleteFromAnEarlierStayProvesNothing(t *testing.T) {
	for _, layout := range []string{"alone", "with a neighbour"} {
		t.Run(layout, func(t *testing.T) {
			bubble(t, func(r *rig) {
				if layout != "alone" {
					r.bound(r.a, "neighbour")
				}
				r.source = shards.Static(r.endpoint(r.a), r.endpoint(r.b), r.endpoint(r.c))
				held := holding(r.a, bindingGVR)
				r.warm()
				pass(time.Minute)
				r.b.Fail(http.StatusServiceUnavailable, fake.Only(gvr))
				r.b.CloseWatches(fake.Only(gvr))
				r.move(r.wa, r.b)
				r.expect(5 * time.Minute)

				r.a.Fail(http.StatusServiceUnavailable, fake.Only(gvr))
				r.a.CloseWatches(fake.Only(gvr))
				r.c.Down()
				r.move(r.wa, r.a)
				r.expect(time.Minute)

				held.Store(true)
				r.move(r.wa, r.c)
				r.a.Compact(fake.Only(gvr))
				r.a.Heal()
				r.expect(time.Minute)

				held.Store(false)
				r.c.Heal()
				r.expect(time.Minute, "update wa|ns/x")
			})
		})
	}
}

func TestRandomReturnsToAShardInventNoDeleteAndLoseNone(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			bubble(t, func(r *rig) {
				if seed%2 == 0 {
					r.bound(r.a, "neighbour")
				}
				r.export.Claim(secretsGVR)
				r.source = shards.Static(r.endpoint(r.a), r.endpoint(r.b), r.endpoint(r.c))
				random, lateBindings := rand.New(rand.NewPCG(seed, 1)), holding(r.a, bindingGVR)
				all, home := []*fake.Shard{r.a, r.b, r.c}, 0
				moveBy := func(n int) { home = (home + n) % len(all); r.move(r.wa, all[home]) }
				cut := func(s *fake.Shard) {
					s.Fail(http.StatusServiceUnavailable, fake.Only(gvr))
					s.CloseWatches(fake.Only(gvr))
				}
				relist := func() { r.a.Compact(fake.Only(gvr)); r.a.Heal() }
				steps := []func(){
					func() { moveBy(1) },
					func() { moveBy(2) },
					func() { lateBindings.Store(!lateBindings.Load()) },
					relist,
					func() { cut(all[random.IntN(len(all))]) },
					func() { r.wa.RejectClaim(r.export, secretsGVR); r.wa.AcceptClaim(r.export, secretsGVR, "") },
					func() { lateBindings.Store(true); moveBy(2); relist() },
				}
				r.warm()
				cut(r.b)
				moveBy(1)
				pass(time.Minute)
				cut(r.a)
				if random.IntN(2) == 0 {
					r.c.Down()
				}
				moveBy(2)
				for range 8 {
					pass([]time.Duration{0, time.Second, time.Minute}[random.IntN(3)])
					steps[random.IntN(len(steps))]()
				}
				lateBindings.Store(false)
				for _, s := range all {
					s.Heal()
				}
				pass(3 * time.Minute)
				r.onlyUpdates()
				r.wa.Delete(gvr, "ns", "x")
				r.expect(time.Minute, "delete wa|ns/x")
			})
		})
	}
}

// The store last followed b when a loses the widget for the second time. a's answer from the second stay arrives after that.
func TestASecondRemovalRenewsAHeldDelete(t *testing.T) {
	bubble(t, func(r *rig) {
		r.bound(r.a, "neighbour")
		r.source = shards.Static(r.endpoint(r.a), r.endpoint(r.b), r.endpoint(r.c))
		lateBindings, lateAnswers := holding(r.a, bindingGVR), new(atomic.Bool)
		lateOnB := holding(r.b, bindingGVR)
		r.a.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			response := httptest.NewRecorder()
			next.ServeHTTP(response, req)
			for lateAnswers.Load() && strings.Contains(req.URL.Path, "/clusters/wa/") && req.Context().Err() == nil {
				time.Sleep(10 * time.Millisecond)
			}
			maps.Copy(w.Header(), response.Header())
			w.WriteHeader(response.Code)
			_, _ = response.Body.WriteTo(w) // The client may have gone.
		}, fake.Only(bindingGVR), fake.Verbs("list", "get"))
		r.warm()
		pass(time.Minute)
		r.b.Fail(http.StatusServiceUnavailable, fake.Only(gvr))
		r.b.CloseWatches(fake.Only(gvr))
		r.move(r.wa, r.b)
		r.expect(time.Minute)

		lateBindings.Store(true)
		lateOnB.Store(true)
		r.c.Down()
		move := r.wa.BeginMove(r.a)
		move.Leave()
		r.b.Compact(fake.Only(gvr))
		r.b.Heal()
		r.expect(time.Minute)

		lateAnswers.Store(true)
		move.Arrive()
		lateOnB.Store(false)
		lateBindings.Store(false)
		pass(2 * time.Second)
		lateBindings.Store(true)
		r.move(r.wa, r.c)
		pass(200 * time.Millisecond)
		lateAnswers.Store(false)
		r.expect(time.Minute)

		lateBindings.Store(false)
		r.c.Heal()
		r.expect(time.Minute, "update wa|ns/x")
	})
}
