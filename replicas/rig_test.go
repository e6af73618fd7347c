package replicas_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/kcp-dev/logicalcluster/v3"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/replicas"
)

var (
	gvr     = schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}
	widgets = fake.Resource{GVR: gvr, Kind: "Widget"}
	leases  = coordinationv1.SchemeGroupVersion.WithResource("leases")
)

type object = *unstructured.Unstructured

// world is a kcp whose shard root has the export and the Leases. Each other shard, sN, has
// a workspace wN with a widget x.
type world struct {
	fake.TB
	kcp        *fake.KCP
	export     *fake.Export
	provider   *fake.Workspace
	workspaces []*fake.Workspace
	began      time.Time
	// reconcile is what each replica does with a key. It may be nil.
	reconcile func(ctx context.Context, r *replica, key string) error
	// group, source and options are for the replicas that start next.
	group   string
	source  shards.Source
	options []informer.FactoryOption
	// sources adds to each controller's For. It may be nil.
	sources func(r *replica) []controller.Option

	mu    sync.Mutex
	lines []string
}

func newWorld(t fake.TB, shardCount int) *world {
	k := fake.New(t)
	w := &world{TB: t, kcp: k, export: k.Export("root:provider", "widgets", widgets), provider: k.Workspace("root:provider"), began: time.Now()}
	w.group, w.source = "widgets", shards.APIExport(logicalcluster.None, "widgets")
	for range shardCount {
		w.addShard()
	}
	return w
}

func bubble(t *testing.T, shards int, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, shards)
		t.Cleanup(func() {
			if t.Failed() {
				t.Log(w.transcript())
			}
		})
		test(w)
	})
}

func (w *world) addShard() *fake.Workspace {
	return w.addWorkspace(w.kcp.AddShard(fmt.Sprint("s", len(w.workspaces))))
}

// populate adds workspaces to the first one's shard, until there are so many.
func (w *world) populate(count int) {
	for len(w.workspaces) < count {
		w.addWorkspace(w.workspaces[0].Shard())
	}
}

func (w *world) addWorkspace(on *fake.Shard) *fake.Workspace {
	ws := on.Workspace(fmt.Sprint("root:w", len(w.workspaces)))
	ws.Bind(w.export)
	ws.Create(widgets.New("default", "x"))
	w.workspaces = append(w.workspaces, ws)
	return ws
}

func (w *world) logf(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lines = append(w.lines, fmt.Sprintf("%9.3f ", time.Since(w.began).Seconds())+fmt.Sprintf(format, args...))
}

func (w *world) transcript() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Join(w.lines, "\n")
}

// count returns how many lines of the transcript contain a text.
func (w *world) count(text string) int {
	synctest.Wait()
	return strings.Count(w.transcript(), text)
}

// has is for a reconcile after a takeover, which can come twice: for a key that waited, and for the replay.
func (w *world) has(text string) bool { return w.count(text) > 0 }

// replica is a process with a factory and a controller.
type replica struct {
	*informer.Factory
	name       string
	widgets    *informer.Informer[object]
	controller *controller.Controller
	network    network
	// crashed and pauses excuse what it does meanwhile.
	crashed atomic.Bool
	pauses  atomic.Int64
	cancel  context.CancelFunc
	running sync.WaitGroup
	// stopController leaves the factory running.
	stopController context.CancelFunc
}

func (w *world) start(name string, opts ...replicas.Option) *replica {
	r := &replica{name: name}
	config := w.provider.Config()
	config.Wrap(r.network.wrap)
	group := must(replicas.New(config, "default", w.group, append([]replicas.Option{replicas.WithIdentity(name)}, opts...)...))
	r.Factory = must(informer.NewFactory(config, w.source, append([]informer.FactoryOption{informer.WithReplicas(group)}, w.options...)...))
	r.widgets = must(informer.For[object](r.Factory, gvr))
	sources := []controller.Option{controller.For(r.widgets)}
	if w.sources != nil {
		sources = append(sources, w.sources(r)...)
	}
	r.controller = must(controller.New(r.Factory, "widgets", func(ctx context.Context, key string) error {
		if w.logf("%s reconciles %s", name, key); w.reconcile == nil {
			return nil
		}
		return w.reconcile(ctx, r, key)
	}, sources...))

	log := funcr.New(func(_, args string) { w.logf("%s: %.260s", name, args) }, funcr.Options{})
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), log))
	r.cancel = cancel
	must(r.widgets.AddHandler(ctx, informer.Handler[object]{
		OnDelete:  func(obj object) { w.logf("%s hears the delete of %s", name, keyOf(obj)) },
		OnRelease: func(obj object) { w.logf("%s hears the release of %s", name, keyOf(obj)) },
	}))
	r.Start(ctx)
	controllerCtx, stopController := context.WithCancel(ctx)
	r.stopController = stopController
	r.running.Go(func() {
		defer r.Shutdown()
		_ = r.controller.Run(controllerCtx) // It fails only if it has run before.
		<-ctx.Done()
	})
	w.Cleanup(func() {
		if now, _ := r.network.get(); now == frozen {
			r.network.set(nothing)
		}
		r.stop()
	})
	return r
}

