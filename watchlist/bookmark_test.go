package watchlist_test

import (
	"context"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/watchlist"
)

func TestARequestedBookmarkComesWithinSecondsAndRepeatsNothing(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.start(watchlist.WithLabelSelector("never"))
		r.after(time.Second)
		version := r.ws.Create(widgets.New("ns", "unselected")).GetResourceVersion()
		r.requests()
		r.stream.RequestBookmark(version)
		r.expect(3500 * time.Millisecond)
		requests := r.kcp.Requests()
		if len(requests) < 2 || requests[0].Query.Get("timeoutSeconds") != "3" || requests[len(requests)-1].Query.Get("resourceVersion") != version {
			t.Errorf("the requests are %+v, want a short watch and then one from %s", requests, version)
		}
	})
}

func TestAShortWatchThatStaysSilentStandsInForABookmark(t *testing.T) {
	for length, want := range map[time.Duration]int{3 * time.Second: 1, 0: 0} {
		bubble(t, func(t *testing.T, r *rig) {
			r.shard.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
				if req.URL.Query().Get("timeoutSeconds") != "3" {
					next.ServeHTTP(w, req)
					return
				}
				_ = http.NewResponseController(w).Flush()
				time.Sleep(length)
			})
			stream := plainStream(t, r)
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			got := 0
			for event := range stream.Events(ctx) {
				if event.Type == watchlist.SnapshotEnd {
					stream.RequestBookmark("9999999")
				} else if event.Type == watchlist.Bookmark && event.Version == "9999999" {
					got++
				}
			}
			requests := r.kcp.Requests()
			if from := requests[len(requests)-1].Query.Get("resourceVersion"); got != want || from == "9999999" {
				t.Errorf("after a watch of %v: %d bookmarks, want %d; resumed from %s", length, got, want, from)
			}
		})
	}
}

// sendNoBookmarks makes the shard's resumed watches like those of kcp's cache server.
func (r *rig) sendNoBookmarks() {
	r.shard.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		if isResumed(req) {
			req = req.Clone(req.Context())
			query := req.URL.Query()
			query.Del("allowWatchBookmarks")
			req.URL.RawQuery = query.Encode()
		}
		next.ServeHTTP(w, req)
	})
}

func TestSilenceStandsInForABookmarkOnlyBetweenTwoProbes(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		r.sendNoBookmarks()
		r.start()
		r.after(10 * time.Second)
		r.requests()
		r.stream.RequestBookmark("99999999")
		r.after(20 * time.Second)
		r.expectRequests("watch", "probe", "watch", "probe", "watch")
	})
}

func TestAStreamWithNoBookmarksIsSoonSyncedAfterOneFailedProbe(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.sendNoBookmarks()
		r.start()
		r.after(10 * time.Second)
		r.shard.CloseWatches()
		r.after(time.Minute)
		r.shard.Fail(http.StatusServiceUnavailable, fake.Verbs("list"), fake.Times(1))
		for began := time.Now(); !slices.Contains(r.after(time.Second), "Stale"); {
			if time.Since(began) > 10*time.Minute {
				t.Fatal("no probe has failed")
			}
		}
		r.expect(12*time.Second, "Synced")
	})
}

func TestARequestForABookmarkOutlivesOneFailure(t *testing.T) {
	// The stream sends a watch, a probe, a watch and a probe.
	for failing := range int32(4) {
		bubble(t, func(t *testing.T, r *rig) {
			var countdown atomic.Int32
			r.sendNoBookmarks()
			r.shard.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
				if countdown.Add(-1) == 0 {
					w.WriteHeader(http.StatusServiceUnavailable)
					return
				}
				next.ServeHTTP(w, req)
			})
			stream := plainStream(t, r)
			time.AfterFunc(10*time.Second, func() {
				countdown.Store(failing + 1)
				stream.RequestBookmark("9999999")
			})
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			for event := range stream.Events(ctx) {
				if event.Type == watchlist.Bookmark && event.Version == "9999999" && countdown.Load() <= 0 {
					return
				}
			}
			t.Errorf("no bookmark came after request %d had failed", failing)
		})
	}
}

func TestARequestForABookmarkIsNotRepeatedForGood(t *testing.T) {
	refuseResumes := func(code int) func(*rig) {
		return func(r *rig) {
			r.shard.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
				if isResumed(req) {
					w.WriteHeader(code)
					return
				}
				next.ServeHTTP(w, req)
			})
		}
	}
	for name, fault := range map[string]func(*rig){
		"resumes get 410":          refuseResumes(http.StatusGone),
		"resumes get 500":          refuseResumes(http.StatusInternalServerError),
		"every second probe fails": func(r *rig) { r.sendNoBookmarks(); r.shard.Flap(fake.Verbs("list")) },
	} {
		bubble(t, func(t *testing.T, r *rig) {
			r.start(watchlist.WithLabelSelector("never"))
			r.after(10 * time.Second)
			fault(r)
			r.stream.RequestBookmark(r.ws.Create(widgets.New("ns", "unselected")).GetResourceVersion())
			r.after(10 * time.Minute)
			r.requests()
			r.after(10 * time.Minute)
			if requests := r.requests(); len(requests) > 40 {
				t.Errorf("%s: %d requests in the second ten minutes", name, len(requests))
			}
		})
	}
}

// plainStream returns a stream whose events the test reads itself.
func plainStream(t *testing.T, r *rig) *watchlist.Stream[*Widget] {
	t.Helper()
	client, err := watchlist.NewClient(r.config)
	if err != nil {
		t.Fatal(err)
	}
	stream, err := watchlist.New[*Widget](client, gvr)
	if err != nil {
		t.Fatal(err)
	}
	return stream
}
