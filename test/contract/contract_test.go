package contract

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/cache"
)

var firstList = []string{"initial alpha|default/x=1", "initial beta|default/x=1"}

func TestAHandlerHearsTheFirstListAndThenEachChangeInOrder(t *testing.T) {
	onBoth(t, 0, func(s *subject) {
		h := s.listen(s, nil)
		s.start()
		h.expectInAnyOrder(firstList...)
		s.alpha.Create(widget("y", 1))
		s.alpha.Update(widget("y", 2))
		s.alpha.Update(widget("y", 3))
		s.alpha.Delete(widgets.GVR, "default", "y")
		s.alpha.Create(widget("y", 4))
		h.expect("add alpha|default/y=1", "update from 1 to alpha|default/y=2", "update from 2 to alpha|default/y=3",
			"delete alpha|default/y=3", "add alpha|default/y=4")
	})
}

func TestALateHandlerGetsAReplay(t *testing.T) {
	onBoth(t, 0, func(s *subject) {
		s.start()
		s.alpha.Update(widget("x", 2))
		s.beta.Delete(widgets.GVR, "default", "x")
		synctest.Wait()
		h := s.listen(s, nil)
		s.alpha.Update(widget("x", 3))
		h.expect("initial alpha|default/x=2", "update from 2 to alpha|default/x=3")
	})
}

func TestSyncWaitsForTheServerAndThenForTheHandler(t *testing.T) {
	onBoth(t, 0, func(s *subject) {
		release := make(chan struct{})
		h := s.listen(s, func(any) { <-release })
		synced := func() []bool {
			synctest.Wait()
			return []bool{s.HasSynced(), cache.IsDone(s.HasSyncedChecker()), h.HasSynced(), cache.IsDone(h.HasSyncedChecker())}
		}
		s.shard.Stall()
		s.start()
		equal(s, "before the answer", synced(), []bool{false, false, false, false})
		s.shard.Heal()
		equal(s, "in the first call", synced(), []bool{true, true, false, false})
		release <- struct{}{}
		equal(s, "in the last call", synced(), []bool{true, true, false, false})
		close(release)
		equal(s, "after it", synced(), []bool{true, true, true, true})
		s.shard.Down()
		equal(s, "once the server is down", synced(), []bool{true, true, true, true})
	})
}

func TestTheCacheChangesBeforeTheCall(t *testing.T) {
	onBoth(t, 0, func(s *subject) {
		s.start()
		var cached []string
		h := s.listen(s.Cluster("alpha"), func(obj any) {
			if now, found, _ := s.GetStore().Get(obj); found {
				cached = append(cached, describe(now))
			} else {
				cached = append(cached, "nothing")
			}
		})
		h.take()
		s.alpha.Update(widget("x", 2))
		h.take()
		s.alpha.Delete(widgets.GVR, "default", "x")
		h.take()
		equal(s, "cached", cached, []string{"alpha|default/x=1", "alpha|default/x=2", "nothing"})
	})
}

func TestABlockedHandlerGetsOneCallAtATimeAndHoldsUpNoOther(t *testing.T) {
	onBoth(t, 0, func(s *subject) {
		release := make(chan struct{})
		slow, quick := s.listen(s, func(any) { <-release }), s.listen(s, nil)
		s.start()
		quick.take()
		var want []string
		for size := range int64(100) {
			s.alpha.Update(widget("x", size+2))
			want = append(want, fmt.Sprintf("update from %d to alpha|default/x=%d", size+1, size+2))
		}
		quick.expect(want...)
		equal(s, "calls while blocked", len(slow.take()), 1)
		close(release)
		equal(s, "calls after the first list", slow.take()[1:], want)
	})
}

func TestARemovedHandlerHearsNoMore(t *testing.T) {
	onBoth(t, 0, func(s *subject) {
		removed, kept := s.listen(s, nil), s.listen(s, nil)
		s.start()
		removed.take()
		kept.take()
		for range 2 {
			check(s, s.RemoveEventHandler(removed.ResourceEventHandlerRegistration))
		}
		s.alpha.Update(widget("x", 2))
		removed.expect()
		kept.expect("update from 1 to alpha|default/x=2")
	})
}

func TestResyncRepeatsTheCacheToThoseWhoWantIt(t *testing.T) {
	onBoth(t, time.Minute, func(s *subject) {
		usual, never := s.listen(s, nil), &handler{t: s}
		_, err := s.AddEventHandlerWithResyncPeriod(never, 0)
		check(s, err)
		s.start()
		usual.take()
		never.take()
		time.Sleep(50 * time.Second)
		usual.expect()
		time.Sleep(20 * time.Second)
		usual.expectInAnyOrder("update from 1 to alpha|default/x=1", "update from 1 to beta|default/x=1")
		never.expect()
	})
}

func TestAWatchThatClosesIsResumedWithNoReplay(t *testing.T) {
	onBoth(t, 0, func(s *subject) {
		h := s.listen(s, nil)
		s.start()
		h.take()
		time.Sleep(5 * time.Minute)
		s.shard.CloseWatches()
		s.alpha.Delete(widgets.GVR, "default", "x")
		time.Sleep(time.Minute)
		h.expect("delete alpha|default/x=1")
	})
}

