package watchlist_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/watchlist"
)

func isResumed(req *http.Request) bool {
	return req.URL.Query().Has("watch") && !req.URL.Query().Has("sendInitialEvents")
}

// slowly is middleware that makes each request take longer.
func slowly(d time.Duration) func(http.ResponseWriter, *http.Request, http.Handler) {
	return func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		select {
		case <-time.After(d):
			next.ServeHTTP(w, req)
		case <-req.Context().Done():
		}
	}
}

func TestEachWatchHasATimeoutOfItsOwnAndNothingElseIsSent(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.start()
		r.expect(3*time.Hour, snapshotOf()...)
		timeouts := sets.New[int]()
		for _, request := range r.kcp.Requests() {
			seconds, _ := strconv.Atoi(request.Query.Get("timeoutSeconds"))
			if timeouts.Insert(seconds); request.Verb != "watch" || seconds < 300 || seconds > 600 {
				t.Errorf("a %s has the query %v", request.Verb, request.Query)
			}
		}
		if len(timeouts) < 10 {
			t.Errorf("the timeouts are %v", sets.List(timeouts))
		}
	})
}

func TestWatchesThatEndAtOnceAreTroubleAndLeadToASnapshot(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		r.start()
		r.after(time.Minute)
		r.shard.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			if !isResumed(req) {
				next.ServeHTTP(w, req)
			}
		})
		r.shard.CloseWatches()
		r.create("x")
		r.expect(5*time.Second, then("Stale", snapshotOf("x"))...)
		r.expectRequests("watchlist", "watch", "watch", "watch", "watchlist")
	})
}

func TestAWatchThatAlwaysStopsAtOneEventGivesWayToASnapshot(t *testing.T) {
	for name, stop := range map[string]func(http.ResponseWriter){
		"an error": func(w http.ResponseWriter) { _, _ = io.WriteString(w, `{"type":"ERROR","object":{"code":500}}`) },
		"a reset":  func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
		"no word":  func(http.ResponseWriter) {},
	} {
		for _, delay := range []time.Duration{0, 2 * time.Second, 3 * time.Second, 5 * time.Second, 30 * time.Second} {
			t.Run(fmt.Sprint(name, " after ", delay), func(t *testing.T) {
				bubble(t, func(t *testing.T, r *rig) {
					r.start()
					r.after(time.Minute)
					r.shard.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
						if !isResumed(req) {
							next.ServeHTTP(w, req)
							return
						}
						_, _ = fmt.Fprintf(w, `{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":%q}}}`, req.URL.Query().Get("resourceVersion"))
						_ = http.NewResponseController(w).Flush()
						slowly(delay)(w, req, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { stop(w) }))
					})
					r.shard.CloseWatches()
					r.create("x")
					if events := r.after(290 * time.Second); !slices.Contains(events, "Stale") || !slices.Contains(events, "Added x") {
						t.Errorf("the events are %v", events)
					}
				})
			})
		}
	}
}

func TestNeitherAnOutageNorALoadBalancersCutsCauseASnapshot(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.start()
		r.after(time.Minute)
		var events []string
		for n := range 20 {
			r.shard.Fail(http.StatusServiceUnavailable)
			r.shard.CloseWatches()
			events = append(events, r.after(time.Duration(n*7)*time.Second)...)
			r.shard.Heal()
			events = append(events, r.after(2*time.Minute)...)
		}
		for range 50 {
			r.shard.Cut()
			events = append(events, r.after(20*time.Second)...)
		}
		if slices.Contains(events, "SnapshotBegin") || events[len(events)-1] != "Synced" {
			t.Errorf("the events are %v", events)
		}
	})
}

func TestChangesPassAProxyThatHoldsThemUntilTheAnswerEnds(t *testing.T) {
	for holdsHeaders, within := range map[bool]time.Duration{false: time.Minute, true: 20 * time.Second} {
		bubble(t, func(_ *testing.T, r *rig) {
			r.shard.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
				if !holdsHeaders {
					_ = http.NewResponseController(w).Flush()
				}
				held := &heldAnswer{header: w.Header()}
				next.ServeHTTP(held, req)
				_, _ = held.WriteTo(w)
			})
			r.start()
			r.after(5 * time.Minute)
			for n := range 20 {
				r.create(fmt.Sprint(n))
				r.expect(within, fmt.Sprint("Added ", n))
			}
		})
	}
}

type heldAnswer struct {
	bytes.Buffer
	header http.Header
}

func (h *heldAnswer) Header() http.Header { return h.header }
func (h *heldAnswer) WriteHeader(int)     {}
func (h *heldAnswer) Flush()              {}

func TestPatienceGrowsForASlowServerAndShrinksAgain(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.shard.Fail(http.StatusInternalServerError)
		r.shard.Intercept(slowly(30 * time.Second))
		r.start()
		r.expect(100*time.Second, "Failing")
		r.expectError("500")

		r.shard.Heal()
		r.shard.Intercept(slowly(2 * time.Minute))
		if events := r.after(time.Hour); !slices.Contains(events, "SnapshotEnd") || events[len(events)-1] != "Synced" {
			t.Fatalf("the events are %v", events)
		}

		r.shard.Heal()
		r.after(time.Hour)
		r.create("x") // The watch has then worked, however young it is, and is resumed at once.
		r.after(0)
		r.shard.Stall()
		r.shard.CloseWatches()
		r.expect(10*time.Second, "Stale")
		r.expectError("no response headers in 10s")
	})
}

