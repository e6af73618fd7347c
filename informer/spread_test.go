package informer_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/watchlist"
)

// These tests show that one resource's, shard's or tenant's trouble stays there.

func TestOneInformersBadSelectorTeachesTheOthersNothing(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		bad := must(informer.For[*Widget](r.factory, gvr, informer.WithFieldSelector("spec.nonsense=1")))
		pass(time.Minute)
		equal(r, "the reason", bad.Status().Shards[0].Reason, informer.ReasonBadRequest)
		bad.Stop()
		r.kcp.ForgetRequests()
		r.widgets.Informer().ForceRelist()
		pass(0)
		for _, request := range r.kcp.Requests() {
			equal(r, "a request is a WatchList", request.Query.Has("sendInitialEvents"), true)
		}
		equal(r, "requests", len(r.kcp.Requests()), 3)
	})
}

func TestANewPriorityReconnectsNothing(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		report := r.manual()
		r.start()
		a, b := r.endpoint(r.a), r.endpoint(r.b)
		report(nil, a, b)
		r.expect(0, "add wa|ns/x", "add wb|ns/x")
		r.kcp.ForgetRequests()
		a.Priority = 5
		report(nil, a, b)
		r.expect(time.Minute)
		equal(r, "requests", len(r.kcp.Requests()), 0)
	})
}

func TestAnIndexFunctionThatBlocksHoldsUpOnlyItsOwnShard(t *testing.T) {
	for _, late := range []bool{false, true} {
		bubble(t, func(r *rig) {
			r.warm()
			release, added := make(chan struct{}), make(chan error, 1)
			addIndex := func() {
				added <- r.widgets.AddIndex("name", func(w *Widget) []string {
					if w.Name == "slow" {
						<-release
					}
					return []string{w.Name}
				})
			}
			if !late {
				addIndex()
			}
			r.wa.Create(widgets.New("ns", "slow"))
			if pass(0); late {
				r.heard(r.events, "add wa|ns/slow")
				go addIndex()
			}
			pass(0)
			r.wb.Create(widgets.New("ns", "y"))
			r.wc.Delete(gvr, "ns", "x")
			r.expect(0, "add wb|ns/y", "delete wc|ns/x")

			close(release)
			equal(r, "the error", <-added, nil)
			pass(0)
			for name, want := range map[string]int{"slow": 1, "x": 2, "y": 1} {
				equal(r, name, len(must(r.widgets.Lister().ByIndex("name", name))), want)
			}
		})
	}
}

func TestAnIndexFunctionThatBlocksHoldsUpNoOtherShardsHeldDelete(t *testing.T) {
	var blocking atomic.Bool
	bubble(t, func(r *rig) {
		var slow []*fake.Workspace
		for n := range 20 {
			slow = append(slow, r.bound(r.a, fmt.Sprint("slow", n)))
			slow[n].Create(widgets.New("ns", "slow"))
		}
		r.seed()
		r.start(informer.WithMoveGrace(time.Minute))
		release := make(chan struct{})
		defer close(release)
		equal(r, "the error", r.widgets.AddIndex("none", func(w *Widget) []string {
			if w.Name == "slow" && blocking.Load() {
				<-release
			}
			return nil
		}), nil)
		r.events.Take()
		r.a.Intercept(slowly(time.Second), fake.Verbs("list"))
		for _, ws := range slow {
			ws.Delete(gvr, "ns", "slow")
		}
		pass(0)
		blocking.Store(true)
		pass(10 * time.Second)
		r.wb.Delete(gvr, "ns", "x")
		r.expect(0, "delete wb|ns/x")
	})
}

// manyResources makes a factory watch that many resources on shard a alone.
func manyResources(t *testing.T, count int, prepare func(*fake.Shard), test func(*fake.KCP, *informer.Factory, *atomic.Int64)) {
	synctest.Test(t, func(t *testing.T) {
		resources := make([]fake.Resource, count)
		for n := range resources {
			resources[n] = fake.Resource{GVR: gvr.GroupVersion().WithResource(fmt.Sprint("widgets", n)), Kind: fmt.Sprint("Widget", n)}
		}
		kcp := fake.New(t, fake.WithShards("a"), fake.WithResources(resources...))
		config, dials := kcp.Config(), new(atomic.Int64)
		dial := config.Dial
		config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			dials.Add(1)
			time.Sleep(time.Millisecond)
			return dial(ctx, network, address)
		}
		prepare(kcp.Shard("a"))
		f := must(informer.NewFactory(config, shards.Static(shards.Endpoint{URL: kcp.Shard("a").URL()}), informer.WithLogger(zap.NewNop())))
		t.Cleanup(f.Shutdown)
		for _, resource := range resources {
			must(informer.For[*unstructured.Unstructured](f, resource.GVR))
		}
		f.Start(t.Context())
		test(kcp, f, dials)
	})
}

