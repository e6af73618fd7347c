package model_test

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/identity"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

var (
	shardNames     = [...]string{"root", "east", "west"} // root also holds the export and its slice
	workspaceNames = [...]string{"alpha", "beta", "gamma"}
	objectNames    = [...]types.NamespacedName{{Namespace: "default", Name: "x"}, {Namespace: "default", Name: "y"}, {Namespace: "other", Name: "x"}}
	unservedWays   = []fake.Unserved{fake.StatusNotFound, fake.Silent, fake.SilentExceptWatchList, fake.PlainNotFound}

	widgets        = fake.Resource{GVR: schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}, Kind: "Widget"}
	slicesResource = schema.GroupVersionResource{Group: "apis.kcp.io", Version: "v1alpha1", Resource: "apiexportendpointslices"}
	bindings       = schema.GroupVersionResource{Group: "apis.kcp.io", Version: "v1alpha2", Resource: "apibindings"}
)

type widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	// Write counts the history's writes, so unlike a version it compares across shards.
	Write int64 `json:"write"`
}

func (w *widget) DeepCopyObject() runtime.Object {
	return &widget{w.TypeMeta, *w.DeepCopy(), w.Write}
}

// world is a kcp, an informer on it, and what the test knows of both. Only the
// goroutine that plays the history touches it.
type world struct {
	*transcript
	history
	trial      *transcript // see passes
	t          fake.TB
	kcp        *fake.KCP
	export     *fake.Export
	shards     []*shard
	workspaces map[string]*workspace
	writes     int64
	// ended has each object that was deleted, or left the selector, at some time.
	ended sets.Set[types.UID]
	// remade says that the export has had a new identity since the world last settled.
	remade, withdrawn bool
	restarted         bool

	saved     savedFile
	list      listSource
	factory   *informer.Factory
	informer  *informer.Informer[*widget]
	started   bool
	startedAt time.Time
	waits     []*wait
	ownWrites []*ownWrite
	// lastSent has the number of the last routed write of each key that the server may have carried out.
	lastSent map[string]int64
	indexes  sets.Set[string]
	witness  *handler // there from first to last, and never slow
	handlers []*handler
	released *sync.Map
}

type shard struct {
	*fake.Shard
	removed, unlisted bool
	priority          int
	inSource          bool
	servingSince      time.Time // in the source and with a binding; zero if not
	leftSource        time.Time
	heals             atomic.Int64
	trouble
}

// trouble is what has befallen a shard since the world last settled.
type trouble struct {
	widgets, bindings bool // a fault may have hit that resource's stream
	// deaf says that its streams may miss events for a while and not know it.
	deaf, rolledBack, flapping bool
	rolledBackAt               time.Time
}

type workspace struct {
	*fake.Workspace
	name    string
	bound   bool
	home    *shard // nil while it is on no shard; during a move, the origin
	move    *move
	arrived time.Time // at the end of its last move
	objects [len(objectNames)]truth
	// absent is the last time at which it was unbound, or on a shard that the source does not name.
	absent     time.Time
	wasVisible bool
	// unnamed is since when it has been on such a shard, or zero.
	unnamed time.Time
	// hasMoved says that the informer may have seen it leave a shard, and arrive on none.
	hasMoved bool
	// leftUnread says that it has moved away from a shard that the source then did not name. That
	// shard's saved log shows it leave whenever it is read, even long after an unbind.
	leftUnread bool
	// settled is when the informer last had all its objects as the servers did. Since then:
	settled    time.Time
	visited    sets.Set[*shard]
	reborn     bool // it was made anew under its old name, which kcp never does
	outOfSight bool // see noteUnnamed
}

type move struct {
	*fake.Move
	to   *shard
	left bool
}

func (ws *workspace) isOn(s *shard) bool {
	if ws.move == nil {
		return ws.home == s
	}
	return ws.move.to == s || ws.home == s && !ws.move.left
}

func newWorld(t fake.TB, h history, record *transcript) *world {
	w := &world{
		transcript: record, history: h, t: t,
		workspaces: map[string]*workspace{}, ended: sets.New[types.UID](),
	}
	w.logf("from the slice %t, direct %t, selector %t, unserved as %v", h.FromSlice, h.Direct, h.Selector, h.Unserved)
	w.logf("packing %t, saved %t", h.Packing, h.Saved)
	w.kcp = fake.New(t, fake.WithShards(shardNames[:]...), fake.WithUnserved(h.Unserved))
	w.export = w.kcp.Export("root:provider", "widgets", widgets)
	for _, s := range w.kcp.Shards() {
		w.shards = append(w.shards, &shard{Shard: s})
	}
	for n, name := range workspaceNames {
		w.workspaces[name] = &workspace{name: name, settled: time.Now(), visited: sets.New[*shard]()}
		for object := range 2 {
			w.write(step{Workspace: n, Shard: h.Homes[n], Variant: object})
		}
	}
	if h.Direct {
		// Another export has a resource of the same name.
		rival := w.shards[1].Workspace("root:rival")
		rival.Bind(w.kcp.Export("root:other", "widgets", widgets))
		rival.Create(widgets.New("default", "x"))
	}
	w.build()
	return w
}

func (w *world) selects(labels map[string]string) bool {
	return !w.Selector || labels["color"] != "blue"
}

