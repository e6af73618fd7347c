package informer_test

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/watchlist"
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

// slowWatches has shard a take a tenth of a second for each event of a resource.
func (r *rig) slowWatches(resource schema.GroupVersionResource) {
	r.a.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		if req.URL.Query().Has("watch") {
			sent := http.NewResponseController(w)
			w = delayedWriter{w, func() {
				_ = sent.Flush()
				time.Sleep(100 * time.Millisecond)
			}}
		}
		next.ServeHTTP(w, req)
	}, fake.Only(resource))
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
		r.Fatalf("%s was created a minute ago, and the read gives %v", key, err)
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
					r.slowWatches(gvr)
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
		r.slowWatches(gvr)
		r.slowWatches(bindingGVR)
		r.expectFound("new19|ns/x")
	})
}

func TestASecondOutageRenewsTheCatchUp(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		r.outage(r.createMany)
		r.slowWatches(gvr)
		r.expectFound("wa|ns/new3")
		r.outage(func() { r.wa.Create(widgets.New("ns", "last")) })
		r.slowWatches(gvr)
		r.expectFound("wa|ns/last")
	})
}

func TestAQuietWatchCatchesUpWithNoSnapshot(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		r.outage(func() { r.a.Workspace("root:unrelated") })
		r.expectAbsent("wa")
		equal(r, "snapshots", r.status(r.a).Snapshots, 1)
		r.expect(0)
	})
}

func TestAShortBreakNeedsNoCatchUp(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		pass(time.Minute)
		r.kcp.ForgetRequests()
		r.a.Cut()
		pass(time.Second)
		r.absent(r.get("wa"))
		for _, request := range r.kcp.Requests() {
			if !request.Query.Has("watch") {
				r.Errorf("got the request %v, want only resumed watches", request)
			}
		}
	})
}

func TestACatchUpThatCannotReadTheShardsVersion(t *testing.T) {
	refuseLists := func(r *rig, code int) {
		r.warm()
		r.outage(r.createMany)
		r.a.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			if req.URL.Query().Has("watch") {
				next.ServeHTTP(w, req)
			} else {
				http.Error(w, "refused", code)
			}
		}, fake.Only(gvr))
		r.expectFound("wa|ns/new19")
	}
	t.Run("takes a snapshot if it may not", func(t *testing.T) {
		bubble(t, func(r *rig) {
			refuseLists(r, http.StatusForbidden)
			r.expectAbsent("wa")
			equal(r, "snapshots", r.status(r.a).Snapshots, 2)
		})
	})
	t.Run("keeps its watch on a busy shard", func(t *testing.T) {
		bubble(t, func(r *rig) {
			refuseLists(r, http.StatusTooManyRequests)
			pass(time.Minute)
			r.expectState(r.a, watchlist.Synced)
			r.unknown(r.get("wa"), informer.ReasonThrottled)
			r.a.Heal()
			r.expectAbsent("wa")
			equal(r, "snapshots", r.status(r.a).Snapshots, 1)
		})
	})
}
