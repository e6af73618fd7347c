package fake_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/fake"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	widgets = fake.Resource{GVR: schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}, Kind: "Widget"}
	gadgets = fake.Resource{GVR: schema.GroupVersionResource{Group: "other.example", Version: "v1", Resource: "gadgets"}, Kind: "Gadget"}

	configMaps     = fake.Resource{GVR: schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}, Kind: "ConfigMap"}
	bindings       = schema.GroupVersionResource{Group: "apis.kcp.io", Version: "v1alpha2", Resource: "apibindings"}
	exports        = schema.GroupVersionResource{Group: "apis.kcp.io", Version: "v1alpha2", Resource: "apiexports"}
	endpointSlices = schema.GroupVersionResource{Group: "apis.kcp.io", Version: "v1alpha1", Resource: "apiexportendpointslices"}
	shardObjects   = schema.GroupVersionResource{Group: "core.kcp.io", Version: "v1alpha1", Resource: "shards"}
)

const (
	allWidgets    = "/clusters/*/apis/demo.example/v1/widgets"
	allGadgets    = "/clusters/*/apis/other.example/v1/gadgets"
	allBindings   = "/clusters/*/apis/apis.kcp.io/v1alpha2/apibindings"
	allConfigMaps = "/clusters/*/api/v1/configmaps"
	alphaWidgets  = "/clusters/alpha/apis/demo.example/v1/namespaces/default/widgets"
	watchList     = "?watch=true&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan"
	watchFrom     = "?watch=true&allowWatchBookmarks=true&resourceVersion="
	asMetadata    = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
)

// world is three shards and the export of widgets. The workspace alpha, on
// shard b, binds it and has the widget x.
type world struct {
	*testing.T
	k       *fake.KCP
	a, b, c *fake.Shard
	export  *fake.Export
	alpha   *fake.Workspace
	vw      string // the virtual workspace on b
	client  *http.Client
}

func newWorld(t *testing.T, opts ...fake.Option) *world {
	t.Helper()
	k := fake.New(t, append([]fake.Option{fake.WithShards("a", "b", "c")}, opts...)...)
	w := &world{T: t, k: k, a: k.Shard("a"), b: k.Shard("b"), c: k.Shard("c"), export: k.Export("root:provider", "widgets", widgets)}
	w.alpha = w.b.Workspace("root:alpha")
	w.alpha.Bind(w.export)
	w.alpha.Create(widgets.New("default", "x"))
	w.vw = w.export.URL(w.b)
	w.client = must(rest.HTTPClientFor(k.Config()))
	return w
}

func inWorld(t *testing.T, f func(w *world), opts ...fake.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { f(newWorld(t, opts...)) })
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func contains(t testing.TB, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %q, want it to contain %q", got, want)
	}
}

// widgets returns a client for the widgets in alpha's default namespace.
func (w *world) widgets() dynamic.ResourceInterface {
	return dynamic.NewForConfigOrDie(w.alpha.Config()).Resource(widgets.GVR).Namespace("default")
}

func (w *world) send(method, url, body string, header ...string) (*http.Response, error) {
	req := must(http.NewRequestWithContext(w.Context(), method, url, strings.NewReader(body)))
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	return w.client.Do(req)
}

// open returns the body of a GET, unread.
func (w *world) open(url string) io.ReadCloser {
	w.Helper()
	resp, err := w.send(http.MethodGet, url, "")
	if err != nil {
		w.Fatal(err)
	}
	w.Cleanup(func() { _ = resp.Body.Close() })
	return resp.Body
}

type answer struct {
	code   int
	header http.Header
	body   string
}

func (w *world) do(method, url, body string, header ...string) answer {
	w.Helper()
	resp, err := w.send(method, url, body, header...)
	if err != nil {
		w.Fatal(err)
	}
	defer func() { _ = resp.Body.Close() }()
	return answer{resp.StatusCode, resp.Header, string(must(io.ReadAll(resp.Body)))}
}

func (w *world) get(url string, header ...string) answer {
	w.Helper()
	return w.do(http.MethodGet, url, "", header...)
}