// startAll starts the replicas r0, r1 and so on, and lets them settle.
func (w *world) startAll(n int, opts ...replicas.Option) (all []*replica) {
	for i := range n {
		all = append(all, w.start(fmt.Sprint("r", i), opts...))
	}
	pass(10 * time.Second)
	return all
}

func (r *replica) stop() {
	r.cancel()
	r.running.Wait()
}

func (r *replica) crash() {
	r.crashed.Store(true)
	r.network.set(nothing)
	r.cancel()
}

// slots returns how many a replica says it owns.
func (r *replica) slots() (n int) {
	for _, s := range r.Status().Replicas.Assignments {
		if s.Owner == r.name {
			n += len(s.Slots)
		}
	}
	return n
}

func (r *replica) owns(ws *fake.Workspace) bool {
	return r.Status().Replicas.AssignmentOf(ws.Cluster()).Owner == r.name
}

func loads(all ...*replica) (counts []int) {
	for _, r := range all {
		counts = append(counts, r.slots())
	}
	slices.Sort(counts)
	return counts
}

func ownerOf(ws *fake.Workspace, all ...*replica) *replica {
	return all[slices.IndexFunc(all, func(r *replica) bool { return r.owns(ws) })]
}

// oneOf returns a workspace that a replica owns.
func (w *world) oneOf(r *replica) *fake.Workspace {
	return w.workspaces[slices.IndexFunc(w.workspaces, r.owns)]
}

func without(gone *replica, all []*replica) []*replica {
	return slices.DeleteFunc(slices.Clone(all), func(r *replica) bool { return r == gone })
}

func (r *replica) client(cluster logicalcluster.Name) dynamic.ResourceInterface {
	config := r.Config()
	config.Host += cluster.Path().RequestPath()
	return must(dynamic.NewForConfig(config)).Resource(gvr).Namespace("default")
}

func (r *replica) write(ws *fake.Workspace) error { return r.writeWith(context.Background(), ws) }

func (r *replica) writeWith(ctx context.Context, ws *fake.Workspace) error {
	_, err := r.client(ws.Cluster()).Update(ctx, ws.Get(gvr, "default", "x"), metav1.UpdateOptions{})
	return err
}

func keyIn(ws *fake.Workspace, name string) string {
	return fmt.Sprintf("%s|default/%s", ws.Cluster(), name)
}

func keyOf(obj object) string {
	return fmt.Sprintf("%s|default/%s", logicalcluster.From(obj), obj.GetName())
}

func move(ws *fake.Workspace, to *fake.Shard) {
	m := ws.BeginMove(to)
	m.Arrive()
	m.Leave()
}

func touch(ws *fake.Workspace, name string) {
	obj := ws.Get(gvr, "default", name)
	obj.Object["spec"] = map[string]any{"size": obj.GetGeneration()}
	ws.Update(obj)
}

// snapshots returns how many of the widgets the shards were asked for.
func (w *world) snapshots() (n int) {
	for _, r := range w.kcp.Requests() {
		if r.Resource == gvr && r.Query.Has("sendInitialEvents") {
			n++
		}
	}
	return n
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// until returns how long it took.
func (w *world) until(what string, done func() bool) time.Duration {
	w.Helper()
	began := time.Now()
	for synctest.Wait(); !done(); pass(100 * time.Millisecond) {
		if time.Since(began) > 5*time.Minute {
			w.Fatalf("waited in vain for %s", what)
		}
	}
	return time.Since(began)
}

func must[V any](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}

func errorOf[V any](_ V, err error) error { return err }

func equal[V any](t fake.TB, what string, got, want V) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.EquateErrors()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func mentions(t fake.TB, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			t.Fatalf("got %v, want it to have %q", got, part)
		}
	}
}
