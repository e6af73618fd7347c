package informer_test

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

// This file tests reads while a watch delivers the changes that it has missed in an outage.

// outage takes shard a down for a minute, in which something changes.
func (r *rig) outage(change func()) {
	r.a.Down()
	pass(time.Second)
	change()
	pass(time.Minute)
	r.a.Heal()
}

// slowWatches has a shard take a tenth of a second for each event of a resource.
func slowWatches(shard *fake.Shard, resource schema.GroupVersionResource) {
	shard.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		next.ServeHTTP(delayedWriter{w, func() {
			_ = http.NewResponseController(w).Flush()
			time.Sleep(100 * time.Millisecond)
		}}, req)
	}, fake.Only(resource), fake.Verbs("watch"))
}

// untilKnown repeats a read for as long as it gives ErrNotSynced, and returns its next result.
func (r *rig) untilKnown(read func() error) error {
	r.Helper()
	for began := time.Now(); time.Since(began) < time.Minute; pass(10 * time.Millisecond) {
		if err := read(); !errors.Is(err, informer.ErrNotSynced) {
			return err
		}
	}
	r.Fatalf("after a minute, the read still gives %v", read())
	return nil
}

func (r *rig) expectFound(key string) {
	r.Helper()
	if err := r.untilKnown(func() error { return errorOf(r.widgets.Lister().GetByKey(key)) }); err != nil {
		r.Fatalf("%s was created in the outage, and the read gives %v", key, err)
	}
}

func (r *rig) expectAbsent(cluster string) {
	r.Helper()
	r.absent(r.untilKnown(func() error { return r.get(cluster) }))
}

func (r *rig) createMany() {
	for n := range 20 {
		r.wa.Create(widgets.New("ns", fmt.Sprint("new", n)))
	}
}

func TestAnObjectFromAnOutageIsNeverNotFound(t *testing.T) {
	for name, opts := range map[string][]informer.FactoryOption{"by default": nil, "with no checks": {informer.WithMoveGrace(0)}} {
		for _, expired := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, expired %t", name, expired), func(t *testing.T) {
				bubble(t, func(r *rig) {
					r.warm(opts...)
					pass(time.Minute)
					r.outage(r.createMany)
					if expired {
						r.a.Compact()
					}
					slowWatches(r.a, gvr)
					r.expectFound("wa|ns/new19")
					r.expectAbsent("wa")
				})
			})
		}
	}
}

func TestAWorkspaceFromAnOutageIsNeverAbsent(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		pass(time.Minute)
		r.outage(func() {
			for n := range 20 {
				r.bound(r.a, fmt.Sprint("new", n)).Create(widgets.New("ns", "x"))
			}
		})
		slowWatches(r.a, gvr)
		slowWatches(r.a, bindingGVR)
		r.expectFound("new19|ns/x")
	})
}

func TestASecondOutageRenewsTheCatchUp(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		r.outage(r.createMany)
		slowWatches(r.a, gvr)
		r.expectFound("wa|ns/new3")
		r.outage(func() { r.wa.Create(widgets.New("ns", "last")) })
		slowWatches(r.a, gvr)
		r.expectFound("wa|ns/last")
	})
}

func TestAFailureThatIsNoticedLateNeedsACatchUpToo(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		slowWatches(r.a, gvr)
		r.a.GoDead()
		pass(time.Second)
		r.createMany()
		for r.status(r.a).Retries == 0 {
			pass(10 * time.Millisecond)
		}
		r.expectFound("wa|ns/new19")
	})
}

func TestAShardFromAnOutageOfTheSourceIsNeverAbsent(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		root, slices := r.kcp.Shard("root"), apisv1alpha1.SchemeGroupVersion.WithResource("apiexportendpointslices")
		root.Fail(http.StatusServiceUnavailable, fake.Only(slices))
		root.Cut(fake.Only(slices))
		pass(time.Second)
		r.bound(r.kcp.AddShard("d"), "wd").Create(widgets.New("ns", "x"))
		pass(time.Minute)
		root.Heal()
		slowWatches(root, slices)
		r.expectFound("wd|ns/x")
	})
}

func TestAViewSyncsAfterAnOutageOfTheSource(t *testing.T) {
	bubble(t, func(r *rig) {
		report := r.manual()
		r.start()
		report(nil, r.endpoint(r.a))
		pass(time.Hour)
		report(errors.New("it is down"))
		synced := r.widgets.Informer().Cluster("nowhere").HasSyncedChecker()
		pass(time.Minute)
		report(nil, r.endpoint(r.a))
		pass(4 * time.Second)
		equal(r, "synced while the source catches up", cache.IsDone(synced), false)
		pass(2 * time.Second)
		equal(r, "synced", cache.IsDone(synced), true)
	})
}

