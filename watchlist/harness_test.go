package watchlist_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/watchlist"
)

var (
	gvr     = schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}
	widgets = fake.Resource{GVR: gvr, Kind: "Widget"}
)

type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              struct {
		Size int `json:"size"`
	} `json:"spec"`
}

func (w *Widget) DeepCopyObject() runtime.Object {
	c := *w
	c.ObjectMeta = *w.DeepCopy()
	return &c
}

// rig is one shard with one workspace, and a stream of its widgets.
type rig struct {
	t      *testing.T
	kcp    *fake.KCP
	shard  *fake.Shard
	export *fake.Export
	ws     *fake.Workspace
	config *rest.Config
	stream *watchlist.Stream[*Widget]

	mu     sync.Mutex
	events []string
	state  watchlist.State
	err    error
}

func bubble(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, kcp: fake.New(t, fake.WithShards("a", "b"))}
		r.shard, r.export = r.kcp.Shard("a"), r.kcp.Export("root:provider", "widgets", widgets)
		r.ws = r.shard.Workspace("root:w")
		r.ws.Bind(r.export)
		r.config = r.kcp.Config()
		r.config.Host = r.export.URL(r.shard) + "/clusters/*"
		test(t, r)
	})
}

func (r *rig) create(names ...string) {
	for _, name := range names {
		r.ws.Create(widgets.New("ns", name))
	}
}

func (r *rig) resize(name string, size any) {
	obj := widgets.New("ns", name)
	obj.Object["spec"] = map[string]any{"size": size}
	r.ws.Update(obj)
}

func (r *rig) start(opts ...watchlist.Option) {
	r.t.Helper()
	client, err := watchlist.NewClient(r.config)
	if err == nil {
		r.stream, err = watchlist.New[*Widget](client, gvr, opts...)
	}
	if err != nil {
		r.t.Fatal(err)
	}
	var running sync.WaitGroup
	r.t.Cleanup(running.Wait)
	running.Go(func() {
		for event := range r.stream.Events(r.t.Context()) {
			r.record(event)
		}
	})
	synctest.Wait()
}

func (r *rig) record(event watchlist.Event[*Widget]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if event.Err != nil {
		r.err = event.Err
	}
	switch event.Type {
	case watchlist.Bookmark, watchlist.WatchOpened, watchlist.WatchClosed:
	case watchlist.Status:
		if r.state != event.State {
			r.events = append(r.events, string(event.State))
		}
		r.state = event.State
	default:
		r.events = append(r.events, strings.TrimSpace(string(event.Type)+" "+strings.TrimPrefix(event.Key, "w|ns/")))
	}
}

// after lets time pass, and returns the events since the last call.
func (r *rig) after(d time.Duration) []string {
	time.Sleep(d)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	events := r.events
	r.events = nil
	return events
}

func (r *rig) expect(d time.Duration, want ...string) {
	r.t.Helper()
	if diff := cmp.Diff(want, r.after(d)); diff != "" {
		r.t.Fatalf("events (-want +got):\n%slast error: %v", diff, r.lastError())
	}
}

func (r *rig) lastError() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err
}

func (r *rig) expectError(parts ...string) {
	r.t.Helper()
	for _, part := range parts {
		if err := r.lastError(); err == nil || !strings.Contains(err.Error(), part) {
			r.t.Fatalf("the last error is %v, want one with %q", err, part)
		}
	}
}

// requests names the requests since the last call, as the stream means them.
func (r *rig) requests() (kinds []string) {
	for _, request := range r.kcp.Requests() {
		switch {
		case request.Query.Has("sendInitialEvents"):
			kinds = append(kinds, "watchlist")
		case request.Query.Get("limit") == "1":
			kinds = append(kinds, "probe")
		default:
			kinds = append(kinds, request.Verb)
		}
	}
	r.kcp.ForgetRequests()
	return kinds
}

func (r *rig) expectRequests(want ...string) {
	r.t.Helper()
	if diff := cmp.Diff(want, r.requests()); diff != "" {
		r.t.Fatalf("requests (-want +got):\n%s", diff)
	}
}

// answer makes the shard send body, and then hold the response open if asked.
func (r *rig) answer(code int, contentType, body string, hold bool, opts ...fake.FaultOption) {
	r.shard.Intercept(func(w http.ResponseWriter, req *http.Request, _ http.Handler) {
		w.Header().Set("Content-Type", contentType)
		w.WriteHeader(code)
		_, _ = io.WriteString(w, body)
		if hold {
			_ = http.NewResponseController(w).Flush()
			<-req.Context().Done()
		}
	}, opts...)
}

func frame(eventType, name, version string) string {
	return fmt.Sprintf(`{"type":%q,"object":{"kind":"Widget","metadata":{"name":%q,"namespace":"ns",`+
		`"resourceVersion":%q,"annotations":{"kcp.io/cluster":"w"}}}}`, eventType, name, version)
}

func snapshotOf(names ...string) []string {
	events := []string{"SnapshotBegin"}
	for _, name := range names {
		events = append(events, "Added "+name)
	}
	return append(events, "SnapshotEnd", "Synced")
}

func then(first string, rest []string) []string { return slices.Concat([]string{first}, rest) }

// firstError returns the first failure of a stream of T.
func firstError[T watchlist.Object](r *rig, opts ...watchlist.Option) error {
	client, err := watchlist.NewClient(r.config)
	if err != nil {
		return err
	}
	stream, err := watchlist.New[T](client, gvr, opts...)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	for event := range stream.Events(ctx) {
		if event.Err != nil {
			return event.Err
		}
	}
	return nil
}

func must[V any](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}
