package main

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shardwatch/shardwatch/fake"
)

// replica is a running controller, with its own settings, in a synctest bubble.
type replica struct {
	*widgetController
	logs *observer.ObservedLogs
	stop func()
}

func (w *world) start(t *testing.T, flags ...string) *replica {
	t.Helper()
	opts, err := parseFlags(flags, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	core, logs := observer.New(zap.InfoLevel)
	c, err := newController(w.provider.Config(), w.warehouse, opts.workers, zap.New(core), opts.election()...)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := c.run(ctx); err != nil {
			t.Error(err)
		}
	})
	r := &replica{c, logs, func() { cancel(); running.Wait() }}
	t.Cleanup(r.stop)
	synctest.Wait()
	return r
}

func (r *replica) get(path string) (code int, body string) {
	response := httptest.NewRecorder()
	r.handler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	return response.Code, response.Body.String()
}

func (r *replica) leads() bool   { return leads(r.factory) }
func (r *replica) follows() bool { return !r.leads() }

func (r *replica) logged(message string) int { return r.logs.FilterMessage(message).Len() }

func (r *replica) wantMetrics(t *testing.T, lines ...string) {
	t.Helper()
	_, page := r.get("/metrics")
	for _, line := range lines {
		if !strings.Contains(page, "\n"+line+"\n") {
			t.Errorf("no %s in:\n%s", line, page)
		}
	}
}

// depose keeps the Lease from being renewed until the shard root is healed.
func (w *world) depose(t *testing.T, r *replica) {
	t.Helper()
	w.Shard("root").Fail(http.StatusServiceUnavailable, fake.Only(leaseResource))
	eventually(t, "the term's end", r.follows)
}

// eventually lets virtual time pass until done, and until all is quiet.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	err := wait.PollUntilContextTimeout(t.Context(), time.Second, 10*time.Minute, true, func(context.Context) (bool, error) {
		synctest.Wait()
		return done(), nil
	})
	if err != nil {
		t.Fatalf("waiting for %s: %v", what, err)
	}
}

func (w *world) wantReservations(t *testing.T, want map[string]int64) {
	t.Helper()
	synctest.Wait()
	if diff := cmp.Diff(want, w.warehouse.reservations(), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("reservations (-want +got):\n%s", diff)
	}
}

// writes lists the writes to Widgets, as "shard cluster name/subresource".
func (w *world) writes() (writes []string) {
	for _, r := range w.Requests() {
		if r.Resource == widgetResource && r.Verb == "update" {
			writes = append(writes, strings.TrimSuffix(r.Shard+" "+r.Cluster+" "+r.Name+"/"+r.Subresource, "/"))
		}
	}
	return writes
}

// edit changes a Widget as a consumer would.
func edit(workspace *fake.Workspace, name string, change func(*unstructured.Unstructured)) {
	obj := workspace.Get(widgetResource, "default", name)
	change(obj)
	workspace.Update(obj)
}

func resize(workspace *fake.Workspace, name string, size int64) {
	edit(workspace, name, func(obj *unstructured.Unstructured) { obj.Object["spec"] = map[string]any{"size": size} })
}

func exists(workspace *fake.Workspace, name string) bool {
	return workspace.Get(widgetResource, "default", name) != nil
}
