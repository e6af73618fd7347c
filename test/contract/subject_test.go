package contract

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	kcpinformers "github.com/kcp-dev/apimachinery/v2/third_party/informers"
	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

var widgets = fake.Resource{GVR: schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}, Kind: "Widget"}

func TestMain(m *testing.M) {
	// One of them sleeps by the real clock, which in a bubble is decades.
	utilruntime.ErrorHandlers = nil
	m.Run()
}

// subject is an informer that has yet to run, and its shard. The workspaces
// alpha and beta each have a widget x of size 1.
type subject struct {
	testing.TB
	kcpcache.ScopeableSharedIndexInformer
	shard       *fake.Shard
	alpha, beta *fake.Workspace
	// stop returns when Run has.
	stop func()
}

type constructor func(t *testing.T, k *fake.KCP, url string, resync time.Duration) kcpcache.ScopeableSharedIndexInformer

func ours(t *testing.T, k *fake.KCP, url string, resync time.Duration) kcpcache.ScopeableSharedIndexInformer {
	return oursWith(t, k, url, informer.WithResync(resync))
}

func oursPacked(t *testing.T, k *fake.KCP, url string, resync time.Duration) kcpcache.ScopeableSharedIndexInformer {
	return oursWith(t, k, url, informer.WithResync(resync), informer.WithPacking())
}

func oursWith(t *testing.T, k *fake.KCP, url string, opts ...informer.Option) kcpcache.ScopeableSharedIndexInformer {
	f, err := informer.NewFactory(k.Config(), shards.Static(shards.Endpoint{URL: url}), informer.WithLogger(zap.NewNop()))
	check(t, err)
	t.Cleanup(f.Shutdown)
	i, err := informer.For[*unstructured.Unstructured](f, widgets.GVR, opts...)
	check(t, err)
	return i.Informer()
}

// theirs is set up as kcp's generated factories do it.
func theirs(t *testing.T, k *fake.KCP, url string, resync time.Duration) kcpcache.ScopeableSharedIndexInformer {
	config := k.Config()
	config.Host = url + "/clusters/*"
	client, err := dynamic.NewForConfig(config)
	check(t, err)
	return kcpinformers.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return client.Resource(widgets.GVR).List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return client.Resource(widgets.GVR).Watch(ctx, options)
		},
	}, &unstructured.Unstructured{}, resync, cache.Indexers{
		kcpcache.ClusterIndexName:             kcpcache.ClusterIndexFunc,
		kcpcache.ClusterAndNamespaceIndexName: kcpcache.ClusterAndNamespaceIndexFunc,
	})
}

func with(t *testing.T, construct constructor, resync time.Duration, test func(*subject)) {
	synctest.Test(t, func(t *testing.T) {
		k := fake.New(t)
		export := k.Export("root:provider", "widgets", widgets)
		s := &subject{TB: t, shard: k.Shard("root"), alpha: k.Workspace("root:alpha"), beta: k.Workspace("root:beta")}
		for _, ws := range []*fake.Workspace{s.alpha, s.beta} {
			ws.Bind(export)
			ws.Create(widget("x", 1))
		}
		s.ScopeableSharedIndexInformer = construct(t, k, export.URL(s.shard), resync)
		test(s)
	})
}

func onBoth(t *testing.T, resync time.Duration, test func(*subject)) {
	t.Run("shardwatch", func(t *testing.T) { with(t, ours, resync, test) })
	t.Run("packed", func(t *testing.T) { with(t, oursPacked, resync, test) })
	t.Run("kcp", func(t *testing.T) { with(t, theirs, resync, test) })
}

func (s *subject) start() {
	ctx, cancel := context.WithCancel(s.Context())
	var running sync.WaitGroup
	running.Go(func() { s.RunWithContext(ctx) })
	s.stop = func() {
		cancel()
		running.Wait()
	}
	s.Cleanup(s.stop)
	synctest.Wait()
}

// offline makes changes that the informer can learn only from a new snapshot.
func (s *subject) offline(change func()) {
	s.shard.Down()
	synctest.Wait()
	change()
	s.shard.Compact()
	s.shard.Heal()
	time.Sleep(2 * time.Minute)
}

func widget(name string, size int64) *unstructured.Unstructured {
	obj := widgets.New("default", name)
	obj.Object["spec"] = map[string]any{"size": size}
	return obj
}

// describe gives an object's key and size, or a tombstone's.
func describe(obj any) string {
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		return "tombstone " + tombstone.Key + "=" + sizeOf(tombstone.Obj)
	}
	key, err := kcpcache.MetaClusterNamespaceKeyFunc(obj)
	if err != nil {
		return err.Error()
	}
	return key + "=" + sizeOf(obj)
}

func sizeOf(obj any) string {
	size, _, _ := unstructured.NestedInt64(obj.(*unstructured.Unstructured).Object, "spec", "size")
	return fmt.Sprint(size)
}

func describeAll(objects []any) (all []string) {
	for _, obj := range objects {
		all = append(all, describe(obj))
	}
	return slices.Sorted(slices.Values(all))
}

// handler notes its calls. during, if set, runs at the end of each.
type handler struct {
	t testing.TB
	cache.ResourceEventHandlerRegistration
	during func(obj any)

	mu    sync.Mutex
	calls []string
}

func (s *subject) listen(on cache.SharedInformer, during func(obj any)) *handler {
	s.Helper()
	h := &handler{t: s, during: during}
	var err error
	h.ResourceEventHandlerRegistration, err = on.AddEventHandler(h)
	check(s, err)
	return h
}

func (h *handler) OnAdd(obj any, initial bool) {
	h.note(map[bool]string{true: "initial", false: "add"}[initial], obj)
}
func (h *handler) OnUpdate(old, obj any) { h.note("update from "+sizeOf(old)+" to", obj) }
func (h *handler) OnDelete(obj any)      { h.note("delete", obj) }

func (h *handler) note(verb string, obj any) {
	h.mu.Lock()
	h.calls = append(h.calls, verb+" "+describe(obj))
	h.mu.Unlock()
	if h.during != nil {
		h.during(obj)
	}
}

// take removes and returns the calls so far, once nothing more is on its way.
func (h *handler) take() []string {
	synctest.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	calls := h.calls
	h.calls = nil
	return calls
}

func (h *handler) sorted() []string { return slices.Sorted(slices.Values(h.take())) }

func (h *handler) expect(want ...string) {
	h.t.Helper()
	equal(h.t, "calls", h.take(), want)
}

func (h *handler) expectInAnyOrder(want ...string) {
	h.t.Helper()
	equal(h.t, "calls", h.sorted(), slices.Sorted(slices.Values(want)))
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
