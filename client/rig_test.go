package client_test

import (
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
	"github.com/google/go-cmp/cmp/cmpopts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/client"
	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/watchlist"
)

var databases = fake.Resource{GVR: schema.GroupVersionResource{Group: "db.example", Version: "v1", Resource: "databases"}, Kind: "Database"}

// Database lacks the fields that the tests call "extra".
type Database struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Size   int64  `json:"size,omitempty"`
		Users  []User `json:"users,omitempty"`
		Backup struct {
			Days int `json:"days,omitempty"`
		} `json:"backup"`
	} `json:"spec"`
	Status struct {
		Ready bool `json:"ready,omitempty"`
	} `json:"status"`
}

type User struct {
	Name  string `json:"name"`
	Admin bool   `json:"admin,omitempty"`
}

func (d *Database) DeepCopyObject() runtime.Object {
	c := *d
	c.ObjectMeta, c.Spec.Users = *d.DeepCopy(), slices.Clone(d.Spec.Users)
	return &c
}

func named(name string) *Database {
	return &Database{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
}

// rig is a running factory, for the workspaces alpha and beta on two shards whose watches are a little late.
type rig struct {
	*testing.T
	kcp         *fake.KCP
	alpha, beta *fake.Workspace
	factory     *informer.Factory
	dbs         *client.Client[*Database]

	mu   sync.Mutex
	sent []string
}

type lateWriter struct{ http.ResponseWriter }

func (w lateWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w lateWriter) Write(p []byte) (int, error) {
	time.Sleep(10 * time.Millisecond)
	return w.ResponseWriter.Write(p)
}

func bubble(t *testing.T, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, kcp: fake.New(t, fake.WithShards("root", "a"))}
		export := r.kcp.Export("root:provider", "databases", databases)
		r.alpha, r.beta = r.kcp.Shard("root").Workspace("root:alpha"), r.kcp.Shard("a").Workspace("root:beta")
		for _, ws := range []*fake.Workspace{r.alpha, r.beta} {
			ws.Bind(export)
			ws.Shard().Intercept(r.serve, fake.Only(databases.GVR))
		}
		r.use(shards.APIExport(export.Path(), export.Name()))
		test(r)
	})
}

func (r *rig) use(source shards.Source) {
	r.factory = must(informer.NewFactory(r.kcp.Config(), source))
	r.Cleanup(r.factory.Shutdown)
	r.factory.Start(klog.NewContext(r.Context(), klog.Logger{}))
	r.dbs = clientOf[*Database](r)
}

func clientOf[T watchlist.Object](r *rig, opts ...informer.Option) *client.Client[T] {
	return client.For(must(informer.For[T](r.factory, databases.GVR, opts...)))
}

func (r *rig) serve(w http.ResponseWriter, req *http.Request, next http.Handler) {
	switch {
	case req.URL.Query().Has("watch"):
		w = lateWriter{w}
	case !strings.Contains(req.URL.Path, "/clusters/*/"):
		body := string(must(io.ReadAll(req.Body)))
		req.Body = io.NopCloser(strings.NewReader(body))
		r.mu.Lock()
		r.sent = append(r.sent, strings.TrimSpace(req.Method+" "+body))
		r.mu.Unlock()
	}
	next.ServeHTTP(w, req)
}

// requests returns those for one workspace since the last call, as their methods and bodies.
func (r *rig) requests() (sent []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	sent, r.sent = r.sent, nil
	return sent
}

// seed makes alpha's default/main with a spec, and reads it.
func (r *rig) seed(spec string) *Database {
	obj := databases.New("default", "main")
	obj.Object["spec"] = parse(spec)
	r.alpha.Create(obj)
	time.Sleep(time.Minute)
	return must(r.dbs.Get(r.Context(), "alpha|default/main"))
}

func (r *rig) stored() *unstructured.Unstructured {
	return r.alpha.Get(databases.GVR, "default", "main")
}

func parse(text string) (fields map[string]any) {
	must(0, json.Unmarshal([]byte(text), &fields))
	return fields
}

func must[V any](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}

func errorOf[V any](_ V, err error) error { return err }

func equal[V any](t testing.TB, what string, got, want V) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.EquateErrors()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func mentions(t testing.TB, err error, part string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), part) {
		t.Errorf("the error is %v, want one with %q", err, part)
	}
}
