package informer_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"k8s.io/client-go/tools/cache"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/watchlist"
)

var sliceGVR = schema.GroupVersionResource{Group: "apis.kcp.io", Version: "v1alpha1", Resource: "apiexportendpointslices"}

func TestAnUnservedShardHoldsUpNothingAndDeliversOnceServed(t *testing.T) {
	for _, how := range []fake.Unserved{fake.Silent, fake.SilentExceptWatchList, fake.PlainNotFound, fake.StatusNotFound} {
		t.Run(how.String(), func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.seed()
				r.b.Unserve(gvr, how)
				r.start()
				r.expect(0, "add wa|ns/x", "add wc|ns/x")
				equal(r, "the wait", r.factory.WaitForSync(r.within(3*time.Second)), nil)
				r.expectState(r.b, watchlist.Unserved)
				equal(r, "the cause", r.status(r.b).Err, watchlist.ErrUnserved)

				pass(time.Hour)
				r.b.Serve(gvr)
				r.expect(10*time.Second, "add wb|ns/x")
				r.expectState(r.b, watchlist.Synced)
			})
		})
	}
}

func TestAShardThatSendsNoHeadersDelaysNoOther(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		r.b.Stall()
		r.start()
		r.expect(0, "add wa|ns/x", "add wc|ns/x")
		wa := r.widgets.Informer().Cluster("wa").HasSyncedChecker()
		equal(r, "wa synced", cache.WaitFor(r.within(time.Millisecond), "", wa), true)
		equal(r, "wb synced", r.widgets.Informer().Cluster("wb").HasSynced(), false)
		mentions(r, r.factory.WaitForSync(r.within(time.Second)), "b.kcp.test", "widgets.v1.demo.example", "Syncing for 1s")
		mentions(r, r.factory.WaitForSync(r.within(time.Minute)), "b.kcp.test", "no response headers")
	})
}

func TestTheWaitNamesAForbiddingShardWhichRecoversAlone(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		r.b.Fail(http.StatusForbidden)
		r.start()
		pass(29 * time.Second)
		equal(r, "early readiness", r.factory.Ready(), informer.ErrNotSynced)
		err := r.factory.WaitForSync(r.within(time.Minute))
		mentions(r, err, "shard b.kcp.test", "widgets.v1.demo.example", "403")
		equal(r, "the error", err, informer.ErrNotSynced)
		equal(r, "the error", err, context.DeadlineExceeded)
		equal(r, "IsForbidden", apierrors.IsForbidden(err), true)
		failure, _ := errors.AsType[*watchlist.Error](err)
		equal(r, "its resource", failure.Resource, gvr)
		equal(r, "readiness, as other shards work", r.factory.Ready(), nil)

		r.b.Heal()
		equal(r, "the wait", r.factory.WaitForSync(r.within(10*time.Second)), nil)
		equal(r, "readiness", r.factory.Ready(), nil)
		r.expect(0, "add wa|ns/x", "add wb|ns/x", "add wc|ns/x")
	})
}

func TestAPublishedEndpointThatFailsIsRetriedUnprompted(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		r.b.Fail(http.StatusServiceUnavailable, fake.Only(gvr), fake.Times(5))
		r.start()
		r.expect(time.Second, "add wa|ns/x", "add wc|ns/x")
		r.expectState(r.b, watchlist.Failing)
		mentions(r, r.status(r.b).Err, "503")
		r.expect(time.Minute, "add wb|ns/x")
		equal(r, "retries", r.status(r.b).Retries, 5)
		equal(r, "the last error", r.status(r.b).Err, nil)
	})
}

func TestNothingSyncsBeforeTheSliceArrives(t *testing.T) {
	for name, test := range map[string]struct {
		prepare func(*rig)
		cause   string
	}{
		"slow":    {func(r *rig) { r.kcp.Shard("root").Stall() }, "no response headers"},
		"missing": {func(r *rig) { r.kcp.Workspace("root:provider").Delete(sliceGVR, "", "widgets") }, "widgets"},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				test.prepare(r)
				r.start(informer.WithPartialSync(time.Second))
				mentions(r, r.factory.WaitForSync(r.within(time.Hour)), "the source of shards has not responded: ", test.cause)
				equal(r, "HasSynced", r.widgets.Informer().HasSynced(), false)
				equal(r, "a list", errorOf(r.widgets.Lister().List(nil)), informer.ErrNotSynced)
				equal(r, "a get", r.get("wa"), informer.ErrNotSynced)
			})
		})
	}
}

