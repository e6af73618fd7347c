package main

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/zapr"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/client"
	"github.com/shardwatch/shardwatch/fake"
)

// replica is a running controller, with its own settings, in a synctest bubble.
type replica struct {
	*provider
	logs *observer.ObservedLogs
	stop func()
}

// catchUp is enough for a start or a takeover, which can wait for a bookmark.
const catchUp = 3 * time.Second

func (w *world) start(t *testing.T, flags ...string) *replica {
	t.Helper()
	return w.startAs(t, w.provider.Config(), flags...)
}

func (w *world) startAs(t *testing.T, config *rest.Config, flags ...string) *replica {
	t.Helper()
	opts, err := parseFlags(flags, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	core, logs := observer.New(zap.InfoLevel)
	ctx, cancel := context.WithCancel(klog.NewContext(t.Context(), zapr.NewLogger(zap.New(core))))
	t.Cleanup(cancel)
	p, err := newProvider(ctx, config, w.warehouse, opts.workers, opts.election()...)
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() {
		if err := p.run(ctx); err != nil {
			t.Error(err)
		}
	})
	r := &replica{p, logs, func() { cancel(); running.Wait() }}
	t.Cleanup(r.stop)
	time.Sleep(catchUp)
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
	w.warehouse.mu.Lock()
	defer w.warehouse.mu.Unlock()
	got := map[string]int64{}
	for key, r := range w.warehouse.reserved {
		got[key] = r.units
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("reservations (-want +got):\n%s", diff)
	}
}

func (w *world) wantAccounts(t *testing.T, want ...string) {
	t.Helper()
	synctest.Wait()
	got, _ := w.warehouse.listAccounts(t.Context())
	equal(t, "accounts", got, want)
}

// wantSecret checks that a Widget is ready, and owns a Secret with its reservation's token.
func (w *world) wantSecret(t *testing.T, workspace *fake.Workspace, name string) *unstructured.Unstructured {
	t.Helper()
	eventually(t, name+" to be ready", func() bool { return readyReason(workspace, name) == "Reserved" })
	secret := workspace.Get(secretResource, "default", name)
	if secret == nil || !metav1.IsControlledBy(secret, workspace.Get(widgetResource, "default", name)) {
		t.Fatalf("the Secret of %s is %v", name, secret)
	}
	w.warehouse.mu.Lock()
	defer w.warehouse.mu.Unlock()
	token := w.warehouse.reserved[client.Key(workspace.Cluster(), "default", name)].token
	equal[any](t, "the Secret's data", secret.Object["data"], map[string]any{"token": base64.StdEncoding.EncodeToString([]byte(token))})
	return secret
}

// events lists a workspace's Events, as "type reason kind/name".
func events(workspace *fake.Workspace) (all []string) {
	synctest.Wait()
	for _, event := range workspace.List(eventResource) {
		about := event.Object["involvedObject"].(map[string]any)
		all = append(all, fmt.Sprintf("%s %s %s/%s", event.Object["type"], event.Object["reason"], about["kind"], about["name"]))
	}
	return all
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// writes lists the writes to Widgets, as "shard cluster name/subresource".
func (w *world) writes() (writes []string) {
	for _, r := range w.Requests() {
		if r.Resource == widgetResource && r.Verb != "list" && r.Verb != "watch" {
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
