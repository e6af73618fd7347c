package identity_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/identity"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	exportPath    = "/clusters/root:provider/apis/apis.kcp.io/v1alpha2/apiexports/widgets"
	bindingPath   = "/clusters/root:consumer/apis/apis.kcp.io/v1alpha2/apibindings/widgets"
	configMapPath = "/clusters/system:shard/api/v1/namespaces/default/configmaps/apiexport-identity-cache"
	rootExports   = "/clusters/root/apis/apis.kcp.io/v1alpha2/apiexports/"
)

var (
	hashA, hashB, hashC = strings.Repeat("a", 64), strings.Repeat("b", 64), strings.Repeat("c", 64)

	widgets    = schema.GroupResource{Group: "demo.example", Resource: "widgets"}
	gadgets    = schema.GroupResource{Group: "demo.example", Resource: "gadgets"}
	provider   = logicalcluster.NewPath("root:provider")
	fromExport = identity.Group("demo.example", identity.FromExport(provider, "widgets"))
)

// A server answers by path, as a handler or straight as a transport.
type server struct {
	mu       sync.Mutex
	handlers map[string]http.HandlerFunc
	seen     []string
}

func newServer() *server { return &server{handlers: map[string]http.HandlerFunc{}} }

func (s *server) handle(path string, handler http.HandlerFunc) *server {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handlers[path] = handler
	return s
}

func (s *server) requests() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.seen)
}

func (s *server) config() *rest.Config {
	return &rest.Config{Host: "https://kcp.example", Transport: s, BearerToken: "SECRET"}
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.seen = append(s.seen, r.URL.Path)
	handler := s.handlers[r.URL.Path]
	s.mu.Unlock()
	if handler == nil {
		handler = http.NotFound
	}
	handler(w, r)
}

func (s *server) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	s.ServeHTTP(w, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return w.Result(), nil
}

func answer(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = w.Write([]byte(body))
	}
}

func export(hash string) http.HandlerFunc {
	return answer(http.StatusOK, fmt.Sprintf(`{"kind":"APIExport","status":{"identityHash":%q}}`, hash))
}

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func newResolver(t *testing.T, config *rest.Config, rules ...identity.Rule) *identity.Resolver {
	t.Helper()
	r, err := identity.NewResolver(config, rules...)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func within(t *testing.T, d time.Duration) context.Context {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func wantHash(t *testing.T, r *identity.Resolver, resource schema.GroupResource, want string) {
	t.Helper()
	if got, err := r.Hash(within(t, time.Minute), resource); got != want || err != nil {
		t.Errorf("the hash of %s is %q, %v; want %q", resource, got, err, want)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error; want one with %q", parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("%q lacks %q", err, part)
		}
	}
	if strings.Contains(err.Error(), "SECRET") {
		t.Errorf("%q gives a secret away", err)
	}
}