func TestASliceWithNoEndpointsIsSyncedAndEmpty(t *testing.T) {
	bubble(t, func(r *rig) {
		for _, ws := range []*fake.Workspace{r.wa, r.wb, r.wc} {
			ws.Unbind(r.export)
		}
		r.start()
		equal(r, "readiness", r.factory.Ready(), nil)
		equal(r, "the source", r.factory.Status().Source, informer.SourceStatus{Answered: true})
		r.wb.Bind(r.export)
		r.wb.Create(widgets.New("ns", "x"))
		r.expect(0, "add wb|ns/x")
	})
}

func TestStrictSyncWaitsForAnUnservedShard(t *testing.T) {
	bubble(t, func(r *rig) {
		r.b.Unserve(gvr, fake.StatusNotFound)
		r.start(informer.WithStrictSync())
		equal(r, "the wait", r.factory.WaitForSync(r.within(time.Hour)), watchlist.ErrUnserved)
		if err := r.get("wb"); !errors.Is(err, informer.ErrNotSynced) || apierrors.IsNotFound(err) {
			r.Fatalf("a get gave %v, want unknown and not NotFound", err)
		}
		r.b.Serve(gvr)
		equal(r, "the wait", r.factory.WaitForSync(r.within(10*time.Second)), nil)
	})
}

func TestPartialSyncGoesOnAndSaysWhoIsMissing(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		r.b.Down()
		r.start(informer.WithPartialSync(5 * time.Second))
		equal(r, "the early wait", r.factory.WaitForSync(r.within(4*time.Second)), informer.ErrNotSynced)
		equal(r, "the wait", r.factory.WaitForSync(r.within(2*time.Second)), nil)
		equal(r, "missing", r.factory.Status().Resources[0].Missing, []string{"b.kcp.test"})
		equal(r, "objects", len(must(r.widgets.Lister().List(nil))), 2)
		equal(r, "a list of wb", errorOf(r.widgets.Lister().Cluster("wb").List(nil)), informer.ErrNotSynced)

		r.b.Heal()
		r.expect(10*time.Second, "add wa|ns/x", "add wb|ns/x", "add wc|ns/x")
		equal(r, "missing", r.factory.Status().Resources[0].Missing, nil)
	})
}

func TestSyncLatches(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		late := r.kcp.AddShard("d")
		late.Stall()
		r.bound(late, "wd")
		r.a.Down()
		pass(time.Minute)
		equal(r, "readiness", r.factory.Ready(), nil)
		equal(r, "a get from the late shard", r.get("wd"), informer.ErrNotSynced)
	})
}

func TestAShardThatLeavesNoLongerHoldsUpTheSync(t *testing.T) {
	bubble(t, func(r *rig) {
		r.b.Down()
		r.start()
		r.wb.Unbind(r.export)
		equal(r, "the wait", r.factory.WaitForSync(r.within(time.Second)), nil)
	})
}

func TestAResourceThatNoShardServesGetsOneWarning(t *testing.T) {
	bubble(t, func(r *rig) {
		r.source = shards.Static(r.endpoint(r.a), r.endpoint(r.b))
		r.start()
		must(informer.For[*Widget](r.factory, gvr.GroupVersion().WithResource("widgetz")))
		pass(9 * time.Second)
		equal(r, "early warnings", r.log().FilterMessageSnippet("No shard serves").Len(), 0)
		pass(time.Hour)
		warnings := r.log().FilterMessageSnippet("No shard serves").All()
		equal(r, "warnings", len(warnings), 1)
		equal[any](r, "its resource", warnings[0].ContextMap()["resource"], "widgetz.v1.demo.example")
	})
}

