package syncstate_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/core/shardset/shardsettest"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/internal/syncstate"
	"github.com/shardwatch/shardwatch/watchlist"
)

var widgets = schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}

// stream is at version 10 until the test says otherwise, on a shard at version 20.
type stream struct {
	*syncstate.Progress
	bookmarks, refreshes atomic.Int64
}

func (s *stream) Refresh()                                { s.refreshes.Add(1) }
func (s *stream) RequestBookmark(string)                  { s.bookmarks.Add(1) }
func (s *stream) Version(context.Context) (string, error) { return "20", nil }

func (s *stream) snapshot() {
	s.Snapshotted("10", 0, map[string]error{})
	s.SetState(watchlist.Synced, nil)
}

func (s *stream) unserved(reason syncstate.Reason) {
	s.SetUnserved(&watchlist.Error{Err: watchlist.ErrUnserved}, syncstate.Finding{Reason: reason})
}

// rig is a tracker of the shards a and b. The workspace w has objects on a, and b
// answers for any workspace that it is asked about.
type rig struct {
	*testing.T
	*syncstate.Tracker
	directory *directory.Directory
	a, b      *stream
}

func bubble(t *testing.T, policy syncstate.Policy, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r, running := &rig{T: t}, new(sync.WaitGroup)
		t.Cleanup(running.Wait)
		r.directory = directory.New(t.Context(), directory.Config{
			Grace: time.Minute, Running: running, OnChange: func(string, bool) {},
			Ask: func(_ context.Context, shard *shardset.Shard, _ string, _ schema.GroupVersionResource) (string, error) {
				if shard.Name != "b" {
					return "", shardset.ErrNotHere
				}
				return "20", nil
			},
		})
		r.Tracker = syncstate.New(t.Context(), &syncstate.Shared{
			Policy: policy, Directory: r.directory, Running: running,
			Log: func() klog.Logger { return klog.Logger{} }, OnStatus: func(*syncstate.Tracker, syncstate.ShardStatus) {},
		}, "widgets", widgets, syncstate.Hooks{})
		r.Start()
		shardsettest.New(t, func(state shardset.State) {
			r.directory.SetShards(state)
			joined := r.SetShards(state)
			r.a, r.b = &stream{Progress: joined[0]}, &stream{Progress: joined[1]}
		}).Name("a", "b")
		for _, s := range []*stream{r.a, r.b} {
			s.Begin()
			s.Attach(s)
			t.Cleanup(s.End)
		}
		r.directory.Enter("w", r.a.Shard, widgets, false)
		test(r)
	})
}

// because requires an error with a reason, or for "" no error.
func (r *rig) because(err error, want syncstate.Reason) {
	r.Helper()
	var got syncstate.Reason
	if cause, ok := errors.AsType[*syncstate.Error](err); ok && errors.Is(err, syncstate.ErrNotSynced) {
		got = cause.Reason
	}
	if got != want || want == "" && err != nil {
		r.Fatalf("got %v, want the reason %q", err, want)
	}
}

func TestAbsenceDependsOnlyOnTheShardsThatCouldHoldTheObject(t *testing.T) {
	bubble(t, syncstate.Policy{}, func(r *rig) {
		r.because(r.WhyUnknown("w", "w|x"), syncstate.Waiting)
		r.a.snapshot()
		r.because(r.WhyUnknown("w", "w|x"), "")
		r.because(r.WhyIncomplete(store.InCluster("w")), "")
		r.because(r.WhyUnknown("unseen", "unseen|x"), syncstate.Waiting)
		r.because(r.WhyIncomplete(store.Scope{}), syncstate.Waiting)

		r.a.Advanced("11", 0, "w|x", errors.New("wrong type"))
		r.because(r.WhyUnknown("w", "w|x"), syncstate.Undecodable)
		r.a.SetState(watchlist.Stale, &watchlist.Error{Err: errors.New("connection refused")})
		r.because(r.WhyUnknown("w", "w|y"), syncstate.Unreachable)
	})
}

