package informer_test

import (
	"context"
	"testing"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/watchlist"
)

func TestBadArgumentsAreRefusedWithTheCause(t *testing.T) {
	config, source := &rest.Config{Host: "https://kcp.invalid"}, shards.Static()
	f := must(informer.NewFactory(config, source, nil))
	defer f.Shutdown()
	all := must(informer.For[*Widget](f, gvr, nil))
	other := func(c *corev1.ConfigMap) (*corev1.ConfigMap, error) { return c, nil }
	twins := shards.Static(shards.Endpoint{Name: "a", URL: "https://a.invalid"}, shards.Endpoint{Name: "a", URL: "https://b.invalid"})

	for cause, err := range map[string]error{
		"nil":             errorOf(informer.NewFactory(nil, source)),
		"source":          errorOf(informer.NewFactory(config, nil)),
		"ftp":             errorOf(informer.NewFactory(config, shards.Static(shards.Endpoint{URL: "ftp://a.invalid"}))),
		`"a"`:             errorOf(informer.NewFactory(config, twins)),
		"../x":            errorOf(informer.NewFactory(config, shards.APIExport(logicalcluster.NewPath("root"), "../x"))),
		"negative":        errorOf(informer.NewFactory(config, source, informer.WithMoveGrace(-1))),
		"MinRetry":        errorOf(informer.NewFactory(config, source, informer.WithLimits(watchlist.Limits{MinRetry: 2, MaxRetry: 1}))),
		"factory is nil":  errorOf(informer.For[*Widget](nil, gvr)),
		"label selector":  errorOf(informer.For[*Widget](f, gvr, informer.WithLabelSelector("a in"))),
		"field selector":  errorOf(informer.For[*Widget](f, gvr, informer.WithFieldSelector("a"))),
		"a namespace":     errorOf(informer.For[*Widget](f, gvr, informer.WithNamespaces("a/b"))),
		"resync":          errorOf(informer.For[*Widget](f, gvr, informer.WithResync(-1))),
		"the transform":   errorOf(informer.For[*Widget](f, gvr, informer.WithTransform(other))),
		"API name":        errorOf(informer.For[*Widget](f, schema.GroupVersionResource{Version: "v1", Resource: "a/b"})),
		"WithType":        errorOf(informer.For[watchlist.Object](f, gvr)),
		"queue is nil":    errorOf(all.Enqueue(t.Context(), nil)),
		"handler is nil":  errorOf(all.Informer().AddEventHandler(nil)),
		"a registration":  all.Informer().RemoveEventHandler(nil),
		"and a function":  all.AddIndex("x", nil),
		"has no function": all.Informer().AddIndexers(cache.Indexers{"x": nil}),
	} {
		mentions(t, err, cause)
	}
}

func TestATypeThatDoesNotFitTheResourceNeverSyncs(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		wrong := must(informer.For[*corev1.ConfigMap](r.factory, gvr))
		mentions(r, r.factory.WaitForSync(r.within(time.Minute)), "ConfigMap", "does not fit", `"Widget"`)
		wrong.Stop()
		equal(r, "the wait without it", r.factory.WaitForSync(r.within(time.Minute)), nil)
	})
}

func TestEachFormOfObjectIsCachedByInformersAskedForAfterStart(t *testing.T) {
	bubble(t, func(r *rig) {
		r.wa.Create(sized("x", int64(3)))
		r.build()
		r.factory.Start(r.Context())
		untyped := must(informer.For[*unstructured.Unstructured](r.factory, gvr))
		metadata := must(informer.For[*metav1.PartialObjectMetadata](r.factory, gvr))
		late := must(informer.For[watchlist.Object](r.factory, gvr, informer.WithType(new(Widget))))
		equal(r, "the wait", r.factory.WaitForSync(r.within(time.Second)), nil)

		const key = "wa|ns/x"
		stored, typed := r.wa.Get(gvr, "ns", "x"), must(r.widgets.Lister().GetByKey(key))
		equal(r, "the size", typed.Spec.Size, 3)
		equal(r, "unstructured", must(untyped.Lister().GetByKey(key)), stored)
		equal(r, "metadata", must(metadata.Lister().GetByKey(key)).UID, typed.UID)
		equal[watchlist.Object](r, "typed at run time", must(late.Lister().GetByKey(key)), typed)
	})
}