func TestTheWaitKeepsItsCausesWhenItsContextAlsoEndsTheFactory(t *testing.T) {
	for range 10 {
		bubble(t, func(r *rig) {
			r.b.Fail(http.StatusForbidden)
			r.build()
			ctx := r.within(5 * time.Second)
			r.factory.Start(ctx)
			mentions(r, r.factory.WaitForSync(ctx), "deadline", "b.kcp.test", "403")
		})
	}
}

func TestALaterInformerDoesNotMakeAReplicaUnready(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		equal(r, "readiness", r.factory.Ready(), nil)
		r.b.Down()
		r.factory.Workspaces()
		equal(r, "readiness", r.factory.Ready(), nil)
	})
}

func TestAWorkspaceSyncsWhenAnotherInformerFindsItsShard(t *testing.T) {
	bubble(t, func(r *rig) {
		r.b.Stall()
		r.a.Stall(fake.Only(bindingGVR))
		r.start()
		r.factory.Workspaces()
		view := r.widgets.Informer().Cluster("wa")
		equal(r, "synced", view.HasSynced(), false)
		time.AfterFunc(time.Second, r.a.Heal)
		equal(r, "the wait", r.widgets.Lister().Cluster("wa").Wait(r.within(2*time.Second)), nil)
		pass(0)
		equal(r, "synced", view.HasSynced(), true)
	})
}

func TestARunOfBindingsNeitherFloodsNorStarvesAnUnservedShard(t *testing.T) {
	bubble(t, func(r *rig) {
		r.a.Unserve(gvr, fake.StatusNotFound)
		r.start(grace)
		pass(time.Minute)
		polls := r.status(r.a).Retries
		r.a.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			time.Sleep(150 * time.Millisecond)
			next.ServeHTTP(w, req)
		}, fake.Only(gvr))
		for n := range 60 {
			if n == 30 {
				r.a.Serve(gvr)
			}
			r.bound(r.a, fmt.Sprint("w", n))
			pass(100 * time.Millisecond)
		}
		r.expectState(r.a, watchlist.Synced)
		if polls = r.status(r.a).Retries - polls; polls > 4 {
			r.Errorf("%d polls in three seconds", polls)
		}
	})
}

func TestAClusterViewOfAMissingShardHasNotSynced(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		r.a.Fail(http.StatusServiceUnavailable, fake.Only(gvr))
		r.start(informer.WithPartialSync(time.Second), grace)
		early := must(r.widgets.Informer().Cluster("wa").AddEventHandler(new(fake.Recorder)))
		pass(time.Minute)
		view := r.widgets.Informer().Cluster("wa")
		synced := func() []bool {
			return []bool{r.widgets.Informer().HasSynced(), r.widgets.Informer().Cluster("wb").HasSynced(), view.HasSynced(), early.HasSynced()}
		}
		equal(r, "the whole, wb, wa and its handler", synced(), []bool{true, true, false, false})
		r.a.Heal()
		pass(time.Minute)
		equal(r, "the whole, wb, wa and its handler", synced(), []bool{true, true, true, true})
	})
}

func TestTheWaitSaysWhatToDoAboutADeadShardInTheSlice(t *testing.T) {
	bubble(t, func(r *rig) {
		r.b.Down()
		r.start()
		err := r.factory.WaitForSync(r.within(time.Hour))
		equal(r, "the reason", informer.ReasonOf(err), informer.ReasonUnreachable)
		mentions(r, err, "b.kcp.test", "remove its URL from the endpoint slice", "WithPartialSync")
	})
}

func TestASourceThatFlapsDoesNotEndTheSync(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		r.a.Intercept(slowly(3 * time.Second))
		report := r.manual()
		r.start()
		report(nil, r.endpoint(r.a))
		report(nil)
		pass(time.Second)
		report(nil, r.endpoint(r.a))
		equal(r, "the wait", r.factory.WaitForSync(r.within(time.Minute)), nil)
		equal(r, "objects", len(must(r.widgets.Lister().List(nil))), 1)
	})
}
