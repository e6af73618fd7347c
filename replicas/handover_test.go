package replicas_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/replicas"
)

// inBothModes runs a test for replicas that divide the workspaces, and for a single leader.
func inBothModes(t *testing.T, shards int, test func(w *world, mode replicas.Option)) {
	for name, mode := range map[string]replicas.Option{"sharing": nil, "single leader": replicas.WithSingleLeader()} {
		t.Run(name, func(t *testing.T) { bubble(t, shards, func(w *world) { test(w, mode) }) })
	}
}

// keepBusy changes a widget ten times a second, until the test ends.
func (w *world) keepBusy(ws *fake.Workspace) {
	ws.Create(widgets.New("default", "busy"))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			touch(ws, "busy")
		}
	})
	w.Cleanup(func() {
		cancel()
		running.Wait()
	})
}

// The times are virtual, and so count the protocol's waits and nothing else.
func TestATakeoverIsQuickAndNeedsNoSnapshot(t *testing.T) {
	for name, test := range map[string]struct {
		end   func(*replica)
		busy  bool
		limit time.Duration
	}{
		"a stop on a busy shard":  {func(r *replica) { r.cancel() }, true, 900 * time.Millisecond},
		"a stop on a quiet shard": {func(r *replica) { r.cancel() }, false, 4 * time.Second},
		"a crash":                 {(*replica).crash, false, 20 * time.Second},
	} {
		// The renewals come every 2 s.
		for _, offset := range []time.Duration{0, 100 * time.Millisecond, 1900 * time.Millisecond} {
			t.Run(fmt.Sprint(name, " after ", offset), func(t *testing.T) {
				inBothModes(t, 1, func(w *world, mode replicas.Option) {
					all := w.startAll(3, mode)
					ws := w.workspaces[0]
					if ws.Shard().Workspace("root:unbound"); test.busy {
						w.keepBusy(ws)
					}
					pass(offset)
					owner, before := ownerOf(ws, all...), w.count(" reconciles w0|default/x")
					test.end(owner)
					took := w.until("the key", func() bool { return w.count(" reconciles w0|default/x") > before })
					if t.Logf("took %v", took); took > test.limit {
						w.Fatalf("it took %v", took)
					}
					equal(w, "snapshots", w.snapshots(), 3)
				})
			})
		}
	}
}

func TestANewReplicaSyncsBeforeItTakesOver(t *testing.T) {
	bubble(t, 2, func(w *world) {
		all := w.startAll(3)
		w.workspaces[0].Shard().Stall(fake.Verbs("watch", "list"), fake.Only(gvr))
		all = append(all, w.start("new"))
		pass(time.Minute)
		equal(w, "loads while it cannot sync", loads(all...), []int{0, 85, 85, 86})
		w.workspaces[0].Shard().Heal()
		pass(15 * time.Second)
		equal(w, "loads", loads(all...), []int{64, 64, 64, 64})
		equal(w, "releases and deletes", []int{w.count("hears the release"), w.count("hears the delete")}, []int{0, 0})
	})
}

func TestANewOwnerWaitsForTheLastOwnersWrites(t *testing.T) {
	inBothModes(t, 2, func(w *world, mode replicas.Option) {
		all := w.startAll(2, mode)
		ws, elsewhere := w.workspaces[0], w.workspaces[1]
		old := ownerOf(ws, all...)
		next := without(old, all)[0]
		next.network.set(lateWatches)
		touch(ws, "x")
		touch(elsewhere, "x")
		pass(time.Second)
		w.reconcile = func(_ context.Context, r *replica, key string) error {
			if key != keyIn(ws, "x") {
				return nil
			}
			for _, ws := range w.workspaces {
				obj, err := r.widgets.Lister().GetByKey(keyIn(ws, "x"))
				if err != nil {
					return err
				}
				w.logf("%s has generation %d", keyOf(obj), obj.GetGeneration())
			}
			return nil
		}
		old.stop()
		pass(5 * time.Second)
		equal(w, "what it waits for", next.Status().Replicas.PendingShards, []string{"s0.kcp.test", "s1.kcp.test"})
		equal(w, "why", informer.ReasonOf(errorOf(next.BeginWork(ws.Path()))), informer.ReasonHandover)
		equal(w, "a list", errorOf(next.widgets.Lister().List(nil)), informer.ErrIncomplete)
		next.network.set(everything)
		pass(time.Minute)
		equal(w, "reads", []bool{w.has("has generation 1"), w.has("w0|default/x has generation 2")}, []bool{false, true})
	})
}

