package kcp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/test/internal/await"
	"github.com/shardwatch/shardwatch/test/internal/realkcp"
	"github.com/shardwatch/shardwatch/watchlist"
)

// subject is some objects of one workspace, which exist throughout a test.
type subject struct {
	*realkcp.Workspace
	export   *realkcp.Export
	config   *rest.Config
	resource schema.GroupVersionResource
	names    []string
}

// each returns an event for each object.
func (s subject) each(verb string) (events []string) {
	for _, name := range s.names {
		events = append(events, verb+" "+key(s.Workspace, name))
	}
	return events
}

// witness is a factory with no option. From before its start it reads a subject without a break,
// and fails the test if a read or a handler says that any of it is absent.
type witness struct {
	*observer[object]
	subject
	t          *testing.T
	name       string
	workspaces *informer.Workspaces
	releases   *fake.Recorder // notes each as a delete
	gate       gate
	// dismiss ends the reads and the checks, before objects are deleted on purpose.
	dismiss func()
}

// newWitness does not wait for the sync.
func (s subject) newWitness(t *testing.T, name string) *witness {
	t.Helper()
	w := &witness{subject: s, t: t, name: name, releases: &fake.Recorder{}}
	config := rest.CopyConfig(s.config)
	config.Wrap(w.gate.wrap)
	f := newFactory(t, config, endpointsOf(s.export))
	w.observer, w.workspaces = newObserver[object](t, f, s.resource), f.Workspaces()

	ctx, cancel := context.WithCancel(t.Context())
	objects, err := w.AddHandler(ctx, informer.Handler[object]{
		OnDelete:  func(obj object) { t.Errorf("%s: a handler got the delete of %s", name, obj.GetName()) },
		OnRelease: func(obj object) { w.releases.OnDelete(obj) },
	})
	check(t, err)
	left := func(ws informer.Workspace) { t.Errorf("%s: a handler was told that %s has left", name, ws.Path) }
	workspaces, err := w.workspaces.AddHandler(ctx, informer.Handler[informer.Workspace]{OnDelete: left, OnRelease: left})
	check(t, err)
	var reading sync.WaitGroup
	reading.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
			if err := w.read(); err != nil && ctx.Err() == nil {
				t.Errorf("%s: %v\nstatus: %+v", name, err, f.Status())
				return
			}
		}
	})
	w.dismiss = func() {
		cancel()
		reading.Wait()
		<-objects.ShutdownChan()
		<-workspaces.ShutdownChan()
	}
	t.Cleanup(w.dismiss)
	f.Start(t.Context())
	return w
}

// read returns an error for a wrong answer. "Unknown" is never wrong.
func (w *witness) read() error {
	isAbsent := func(err error) bool {
		return apierrors.IsNotFound(err) || errors.Is(err, informer.ErrWorkspaceGone) || errors.Is(err, informer.ErrNotOwned)
	}
	for _, name := range w.names {
		if _, err := w.Lister().GetByKey(key(w.Workspace, name)); isAbsent(err) {
			return fmt.Errorf("Get of %s: %w", name, err)
		}
		if _, exists, err := w.Informer.Informer().GetIndexer().GetByKey(key(w.Workspace, name)); isAbsent(err) || err == nil && !exists {
			return errors.Join(fmt.Errorf("the indexer lacks %s", name), err)
		}
	}
	if list, err := w.Lister().Cluster(w.Cluster).List(labels.Everything()); isAbsent(err) || err == nil && len(list) != len(w.names) {
		return errors.Join(fmt.Errorf("the workspace's list has %d objects", len(list)), err)
	}
	if _, err := w.workspaces.Get(w.Cluster.Path()); isAbsent(err) {
		return fmt.Errorf("Workspaces.Get: %w", err)
	}
	return nil
}

// awaitSync also waits for the adds, and until so many shards serve the resource.
func (w *witness) awaitSync(shards int) {
	w.t.Helper()
	check(w.t, w.factory.WaitForSync(await.Context(w.t)))
	w.expect(w.t, w.each("add")...)
	w.awaitStates(w.t, slices.Repeat([]watchlist.State{watchlist.Synced}, shards)...)
}

// awaitEmpty waits until the informer has had all the deletes of a shard.
func (w *witness) awaitEmpty(shard realkcp.Shard) {
	w.t.Helper()
	w.awaitObjects(shard, 0)
}

func (w *witness) awaitObjects(shard realkcp.Shard, want int) {
	w.t.Helper()
	await.Equal(w.t, w.name+": the objects on "+shard.Name, want, func() (objects int) {
		for _, s := range w.Status().Shards {
			if strings.HasPrefix(s.URL, shard.URL) {
				objects += s.Objects
			}
		}
		return objects
	})
}

// awaitHome waits until the factory has the workspace on a shard.
func (w *witness) awaitHome(shard realkcp.Shard) {
	w.t.Helper()
	await.Success(w.t, w.name+": the workspace to be on "+shard.Name, func(context.Context) error {
		ws, err := w.workspaces.Get(w.Path)
		if err == nil && !strings.Contains(shard.URL, ws.Shard) {
			err = fmt.Errorf("it is on %s", ws.Shard)
		}
		return err
	})
}

// gate delays the events of some watches, and lets every other response through.
type gate struct {
	mu    sync.Mutex
	match string
	open  chan struct{}
}

// shut holds back the watches whose URL contains match, until the function that it returns is called.
func (g *gate) shut(match string) (open func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	opened := make(chan struct{})
	g.match, g.open = match, opened
	return func() { close(opened) }
}

func (g *gate) pass(req *http.Request) error {
	g.mu.Lock()
	match, open := g.match, g.open
	g.mu.Unlock()
	if open == nil || !strings.Contains(req.URL.String(), match) {
		return nil
	}
	select {
	case <-open:
		return nil
	case <-req.Context().Done():
		return req.Context().Err()
	}
}

func (g *gate) wrap(next http.RoundTripper) http.RoundTripper { return gatedTransport{next, g} }

type gatedTransport struct {
	next http.RoundTripper
	gate *gate
}

func (t gatedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if err == nil && req.URL.Query().Has("watch") {
		resp.Body = gatedBody{resp.Body, req, t.gate}
	}
	return resp, err
}

type gatedBody struct {
	io.ReadCloser
	request *http.Request
	gate    *gate
}

func (b gatedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err := b.gate.pass(b.request); err != nil {
		return 0, err
	}
	return n, err
}