func TestAnUnservedShardCountsForTheSyncButIsEvidenceOnlyIfNothingBinds(t *testing.T) {
	for _, test := range []struct {
		strict           bool
		found, get, list syncstate.Reason
	}{
		{false, syncstate.NotBound, "", ""},
		{false, syncstate.NotServedYet, syncstate.NotServedYet, ""},
		{false, syncstate.GatewayNotFound, syncstate.GatewayNotFound, syncstate.GatewayNotFound},
		{true, syncstate.NotBound, syncstate.NotBound, syncstate.NotBound},
	} {
		bubble(t, syncstate.Policy{Strict: test.strict}, func(r *rig) {
			r.b.snapshot()
			r.a.SetState(watchlist.Unserved, &watchlist.Error{Err: watchlist.ErrUnserved})
			if r.Status().Synced {
				r.Fatal("it has synced after one try")
			}
			r.a.unserved(test.found)
			r.because(r.WhyUnknown("w", "w|x"), test.get)
			r.because(r.WhyIncomplete(store.Scope{}), test.list)
			if synced, drops := r.Status().Synced, r.a.MayDrop("w", true); synced == test.strict || drops != (test.get == "") || r.a.MayDrop("w", false) {
				r.Errorf("%+v: synced %t, may drop %t", test, synced, drops)
			}
		})
	}
}

// moved returns the removal of an object of w from a, which b has now and lacks.
func (r *rig) moved() *directory.Removal {
	r.a.snapshot()
	r.b.snapshot()
	r.directory.Pin("w")
	removal := &directory.Removal{Shard: r.a.Shard, UID: "x", Seen: r.directory.Now()}
	r.directory.Enter("w", r.b.Shard, widgets, false)
	return removal
}

// isDeleteAfter asks again and again, as a cache does on each piece of news.
func (r *rig) isDeleteAfter(d time.Duration, removal *directory.Removal) (is bool) {
	for _, pause := range []time.Duration{0, 0, d, 0} {
		time.Sleep(pause)
		synctest.Wait()
		is = r.Judge("w", removal) == syncstate.Deleted
	}
	return is
}

func TestAMovedObjectIsAbsentOnlyOnceTheDestinationHasCaughtUp(t *testing.T) {
	bubble(t, syncstate.Policy{}, func(r *rig) {
		removal := r.moved()
		if r.isDeleteAfter(time.Second, removal) || r.b.bookmarks.Load() != 1 {
			r.Fatalf("it is a delete, or there were %d requests for a bookmark", r.b.bookmarks.Load())
		}
		r.because(r.WhyUnknown("w", "w|y"), syncstate.Moving)
		r.b.PassedOver("20", "", nil)
		if !r.isDeleteAfter(0, removal) || r.b.refreshes.Load() != 0 {
			r.Fatal("it is no delete, or took a snapshot")
		}
		r.because(r.WhyUnknown("w", "w|y"), "")
	})
}

func TestAServerThatSendsNoBookmarkGetsASnapshot(t *testing.T) {
	bubble(t, syncstate.Policy{}, func(r *rig) {
		removal := r.moved()
		if r.isDeleteAfter(time.Hour, removal) || r.b.refreshes.Load() != 1 {
			r.Fatalf("it is a delete, or there were %d snapshots", r.b.refreshes.Load())
		}
		r.b.snapshot()
		if !r.isDeleteAfter(0, removal) {
			r.Error("it is no delete after the snapshot")
		}
	})
}

func TestAnEventWakesOnlyTheWritesThatItCanEnd(t *testing.T) {
	bubble(t, syncstate.Policy{}, func(r *rig) {
		r.a.snapshot()
		r.b.snapshot()
		signals := map[string]wakeup.Signal{}
		for key, version := range map[string]string{"w|x": "99", "w|y": "100", "w|z": "101"} {
			w := &syncstate.Write{Cluster: "w", Key: key, Version: version, Began: r.directory.Now()}
			signal, stop := r.NotifyWrite(w)
			defer stop()
			if done, _ := r.HasWrite(w, ""); done {
				r.Fatalf("%s is there already", key)
			}
			signals[key] = signal
		}
		expect := func(want string) {
			r.Helper()
			for key, signal := range signals {
				if woken := len(signal) > 0; woken != (key == want) {
					r.Errorf("%s was woken: %t", key, woken)
				} else if woken {
					<-signal
				}
			}
		}
		r.a.Advanced("11", 1, "w|other", nil)
		r.b.Advanced("500", 1, "elsewhere|x", nil)
		expect("")
		r.a.Advanced("12", 1, "w|z", nil)
		expect("w|z")
		r.a.PassedOver("99", "", nil)
		expect("w|x")
	})
}