func TestAShardThatIsDownDelaysOnlyItsOwnWorkspacesAtATakeover(t *testing.T) {
	for name, fault := range map[string]func(*fake.Shard){"down": (*fake.Shard).Down, "hanging": func(s *fake.Shard) { s.Stall() }} {
		t.Run(name, func(t *testing.T) {
			bubble(t, 2, func(w *world) {
				all := w.startAll(2, replicas.WithSingleLeader())
				old := ownerOf(w.workspaces[0], all...)
				next := without(old, all)[0].name
				w.noteReads()
				fault(w.workspaces[0].Shard())
				old.stop()
				pass(4 * time.Second)
				equal(w, "reads", []bool{w.has(next + " has read w0"), w.has(next + " has read w1")}, []bool{false, true})
				w.workspaces[0].Shard().Heal()
				pass(time.Minute)
				equal(w, "reads", w.has(next+" has read w0"), true)
			})
		})
	}
}

// blocking makes reconciles wait until the returned function is called.
func (w *world) blocking() (contexts chan context.Context, unblock func()) {
	contexts, free := make(chan context.Context, 100), make(chan struct{})
	w.reconcile = func(ctx context.Context, _ *replica, _ string) error {
		contexts <- ctx
		<-free
		return nil
	}
	return contexts, func() { close(free) }
}

// withOneToPass starts a replica, and returns a workspace that it would pass to a second one.
func (w *world) withOneToPass() (first *replica, ws *fake.Workspace) {
	w.populate(8)
	first = w.startAll(1)[0]
	second := w.start("second")
	pass(10 * time.Second)
	ws = w.oneOf(second)
	second.stop()
	pass(10 * time.Second)
	return first, ws
}

func TestAHandoverWaitsForReconcilesInFlight(t *testing.T) {
	bubble(t, 1, func(w *world) {
		first, ws := w.withOneToPass()
		contexts, unblock := w.blocking()
		touch(ws, "x")
		inFlight := <-contexts
		w.reconcile = nil
		next := w.start("next")
		pass(30 * time.Second)
		equal(w, "loads", loads(first, next), []int{127, 129})
		equal(w, "the next owner", first.Status().Replicas.AssignmentOf(ws.Cluster()).NextOwner, "next")
		equal(w, "the reconcile's context and write", []error{inFlight.Err(), first.write(ws)}, []error{nil, nil})
		unblock()
		pass(4 * time.Second)
		equal(w, "loads", loads(first, next), []int{128, 128})
		equal(w, "the new owner's reconciles", w.has("next reconciles "+keyIn(ws, "x")), true)
	})
}

func TestAReconcileThatHangsDoesNotStopItsWorkspace(t *testing.T) {
	bubble(t, 1, func(w *world) {
		first, ws := w.withOneToPass()
		contexts, unblock := w.blocking()
		defer unblock()
		touch(ws, "x")
		<-contexts
		w.reconcile = nil
		w.start("next")
		pass(10 * time.Second)
		ws.Create(widgets.New("default", "y"))
		pass(61 * time.Second)
		equal(w, "reconciles of y", w.count(first.name+" reconciles "+keyIn(ws, "y")), 1)
		mentions(w, w.transcript(), "the handover is put off")
	})
}