func TestEqualCallsShareAnInformerUntilEachHasStoppedIt(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		equal(r, "the same", must(informer.For[*Widget](r.factory, gvr)) == r.widgets, true)
		other := must(informer.For[*Widget](r.factory, gvr, informer.WithNamespaces("ns")))
		otherEvents := record(other.Informer())
		r.heard(otherEvents, "add wa|ns/x", "add wb|ns/x", "add wc|ns/x")

		r.widgets.Stop()
		r.wb.Delete(gvr, "ns", "x")
		r.wb.Create(widgets.New("ns", "x"))
		r.expect(0, "delete wb|ns/x", "add wb|ns/x")
		r.heard(otherEvents, "delete wb|ns/x", "add wb|ns/x")

		r.widgets.Stop()
		r.wa.Delete(gvr, "ns", "x")
		r.expect(0)
		r.heard(otherEvents, "delete wa|ns/x")
		equal(r, "watches", r.a.Watches(), 2)
		equal(r, "IsStopped", r.widgets.Informer().IsStopped(), true)
		equal(r, "objects left in it", len(must(r.widgets.Lister().List(nil))), 3)
		equal(r, "a get", r.get("wa"), informer.ErrStopped)
		equal(r, "a handler", errorOf(r.widgets.Enqueue(r.Context(), new(notes))), informer.ErrStopped)
		r.heard(record(must(informer.For[*Widget](r.factory, gvr)).Informer()), "add wb|ns/x", "add wc|ns/x")
	})
}

func TestTheFactoryEndsWithItsContextAndShowsNoDeletes(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		r.build(grace)
		ctx, cancel := context.WithCancel(r.Context())
		r.factory.Start(ctx)
		r.factory.Start(r.Context())
		r.expect(0, "add wa|ns/x", "add wb|ns/x", "add wc|ns/x")
		cancel()
		r.expect(time.Minute)
		equal(r, "connections", r.a.Connections(), 0)
		equal(r, "the wait", r.factory.WaitForSync(r.Context()), informer.ErrStopped)
		equal(r, "readiness", r.factory.Ready(), informer.ErrStopped)
		equal(r, "For", errorOf(informer.For[*Widget](r.factory, gvr)), informer.ErrStopped)
		equal(r, "workspaces", errorOf(r.factory.Workspaces().AddHandler(r.Context(), informer.Handler[informer.Workspace]{})), informer.ErrStopped)
	})
}

func TestShutdownWaitsForAHandlersCall(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		must(r.widgets.AddHandler(r.Context(), informer.Handler[*Widget]{OnAdd: func(*Widget, bool) { time.Sleep(time.Minute) }}))
		pass(0)
		began := time.Now()
		r.factory.Shutdown()
		equal(r, "the time", time.Since(began), time.Minute)
	})
}

// BenchmarkUnitTest is the whole cost of a small test on the fake.
func BenchmarkUnitTest(b *testing.B) {
	for b.Loop() {
		err := fake.Run(func(t fake.TB) {
			k := fake.New(t, fake.WithShards("a", "b", "c"))
			export := k.Export("root:provider", "widgets", widgets)
			for _, shard := range k.Shards() {
				shard.Workspace("root:w" + shard.Name()).Bind(export)
			}
			f := must(informer.NewFactory(k.Config(), shards.APIExport(export.Path(), export.Name())))
			defer f.Shutdown()
			events := record(must(informer.For[*Widget](f, gvr)).Informer())
			f.Start(b.Context())
			if err := f.WaitForSync(b.Context()); err != nil {
				t.Fatalf("%v", err)
			}
			k.Workspace("root:wc").Create(widgets.New("ns", "x"))
			must(events.Next(b.Context(), 1))
		})
		if err != nil {
			b.Fatal(err)
		}
	}
}