func TestANewSnapshotShowsAddsAndUpdates(t *testing.T) {
	onBoth(t, 0, func(s *subject) {
		h := s.listen(s, nil)
		s.start()
		h.take()
		s.offline(func() {
			s.alpha.Update(widget("x", 2))
			s.alpha.Update(widget("x", 3))
			s.beta.Update(widget("x", 2))
			s.beta.Create(widget("y", 1))
		})
		h.expectInAnyOrder("update from 1 to alpha|default/x=3", "update from 1 to beta|default/x=2", "add beta|default/y=1")
	})
}

func TestAScopedHandlerHearsItsWorkspaceUntilItsContextEnds(t *testing.T) {
	onBoth(t, 0, func(s *subject) {
		s.start()
		ctx, cancel := context.WithCancel(s.Context())
		h := s.listen(s.ClusterWithContext(ctx, "beta"), nil)
		s.alpha.Update(widget("x", 2))
		h.expect("initial beta|default/x=1")
		s.beta.Update(widget("x", 2))
		h.expect("update from 1 to beta|default/x=2")
		cancel()
		synctest.Wait()
		s.beta.Update(widget("x", 3))
		h.expect()
	})
}

func TestKeysAndIndexes(t *testing.T) {
	onBoth(t, 0, func(s *subject) {
		s.start()
		check(s, s.AddIndexers(cache.Indexers{"size": func(obj any) ([]string, error) { return []string{sizeOf(obj)}, nil }}))
		s.beta.Create(widget("y", 2))
		s.alpha.Update(widget("x", 2))
		synctest.Wait()
		indexer := s.GetIndexer()
		equal(s, "keys", slices.Sorted(slices.Values(indexer.ListKeys())), []string{"alpha|default/x", "beta|default/x", "beta|default/y"})
		for query, want := range map[[2]string][]string{
			{kcpcache.ClusterIndexName, kcpcache.ClusterIndexKey("beta")}:                                     {"beta|default/x=1", "beta|default/y=2"},
			{kcpcache.ClusterAndNamespaceIndexName, kcpcache.ClusterAndNamespaceIndexKey("alpha", "default")}: {"alpha|default/x=2"},
			{kcpcache.ClusterAndNamespaceIndexName, kcpcache.ClusterAndNamespaceIndexKey("alpha", "other")}:   nil,
			{"size", "1"}: {"beta|default/x=1"},
			{"size", "2"}: {"alpha|default/x=2", "beta|default/y=2"},
		} {
			got, err := indexer.ByIndex(query[0], query[1])
			check(s, err)
			equal(s, fmt.Sprint(query), describeAll(got), want)
		}
		if _, err := indexer.ByIndex("absent", ""); err == nil {
			s.Error("an unknown index gave no error")
		}

		lister := kcpcache.NewGenericClusterLister(indexer, widgets.GVR.GroupResource())
		got, err := lister.ByCluster("beta").ByNamespace("default").Get("y")
		check(s, err)
		equal(s, "from kcp's lister", describe(got), "beta|default/y=2")
		if _, err := lister.ByCluster("alpha").ByNamespace("default").Get("y"); !apierrors.IsNotFound(err) {
			s.Errorf("got %v for another workspace's name, want NotFound", err)
		}
	})
}

func TestATransformComesBeforeTheCacheAndTheHandlers(t *testing.T) {
	onBoth(t, 0, func(s *subject) {
		zero := func(obj any) (any, error) {
			return obj, unstructured.SetNestedField(obj.(*unstructured.Unstructured).Object, int64(0), "spec", "size")
		}
		check(s, s.SetTransform(zero))
		h := s.listen(s, nil)
		s.start()
		s.alpha.Update(widget("x", 2))
		h.expectInAnyOrder("initial alpha|default/x=0", "initial beta|default/x=0", "update from 0 to alpha|default/x=0")
		equal(s, "cache", describeAll(s.GetStore().List()), []string{"alpha|default/x=0", "beta|default/x=0"})
		if s.SetTransform(zero) == nil {
			s.Error("a transform was accepted after the start")
		}
	})
}

func TestTheErrorHandlerHearsOfFailures(t *testing.T) {
	onBoth(t, 0, func(s *subject) {
		var forbidden atomic.Bool
		check(s, s.SetWatchErrorHandler(func(_ *cache.Reflector, err error) { forbidden.Store(apierrors.IsForbidden(err)) }))
		h := s.listen(s, nil)
		s.shard.Fail(http.StatusForbidden)
		s.start()
		equal(s, "heard of the 403", forbidden.Load(), true)
		s.shard.Heal()
		time.Sleep(time.Minute)
		h.expectInAnyOrder(firstList...)
	})
}

func TestAStoppedInformerKeepsItsCacheAndRefusesHandlers(t *testing.T) {
	onBoth(t, 0, func(s *subject) {
		h := s.listen(s, nil)
		s.start()
		h.take()
		equal(s, "stopped while it runs", s.IsStopped(), false)
		s.stop()
		s.alpha.Update(widget("x", 2))
		h.expect()
		equal(s, "stopped", s.IsStopped(), true)
		equal(s, "open watches", s.shard.Watches(), 0)
		equal(s, "cache", describeAll(s.GetStore().List()), []string{"alpha|default/x=1", "beta|default/x=1"})
		if _, err := s.AddEventHandler(h); err == nil {
			s.Error("a handler was accepted")
		}
	})
}