func TestAHandoverThatIsCalledOffHoldsUpNoKey(t *testing.T) {
	bubble(t, 1, func(w *world) {
		_, ws := w.withOneToPass()
		w.reconcile = func(_ context.Context, _ *replica, key string) error {
			if strings.HasSuffix(key, "/slow") {
				time.Sleep(55 * time.Second)
			}
			return nil
		}
		ws.Create(widgets.New("default", "slow"))
		next := w.start("next")
		pass(10 * time.Second)
		next.stop()
		pass(4 * time.Second)
		ws.Create(widgets.New("default", "y"))
		equal(w, "reconciles", w.count("|default/y"), 1)
		pass(time.Minute)
	})
}

func TestAStopWaitsForReconcilesBeforeItReleases(t *testing.T) {
	inBothModes(t, 1, func(w *world, mode replicas.Option) {
		all := w.startAll(2, mode)
		contexts, unblock := w.blocking()
		touch(w.workspaces[0], "x")
		inFlight, before := <-contexts, w.count(" reconciles ")
		ownerOf(w.workspaces[0], all...).cancel()
		pass(10 * time.Second)
		equal(w, "the context", inFlight.Err(), context.Canceled)
		equal(w, "reconciles", w.count(" reconciles "), before)
		unblock()
		pass(4 * time.Second)
		equal(w, "whether it has come again", w.count(" reconciles ") > before, true)
	})
}

func TestAReplicaThatStartsAfterACrashWaitsNoLongerThanTheRest(t *testing.T) {
	for _, after := range []time.Duration{5 * time.Second, 10 * time.Second, 20 * time.Second} {
		bubble(t, 1, func(w *world) {
			all := w.startAll(3)
			all[0].crash()
			pass(after)
			all[0] = w.start("new")
			pass(max(17*time.Second-after, 6*time.Second))
			equal(w, "the replicas that it knows", all[0].Status().Replicas.Members, []string{"new", "r1", "r2"})
			equal(w, "loads", loads(all...), []int{85, 85, 86})
		})
	}
}

func TestAReplicaThatOwnsNothingIsReady(t *testing.T) {
	bubble(t, 1, func(w *world) {
		all := w.startAll(3, replicas.WithSingleLeader())
		equal(w, "loads", loads(all...), []int{0, 0, 256})
		equal(w, "whether some are not ready", slices.ContainsFunc(all, func(r *replica) bool { return r.Ready() != nil }), false)
		equal(w, "the holder", w.provider.Get(leases, "default", "widgets").Object["spec"].(map[string]any)["holderIdentity"], any(ownerOf(w.workspaces[0], all...).name))
		equal(w, "Leases", len(w.provider.List(leases)), 1)
	})
}

// holdChanges makes a shard's watches of widgets wait with each change, while the result is true.
func holdChanges(shard *fake.Shard) *atomic.Bool {
	holds := new(atomic.Bool)
	shard.Intercept(func(rw http.ResponseWriter, req *http.Request, next http.Handler) {
		next.ServeHTTP(holdingWriter{rw, req.Context(), holds}, req)
	}, fake.Only(gvr), fake.Verbs("watch"))
	return holds
}

type holdingWriter struct {
	http.ResponseWriter
	ctx   context.Context
	holds *atomic.Bool
}

func (w holdingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w holdingWriter) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte(`"MODIFIED"`)) && http.NewResponseController(w.ResponseWriter).Flush() == nil {
		for w.holds.Load() && w.ctx.Err() == nil {
			time.Sleep(50 * time.Millisecond)
		}
	}
	return w.ResponseWriter.Write(p)
}

func TestANewOwnerWaitsForWritesToAWorkspaceThatItHadAlready(t *testing.T) {
	bubble(t, 2, func(w *world) {
		holds, ws := holdChanges(w.workspaces[1].Shard()), w.workspaces[1]
		all := w.startAll(2)
		next := ownerOf(ws, all...)
		holds.Store(true)
		touch(ws, "x")
		without(next, all)[0].stop()
		pass(5 * time.Second)
		equal(w, "a read", errorOf(next.widgets.Lister().GetByKey(keyIn(ws, "x"))), informer.ErrNotSynced)
		holds.Store(false)
		pass(5 * time.Second)
		equal(w, "the generation", must(next.widgets.Lister().GetByKey(keyIn(ws, "x"))).GetGeneration(), 2)
	})
}

