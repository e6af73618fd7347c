package informer_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAScopedHandlerSeesOnlyItsWorkspaceHoweverItIsAdded(t *testing.T) {
	bubble(t, func(r *rig) {
		neighbour := r.bound(r.a, "neighbour")
		neighbour.Create(widgets.New("ns", "x"))
		r.seed()
		r.start()
		var recorders [6]fake.Recorder
		for n, view := range []cache.SharedIndexInformer{r.widgets.Informer().Cluster("wa"), r.widgets.Informer().ClusterWithContext(r.Context(), "wa")} {
			must(view.AddEventHandler(&recorders[3*n]))
			must(view.AddEventHandlerWithResyncPeriod(&recorders[3*n+1], time.Hour))
			must(view.AddEventHandlerWithOptions(&recorders[3*n+2], cache.HandlerOptions{}))
		}
		for _, ws := range []*fake.Workspace{neighbour, r.wa, r.wb} {
			ws.Update(sized("x", int64(2)))
			ws.Delete(gvr, "ns", "x")
		}
		for n := range recorders {
			r.heard(&recorders[n], "add wa|ns/x", "update wa|ns/x", "delete wa|ns/x")
		}
	})
}

func TestATypedHandlerHearsWhatIsInitialAndLeavesWithItsContext(t *testing.T) {
	bubble(t, func(r *rig) {
		r.wa.Create(sized("x", int64(1)))
		r.start()
		events := new(notes)
		ctx, cancel := context.WithCancel(r.Context())
		registration := must(r.widgets.AddHandler(ctx, informer.Handler[*Widget]{
			OnAdd:    func(w *Widget, initial bool) { events.Add(fmt.Sprint("add ", w.Name, " ", initial)) },
			OnUpdate: func(old, w *Widget) { events.Add(fmt.Sprint("update ", old.Spec.Size, w.Spec.Size)) },
			OnDelete: func(w *Widget) { events.Add(fmt.Sprint("delete ", w.Spec.Size)) },
		}))
		must(r.widgets.AddHandler(ctx, informer.Handler[*Widget]{}))
		r.wa.Create(sized("y", int64(1)))
		r.wa.Update(sized("y", int64(2)))
		r.wa.Delete(gvr, "ns", "y")
		equal(r, "events", events.take(), []string{"add x true", "add y false", "update 1 2", "delete 2"})
		equal(r, "HasSynced", registration.HasSynced(), true)

		cancel()
		r.wa.Delete(gvr, "ns", "x")
		<-registration.ShutdownChan()
		equal(r, "events", events.take(), nil)
	})
}

func TestAResyncSendsNoRequest(t *testing.T) {
	bubble(t, func(r *rig) {
		r.wa.Create(widgets.New("ns", "x"))
		r.start()
		events := record(must(informer.For[*Widget](r.factory, gvr, informer.WithResync(10*time.Second))).Informer())
		r.heard(events, "add wa|ns/x")
		r.kcp.ForgetRequests()
		pass(25 * time.Second)
		r.heard(events, "update wa|ns/x", "update wa|ns/x")
		equal(r, "requests", len(r.kcp.Requests()), 0)
	})
}

func TestIdleHandlersHoldNoGoroutine(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		before := runtime.NumGoroutine()
		for n := range 1000 {
			record(r.widgets.Informer().ClusterWithContext(r.Context(), logicalcluster.Name(fmt.Sprint("w", n))))
		}
		pass(0)
		// The runtime's count can include a batch of goroutines that have just ended.
		if now := runtime.NumGoroutine(); now > before+100 {
			r.Fatalf("goroutines went from %d to %d", before, now)
		}
	})
}

