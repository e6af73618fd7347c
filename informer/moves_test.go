package informer_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

var (
	bindingGVR = schema.GroupVersionResource{Group: "apis.kcp.io", Version: "v1alpha2", Resource: "apibindings"}
	grace      = informer.WithMoveGrace(30 * time.Second)
	believed   = informer.WithMoveGrace(0)
)

// moving runs a test with the origin staying in the slice and leaving it, and
// with a destination that serves the resource and one that does not yet.
func moving(t *testing.T, test func(r *rig, to *fake.Shard)) {
	t.Helper()
	for _, name := range []string{"origin leaves", "origin stays", "destination is new"} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				to := r.b
				switch name {
				case "origin stays":
					r.bound(r.a, "neighbour")
				case "destination is new":
					to = r.kcp.AddShard("d")
				}
				test(r, to)
			})
		})
	}
}

// move makes both halves of a move at once.
func (r *rig) move(ws *fake.Workspace, to *fake.Shard) {
	move := ws.BeginMove(to)
	move.Leave()
	move.Arrive()
}

func TestAMoveThatArrivesFirstIsAnUpdate(t *testing.T) {
	moving(t, func(r *rig, to *fake.Shard) {
		r.warm()
		move := r.wa.BeginMove(to)
		move.Arrive()
		r.expect(15 * time.Second)
		must(r.widgets.Lister().GetByKey("wa|ns/x"))
		move.Leave()
		r.expect(5*time.Second, "update wa|ns/x")
		r.expect(time.Hour)
	})
}

func TestAMoveThatLeavesFirstIsAnUpdateWithinTheGrace(t *testing.T) {
	moving(t, func(r *rig, to *fake.Shard) {
		r.warm(grace)
		move := r.wa.BeginMove(to)
		move.Leave()
		r.expect(29 * time.Second)
		must(r.widgets.Lister().GetByKey("wa|ns/x"))
		move.Arrive()
		r.expect(time.Hour, "update wa|ns/x")
	})
}

func TestAMoveThatOutlastsTheGraceIsStillAnUpdate(t *testing.T) {
	moving(t, func(r *rig, to *fake.Shard) {
		r.warm(grace)
		move := r.wa.BeginMove(to)
		move.Leave()
		r.expect(time.Hour)
		equal(r, "held deletes", r.widgets.Status().HeldDeletes, 1)
		r.unknown(r.get("wa"), informer.ReasonMoving)
		move.Arrive()
		r.expect(time.Minute, "update wa|ns/x")
		r.absent(r.get("wa"))
	})
}

func TestMovedObjectsStayHoweverLongTheDestinationTakesToServe(t *testing.T) {
	moving(t, func(r *rig, to *fake.Shard) {
		r.warm(grace)
		r.wa.Create(widgets.New("ns", "doomed"))
		r.expect(0, "add wa|ns/doomed")
		to.Unserve(gvr, fake.Silent)
		move := r.wa.BeginMove(to)
		move.Leave()
		move.Arrive()
		r.wa.Delete(gvr, "ns", "doomed")
		r.expect(time.Hour)
		r.unknown(r.get("wa"), informer.ReasonNotServedYet)
		to.Heal()
		r.expect(15*time.Second, "update wa|ns/x", "delete wa|ns/doomed")
	})
}

func TestAMoveToAShardThatIsNotWatchedIsAReleaseAfterTheGrace(t *testing.T) {
	bubble(t, func(r *rig) {
		r.source = shards.Static(r.endpoint(r.a), r.endpoint(r.b), r.endpoint(r.c))
		r.warm()
		released := releases(r, r.widgets)
		r.move(r.wa, r.kcp.AddShard("d"))
		r.expect(29 * time.Second)
		equal(r, "released within the grace", released.take(), nil)
		r.expect(4 * time.Second)
		equal(r, "released", released.take(), []string{"wa|ns/x"})
		equal(r, "a read", errorOf(r.widgets.Lister().GetByKey("wa|ns/x")), informer.ErrNotOwned)
		equal(r, "a write", r.create("wa", ""), informer.ErrNotOwned)
	})
}

func TestAWorkspaceThatHasMovedIsNotGoneWhileAShardMayHaveIt(t *testing.T) {
	for name, fault := range map[string]func(*fake.Shard){
		"down":       (*fake.Shard).Down,
		"forbidding": func(s *fake.Shard) { s.Fail(http.StatusForbidden); s.Cut() },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.warm(grace)
				fault(r.b)
				r.move(r.wa, r.b)
				r.expect(time.Hour)
				mentions(r, r.create("wa", ""), "may be moving", "b.kcp.test")
				r.b.Heal()
				r.expect(time.Minute, "update wa|ns/x")
			})
		})
	}
}

func TestADeleteOnTheDestinationDoesNotReviveTheOriginsCopy(t *testing.T) {
	for _, option := range []informer.FactoryOption{grace, nil} {
		bubble(t, func(r *rig) {
			r.bound(r.a, "neighbour")
			r.warm(option)
			r.a.Down()
			r.move(r.wa, r.b)
			r.expect(5*time.Second, "update wa|ns/x")
			r.wa.Delete(gvr, "ns", "x")
			r.expect(0, "delete wa|ns/x")
			r.absent(r.get("wa"))
			r.a.Heal()
			r.expect(time.Hour)
		})
	}
}

