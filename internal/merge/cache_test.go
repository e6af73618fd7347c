package merge_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/core/shardset/shardsettest"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/merge"
	"github.com/shardwatch/shardwatch/internal/syncstate"
	"github.com/shardwatch/shardwatch/watchlist"
)

type (
	object = *metav1.PartialObjectMetadata
	event  = watchlist.Event[object]
)

// stream yields what the test sends.
type stream chan event

func (stream) Refresh()               {}
func (stream) RequestBookmark(string) {}

func (s stream) Events(ctx context.Context) iter.Seq[event] {
	return func(yield func(event) bool) {
		for {
			select {
			case e := <-s:
				if !yield(e) {
					return
				}
			case <-ctx.Done():
				return
			}
		}
	}
}

func (s stream) send(kind watchlist.EventType, key, version string) {
	obj := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ResourceVersion: version}}
	s <- event{Type: kind, Key: key, UID: types.UID(key), Version: version, Object: obj}
}

func (s stream) snapshot(keys ...string) {
	s <- event{Type: watchlist.SnapshotBegin}
	for _, key := range keys {
		s.send(watchlist.Added, key, "1")
	}
	s <- event{Type: watchlist.SnapshotEnd, Version: "1"}
	s <- event{Type: watchlist.Status, State: watchlist.Synced}
}

// rig is a cache with a move grace, over one shard.
type rig struct {
	*testing.T
	*merge.Cache[object]
	stream
	shards  *shardsettest.Shards
	refuses atomic.Bool
	heard   chan string
}

func bubble(t *testing.T, hooks merge.Hooks[object], test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r, running := &rig{T: t, stream: make(stream), heard: make(chan string, 100)}, new(sync.WaitGroup)
		t.Cleanup(running.Wait)
		dir := directory.New(t.Context(), directory.Config{
			Grace: time.Minute, Running: running, OnChange: func(cluster string, news bool) { r.Reconsider(cluster, news) },
			Ask: func(context.Context, *shardset.Shard, string, schema.GroupVersionResource) (string, error) {
				if r.refuses.Load() {
					return "", errors.New("refused")
				}
				return "9", nil
			},
		})
		r.Cache = merge.New(t.Context(), &syncstate.Shared{
			Directory: dir, Running: running,
			Log: func() klog.Logger { return klog.Logger{} }, OnStatus: func(*syncstate.Tracker, syncstate.ShardStatus) {},
		}, merge.Config[object]{Name: "widgets", Open: func(*shardset.Link) (merge.Stream[object], error) { return r.stream, nil }})
		r.Start(hooks, nil)
		if _, err := r.Listen(t.Context(), store.Scope{}, 0, r.Decoding(func(dispatch.Kind) bool { return true }, r.hear)); err != nil {
			t.Fatal(err)
		}
		r.shards = shardsettest.New(t, func(state shardset.State) {
			dir.SetShards(state)
			r.SetShards(state)()
		})
		r.shards.Name("a")
		test(r)
	})
}

func (r *rig) hear(note dispatch.Note[object]) {
	kind := []string{"add", "update", "delete"}[note.Kind]
	if note.Inferred {
		kind = "inferred " + kind
	}
	r.heard <- fmt.Sprint(kind, " ", note.Key, "@", note.Object.ResourceVersion)
}

func (r *rig) expect(after time.Duration, want ...string) {
	r.Helper()
	time.Sleep(after)
	synctest.Wait()
	var got []string
	for len(r.heard) > 0 {
		got = append(got, <-r.heard)
	}
	if !slices.Equal(got, want) {
		r.Fatalf("heard %q, want %q", got, want)
	}
}

func TestOnlyAWholeSnapshotChangesTheCache(t *testing.T) {
	bubble(t, merge.Hooks[object]{}, func(r *rig) {
		r.snapshot("w|x", "w|y")
		r.expect(0, "add w|x@1", "add w|y@1")
		r.stream <- event{Type: watchlist.SnapshotBegin}
		r.send(watchlist.Added, "w|z", "2")
		r.stream <- event{Type: watchlist.SnapshotAbort}
		r.expect(0)
		r.snapshot("w|x")
		r.expect(0, "inferred delete w|y@1")
	})
}

func TestAHeldRemovalStaysReadableAndIsForgottenIfItsObjectReturns(t *testing.T) {
	bubble(t, merge.Hooks[object]{}, func(r *rig) {
		r.snapshot("w|x")
		r.expect(0, "add w|x@1")
		r.refuses.Store(true)
		r.send(watchlist.Deleted, "w|x", "2")
		r.expect(time.Hour)
		if held, _ := r.Held(); held != 1 || len(r.Store.List(store.Scope{})) != 1 {
			r.Fatalf("%d are held, and the store has %v", held, r.Store.List(store.Scope{}))
		}
		r.send(watchlist.Added, "w|x", "3")
		r.expect(time.Hour, "update w|x@3")

		r.refuses.Store(false)
		r.send(watchlist.Deleted, "w|x", "4")
		r.expect(0, "delete w|x@4")
	})
}

func TestARemovedShardsObjectsAreInferredDeletes(t *testing.T) {
	bubble(t, merge.Hooks[object]{}, func(r *rig) {
		r.snapshot("w|x")
		r.shards.Name()
		r.expect(shardset.MinLinger-1, "add w|x@1")
		r.expect(1, "inferred delete w|x@1")
	})
}

func TestAStateThatDoesNotTransformLeavesTheLastGoodOne(t *testing.T) {
	transform := func(obj object) (object, error) {
		if obj.ResourceVersion == "2" {
			return nil, errors.New("no")
		}
		return obj, nil
	}
	bubble(t, merge.Hooks[object]{Transform: transform}, func(r *rig) {
		r.snapshot("w|x")
		r.send(watchlist.Modified, "w|x", "2")
		r.expect(0, "add w|x@1")
		if err := r.WaitForWrite(r.T.Context(), syncstate.Write{Key: "w|x", UID: "w|x", Version: "2"}); err == nil {
			r.Error("the wait for that state succeeded")
		}
	})
}