func TestAHandlerThatBlocksThroughAMillionUpdates(t *testing.T) {
	if testing.Short() {
		t.Skip("it is long")
	}
	const updates, objects = 1_000_000, 10
	bubble(t, func(r *rig) {
		// The frames are written here, as the fake would keep a history of them.
		half, rest := make(chan struct{}), make(chan struct{})
		r.a.Intercept(func(w http.ResponseWriter, req *http.Request, _ http.Handler) {
			_, _ = io.WriteString(w, `{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"1","annotations":{"k8s.io/initial-events-end":"true"}}}}`)
			for n := range updates {
				if n == updates/2 {
					_ = http.NewResponseController(w).Flush()
					close(half)
					<-rest
				}
				_, _ = fmt.Fprintf(w, `{"type":"MODIFIED","object":{"metadata":{"name":"w%d","resourceVersion":"%d"},"spec":{"size":%d}}}`, n%objects, n+2, n)
			}
			_ = http.NewResponseController(w).Flush()
			<-req.Context().Done()
		}, fake.Only(gvr))
		factory := must(informer.NewFactory(r.config, shards.Static(r.endpoint(r.a)), believed))
		defer factory.Shutdown()
		all := must(informer.For[*Widget](factory, gvr))
		var stuck, free [objects]atomic.Int64
		follow := func(sizes *[objects]atomic.Int64, wait func()) {
			note := func(w *Widget) {
				wait()
				sizes[w.Spec.Size%objects].Store(int64(w.Spec.Size))
			}
			must(all.AddHandler(r.Context(), informer.Handler[*Widget]{
				OnAdd: func(w *Widget, _ bool) { note(w) }, OnUpdate: func(_, w *Widget) { note(w) },
			}))
		}
		release := make(chan struct{})
		unblock := sync.OnceFunc(func() { close(release) })
		defer unblock()
		follow(&stuck, func() { <-release })
		follow(&free, func() {})
		final := func(sizes *[objects]atomic.Int64) {
			pass(0)
			for n := range objects {
				equal(r, "a final size", sizes[n].Load(), int64(updates-objects+n))
			}
		}

		factory.Start(r.Context())
		<-half
		pass(0)
		heap := liveHeap()
		close(rest)
		final(&free)
		if grown := liveHeap() - heap; grown > 2<<20 {
			r.Errorf("the heap grew by %d bytes over the second half", grown)
		}
		if backlog := factory.Status().Resources[0].Backlog; backlog < 10_000 || backlog > 10_000+2*objects {
			r.Errorf("the backlog is %d", backlog)
		}
		unblock()
		final(&stuck)
	})
}

func TestAHundredTermsOfLeadershipUnderConstantWrites(t *testing.T) {
	bubble(t, func(r *rig) {
		const objects = 30
		spaces := []*fake.Workspace{r.wa, r.wb, r.wc}
		for n := range objects {
			spaces[n%3].Create(sized(fmt.Sprint("w", n), int64(0)))
		}
		r.start()
		r.kcp.ForgetRequests()
		writes := 0
		write := func() {
			for range 7 {
				writes++
				spaces[writes%3].Update(sized(fmt.Sprint("w", writes%objects), int64(writes)))
			}
		}
		term := func() {
			ctx, resign := context.WithCancel(r.Context())
			queue := workqueue.NewTyped[string]()
			equal(r, "adding the index again", r.widgets.Informer().AddIndexers(cache.Indexers{"namespace": cache.MetaNamespaceIndexFunc}), nil)
			must(r.widgets.Enqueue(ctx, queue))
			reconciled := map[string]int{}
			var worker sync.WaitGroup
			worker.Go(func() {
				for key, done := queue.Get(); !done; key, done = queue.Get() {
					reconciled[key] = must(r.widgets.Lister().GetByKey(key)).Spec.Size
					queue.Done(key)
				}
			})
			write()
			pass(time.Millisecond)
			follower := new(notes)
			must(r.widgets.Enqueue(ctx, follower))
			equal(r, "replayed keys", len(follower.take()), objects)
			resign()
			queue.ShutDown()
			worker.Wait()
			for _, ws := range spaces {
				for _, obj := range ws.List(gvr) {
					spec, _ := obj.Object["spec"].(map[string]any)
					equal[any](r, "a reconciled size", int64(reconciled[ws.Cluster().String()+"|ns/"+obj.GetName()]), spec["size"])
				}
			}
			write()
			equal(r, "keys queued for a follower", follower.take(), nil)
			r.events.Take()
		}

		for range 10 {
			term()
		}
		goroutines, heap := runtime.NumGoroutine(), liveHeap()
		for range 90 {
			term()
		}
		if now, grown := runtime.NumGoroutine(), liveHeap()-heap; now > goroutines || grown > 256<<10 {
			r.Errorf("goroutines went from %d to %d, and the heap grew by %d bytes", goroutines, now, grown)
		}
		equal(r, "requests", len(r.kcp.Requests()), 0)
		equal(r, "handlers", r.factory.Status().Resources[0].Handlers, 1)
	}, fake.WithHistory(20))
}

func TestAnotherInformersHandlerIsNotRemoved(t *testing.T) {
	bubble(t, func(r *rig) {
		r.start()
		events, other := new(fake.Recorder), must(informer.For[*Widget](r.factory, gvr, informer.WithLabelSelector("other")))
		registration := must(r.widgets.Informer().AddEventHandler(events))
		mentions(r, other.Informer().RemoveEventHandler(registration), "was not added to")
		r.wa.Create(widgets.New("ns", "x"))
		r.heard(events, "add wa|ns/x")
	})
}
