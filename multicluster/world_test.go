package multicluster_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcbuilder "sigs.k8s.io/multicluster-runtime/pkg/builder"
	mccontroller "sigs.k8s.io/multicluster-runtime/pkg/controller"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	mc "sigs.k8s.io/multicluster-runtime/pkg/multicluster"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/multicluster"
)

// eventErrors has the errors that the recorders have logged.
var eventErrors journal

func TestMain(m *testing.M) {
	log.SetLogger(funcr.New(func(name, line string) {
		if name == "events" && strings.Contains(line, `"error"=`) {
			eventErrors.add("%s", line)
		}
	}, funcr.Options{}))
	klog.SetLogger(logr.Discard())
	os.Exit(m.Run())
}

var (
	demo       = schema.GroupVersion{Group: "demo.example", Version: "v1"}
	widgets    = fake.Resource{GVR: demo.WithResource("widgets"), Kind: "Widget"}
	zones      = fake.Resource{GVR: demo.WithResource("zones"), Kind: "Zone", ClusterScoped: true}
	configMaps = corev1.SchemeGroupVersion.WithResource("configmaps")
)

type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Color string `json:"color"`
	} `json:"spec"`
	Status struct {
		Color string `json:"color"`
	} `json:"status"`
}

func (w *Widget) DeepCopyObject() runtime.Object {
	out := *w
	w.DeepCopyInto(&out.ObjectMeta)
	return &out
}

type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Widget `json:"items"`
}

func (l *WidgetList) DeepCopyObject() runtime.Object {
	out := &WidgetList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, w := range l.Items {
		out.Items = append(out.Items, *w.DeepCopyObject().(*Widget))
	}
	return out
}

// widget is in the namespace default, and has its color as a label too.
func widget(name, color string) *Widget {
	w := &Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, Labels: map[string]string{"color": color}}}
	w.Spec.Color = color
	return w
}

func key(name string) client.ObjectKey { return client.ObjectKey{Namespace: "default", Name: name} }

func newScheme(t testing.TB) *runtime.Scheme {
	scheme := runtime.NewScheme()
	must(t, clientscheme.AddToScheme(scheme))
	scheme.AddKnownTypes(demo, &Widget{}, &WidgetList{})
	metav1.AddToGroupVersion(scheme, demo)
	return scheme
}

// managerOptions leaves out controller-runtime's priority queue, which leaks a
// goroutine if a key becomes ready while it shuts down.
func managerOptions(scheme *runtime.Scheme) manager.Options {
	return manager.Options{
		Scheme: scheme, Metrics: metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{UsePriorityQueue: new(false)},
	}
}

// world is a kcp with the shards a, b and c, an export on a of widgets and zones
// that claims configmaps, and a manager that has yet to start.
type world struct {
	t        testing.TB
	kcp      *fake.KCP
	export   *fake.Export
	provider *multicluster.Provider
	manager  mcmanager.Manager
	// heard has what the reconciler of watchWidgets read.
	heard journal
}

func newWorld(t testing.TB, opts ...multicluster.Option) *world {
	w := &world{t: t, kcp: fake.New(t, fake.WithShards("a", "b", "c"))}
	w.export = w.kcp.Export("root:provider", "widgets", widgets, zones)
	w.export.Claim(configMaps)
	scheme := newScheme(t)
	var err error
	w.provider, err = multicluster.New(w.kcp.Config(), "root:provider:widgets", scheme, opts...)
	must(t, err)
	t.Cleanup(w.provider.Factory().Shutdown)
	w.manager, err = mcmanager.New(w.kcp.Config(), w.provider, managerOptions(scheme))
	must(t, err)
	return w
}

// inWorld runs a test in virtual time. It fails if any goroutine outlives it.
func inWorld(t *testing.T, test func(*testing.T, *world), opts ...multicluster.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newWorld(t, opts...)) })
}

// bind makes the workspace root:name, whose cluster is name.
func (w *world) bind(shard, name string, objects ...runtime.Object) *fake.Workspace {
	ws := w.kcp.Shard(shard).Workspace("root:" + name)
	ws.Bind(w.export)
	for _, obj := range objects {
		ws.Create(obj)
	}
	return ws
}

func (w *world) controller() *mcbuilder.Builder {
	return mcbuilder.ControllerManagedBy(w.manager).WithOptions(mccontroller.Options{SkipNameValidation: new(true)})
}

// watchWidgets adds a controller with one worker, of widgets and the configmaps
// that they own.
func (w *world) watchWidgets() {
	must(w.t, w.controller().For(&Widget{}).Owns(&corev1.ConfigMap{}).Complete(mcreconcile.Func(w.reconcile)))
}

func (w *world) reconcile(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
	cl, err := w.manager.GetCluster(ctx, req.ClusterName)
	if err != nil {
		return reconcile.Result{}, err
	}
	var all WidgetList
	if err := cl.GetClient().List(ctx, &all); err != nil {
		return reconcile.Result{}, err
	}
	var one Widget
	if err := cl.GetClient().Get(ctx, req.NamespacedName, &one); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, err
	}
	w.heard.add("%s: %s is %q among %v", req.ClusterName, req.Name, one.Spec.Color, names(w.t, &all))
	return reconcile.Result{}, nil
}

func (w *world) start() (stop func()) { return run(w.t, w.manager) }

// run starts r, and stops it at the end of the test if stop has not.
func run(t testing.TB, r manager.Runnable) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- r.Start(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			t.Errorf("Start: %v", err)
		}
	})
	t.Cleanup(stop)
	return stop
}

func (w *world) cluster(name mc.ClusterName) cluster.Cluster {
	w.t.Helper()
	cl, err := w.manager.GetCluster(w.t.Context(), name)
	must(w.t, err)
	return cl
}

func (w *world) watches() (open int) {
	for _, shard := range w.kcp.Shards() {
		open += shard.Watches()
	}
	return open
}

// pass lets virtual time go by, and what is then due finish.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) add(format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, fmt.Sprintf(format, args...))
}

func (j *journal) take() (lines []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	lines, j.lines = j.lines, nil
	return lines
}

func (j *journal) has(line string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Contains(j.lines, line)
}

// expect compares what is new with want, whatever the order and the repeats.
func (j *journal) expect(t testing.TB, want ...string) {
	t.Helper()
	equal(t, slices.Compact(slices.Sorted(slices.Values(j.take()))), slices.Sorted(slices.Values(want)))
}

// names returns cluster|name for each item, sorted.
func names(t testing.TB, list client.ObjectList) (found []string) {
	err := meta.EachListItem(list, func(item runtime.Object) error {
		obj := item.(client.Object)
		found = append(found, logicalcluster.From(obj).String()+"|"+obj.GetName())
		return nil
	})
	if err != nil {
		t.Error(err)
	}
	slices.Sort(found)
	return found
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