func TestAProbeThatFailsIsSentAgainAndFindsARestore(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		r.create("x")
		r.start()
		r.after(time.Minute)
		r.shard.Fail(http.StatusTooManyRequests, fake.Verbs("list"), fake.Times(2))
		r.shard.RollBack()
		r.shard.CloseWatches()
		r.expect(5*time.Second, then("Stale", snapshotOf("x"))...)
	})
}

func TestASilentWatchWhoseProbesAllFailGivesWayToASnapshot(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.start()
		r.after(time.Minute)
		r.shard.Fail(http.StatusForbidden, fake.Verbs("list"))
		r.shard.RollBack()
		r.create("x")
		if events := r.after(10 * time.Minute); !slices.Contains(events, "Added x") {
			t.Errorf("the events are %v", events)
		}
	})
}

func TestWatchesThatLoseEveryEventAndEndOnTimeLeadToASnapshot(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		r.start()
		r.after(time.Minute)
		r.shard.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			if isResumed(req) {
				_ = http.NewResponseController(w).Flush()
				w = &heldAnswer{header: http.Header{}}
			}
			next.ServeHTTP(w, req)
		})
		r.shard.CloseWatches()
		r.expect(time.Hour)
		r.create("x")
		r.expect(5*time.Minute, then("Syncing", snapshotOf("x"))...)
	})
}

func TestPagesThatKeepExpiringGiveWayToOneList(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		for n := range 501 {
			r.create(fmt.Sprint(n))
		}
		r.shard.RefuseWatchList()
		r.shard.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			if req.URL.Query().Has("continue") {
				r.shard.Compact()
			}
			next.ServeHTTP(w, req)
		})
		r.start()
		events, requests := r.after(5*time.Second), r.kcp.Requests()
		if list := requests[len(requests)-2]; events[len(events)-1] != "Synced" || list.Verb != "list" || list.Query.Has("limit") {
			t.Errorf("it is %s after a %s with the query %v", events[len(events)-1], list.Verb, list.Query)
		}
	})
}

func TestAResourceThatCannotBeWatchedIsListedAtIntervalsAndIsStale(t *testing.T) {
	for _, code := range []int{http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusBadGateway} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			bubble(t, func(t *testing.T, r *rig) {
				r.shard.Fail(code, fake.Verbs("watch"))
				r.start()
				r.after(time.Minute)
				r.create("x")
				events := r.after(5 * time.Minute)
				lists := len(slices.DeleteFunc(slices.Clone(events), func(e string) bool { return e != "Added x" }))
				if lists < 6 || lists > 15 || slices.Contains(events, "Synced") {
					t.Errorf("the events are %v", events)
				}
				r.expectError(fmt.Sprint(code))

				r.shard.Heal()
				if events := r.after(time.Minute); events[len(events)-1] != "Synced" {
					t.Errorf("once it can be watched, the events are %v", events)
				}
			})
		})
	}
}

func TestAListWithItemsAndNoVersionGivesTheObjectsAndIsStale(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.answer(http.StatusOK, "application/json", `{"items":[{"metadata":{"name":"x","resourceVersion":"1"}}]}`, false, fake.Verbs("list"))
		r.shard.RefuseWatchList()
		r.start()
		r.expect(0, "SnapshotBegin", "Added x", "SnapshotEnd", "Stale")
		r.expect(30*time.Second, "SnapshotBegin", "Added x", "SnapshotEnd")
		if r.expectError("items but no resourceVersion"); errors.Is(r.lastError(), watchlist.ErrUnserved) {
			t.Error("the resource was taken to be unserved")
		}
	})
}

func TestAGatewayThatHasNoRouteForListsAloneIsPassed(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.create("x")
		r.shard.Fail(http.StatusNotFound, fake.Verbs("list"))
		r.shard.Fail(http.StatusNotFound, fake.Times(1))
		r.start()
		r.expect(5*time.Minute, slices.Concat([]string{"Unserved", "Dropped"}, snapshotOf("x"))...)
	})
}

func TestAnUnservedResourceBehindSuchAGatewayStaysUnserved(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.shard.Unserve(gvr, fake.Silent)
		r.shard.Fail(http.StatusNotFound, fake.Verbs("list"))
		r.start()
		r.expect(2*time.Hour, "Unserved", "Dropped")

		r.shard.Heal()
		r.shard.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			if req.URL.Query().Has("watch") {
				<-req.Context().Done()
				return
			}
			next.ServeHTTP(w, req)
		})
		r.after(25 * time.Second)
		r.expectError("no response headers in 10s")
	})
}

func TestPollsThatFailBrieflyLeadToAListInPages(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.shard.Unserve(gvr, fake.Silent)
		r.start()
		r.after(time.Minute)
		r.shard.Heal()
		r.shard.RefuseWatchList()
		r.shard.Fail(http.StatusServiceUnavailable, fake.Verbs("list"), fake.Times(3))
		if events := r.after(time.Minute); events[len(events)-1] != "Synced" {
			t.Errorf("the events are %v", events)
		}
		for _, request := range r.kcp.Requests() {
			if request.Verb == "list" && !request.Query.Has("limit") {
				t.Errorf("a list has the query %v", request.Query)
			}
		}
	})
}

func TestASilentWatchThatCannotBeCheckedIsNotSynced(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.start()
		r.after(time.Minute)
		r.shard.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			if isResumed(req) {
				next.ServeHTTP(w, req)
			} else {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		})
		r.shard.RollBack()
		r.create("x")
		r.expect(3*time.Minute, "Stale")
		r.expect(time.Hour)
		r.shard.Heal()
		if events := r.after(5 * time.Minute); !slices.Contains(events, "Added x") || events[len(events)-1] != "Synced" {
			t.Errorf("the events are %v", events)
		}
	})
}
