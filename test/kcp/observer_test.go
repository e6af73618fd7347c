package kcp

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/test/internal/await"
	"github.com/shardwatch/shardwatch/test/internal/realkcp"
	"github.com/shardwatch/shardwatch/watchlist"
)

var (
	widgets    = fake.Resource{GVR: schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}, Kind: "Widget"}
	gadgets    = fake.Resource{GVR: schema.GroupVersionResource{Group: "other.example", Version: "v1", Resource: "gadgets"}, Kind: "Gadget"}
	configMaps = fake.Resource{GVR: schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}, Kind: "ConfigMap"}
	secrets    = fake.Resource{GVR: schema.GroupVersionResource{Version: "v1", Resource: "secrets"}, Kind: "Secret"}
)

type object = *unstructured.Unstructured

// observer is a running informer with a record of its events.
type observer[T watchlist.Object] struct {
	*informer.Informer[T]
	factory *informer.Factory
	events  *fake.Recorder
}

func newFactory(t *testing.T, config *rest.Config, source shards.Source, opts ...informer.FactoryOption) *informer.Factory {
	t.Helper()
	log := zaptest.NewLogger(t, zaptest.Level(zap.InfoLevel))
	f, err := informer.NewFactory(config, source, append(opts, informer.WithLogger(log))...)
	check(t, err)
	t.Cleanup(f.Shutdown)
	return f
}

func start(t *testing.T, config *rest.Config, source shards.Source, opts ...informer.FactoryOption) *informer.Factory {
	t.Helper()
	f := newFactory(t, config, source, opts...)
	f.Start(t.Context())
	return f
}

func endpointsOf(e *realkcp.Export) shards.Source { return shards.APIExport(e.Workspace.Path, e.Name) }

func newObserver[T watchlist.Object](t *testing.T, f *informer.Factory, resource schema.GroupVersionResource, opts ...informer.Option) *observer[T] {
	t.Helper()
	i, err := informer.For[T](f, resource, opts...)
	check(t, err)
	o := &observer[T]{i, f, &fake.Recorder{}}
	_, err = i.Informer().AddEventHandler(o.events)
	check(t, err)
	return o
}

// observe returns once the informer has synced.
func observe[T watchlist.Object](t *testing.T, f *informer.Factory, resource schema.GroupVersionResource, opts ...informer.Option) *observer[T] {
	t.Helper()
	o := newObserver[T](t, f, resource, opts...)
	check(t, f.WaitForSync(await.Context(t)))
	return o
}

// expect waits for the next events, which may come in any order.
func (o *observer[T]) expect(t *testing.T, want ...string) {
	t.Helper()
	got, err := o.events.Next(await.Context(t), len(want))
	if err != nil {
		t.Fatalf("want %q: %v\nstatus: %+v", want, err, o.factory.Status())
	}
	equal(t, "events", slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
}

// awaitStates waits until the informer's shards, in any order, have these states.
func (o *observer[T]) awaitStates(t *testing.T, want ...watchlist.State) {
	t.Helper()
	slices.Sort(want)
	await.Equal(t, "the states of "+o.Status().Resource, want, func() (got []watchlist.State) {
		for _, shard := range o.Status().Shards {
			got = append(got, shard.State)
		}
		slices.Sort(got)
		return got
	})
}

// consumer makes a workspace on a shard and binds an export there.
func consumer(t *testing.T, k *realkcp.KCP, name string, shard int, e *realkcp.Export) *realkcp.Workspace {
	t.Helper()
	ws := k.Workspace(t, name, shard)
	ws.Bind(t, e)
	return ws
}

// routed returns a client for one workspace's widgets that goes where the factory sends it.
func routed(t *testing.T, f *informer.Factory, cluster string) dynamic.ResourceInterface {
	t.Helper()
	config := f.Config()
	config.Host += "/clusters/" + cluster
	client, err := dynamic.NewForConfig(config)
	check(t, err)
	return client.Resource(widgets.GVR).Namespace(metav1.NamespaceDefault)
}

func widget(name string, size int64) object {
	obj := widgets.New(metav1.NamespaceDefault, name)
	obj.Object["spec"] = map[string]any{"size": size}
	return obj
}

func number(obj object, path ...string) int64 {
	n, _, _ := unstructured.NestedInt64(obj.Object, path...)
	return n
}

func key(ws *realkcp.Workspace, name string) string { return ws.Cluster.String() + "|default/" + name }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}