func TestACatchUpEndsBehindAProxyThatBuffersWholeResponses(t *testing.T) {
	bubble(t, func(r *rig) {
		r.a.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			whole := httptest.NewRecorder()
			next.ServeHTTP(whole, req)
			maps.Copy(w.Header(), whole.Header())
			w.WriteHeader(whole.Code)
			_, _ = whole.Body.WriteTo(w)
		}, fake.Only(gvr), fake.Verbs("watch"))
		r.seed()
		r.start()
		pass(10 * time.Minute)
		r.absent(r.get("wa"))
	})
}

func TestAQuietWatchCatchesUpWithNoRequest(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		pass(time.Minute)
		r.kcp.ForgetRequests()
		r.a.Cut(fake.Only(gvr))
		pass(time.Second)
		r.unknown(r.get("wa"), informer.ReasonWaiting)
		pass(time.Second)
		r.absent(r.get("wa"))
		equal(r, "requests", len(r.kcp.Requests()), 1)
	})
}

func TestABusyWatchCatchesUpWithNoSnapshot(t *testing.T) {
	lists := []fake.FaultOption{fake.Only(gvr), fake.Verbs("list")}
	for name, c := range map[string]struct {
		fault  func(*fake.Shard)
		within time.Duration
	}{
		"lists work": {func(*fake.Shard) {}, 1800 * time.Millisecond},
		"lists fail": {func(s *fake.Shard) { s.Fail(http.StatusForbidden, lists...) }, 62 * time.Second},
		"lists hang": {func(s *fake.Shard) { s.Stall(lists...) }, 62 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.warm()
				c.fault(r.a)
				r.a.Cut(fake.Only(gvr))
				for n := range int64(c.within / (200 * time.Millisecond)) {
					r.wa.Update(sized("x", n))
					pass(200 * time.Millisecond)
				}
				r.absent(r.get("wa"))
				equal(r, "snapshots", r.status(r.a).Snapshots, 1)
			})
		})
	}
}

// For a new shard, the informer wants a bookmark from each watch. The slow reopening would look like the end of the changes.
func TestNoBookmarkInterruptsACatchUp(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		pass(time.Minute)
		r.a.Fail(http.StatusServiceUnavailable, fake.Only(gvr))
		r.a.Cut(fake.Only(gvr))
		pass(time.Second)
		r.createMany()
		r.bound(r.kcp.AddShard("d"), "wd")
		pass(20 * time.Second)
		r.a.Heal()
		r.a.Intercept(slowly(2500*time.Millisecond), fake.Only(gvr), fake.Verbs("watch"))
		slowWatches(r.a, gvr)
		r.expectFound("wa|ns/new19")
	})
}

// The delete needs a census, which must fit between the end of a catch-up and the next cut.
func TestADeleteArrivesWhileAnotherShardKeepsCatchingUp(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		pass(time.Minute)
		r.a.Down()
		pass(time.Second)
		r.wa.Unbind(r.export)
		r.a.Compact()
		r.a.Heal()
		for n := range 6 {
			r.c.Cut()
			r.bound(r.c, fmt.Sprint("new", n))
			pass(10 * time.Second)
		}
		r.expect(0, "delete wa|ns/x")
	})
}

func TestAShardThatIsLeftOutStaysWhileItNeverCatchesUp(t *testing.T) {
	bubble(t, func(r *rig) {
		report := r.manual()
		r.seed()
		r.start()
		report(nil, r.endpoint(r.a), r.endpoint(r.b), r.endpoint(r.c))
		r.expect(time.Minute, "add wa|ns/x", "add wb|ns/x", "add wc|ns/x")
		report(nil, r.endpoint(r.b), r.endpoint(r.c))
		for n := range 700 {
			r.a.Cut()
			r.bound(r.a, fmt.Sprint("new", n)) // Watches that bring nothing would lead to a snapshot.
			r.wa.Update(sized("x", int64(n)))
			r.expect(time.Second, "update wa|ns/x")
		}
	})
}

func TestASilentWatchCatchesUpWhileListsHang(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		pass(time.Minute)
		r.a.Stall(fake.Only(gvr), fake.Verbs("list"))
		r.a.Cut(fake.Only(gvr))
		pass(50 * time.Millisecond)
		r.wa.Create(widgets.New("ns", "missed"))
		slowWatches(r.a, gvr)
		pass(4 * time.Second)
		r.absent(r.get("wa"))
	})
}

