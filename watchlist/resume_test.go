package watchlist_test

import (
	"bytes"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/watchlist"
)

func TestAWatchThatClosesCleanlyIsResumedWithNoReplay(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.create("x")
		r.start()
		r.after(0)
		r.requests()
		for range 5 {
			r.create("y")
			r.ws.Delete(gvr, "ns", "y")
			r.expect(4*time.Minute, "Added y", "Deleted y") // Less than any watch lasts.
			r.shard.CloseWatches()
			r.expect(0)
		}
		if requests := r.requests(); slices.Contains(requests, "watchlist") || slices.Contains(requests, "list") {
			t.Errorf("took a new snapshot: %v", requests)
		}
	})
}

func TestABookmarkIsAResumePoint(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.start(watchlist.WithLabelSelector("never"))
		r.after(0)
		version := r.ws.Create(widgets.New("ns", "unselected")).GetResourceVersion()
		r.expect(61 * time.Second)
		r.requests()
		r.shard.CloseWatches()
		r.expect(0)
		if got := r.kcp.Requests()[0].Query.Get("resourceVersion"); got != version {
			t.Errorf("resumed from %q, want %q", got, version)
		}
	})
}

// cutAfter is a response that breaks after its first delete.
type cutAfter struct{ http.ResponseWriter }

func (c cutAfter) Unwrap() http.ResponseWriter { return c.ResponseWriter }

func (c cutAfter) Write(p []byte) (int, error) {
	for line := range bytes.Lines(p) {
		_, _ = c.ResponseWriter.Write(line)
		if bytes.Contains(line, []byte(`"DELETED"`)) {
			_ = http.NewResponseController(c.ResponseWriter).Flush()
			time.Sleep(time.Millisecond)
			panic(http.ErrAbortHandler)
		}
	}
	return len(p), nil
}

func TestACutAmongDeletesOfOneVersionLosesAndRepeatsNone(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		r.shard.Workspace("root:stays").Bind(r.export)
		r.create("x", "y", "z")
		r.shard.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			next.ServeHTTP(cutAfter{w}, req)
		}, fake.Times(1))
		r.start()
		r.after(0)
		r.ws.BeginMove(r.kcp.Shard("b")).Leave()
		r.expect(time.Second, "Deleted x", "Stale", "Synced", "Deleted y", "Deleted z")
	})
}

func TestAnExpiredVersionStartsANewSnapshot(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		r.create("x", "y")
		r.start()
		r.after(0)
		r.shard.Down()
		r.ws.Delete(gvr, "ns", "x")
		r.shard.Compact()
		r.expect(time.Minute, "Stale")
		r.shard.Heal()
		r.expect(20*time.Second, slices.Concat([]string{"Synced", "Stale"}, snapshotOf("y"))...)
		r.expectError("410")
	})
}

func TestATooLargeVersionStartsANewSnapshot(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		r.start()
		r.after(time.Minute)
		r.answer(http.StatusOK, "application/json", `{"type":"ERROR","object":{"kind":"Status","code":504,"reason":"Timeout",`+
			`"details":{"causes":[{"reason":"ResourceVersionTooLarge"}]}}}`, false, fake.Times(1))
		r.shard.CloseWatches()
		r.expect(time.Second, then("Stale", snapshotOf())...)
	})
}

func TestAnIdleWatchOnAServerThatIsBehindStartsANewSnapshot(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		r.create("x")
		r.start()
		r.after(0)
		r.shard.RollBack()
		r.expect(149 * time.Second)
		r.expect(2*time.Second, then("Stale", snapshotOf("x"))...)
		r.expectError("below the one it gave before")
	})
}

func TestAnIdleWatchIsProbedAndReopened(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		r.start(watchlist.WithLimits(watchlist.Limits{Idle: 20 * time.Second}))
		r.after(0)
		r.expect(21 * time.Second)
		r.expectRequests("watchlist", "probe", "watch")
	})
}

func TestADeadConnectionIsNoticedAndReplaced(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		r.start()
		r.after(0)
		r.shard.GoDead()
		r.create("x")
		r.expect(time.Minute, "Stale", "Synced", "Added x")
	})
}

func TestRetryAfterIsKeptAndTheWatchResumed(t *testing.T) {
	for name, throttle := range map[string]func(*fake.Shard){
		"as a status": func(s *fake.Shard) {
			s.Fail(http.StatusTooManyRequests, fake.RetryAfter(30*time.Second), fake.Times(1))
			s.CloseWatches()
		},
		"as an event": func(s *fake.Shard) { s.SendError(http.StatusTooManyRequests, fake.RetryAfter(30*time.Second)) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(_ *testing.T, r *rig) {
				r.start()
				r.after(time.Minute)
				throttle(r.shard)
				r.expect(0, "Stale")
				r.requests()
				r.create("x")
				r.expect(29 * time.Second)
				r.expectRequests()
				r.expect(9*time.Second, "Synced", "Added x")
				r.expectRequests("watch")
			})
		})
	}
}

func TestWatchesOutliveTheConfigsTimeout(t *testing.T) {
	bubble(t, func(_ *testing.T, r *rig) {
		r.config.Timeout = 30 * time.Second
		r.start()
		r.expect(299*time.Second, snapshotOf()...)
		r.expectRequests("watchlist")
	})
}

func TestRetriesDoubleToTheLimitWhileNothingProgresses(t *testing.T) {
	for name, fault := range map[string]func(*rig){
		"failures": func(r *rig) { r.shard.Fail(http.StatusInternalServerError) },
		"watches that close at once": func(r *rig) {
			r.answer(http.StatusOK, "application/json", "", false)
		},
		"snapshots that expire at once": func(r *rig) {
			r.answer(http.StatusOK, "application/json", `{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"5",`+
				`"annotations":{"k8s.io/initial-events-end":"true"}}}} {"type":"ERROR","object":{"code":410}}`, false)
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, r *rig) {
				fault(r)
				r.start()
				r.after(5 * time.Minute)
				requests, want := r.kcp.Requests(), 250*time.Millisecond
				for n := range len(requests) - 1 {
					if gap := requests[n+1].Time.Sub(requests[n].Time); gap < want || gap > want*5/4 {
						t.Fatalf("wait %d was %v, want %v to %v", n, gap, want, want*5/4)
					}
					want = min(2*want, 8*time.Second)
				}
				if len(requests) < 30 {
					t.Errorf("only %d attempts", len(requests))
				}
			})
		})
	}
}

func TestASlowConsumerIsNotAStall(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.create("x", "y")
		client, _ := watchlist.NewClient(r.config)
		stream, _ := watchlist.New[*Widget](client, gvr)
		for event := range stream.Events(t.Context()) {
			time.Sleep(time.Minute)
			if r.record(event); event.State == watchlist.Synced {
				break
			}
		}
		r.expect(0, snapshotOf("x", "y")...)
		if open := r.shard.Watches(); open != 0 {
			t.Errorf("%d watches are open after the loop broke", open)
		}
	})
}
