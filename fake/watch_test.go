package fake_test

import (
	"bytes"
	"io"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/shardwatch/shardwatch/fake"
)

func TestWatchListEndsItsSnapshotWithABookmark(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.watch(w.vw + allWidgets + watchList)
		s.expect("ADDED alpha/x", "END")
		equal(w, "bookmark", s.last(1).Object, map[string]any{
			"apiVersion": "demo.example/v1", "kind": "Widget",
			"metadata": map[string]any{"resourceVersion": w.version(), "annotations": map[string]any{"k8s.io/initial-events-end": "true"}},
		})
		w.alpha.Update(sized("x", 2))
		w.alpha.Delete(widgets.GVR, "default", "x")
		s.expect("MODIFIED alpha/x", "DELETED alpha/x")
		equal(w, "version of the delete", s.last(1).GetResourceVersion(), w.version())
		equal(w, "last state", field(s.last(1), "spec", "size"), "2")
	})
}

func TestWhereAWatchStarts(t *testing.T) {
	inWorld(t, func(w *world) {
		w.watch(w.vw + allWidgets + "?watch=1").expect("ADDED alpha/x")
		w.watch(w.vw + allWidgets + watchFrom + "0").expect("ADDED alpha/x")
		w.watch(w.vw + allWidgets + strings.Replace(watchList, "Events=true", "Events=false", 1)).expect()
		w.watch(w.vw+allWidgets+watchList+"&resourceVersion=1").expect("ADDED alpha/x", "END")
		w.watch(w.vw+allWidgets+watchFrom+"1").expect("ERROR 410 Expired", "closed")

		early := w.watch(w.vw + allWidgets + watchList + "&resourceVersion=99999999")
		early.expect("ERROR 504 Timeout", "closed")
		contains(w, field(early.last(1), "details"), "ResourceVersionTooLarge")

		future := w.watch(w.vw + allWidgets + watchFrom + "99999999")
		w.alpha.Update(sized("x", 2))
		time.Sleep(5 * time.Minute)
		future.expect()
	})
}

func TestADeleteBetweenListAndWatchIsReplayedOrExpired(t *testing.T) {
	inWorld(t, func(w *world) {
		version := w.get(w.vw + allWidgets).list().GetResourceVersion()
		w.alpha.Delete(widgets.GVR, "default", "x")
		w.watch(w.vw + allWidgets + watchFrom + version).expect("DELETED alpha/x")
		w.b.Compact()
		w.watch(w.vw+allWidgets+watchFrom+version).expect("ERROR 410 Expired", "closed")
	})
}

func TestObjectsMoveInAndOutOfASelector(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.watch(w.vw + allWidgets + watchList + "&labelSelector=color%3Dred")
		s.expect("END")
		for i, color := range []string{"blue", "red", "red", "green", "blue"} {
			obj := sized("x", i)
			obj.SetLabels(map[string]string{"color": color})
			w.alpha.Update(obj)
		}
		s.expect("ADDED alpha/x", "MODIFIED alpha/x", "DELETED alpha/x")
	})
}

func TestBookmarksAndTimeout(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.watch(w.vw + allWidgets + watchFrom + w.version() + "&timeoutSeconds=150")
		plain := w.watch(w.vw + allWidgets + "?watch=true&resourceVersion=" + w.version())
		w.alpha.Create(configMaps.New("", "unrelated"))
		time.Sleep(time.Minute)
		s.expect("BOOKMARK")
		equal(w, "version", s.last(1).GetResourceVersion(), w.version())
		equal(w, "annotations", s.last(1).GetAnnotations(), nil)
		time.Sleep(87 * time.Second)
		s.expect("BOOKMARK")
		time.Sleep(time.Second)
		s.expect("BOOKMARK")
		time.Sleep(2 * time.Second)
		s.expect("closed")
		plain.expect()
	})
}

func TestUnreadEventsWaitUntilTheyAreTooMany(t *testing.T) {
	inWorld(t, func(w *world) {
		body := w.open(w.vw + allWidgets + watchFrom + w.version())
		for i := range 10_000 {
			w.alpha.Update(sized("x", int64(i)))
		}
		w.b.CloseWatches()
		equal(w, "events", bytes.Count(must(io.ReadAll(body)), []byte("\n")), 10_000)

		// Large objects fill the transport's buffers after a few events.
		w.open(w.vw + allWidgets + watchFrom + w.version())
		for _, letter := range []string{"a", "b", "c"} {
			w.alpha.Update(sized("x", strings.Repeat(letter, 2<<20)))
		}
		time.Sleep(time.Second)
		for i := range 20_001 {
			w.alpha.Update(sized("x", int64(i)))
		}
		equal(w, "watches", w.b.Watches(), 0)
	})
}

func TestMemoryDoesNotGrowWithUpdates(t *testing.T) {
	w := newWorld(t, fake.WithHistory(100))
	heapAfter := func(updates int) int64 {
		for i := range updates {
			w.alpha.Update(sized("x", int64(i)))
		}
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heapAfter(1000)
	// Keeping each version would take about 20 MiB.
	if grown := heapAfter(15_000) - before; grown > 2<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
}