// The new shard has the informer read the version of shard a, so that it can ask for a bookmark. The watch fails meanwhile.
func TestNoBookmarkThatWasPlannedBeforeAFailureInterruptsTheCatchUp(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		pass(time.Minute)
		slowWatches(r.a, gvr)
		var cut atomic.Bool // The fake's own Cut may let a busy watch finish its backlog.
		r.a.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			next.ServeHTTP(delayedWriter{w, func() {
				if cut.Swap(false) {
					panic(http.ErrAbortHandler)
				}
			}}, req)
		}, fake.Only(gvr), fake.Verbs("watch"))
		r.a.CloseWatches(fake.Only(gvr))
		pass(5 * time.Second)
		r.a.Intercept(slowly(4*time.Second), fake.Only(gvr), fake.Verbs("list"), fake.Times(1))
		for n := range 100 {
			r.wa.Create(widgets.New("ns", fmt.Sprint("old", n)))
		}
		r.bound(r.kcp.AddShard("d"), "wd")
		pass(300 * time.Millisecond)
		cut.Store(true)
		r.wa.Create(widgets.New("ns", "missed"))
		pass(2 * time.Second)
		r.a.Intercept(slowly(2500*time.Millisecond), fake.Only(gvr), fake.Verbs("watch"))
		r.expectFound("wa|ns/missed")
	})
}

func TestACatchUpDoesNotHideAShardThatIsDown(t *testing.T) {
	for name, pick := range map[string]func(*rig) (slow, down *fake.Shard){
		"a catches up": func(r *rig) (_, _ *fake.Shard) { return r.a, r.b },
		"b catches up": func(r *rig) (_, _ *fake.Shard) { return r.b, r.a },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.warm()
				pass(time.Minute)
				slow, down := pick(r)
				down.Down()
				r.bound(r.kcp.AddShard("d"), "wd") // A list of all workspaces now needs a census.
				pass(time.Minute)
				slowWatches(slow, bindingGVR)
				slow.Cut(fake.Only(bindingGVR))
				for n := range 200 {
					r.bound(slow, fmt.Sprint("new", n))
				}
				pass(2 * time.Second)
				began, lister := time.Now(), r.widgets.Lister()
				for _, err := range []error{lister.Wait(r.within(time.Minute)), lister.Cluster("nowhere").Wait(r.within(time.Minute))} {
					if waited := time.Since(began); waited > 0 || !errors.Is(err, informer.ErrNotSynced) {
						r.Errorf("after %v, got %v", waited, err)
					}
				}
			})
		})
	}
}

func TestATenantThatBindsAgainInAnOutageOfTheSourceIsNeverAbsent(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		pass(time.Minute)
		r.outage(func() {
			r.wa.Unbind(r.export)
			r.a.Compact()
		})
		r.expect(3*time.Minute, "delete wa|ns/x")
		root, slices := r.kcp.Shard("root"), apisv1alpha1.SchemeGroupVersion.WithResource("apiexportendpointslices")
		root.Fail(http.StatusServiceUnavailable, fake.Only(slices))
		root.Cut(fake.Only(slices))
		pass(time.Second)
		r.wa.Bind(r.export)
		r.wa.Create(widgets.New("ns", "y"))
		pass(time.Minute)
		root.Heal()
		slowWatches(root, slices)
		r.expectFound("wa|ns/y")
	})
}

func TestNoWorkspaceIsGoneAtTheMomentWhenTheSourceWorksAgain(t *testing.T) {
	bubble(t, func(r *rig) {
		report := r.manual()
		r.seed()
		r.start()
		all := []shards.Endpoint{r.endpoint(r.a), r.endpoint(r.b), r.endpoint(r.c)}
		report(nil, all...)
		r.expect(time.Minute, "add wa|ns/x", "add wb|ns/x", "add wc|ns/x")
		r.outage(func() {
			r.wa.Unbind(r.export)
			r.a.Compact()
		})
		r.expect(3*time.Minute, "delete wa|ns/x")
		for n := 0; n < 300 && !r.Failed(); n++ {
			report(errors.New("down"))
			pass(6 * time.Second)
			var readers sync.WaitGroup
			for range 2 {
				readers.Go(func() {
					for range 200 {
						if _, err := r.factory.Workspaces().Get(logicalcluster.NewPath("wa")); !errors.Is(err, informer.ErrNotSynced) {
							r.Errorf("in round %d, got %v", n, err)
						}
					}
				})
			}
			report(nil, all...)
			readers.Wait()
		}
	})
}