// build makes a new factory, with an informer and its witness.
func (w *world) build() {
	h, t, record := w.history, w.t, w.transcript
	w.started, w.handlers, w.waits, w.indexes = false, nil, nil, sets.New[string]()
	w.released, w.ownWrites, w.lastSent = new(sync.Map), nil, map[string]int64{}
	source := shards.Source(shards.Func(w.list.run))
	if h.FromSlice {
		source = shards.APIExport(w.export.Path(), w.export.Name())
	}
	factoryOpts := []informer.FactoryOption{informer.WithLogger(zap.NewNop())}
	if h.Direct {
		resolver, err := identity.NewResolver(w.kcp.Config(), identity.Group(widgets.GVR.Group, identity.FromExport(w.export.Path(), w.export.Name())))
		must(t, err)
		factoryOpts = append(factoryOpts, informer.WithIdentities(resolver))
	}
	if h.Saved {
		factoryOpts = append(factoryOpts, informer.WithSavedCache(w.openSaved()))
	}
	var err error
	w.factory, err = informer.NewFactory(w.kcp.Config(), source, factoryOpts...)
	must(t, err)
	var opts []informer.Option
	if h.Compaction {
		opts = append(opts, informer.WithCompaction())
	}
	if h.Packing {
		opts = append(opts, informer.WithPacking())
	}
	if h.Selector {
		opts = append(opts, informer.WithLabelSelector("color!=blue"))
	}
	w.informer, err = informer.For[*widget](w.factory, widgets.GVR, opts...)
	must(t, err)
	if h.Workspaces {
		w.factory.Workspaces()
	}
	must(t, w.factory.OnStatus(context.Background(), func(s informer.ShardStatus) {
		record.logf("    %s on %s is %s %v", s.Resource, s.Shard, s.State, s.Err)
	}))
	w.addIndex(step{})
	w.witness = w.register(&handler{name: "witness", keeps: true, typed: true})
}

func (w *world) start() {
	if w.started {
		return
	}
	w.logf("start")
	w.started, w.startedAt = true, time.Now()
	for _, s := range w.shards {
		s.servingSince = time.Time{}
	}
	w.survey()
	w.noteStart()
	w.factory.Start(context.Background())
}

// freshSince is a time from which the cache has had a workspace's objects.
func (w *world) freshSince(ws *workspace) time.Time { return latest(ws.settled, w.startedAt) }

// restart replaces the factory, as a new process would.
func (w *world) restart(s step) {
	if w.pause(0); w.Saved && s.choose(2) == 0 {
		w.crash()
	} else {
		w.stop()
	}
	if w.Saved {
		w.whileStopped(s)
	}
	w.restarted = true
	w.build()
	w.start()
}

// whileStopped makes changes that only the next factory can see.
func (w *world) whileStopped(s step) {
	w.started = false
	for range s.choose(4) {
		[]func(step){w.write, w.write, w.delete, w.delete, w.unbind}[s.choose(5)](s)
		w.observe()
		s.Workspace, s.Variant = (s.Workspace+s.Variant)%len(workspaceNames), s.Variant*31+s.Shard+7
	}
}

// pause lets time pass, and judges what the informer showed meanwhile.
func (w *world) pause(d time.Duration) {
	if d != noPause {
		time.Sleep(d)
		synctest.Wait()
		w.judge()
		w.checkDeparted()
	}
}

// survey follows each change to bindings or to the list. It notes which shards
// the source now names, and which of those serve widgets.
func (w *world) survey() {
	w.observe()
	defer w.observe()
	var endpoints []shards.Endpoint
	for _, s := range w.shards {
		serves, hasBinding := false, false
		for _, ws := range w.workspaces {
			serves = serves || ws.bound && ws.move == nil && ws.home == s
			hasBinding = hasBinding || ws.bound && ws.isOn(s)
		}
		was := s.inSource
		if s.inSource = !s.removed && !s.unlisted; w.FromSlice {
			s.inSource = hasBinding && !s.unlisted
		}
		switch {
		case s.inSource && w.Direct:
			endpoints = append(endpoints, shards.Endpoint{Name: s.Name(), URL: s.URL(), Priority: s.priority})
		case s.inSource:
			endpoints = append(endpoints, shards.Endpoint{Name: s.Name(), URL: w.export.URL(s.Shard), Priority: s.priority})
		case was:
			s.leftSource = time.Now()
		}
		if !serves || !s.inSource {
			s.servingSince = time.Time{}
		} else if s.servingSince.IsZero() {
			s.servingSince = time.Now()
		}
	}
	w.list.set(endpoints)
}

// listSource reports a list of endpoints each time that it changes.
type listSource struct {
	mu        sync.Mutex
	endpoints []shards.Endpoint
	report    func([]shards.Endpoint, error)
}

func (l *listSource) set(endpoints []shards.Endpoint) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.report != nil && !slices.Equal(endpoints, l.endpoints) {
		l.report(slices.Clone(endpoints), nil)
	}
	l.endpoints = endpoints
}

func (l *listSource) run(ctx context.Context, _ *rest.Config, report func([]shards.Endpoint, error)) {
	l.mu.Lock()
	l.report = report
	report(slices.Clone(l.endpoints), nil)
	l.mu.Unlock()
	<-ctx.Done()
	l.mu.Lock()
	l.report = nil
	l.mu.Unlock()
}