func TestAWorkspaceThatLeavesBeforeItsShardIsFirstReadGetsTheWholeGrace(t *testing.T) {
	for _, namedAfter := range []time.Duration{0, 25 * time.Second} {
		bubble(t, func(r *rig) {
			r.seed()
			r.bound(r.a, "neighbour")
			report := r.manual()
			r.a.Down()
			r.start()
			report(nil)
			pass(namedAfter)
			report(nil, r.endpoint(r.a))
			pass(time.Minute)
			r.move(r.wa, r.c)
			r.a.Heal()
			for i := 0; i < 60 && !apierrors.IsNotFound(r.get("neighbour")); i++ {
				pass(time.Second)
			}
			r.absent(r.get("neighbour"))
			pass(20 * time.Second)
			r.unknown(r.get("wa"), informer.ReasonWaiting)
			report(nil, r.endpoint(r.a), r.endpoint(r.c))
			pass(5 * time.Second)
			must(r.widgets.Lister().GetByKey("wa|ns/x"))
		})
	}
}

func TestShardsThatJoinPutOffNoDeleteAndNoNotFound(t *testing.T) {
	for _, healthyBefore := range []time.Duration{time.Second, time.Minute} {
		bubble(t, func(r *rig) {
			r.bound(r.a, "neighbour")
			r.warm()
			pass(healthyBefore)
			away(r.a, func() { r.wa.Unbind(r.export) })
			for round := range 5 {
				isSlowUntil := time.Now().Add(5 * time.Second)
				for i := range 5 {
					shard := r.kcp.AddShard(fmt.Sprint("new", round, "-", i))
					shard.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
						slowly(time.Until(isSlowUntil))(w, req, next)
					}, fake.Only(bindingGVR))
					r.bound(shard, fmt.Sprint("tenant", round, "-", i))
				}
				pass(25 * time.Second)
			}
			r.absent(errorOf(r.widgets.Lister().GetByKey("wa|ns/x")))
			r.absent(r.get("never-seen"))
		})
	}
}

func TestAShardWhoseURLKeepsChangingBeginsTheGraceOnlyOnce(t *testing.T) {
	bubble(t, func(r *rig) {
		report := r.manual()
		r.start()
		for range 5 {
			report(nil, r.endpoint(r.a), shards.Endpoint{Name: "b", URL: r.b.URL() + "/services/other/x"})
			pass(time.Second)
			report(nil, r.endpoint(r.a), r.endpoint(r.b))
			pass(20 * time.Second)
		}
		r.absent(r.get("never-seen"))
	})
}

func TestAStartInTheMiddleOfAMoveFollowsTheDestination(t *testing.T) {
	for _, originIsLast := range []bool{true, false} {
		bubble(t, func(r *rig) {
			r.wa.Create(sized("x", int64(1)))
			move := r.wa.BeginMove(r.b)
			move.Arrive()
			last, want := r.b, []string{"update wa|ns/x"}
			if originIsLast {
				last, want = r.a, nil
			}
			last.Intercept(slowly(100 * time.Millisecond))
			r.start()
			r.expect(time.Second, "add wa|ns/x")
			r.unknown(r.get("wa"), informer.ReasonMoving)
			move.Leave()
			r.expect(time.Minute, want...)
			r.wa.Update(sized("x", int64(2)))
			r.expect(0, "update wa|ns/x")
			equal(r, "its size", must(r.widgets.Lister().GetByKey("wa|ns/x")).Spec.Size, 2)
			equal(r, "a write", r.create("wa", ""), nil)
		})
	}
}

func TestAWorkspaceThatReturnsToAShardThatWasDownCountsThereAgain(t *testing.T) {
	for _, option := range []informer.FactoryOption{grace, nil} {
		bubble(t, func(r *rig) {
			r.bound(r.a, "neighbour")
			r.warm(option)
			r.a.Down()
			r.move(r.wa, r.b)
			pass(time.Minute)
			r.move(r.wa, r.a)
			r.wa.Update(sized("x", int64(3)))
			r.a.Compact()
			r.a.Heal()
			pass(time.Minute)
			equal(r, "its size", must(r.widgets.Lister().GetByKey("wa|ns/x")).Spec.Size, 3)
		})
	}
}

func TestAMoveIsFoundAlthoughItsMarkerComesLate(t *testing.T) {
	for _, end := range []func(*fake.Shard, ...fake.FaultOption){(*fake.Shard).Cut, (*fake.Shard).CloseWatches} {
		bubble(t, func(r *rig) {
			r.bound(r.a, "neighbour")
			r.warm(grace)
			pass(time.Minute)
			r.a.Stall(fake.Only(bindingGVR))
			end(r.a, fake.Only(bindingGVR))
			pass(0)
			move := r.wa.BeginMove(r.b)
			move.Leave()
			r.expect(5 * time.Second)
			r.a.Heal()
			r.expect(15 * time.Second)
			move.Arrive()
			r.expect(time.Hour, "update wa|ns/x")
		})
	}
}

