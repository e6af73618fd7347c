package watchlist_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/watchlist"
)

func TestOneWatchListGivesTheSnapshotAndThenChanges(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		r.create("x", "y")
		r.start()
		r.expect(0, snapshotOf("x", "y")...)
		r.resize("x", int64(2))
		r.ws.Delete(gvr, "ns", "y")
		r.expect(4*time.Minute, "Modified x", "Deleted y")
		r.expectRequests("watchlist")
	})
}

func TestEachWayToBeUnservedIsRetried(t *testing.T) {
	for _, how := range []fake.Unserved{fake.PlainNotFound, fake.StatusNotFound, fake.Silent, fake.SilentExceptWatchList} {
		for _, fallback := range []bool{false, true} {
			t.Run(fmt.Sprintf("%v, no WatchList %t", how, fallback), func(t *testing.T) {
				bubble(t, func(t *testing.T, r *rig) {
					r.create("x")
					r.shard.Unserve(gvr, how)
					if fallback {
						r.shard.RefuseWatchList()
					}
					r.start()
					r.expect(2*time.Second, "Unserved")
					if !errors.Is(r.lastError(), watchlist.ErrUnserved) {
						t.Errorf("the cause is %v", r.lastError())
					}
					r.requests()
					r.expect(50 * time.Second)
					if polls := slices.Compact(r.requests()); !slices.Equal(polls, []string{"probe"}) || r.shard.Watches() != 0 {
						t.Errorf("while unserved: requests %v and %d open watches, want probes alone", polls, r.shard.Watches())
					}
					r.shard.Serve(gvr)
					r.expect(10*time.Second, then("Syncing", snapshotOf("x"))...)
				})
			})
		}
	}
}

func TestObjectsAreDroppedOnlyAfterTheWholeGrace(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		r.start()
		r.after(time.Minute)
		r.shard.Unserve(gvr, fake.Silent)
		r.expect(50*time.Second, "Unserved")

		// An unreachable shard may serve it again, so the grace starts over.
		r.shard.Fail(http.StatusServiceUnavailable)
		r.expect(time.Hour, "Stale")
		r.shard.Heal()
		r.shard.Unserve(gvr, fake.Silent)
		r.expect(59*time.Second, "Unserved")
		r.expect(14*time.Second, "Dropped") // It began after one pause and one silence at most.
		r.expect(time.Hour)
	})
}

func TestReplicasThatDisagreeStillGiveASnapshot(t *testing.T) {
	for _, fallback := range []bool{false, true} {
		bubble(t, func(t *testing.T, r *rig) {
			r.create("x")
			if fallback {
				r.shard.RefuseWatchList()
			}
			r.shard.Flap()
			r.start()
			if events := r.after(30 * time.Second); !slices.Contains(events, "SnapshotEnd") {
				t.Fatalf("no snapshot in %v", events)
			}
			r.create("y")
			r.expect(0, "Added y")
		})
	}
}

func TestAMissingEndBookmarkFallsBackToListForAWhile(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		r.create("x")
		r.shard.WithholdBookmark()
		r.start()
		r.expect(9*time.Second, "SnapshotBegin", "Added x")
		r.expect(2*time.Second, slices.Concat([]string{"SnapshotAbort", "Failing"}, snapshotOf("x"))...)
		r.expectRequests("watchlist", "list", "watch")

		r.shard.Heal()
		r.stream.Refresh()
		r.expect(0, then("Syncing", snapshotOf("x"))...)
		r.expectRequests("list", "watch")
		r.expect(11 * time.Minute)
		r.requests()
		r.stream.Refresh()
		r.expect(0, then("Syncing", snapshotOf("x"))...)
		r.expectRequests("watchlist")
	})
}

func TestABusyWatchListWithNoEndBookmarkIsGivenUp(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.create("x")
		r.shard.WithholdBookmark()
		r.start()
		var events []string
		for size := range int64(15) {
			r.resize("x", size)
			events = append(events, r.after(time.Second)...)
		}
		if !slices.Contains(events, "SnapshotEnd") {
			t.Errorf("no snapshot in %v", events)
		}
	})
}