func TestAShardTakesEightSnapshotsAtOnceOverOneDial(t *testing.T) {
	manyResources(t, 30, func(a *fake.Shard) { a.Intercept(slowly(3 * time.Second)) }, func(kcp *fake.KCP, f *informer.Factory, dials *atomic.Int64) {
		pass(2 * time.Second)
		equal(t, "requests", len(kcp.Requests()), 8)
		pass(11 * time.Second)
		equal(t, "ready", f.Ready(), nil)
		equal(t, "dials", dials.Load(), 1)

		kcp.Shard("a").Cut()
		pass(time.Minute)
		equal(t, "dials after a cut", dials.Load(), 2)
	})
}

func TestResourcesThatHangDoNotKeepTheOthersFromASnapshot(t *testing.T) {
	manyResources(t, 20, func(a *fake.Shard) {
		a.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			if strings.HasSuffix(req.URL.Path, "/widgets7") || strings.HasSuffix(req.URL.Path, "/logicalclusters") {
				next.ServeHTTP(w, req)
				return
			}
			_ = http.NewResponseController(w).Flush()
			<-req.Context().Done()
		})
	}, func(_ *fake.KCP, f *informer.Factory, _ *atomic.Int64) {
		pass(2 * time.Second)
		equal(t, "synced", f.Status().Resources[7].Synced, true)
	})
}

func TestSnapshotsThatTrickleDoNotKeepTheOthersWaitingForGood(t *testing.T) {
	var trickling atomic.Int64
	manyResources(t, 9, func(a *fake.Shard) {
		a.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			if strings.HasSuffix(req.URL.Path, "/logicalclusters") || trickling.Add(1) > 8 {
				next.ServeHTTP(w, req)
				return
			}
			for req.Context().Err() == nil {
				_, _ = w.Write([]byte("\n"))
				_ = http.NewResponseController(w).Flush()
				slowly(400*time.Millisecond)(w, req, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
			}
		})
	}, func(_ *fake.KCP, f *informer.Factory, _ *atomic.Int64) {
		pass(2*time.Minute + time.Second)
		equal(t, "one has synced", slices.ContainsFunc(f.Status().Resources, func(r informer.ResourceStatus) bool { return r.Synced }), true)
	})
}

func TestTroubleThatRepeatsIsLoggedOnceAndTroubleThatLastsIsLogged(t *testing.T) {
	const streams = 2 // widgets and workspaces
	bubble(t, func(r *rig) {
		r.warm()
		logged := func(message string) int { return r.log().FilterMessageSnippet(message).Len() }
		for range 30 {
			r.wa.Update(sized("x", fmt.Sprint("big ", time.Now())))
			pass(time.Minute)
			r.a.Cut()
		}
		pass(time.Minute)
		equal(r, "logs of the object", logged("Skipped an object"), 1)
		equal(r, "logs of the cuts", logged("Cannot watch"), streams)
		r.a.Down()
		pass(time.Minute)
		equal(r, "logs with an outage", logged("Cannot watch"), 2*streams)
	})
}

func TestStreamsThatWereTurnedAwayDoNotComeBackTogether(t *testing.T) {
	// The watch of workspaces is the thirtieth.
	manyResources(t, 29, func(a *fake.Shard) {
		a.Fail(http.StatusTooManyRequests, fake.RetryAfter(20*time.Second), fake.Times(30))
	}, func(kcp *fake.KCP, _ *informer.Factory, _ *atomic.Int64) {
		pass(19 * time.Second)
		equal(t, "requests before the time", len(kcp.Requests()), 30)
		kcp.ForgetRequests()
		pass(7 * time.Second)
		times := sets.New[time.Time]()
		for _, request := range kcp.Requests() {
			if request.Verb == "watch" {
				times.Insert(request.Time)
			}
		}
		equal(t, "different times", len(times), 30)
	})
}

func TestAWarningIsLoggedOnceForAllShardsAndRequests(t *testing.T) {
	bubble(t, func(r *rig) {
		for _, shard := range []*fake.Shard{r.a, r.b} {
			shard.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
				w.Header().Add("Warning", `299 - "v1 is deprecated"`)
				w.Header().Add("Warning", `299 - "only on `+shard.Name()+`"`)
				next.ServeHTTP(w, req)
			})
		}
		r.warm()
		pass(time.Hour)
		var logged []string
		for _, entry := range r.log().FilterMessageSnippet("Warning").All() {
			logged = append(logged, entry.Message)
		}
		slices.Sort(logged)
		equal(r, "warnings", logged, []string{"Warning: only on a", "Warning: only on b", "Warning: v1 is deprecated"})
	})
}

func TestTheLimitsReachTheSource(t *testing.T) {
	bubble(t, func(r *rig) {
		r.kcp.Shard("root").Intercept(slowly(40 * time.Second))
		r.start(informer.WithLimits(watchlist.Limits{Stall: time.Minute, MaxObjectBytes: 300}))
		equal(r, "the sync", r.factory.WaitForSync(r.within(41*time.Second)), nil)
	})
}

func TestADeleteOnASlowShardIsCheckedInTheEnd(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm(informer.WithMoveGrace(time.Minute))
		r.a.Intercept(slowly(25 * time.Second))
		r.wa.Delete(gvr, "ns", "x")
		r.expect(10*time.Minute, "delete wa|ns/x")
	})
}
