package informer_test

import (
	"net/http"
	"sync"
	"testing"
	"time"

	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/identity"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

func TestAListThatLacksSomethingSaysWhatAndReturnsTheRest(t *testing.T) {
	for name, test := range map[string]struct {
		start func(*rig)
		names string
	}{
		"a shard is late to serve": {func(r *rig) { r.c.Unserve(gvr, fake.Silent); r.start() }, "c.kcp.test"},
		"a shard refuses":          {func(r *rig) { r.c.Fail(http.StatusForbidden); r.start() }, "c.kcp.test"},
		"a shard that joined later is down": {func(r *rig) {
			report := r.manual()
			r.start()
			report(nil, r.endpoint(r.a), r.endpoint(r.b))
			pass(time.Second)
			r.c.Down()
			report(nil, r.endpoint(r.a), r.endpoint(r.b), r.endpoint(r.c))
		}, "shard c"},
		"a workspace arrives on a shard that fails": {func(r *rig) {
			r.wc.Unbind(r.export)
			r.bound(r.c, "neighbour")
			r.start()
			r.c.Fail(http.StatusServiceUnavailable, fake.Only(gvr))
			r.c.Cut(fake.Only(gvr))
			r.wc.Bind(r.export)
			r.wc.Create(widgets.New("ns", "x"))
		}, "c.kcp.test"},
		"an object does not decode": {func(r *rig) { r.start(); r.wc.Update(sized("x", "large")) }, "wc|ns/x"},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.seed()
				test.start(r)
				pass(time.Minute)
				all, err := r.widgets.Lister().List(nil)
				equal(r, "objects", len(all), 2)
				equal(r, "the error", err, informer.ErrIncomplete)
				equal(r, "the error", err, informer.ErrNotSynced)
				mentions(r, err, test.names)
				equal(r, "wc's list", errorOf(r.widgets.Lister().Cluster("wc").List(nil)), informer.ErrIncomplete)
				equal(r, "wa's objects", len(must(r.widgets.Lister().Cluster("wa").List(nil))), 1)

				indexer := r.widgets.Informer().GetIndexer()
				_, _, err = indexer.GetByKey("wc|ns/x")
				equal(r, "the indexer's Get", err, informer.ErrNotSynced)
				equal(r, "ByIndex", errorOf(indexer.ByIndex(kcpcache.ClusterIndexName, "wc")), informer.ErrIncomplete)
				equal(r, "IndexKeys", errorOf(indexer.IndexKeys(kcpcache.ClusterIndexName, "wc")), informer.ErrIncomplete)
			})
		})
	}
}

func TestAPartialSyncWaivesTheErrorOnlyForAListOfAllWorkspaces(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		r.c.Down()
		r.start(informer.WithPartialSync(10 * time.Second))
		pass(time.Minute)
		equal(r, "objects", len(must(r.widgets.Lister().List(nil))), 2)
		equal(r, "wc's list", errorOf(r.widgets.Lister().Cluster("wc").List(nil)), informer.ErrIncomplete)
	})
}

func TestAMistypedPluralOnTheShardsThemselvesIsNoEmptyCache(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		r.source, r.resource = shards.All(), gvr.GroupVersion().WithResource("widget")
		r.start(informer.WithIdentities(must(identity.NewResolver(r.config, identity.Group(gvr.Group, identity.FromExport(r.export.Path(), "widgets"))))))
		pass(time.Minute)
		r.unknown(r.get("wa"), informer.ReasonNotInExport)
		equal(r, "a list", errorOf(r.widgets.Lister().List(nil)), informer.ErrIncomplete)
	})
}

func TestTheFirstReadAfterAWaitKnowsWhatIsAbsent(t *testing.T) {
	for range 20 {
		bubble(t, func(r *rig) {
			r.seed()
			r.build()
			r.factory.Start(r.Context())
			lister := r.widgets.Lister().Cluster("wa").Namespace("ns")
			var readers sync.WaitGroup
			for range 20 {
				readers.Go(func() {
					waitErr := lister.Wait(r.Context())
					if _, err := lister.Get("absent"); waitErr != nil || !apierrors.IsNotFound(err) {
						r.Errorf("the wait gave %v, and the read %v", waitErr, err)
					}
				})
			}
			readers.Wait()
		})
	}
}

func TestAProcessGetsReadyBesideADeadShardButNotWithoutALiveOne(t *testing.T) {
	for _, anyWorks := range []bool{true, false} {
		bubble(t, func(r *rig) {
			if r.c.Down(); !anyWorks {
				r.a.Down()
				r.b.Down()
			}
			r.start()
			pass(29 * time.Second)
			equal(r, "early readiness", r.factory.Ready(), informer.ErrNotSynced)
			pass(2 * time.Second)
			equal(r, "ready", r.factory.Ready() == nil, anyWorks)
			equal(r, "synced", r.widgets.Informer().HasSynced(), false)
		})
	}
}

func TestAListIsIncompleteIfAWorkspaceMayHavePassedBetweenTwoFailingShards(t *testing.T) {
	for _, fail := range []func(*fake.Shard){(*fake.Shard).Down, func(s *fake.Shard) { s.Stall(); s.GoDead() }} {
		bubble(t, func(r *rig) {
			r.seed()
			r.a.Down()
			r.start()
			pass(time.Minute)
			fail(r.b)
			r.move(r.wa, r.b)
			r.a.Heal()
			pass(time.Hour)
			equal(r, "the error", errorOf(r.widgets.Lister().List(nil)), informer.ErrIncomplete)
			r.b.Heal()
			pass(15 * time.Minute)
			equal(r, "objects", len(must(r.widgets.Lister().List(nil))), 3)
		})
	}
}

func TestListsAreCompleteAgainOnceAShardThatNeverAnsweredIsRemoved(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		report := r.manual()
		r.start()
		report(nil, r.endpoint(r.a))
		pass(time.Minute)
		r.b.Down()
		report(nil, r.endpoint(r.a), r.endpoint(r.b))
		report(nil, r.endpoint(r.a))
		pass(11 * time.Minute)
		equal(r, "objects", len(must(r.widgets.Lister().List(nil))), 1)
	})
}

func TestAnOldWorkspaceThatIsFirstSeenOnItsDestinationIsNotTakenForNew(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		r.a.Down()
		r.start()
		pass(time.Second)
		r.b.Fail(http.StatusServiceUnavailable, fake.Only(gvr))
		r.b.Cut(fake.Only(gvr))
		r.wa.BeginMove(r.b).Arrive()
		r.a.Heal()
		r.a.Fail(http.StatusServiceUnavailable, fake.Only(schema.GroupVersionResource{Group: "apis.kcp.io", Version: "v1alpha2", Resource: "apibindings"}))
		pass(20 * time.Second)
		r.a.Heal()
		pass(20 * time.Second)
		r.b.Heal()
		pass(time.Minute)
		list, err := r.widgets.Lister().List(nil)
		equal(r, "the widgets", len(list), 2)
		equal(r, "the error", err, informer.ErrIncomplete)
	})
}