func TestWithAGraceOfZeroDeletesAreBelievedAndTheStatusSaysSo(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm(believed)
		r.wa.Delete(gvr, "ns", "x")
		r.expect(0, "delete wa|ns/x")
		equal(r, "requests", len(r.kcp.Requests()), 0)
		equal(r, "believed", r.status(r.a).DeletesUnchecked, true)
	})
}

func TestAnEmptiedWorkspacesLastShardIsAskedWhileAnotherIsDown(t *testing.T) {
	for _, moves := range []bool{false, true} {
		bubble(t, func(r *rig) {
			r.bound(r.a, "neighbour")
			r.warm()
			r.b.Down()
			r.wa.Delete(gvr, "ns", "x")
			pass(0)
			r.absent(r.get("wa"))
			if moves {
				r.move(r.wa, r.b)
			}
			pass(time.Minute)
			if moves {
				r.unknown(r.get("wa"), informer.ReasonMoving)
				mentions(r, r.get("wa"), "b.kcp.test")
			} else {
				r.absent(r.get("wa"))
			}
		})
	}
}

func TestWorkspacesThatMayBeOnADeadShardCauseFewRequests(t *testing.T) {
	bubble(t, func(r *rig) {
		const count = 20
		var all []*fake.Workspace
		for n := range count {
			all = append(all, r.bound(r.a, fmt.Sprint("w", n)))
			all[n].Create(widgets.New("ns", "x"))
		}
		r.start(grace)
		r.c.Fail(http.StatusServiceUnavailable, fake.Verbs("list"))
		unwatched := r.kcp.AddShard("d")
		unwatched.Down()
		for _, ws := range all {
			r.move(ws, unwatched)
		}
		pass(2 * time.Minute)
		r.kcp.ForgetRequests()
		pass(time.Minute)
		if requests := len(r.kcp.Requests()); requests > 3*count {
			r.Errorf("%d requests in a minute", requests)
		}
	})
}

func TestAnInformerThatStartsDuringAMoveDoesNotListTheWorkspaceAsEmpty(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm(grace)
		move := r.wa.BeginMove(r.b)
		move.Leave()
		late := must(informer.For[*Widget](r.factory, gvr, informer.WithCompaction()))
		view := late.Informer().Cluster("wa")
		pass(time.Hour)
		r.unknown(errorOf(late.Lister().Cluster("wa").List(nil)), informer.ReasonMoving)
		equal(r, "the view has synced", view.HasSynced(), false)
		move.Arrive()
		pass(5 * time.Second)
		equal(r, "objects", len(must(late.Lister().Cluster("wa").List(nil))), 1)
		equal(r, "the view has synced", view.HasSynced(), true)
	})
}

func TestAShardThatIsEmptiedUnseenTakesNoWorkspaceWithIt(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm(grace)
		r.a.Down()
		r.b.Down()
		r.move(r.wa, r.b)
		r.expect(time.Hour)
		r.b.Heal()
		r.expect(time.Minute, "update wa|ns/x")
	})
}

func TestAGatewaysRefusalDoesNotDisownAWorkspace(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm(grace)
		r.b.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			http.Error(w, "no", http.StatusForbidden)
		}, fake.Verbs("list"))
		r.wa.BeginMove(r.b).Leave()
		r.expect(time.Hour)
	})
}

// Through an export, that looks just like a move to a shard which the source does not name.
func TestAWorkspaceThatMovesAndUnbindsUnseenEnds(t *testing.T) {
	for _, direct := range []bool{true, false} {
		bubble(t, func(r *rig) {
			if direct {
				r.source = shards.All()
			}
			r.warm(grace, r.identities())
			workspaces, released := r.factory.Workspaces(), releases(r, r.widgets)
			away(r.b, func() {
				r.move(r.wa, r.b)
				r.wa.Unbind(r.export)
				pass(time.Minute)
			})
			if direct {
				r.expect(2*time.Minute, "delete wa|ns/x")
				equal(r, "the workspace", errorOf(workspaces.Get(r.wa.Path())), informer.ErrWorkspaceGone)
				return
			}
			r.expect(2 * time.Minute)
			equal(r, "released", released.take(), []string{"wa|ns/x"})
			equal(r, "the workspace", errorOf(workspaces.Get(r.wa.Path())), informer.ErrNotOwned)
		})
	}
}

func TestAReturningWorkspaceDoesNotBringBackItsOldCopies(t *testing.T) {
	bubble(t, func(r *rig) {
		r.bound(r.a, "neighbour")
		r.warm(grace)
		r.a.Down()
		r.move(r.wa, r.b)
		r.wa.Delete(gvr, "ns", "x")
		r.wa.Create(widgets.New("ns", "x"))
		pass(time.Minute)
		r.events.Take()
		r.move(r.wa, r.a)
		r.a.Compact()
		r.a.Heal()
		r.a.Stall(fake.Only(gvr), fake.Verbs("watch"))
		r.expect(time.Minute)
		r.a.Heal()
		r.expect(time.Minute, "update wa|ns/x")
	})
}