func TestAWatchListThatKeepsFailingIsFollowedByAList(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		r.create("x")
		r.shard.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			if req.URL.Query().Has("sendInitialEvents") {
				http.Error(w, "the storage cannot stream", http.StatusInternalServerError)
			} else {
				next.ServeHTTP(w, req)
			}
		})
		r.start()
		r.expect(5*time.Second, then("Failing", snapshotOf("x"))...)
		r.expectError("500", "the storage cannot stream")
	})
}

func TestAnExpiredContinueTokenThrowsHalfAListAway(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		var names []string
		for n := range 600 {
			names = append(names, fmt.Sprintf("w%03d", n))
		}
		r.create(names...)
		r.shard.RefuseWatchList()
		r.shard.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			if req.URL.Query().Has("continue") {
				r.shard.Compact()
			}
			next.ServeHTTP(w, req)
		}, fake.Verbs("list"), fake.Times(2))
		r.start()
		r.expect(time.Second, slices.Concat(snapshotOf(names...)[:501], []string{"SnapshotAbort", "Failing"}, snapshotOf(names...))...)
		r.expectError("list widgets.v1.demo.example", "410")
	})
}

func TestACutSnapshotIsNotResumed(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		r.create("x")
		r.answer(http.StatusOK, "application/json", frame("ADDED", "stray", "7"), false, fake.Times(1))
		r.start()
		r.expect(time.Second, slices.Concat([]string{"SnapshotBegin", "Added stray", "SnapshotAbort", "Failing"}, snapshotOf("x"))...)
		r.expectRequests("watchlist", "watchlist")
	})
}

func TestNamespaceAndNameTermsWorkAcrossWorkspaces(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		r.create("x", "y")
		r.ws.Create(widgets.New("other", "x"))
		r.start(watchlist.WithFieldSelector(" metadata.namespace = ns, metadata.name!=y "))
		r.expect(0, snapshotOf("x")...)
		r.ws.Delete(gvr, "other", "x")
		r.create("z")
		r.expect(0, "Added z")
	})
}

func TestOneNamespaceIsFollowedInsideAWorkspace(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.create("x")
		r.ws.Create(widgets.New("other", "y"))
		across, err := watchlist.NewClient(r.config)
		if err == nil {
			_, err = watchlist.New[*Widget](across, gvr, watchlist.WithNamespace("ns"))
		}
		if err == nil || !strings.Contains(err.Error(), "across workspaces") {
			t.Errorf("on a wildcard: %v", err)
		}
		r.config = r.ws.Config()
		r.start(watchlist.WithNamespace(" ns "))
		r.expect(0, snapshotOf("x")...)
	})
}

func TestAWatchOpenedJustBeforeTheResourceIsServedIsReopened(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		r.create("x")
		r.shard.Unserve(gvr, fake.Silent)
		r.start()
		r.expect(time.Second)
		r.shard.Serve(gvr)
		r.expect(time.Second, snapshotOf("x")...)
		r.expectRequests("watchlist", "probe", "watchlist")

		r.expect(time.Minute)
		r.shard.Unserve(gvr, fake.Silent)
		r.expect(time.Second)
		r.shard.Serve(gvr)
		r.create("y")
		r.expect(time.Second, "Added y")
		r.expectRequests("watch", "probe", "watch")
	})
}

func TestAResourceThatGoesJustBeforeAWatchWouldEndIsNoticed(t *testing.T) {
	for _, early := range []time.Duration{time.Millisecond, 450 * time.Millisecond, time.Second} {
		bubble(t, func(t *testing.T, r *rig) {
			r.start()
			r.after(0)
			timeout, err := time.ParseDuration(r.kcp.Requests()[0].Query.Get("timeoutSeconds") + "s")
			if err != nil {
				t.Fatal(err)
			}
			r.after(timeout - early)
			r.shard.Unserve(gvr, fake.Silent)
			r.expect(15*time.Second, "Unserved")
		})
	}
}