// String gives the code, and for a failure its reason or that it is plain text.
func (a answer) String() string {
	var status metav1.Status
	switch {
	case a.code < 400:
		return fmt.Sprint(a.code)
	case strings.HasPrefix(a.header.Get("Content-Type"), "text/plain"):
		return fmt.Sprint(a.code, " text")
	case json.Unmarshal([]byte(a.body), &status) != nil || status.Kind != "Status" || int(status.Code) != a.code:
		return fmt.Sprint(a.code, " not a Status: ", a.body)
	}
	return strings.TrimSpace(fmt.Sprint(a.code, " ", status.Reason))
}

func (a answer) list() *unstructured.UnstructuredList {
	list := &unstructured.UnstructuredList{}
	if err := list.UnmarshalJSON([]byte(a.body)); err != nil || a.code != http.StatusOK {
		panic("not a list: " + a.body)
	}
	return list
}

func (a answer) keys() []string {
	var keys []string
	for _, item := range a.list().Items {
		keys = append(keys, keyOf(&item))
	}
	return keys
}

func keyOf(obj *unstructured.Unstructured) string {
	return obj.GetAnnotations()["kcp.io/cluster"] + "/" + obj.GetName()
}

// version returns shard b's version.
func (w *world) version() string {
	return w.get(w.b.URL() + allConfigMaps).list().GetResourceVersion()
}

// stream is a watch that is read in the background.
type stream struct {
	t       *testing.T
	mu      sync.Mutex
	events  []string
	objects []*unstructured.Unstructured // of all frames so far
}

func (w *world) watch(url string, header ...string) *stream {
	w.Helper()
	resp, err := w.send(http.MethodGet, url, "", header...)
	if err != nil {
		w.Fatal(err)
	}
	s := &stream{t: w.T}
	var wg sync.WaitGroup
	w.Cleanup(func() {
		_ = resp.Body.Close()
		wg.Wait()
	})
	if resp.StatusCode != http.StatusOK {
		w.Fatalf("watch %s: %s", url, must(io.ReadAll(resp.Body)))
	}
	wg.Go(func() {
		for decoder := json.NewDecoder(resp.Body); s.read(decoder); {
			continue
		}
	})
	return s
}

func (s *stream) read(decoder *json.Decoder) bool {
	var frame struct {
		Type   string         `json:"type"`
		Object map[string]any `json:"object"`
	}
	err := decoder.Decode(&frame)
	obj := &unstructured.Unstructured{Object: frame.Object}
	event := frame.Type + " " + keyOf(obj)
	switch {
	case errors.Is(err, io.EOF):
		event = "closed"
	case err != nil:
		event = "broken"
	case frame.Type == "ERROR":
		event = fmt.Sprint("ERROR ", frame.Object["code"], " ", frame.Object["reason"])
	case obj.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true":
		event = "END"
	case frame.Type == "BOOKMARK":
		event = frame.Type
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events, event)
	if err == nil {
		s.objects = append(s.objects, obj)
	}
	return err == nil
}

func (s *stream) take() []string {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	events := s.events
	s.events = nil
	return events
}

// expect checks all that has come since the last call.
func (s *stream) expect(want ...string) {
	s.t.Helper()
	equal(s.t, "events", s.take(), want)
}

// last returns the object of the nth frame from the end, counting from 1.
func (s *stream) last(n int) *unstructured.Unstructured {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.objects[len(s.objects)-n]
}

// follow returns a WatchList whose initial events are already taken.
func (w *world) follow(url string) *stream {
	w.Helper()
	s := w.watch(url + watchList)
	s.take()
	return s
}

func sized(name string, size any) *unstructured.Unstructured {
	obj := widgets.New("default", name)
	obj.Object["spec"] = map[string]any{"size": size}
	return obj
}

func field(obj *unstructured.Unstructured, path ...string) string {
	value, _, _ := unstructured.NestedFieldNoCopy(obj.Object, path...)
	return fmt.Sprint(value)
}