func TestANewOwnerDoesNotRelyOnASnapshotThatBeganBeforeTheTakeover(t *testing.T) {
	bubble(t, 1, func(w *world) {
		ws := w.workspaces[0]
		old, holds := w.startAll(1)[0], holdChanges(ws.Shard())
		w.reconcile = func(_ context.Context, r *replica, key string) error {
			obj, err := r.widgets.Lister().GetByKey(key)
			if err == nil {
				w.logf("%s reads generation %d", r.name, obj.GetGeneration())
			}
			return err
		}
		ws.Shard().Fail(http.StatusServiceUnavailable, fake.Only(gvr), fake.Times(1))
		next := w.start("next")
		pass(0)
		next.network.set(lateWatches)
		pass(4 * time.Second)
		holds.Store(true)
		touch(ws, "x")
		old.stop()
		pass(2 * time.Second)
		next.network.set(everything)
		pass(3 * time.Second)
		holds.Store(false)
		pass(time.Minute)
		equal(w, "reads", []bool{w.has("next reads generation 1"), w.has("next reads generation 2")}, []bool{false, true})
	})
}

func (w *world) noteReads() {
	w.reconcile = func(_ context.Context, r *replica, key string) error {
		err := errorOf(r.widgets.Lister().GetByKey(key))
		if err == nil {
			w.logf("%s has read %s", r.name, key)
		}
		return err
	}
}

// withFailingStandby starts a leader, and a standby whose informer of ConfigMaps fails on the shard of a workspace.
func (w *world) withFailingStandby() (ws *fake.Workspace, old, next *replica, failing *informer.Informer[object]) {
	configMaps := schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}
	w.export.Claim(configMaps)
	ws = w.addWorkspace(w.workspaces[0].Shard())
	all := w.startAll(2, replicas.WithSingleLeader())
	old = ownerOf(ws, all...)
	next = without(old, all)[0]
	failing = must(informer.For[object](next.Factory, configMaps))
	pass(5 * time.Second)
	ws.Shard().Fail(http.StatusForbidden, fake.Only(configMaps))
	ws.Shard().Cut(fake.Only(configMaps))
	return ws, old, next, failing
}

func TestAnInformerThatFailsHoldsUpOnlyItsOwnReadsAtATakeover(t *testing.T) {
	bubble(t, 1, func(w *world) {
		ws, old, next, failing := w.withFailingStandby()
		w.noteReads()
		old.stop()
		pass(5 * time.Second)
		equal(w, "reads of widgets", w.has(next.name+" has read w1"), true)
		equal(w, "a list of the other", errorOf(failing.Lister().Cluster(ws.Cluster()).List(nil)), informer.ErrNotSynced)
	})
}

func TestAnInformerThatFailsAtATakeoverMakesNoOtherWaitForAShardThatIsDown(t *testing.T) {
	bubble(t, 2, func(w *world) {
		ws, old, next, _ := w.withFailingStandby()
		w.workspaces[1].Shard().Down()
		old.stop()
		pass(10 * time.Second)
		ws.Unbind(w.export)
		pass(time.Minute)
		equal(w, "NotFound after an unbind", apierrors.IsNotFound(errorOf(next.widgets.Lister().GetByKey(keyIn(ws, "x")))), true)
	})
}

func TestTerminalKeysAreCountedOnlyByTheirOwner(t *testing.T) {
	bubble(t, 1, func(w *world) {
		w.populate(8)
		w.reconcile = func(context.Context, *replica, string) error { return controller.Terminal(errCutOff) }
		first := w.startAll(1)[0]
		second := w.start("second")
		pass(10 * time.Second)
		equal(w, "terminal keys", first.Status().Controllers[0].TerminalKeys+second.Status().Controllers[0].TerminalKeys, 8)
	})
}
