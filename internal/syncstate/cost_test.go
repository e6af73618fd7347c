package syncstate_test

import (
	"context"
	"errors"
	"fmt"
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
	"github.com/shardwatch/shardwatch/internal/syncstate"
)

// These tests count work. The benchmark has the times.

// farm is a tracker of many shards, none of which says whether it has a workspace.
type farm struct {
	*syncstate.Tracker
	directory *directory.Directory
	streams   []*stream
	// looks counts the checks of whether a cluster has synced, and reviews the calls
	// that would make a cache judge its held removals again.
	looks, reviews atomic.Int64
}

func newFarm(t *testing.T, shards int) *farm {
	f, running := new(farm), new(sync.WaitGroup)
	t.Cleanup(running.Wait)
	f.directory = directory.New(t.Context(), directory.Config{
		Grace: time.Minute, Running: running,
		OnChange: func(_ string, news bool) {
			if news {
				f.reviews.Add(1)
			}
		},
		Ask: func(context.Context, *shardset.Shard, string, schema.GroupVersionResource) (string, error) {
			return "", errors.New("too many requests")
		},
	})
	f.Tracker = syncstate.New(t.Context(), &syncstate.Shared{
		Directory: f.directory, Running: running,
		Log: func() klog.Logger { return klog.Logger{} }, OnStatus: func(*syncstate.Tracker, syncstate.ShardStatus) {},
	}, "widgets", widgets, syncstate.Hooks{
		HasObjects: func(string) bool { return f.looks.Add(1) < 0 },
		OnCatchUp:  func(string) { f.reviews.Add(1) },
	})
	f.Start()
	names := make([]string, shards)
	for n := range names {
		names[n] = fmt.Sprint("s", n)
	}
	shardsettest.New(t, func(state shardset.State) {
		f.directory.SetShards(state)
		for _, p := range f.SetShards(state) {
			f.streams = append(f.streams, &stream{Progress: p})
			t.Cleanup(p.End)
		}
	}).Name(names...)
	return f
}

func TestAWaitingWorkspaceIsLookedAtAFewTimesHoweverManyShardsThereAre(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const workspaces = 1000
		f := newFarm(t, 100)
		var synced []<-chan struct{}
		for n := range workspaces {
			synced = append(synced, f.Synced(store.InCluster(fmt.Sprint("w", n))))
		}
		// Half of them have no objects, and so wait for the last shard.
		for n, s := range f.streams {
			for w := n; w < workspaces/2; w += len(f.streams) {
				f.directory.Enter(fmt.Sprint("w", w), s.Shard, widgets, false)
				f.Reconsider(fmt.Sprint("w", w))
			}
			s.snapshot()
			<-synced[n]
		}
		for _, each := range synced {
			<-each
		}
		if looks := f.looks.Load(); looks > 3*workspaces {
			t.Errorf("%d looks at %d workspaces", looks, workspaces)
		}
	})
}

func TestAHeldRemovalIsNotJudgedAgainWhileNothingIsLearnt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFarm(t, 2)
		f.streams[0].snapshot()
		f.directory.Enter("w", f.streams[0].Shard, widgets, false)
		f.directory.Pin("w")
		f.reviews.Store(0)
		if f.Judge("w", &directory.Removal{Shard: f.streams[0].Shard, UID: "x", Seen: f.directory.Now()}) != syncstate.Undecided {
			t.Fatal("it is a delete")
		}
		for range 100 {
			f.streams[1].snapshot()
			time.Sleep(time.Minute)
		}
		if reviews := f.reviews.Load(); reviews != 0 {
			t.Errorf("there were %d reviews", reviews)
		}
	})
}

func TestAnAbsentReadAllocatesNoMoreWithManyShards(t *testing.T) {
	with := func(shards int) (allocations float64) {
		synctest.Test(t, func(t *testing.T) {
			f := newFarm(t, shards)
			for _, s := range f.streams {
				s.snapshot()
			}
			f.directory.Enter("w", f.streams[0].Shard, widgets, false)
			allocations = testing.AllocsPerRun(100, func() {
				if err := errors.Join(f.WhyUnknown("w", "w|x"), f.WhyUnknown("unseen", "unseen|x")); err != nil {
					t.Fatal(err)
				}
			})
		})
		return allocations
	}
	if few, many := with(2), with(200); many > few || many > 2 {
		t.Errorf("%v allocations with 2 shards, and %v with 200", few, many)
	}
}
