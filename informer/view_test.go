package informer_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/listers"
	"k8s.io/client-go/tools/cache"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
)

func TestKCPsAndClientGosListersReadTheIndexer(t *testing.T) {
	bubble(t, func(r *rig) {
		r.wa.Create(widgets.New("other", "x"))
		r.seed()
		r.start()
		all := r.widgets.Informer()
		lister := kcpcache.NewGenericClusterLister(all.GetIndexer(), gvr.GroupResource())
		equal(r, "all", len(must(lister.List(labels.Everything()))), 4)
		equal(r, "in wa", len(must(lister.ByCluster("wa").List(labels.Everything()))), 2)
		equal(r, "in wa's ns", len(must(lister.ByCluster("wa").ByNamespace("ns").List(labels.Everything()))), 1)
		must(lister.ByCluster("wb").ByNamespace("ns").Get("x"))

		for range 2 {
			plain := listers.NewNamespaced(listers.New[*Widget](all.Cluster("wa").GetIndexer(), gvr.GroupResource()), "ns")
			equal(r, "client-go's list", names(plain.List(labels.Everything())), []string{"wa|ns/x"})
			must(plain.Get("x"))
			equal(r, "AddIndexers", all.AddIndexers(cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}), nil)
		}
	})
}

func TestEveryReadOfAClusterViewIsScoped(t *testing.T) {
	bubble(t, func(r *rig) {
		r.wb.Create(widgets.New("other", "x"))
		r.seed()
		r.start()
		view := r.widgets.Informer().Cluster("wa")
		equal(r, "AddIndexers", view.AddIndexers(cache.Indexers{"namespace": cache.MetaNamespaceIndexFunc}), nil)
		indexer, foreign := view.GetIndexer(), must(r.widgets.Lister().GetByKey("wb|ns/x"))
		equal(r, "ListKeys", view.GetStore().ListKeys(), []string{"wa|ns/x"})
		equal(r, "List", len(indexer.List()), 1)
		equal(r, "IndexKeys", must(indexer.IndexKeys("namespace", "ns")), []string{"wa|ns/x"})
		equal(r, "Index", len(must(indexer.Index("namespace", foreign))), 1)
		equal(r, "another cluster", len(must(indexer.ByIndex(kcpcache.ClusterIndexName, "wb"))), 0)
		equal(r, "another's namespace", len(must(indexer.ByIndex(kcpcache.ClusterAndNamespaceIndexName, "wb/ns"))), 0)
		for index, values := range map[string][]string{"namespace": {"ns"}, kcpcache.ClusterIndexName: {"wa"}, kcpcache.ClusterAndNamespaceIndexName: {"wa/ns"}} {
			equal(r, "values of "+index, indexer.ListIndexFuncValues(index), values)
		}
		_, found, _ := indexer.Get(foreign)
		equal(r, "Get of another's object", found, false)
		mentions(r, indexer.Delete(foreign), "read-only")
		mentions(r, view.SetTransform(func(obj any) (any, error) { return obj, nil }), "every workspace")

		view.(kcpcache.ScopeableSharedIndexInformer).ForceRelist()
		pass(0)
		equal(r, "snapshots of a and b", []uint64{r.status(r.a).Snapshots, r.status(r.b).Snapshots}, []uint64{2, 1})
	})
}

func TestRunStartsTheFactoryOnlyIfNothingHas(t *testing.T) {
	for _, started := range []bool{false, true} {
		bubble(t, func(r *rig) {
			r.seed()
			r.build()
			if started {
				r.factory.Start(r.Context())
			}
			all := r.widgets.Informer()
			equal(r, "SetTransform(nil)", all.SetTransform(nil), nil)
			stop := make(chan struct{})
			go all.Run(stop)
			r.expect(0, "add wa|ns/x", "add wb|ns/x", "add wc|ns/x")
			equal(r, "HasSynced", cache.WaitForCacheSync(stop, all.HasSynced), true)
			close(stop)
			pass(0)
			equal(r, "IsStopped", all.IsStopped(), !started)
		})
	}
}

func TestRunWithAClosedChannelStopsTheInformerAsClientGosDoes(t *testing.T) {
	bubble(t, func(r *rig) {
		r.build()
		all, stop := r.widgets.Informer(), make(chan struct{})
		close(stop)
		all.Run(stop)
		equal(r, "IsStopped", all.IsStopped(), true)
		if _, err := all.AddEventHandler(new(fake.Recorder)); !errors.Is(err, informer.ErrStopped) || !strings.HasSuffix(err.Error(), "stopped already") {
			r.Errorf("adding a handler gave %v", err)
		}
	})
}

func TestSettersApplyBeforeTheStartAndAreRefusedAfter(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		r.wa.Create(widgets.New("ns", "ignored"))
		r.c.Fail(http.StatusForbidden)
		r.build()
		all, failures := r.widgets.Informer(), new(notes)
		untyped := must(informer.For[*unstructured.Unstructured](r.factory, gvr)).Informer()
		equal(r, "SetTransform", all.SetTransform(func(obj any) (any, error) {
			obj.(*Widget).Spec.Size = 7
			return obj, nil
		}), nil)
		equal(r, "SetIgnoreFunc", all.SetIgnoreFunc(func(obj any) bool { return obj.(*Widget).Name == "ignored" }), nil)
		equal(r, "SetWatchErrorHandler", untyped.SetWatchErrorHandlerWithContext(func(_ context.Context, reflector *cache.Reflector, _ error) {
			failures.Add(reflector.Name())
		}), nil)
		r.factory.Start(r.Context())
		r.expect(time.Millisecond, "add wa|ns/x", "add wb|ns/x")
		equal(r, "the size", must(r.widgets.Lister().GetByKey("wa|ns/x")).Spec.Size, 7)
		equal(r, "failures", failures.take(), []string{"widgets.v1.demo.example#2 on c.kcp.test"})
		mentions(r, all.SetIgnoreFunc(nil), "already started")
	})
}

func TestANameWithABarWorksThroughEveryReader(t *testing.T) {
	for _, cluster := range []string{"wa", ""} {
		bubble(t, func(r *rig) {
			send, flush := r.script()
			i := r.startScripted()
			names := []string{"oidc|user", "wa|x", "|", "a|b|c"}
			for _, name := range names {
				send("ADDED", cluster, name, "")
			}
			flush()
			all, view := i.Informer().GetIndexer(), i.Informer().Cluster(logicalcluster.Name(cluster)).GetIndexer()
			for _, name := range names {
				obj := must(i.Lister().Cluster(logicalcluster.Name(cluster)).Get(name))
				equal(r, "by client-go's lister", must(listers.New[*Widget](view, gvr.GroupResource()).Get(name)) == obj, true)
				equal(r, "by kcp's key", must(i.Lister().GetByKey(kcpcache.ToClusterAwareKey(cluster, "", name))) == obj, true)
				for _, indexer := range []cache.Indexer{all, view} {
					got, _, _ := indexer.Get(obj)
					equal(r, "by the object", got == any(obj), true)
				}
			}
			for _, key := range all.ListKeys() {
				got, _, _ := all.GetByKey(key)
				equal(r, "by a listed key", got == any(must(i.Lister().GetByKey(key))), true)
			}
			equal(r, "keys", len(view.ListKeys()), len(names))
		})
	}
}
