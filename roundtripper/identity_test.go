package roundtripper_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/identity"
	"github.com/shardwatch/shardwatch/roundtripper"
)

const allWidgets = "/clusters/*/apis/demo.example/v1/widgets"

var (
	hashA, hashB = strings.Repeat("a", 64), strings.Repeat("b", 64)

	widgets = schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}
	views   = schema.GroupVersionResource{Group: "view.example", Version: "v2", Resource: "views"}
)

// exportingShard has one export, and serves its widgets under its hash alone.
type exportingShard struct {
	delay time.Duration // of a lookup

	mu      sync.Mutex
	hash    string // empty if there is no export
	lookups int
	seen    map[string]int // all other requests, by path
}

func (s *exportingShard) serve(w http.ResponseWriter, r *http.Request) {
	lookup := strings.HasSuffix(r.URL.Path, "/apiexports/widgets")
	if lookup {
		time.Sleep(s.delay)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if lookup {
		s.lookups++
	} else {
		s.seen[r.URL.Path]++
	}
	switch {
	case lookup && s.hash != "":
		_, _ = fmt.Fprintf(w, `{"status":{"identityHash":%q}}`, s.hash)
	case lookup, strings.HasPrefix(r.URL.Path, allWidgets) && r.URL.Path != allWidgets+":"+s.hash:
		http.NotFound(w, r)
	}
}

// wrap returns a config with the identity wrapper, as used without a Pool.
func (s *exportingShard) wrap(t *testing.T) (*rest.Config, *identity.Resolver) {
	t.Helper()
	s.seen = map[string]int{}
	config := &rest.Config{Host: "https://shard", Transport: inMemory(s.serve)}
	resolver, err := identity.NewResolver(config, identity.Group(widgets.Group, identity.FromExport(logicalcluster.NewPath("root"), "widgets")))
	check(t, err)
	config.Wrap(roundtripper.Identities(resolver))
	return config, resolver
}

func TestAThousandFirstRequestsShareOneLookupAndAllCarryTheHash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shard := &exportingShard{hash: hashA, delay: time.Second}
		config, _ := shard.wrap(t)
		var wg sync.WaitGroup
		for range 1000 {
			wg.Go(func() {
				if err := get(t, config, allWidgets); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		if diff := cmp.Diff(map[string]int{allWidgets + ":" + hashA: 1000}, shard.seen); diff != "" || shard.lookups != 1 {
			t.Errorf("%d lookups; requests:\n%s", shard.lookups, diff)
		}
	})
}

func TestWithNoHashARequestIsNotSentAndOthersDoNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shard := &exportingShard{}
		config, _ := shard.wrap(t)
		others := map[string]int{
			"/clusters/root/apis/demo.example/v1/widgets": 1,
			"/clusters/*/api/v1/configmaps":               1,
			"/clusters/*/apis/demo.example/v1":            1,
			"/services/apiexport/c/widgets" + allWidgets:  1,
		}
		for path := range others {
			check(t, get(t, config, path))
		}

		config.Host += "/clusters/*"
		client, err := dynamic.NewForConfig(config)
		check(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err = client.Resource(widgets).List(ctx, metav1.ListOptions{})
		wantError(t, err, `APIExport "widgets"`, "not found")
		if !errors.Is(err, context.DeadlineExceeded) || apierrors.IsNotFound(err) {
			t.Errorf("%v should be a timeout, and not a 404", err)
		}
		if diff := cmp.Diff(others, shard.seen); diff != "" {
			t.Error(diff)
		}
	})
}

func TestA404RechecksTheHashAtALimitedRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shard := &exportingShard{hash: hashA}
		config, resolver := shard.wrap(t)
		changes := 0
		resolver.OnChange(t.Context(), func(schema.GroupResource) { changes++ })
		for range 60 {
			check(t, get(t, config, allWidgets))
			time.Sleep(time.Second)
		}
		if shard.lookups != 1 {
			t.Errorf("%d lookups with no 404", shard.lookups)
		}

		shard.hash, shard.lookups = "", 0
		for range 600 {
			wantError(t, get(t, config, allWidgets), "404")
			time.Sleep(100 * time.Millisecond)
		}
		if shard.lookups != 12 {
			t.Errorf("%d lookups in a minute of 404s, want one every five seconds", shard.lookups)
		}

		shard.hash = hashB
		wantError(t, get(t, config, allWidgets), "404")
		check(t, get(t, config, allWidgets))
		if changes != 1 {
			t.Errorf("%d changes were announced", changes)
		}
	})
}

func TestWhatAPoolRewrites(t *testing.T) {
	resolver, err := identity.NewResolver(&rest.Config{},
		identity.Group(widgets.Group, identity.FromHash(hashA)),
		identity.Resource(schema.GroupResource{Resource: "pods"}, identity.FromHash(hashB)))
	check(t, err)
	var got string
	pool := newPool(t,
		&rest.Config{Transport: inMemory(func(w http.ResponseWriter, r *http.Request) {
			if got = r.URL.Host + r.URL.Path; r.URL.Query().Has("to") {
				http.Redirect(w, r, r.URL.Query().Get("to"), http.StatusFound)
			}
		})},
		roundtripper.WithIdentities(resolver),
		roundtripper.WithProjection(views, widgets),
		roundtripper.WithOverride("h/services/apiexport/c/moved", roundtripper.Override{URL: "tunnel"}))

	const allViews = "/clusters/*/apis/view.example/v2/views"
	suffixed := allWidgets + ":" + hashA
	for _, tc := range []struct{ endpoint, method, path, want string }{
		{"h", "GET", allWidgets, "h" + suffixed},
		{"h", "GET", "/clusters/%2A/apis/demo.example/v1/widgets", "h" + suffixed},
		{"h", "GET", allWidgets + ":own", "h" + allWidgets + ":own"},
		{"h", "GET", "/clusters/*/api/v1/namespaces/ns/pods", "h/clusters/*/api/v1/namespaces/ns/pods:" + hashB},
		{"h/edge", "GET", allWidgets, "h/edge" + suffixed},
		{"h/services/cache/shards/*", "GET", allWidgets, "h/services/cache/shards/*" + suffixed},
		{"h/services/apiexport/c/e", "GET", allWidgets, "h/services/apiexport/c/e" + allWidgets},
		{"h/services/apiexport/c/moved", "GET", allWidgets, "tunnel" + allWidgets},
		{"h/services/apiexport/c/e", "GET", allWidgets + "?to=" + allWidgets, "h" + suffixed},
		{"h", "GET", allViews, "h" + suffixed},
		{"h", "GET", "/clusters/c/apis/view.example/v2/namespaces/ns/views/x", "h/clusters/c/apis/demo.example/v1/namespaces/ns/widgets/x"},
		{"h", "GET", "/clusters/c/apis/view.example/v1/views", "h/clusters/c/apis/view.example/v1/views"},
		{"h", "DELETE", "/clusters/c/apis/view.example/v2/views/x", "h/clusters/c/apis/view.example/v2/views/x"},
	} {
		check(t, send(t.Context(), open(t, pool, tc.endpoint).Config(), tc.method, tc.path))
		if got != tc.want {
			t.Errorf("%s %s%s went to %s, want %s", tc.method, tc.endpoint, tc.path, got, tc.want)
		}
	}
}

func TestWrappersLeaveTheCallersRequestAlone(t *testing.T) {
	shard := &exportingShard{hash: hashA}
	config, _ := shard.wrap(t)
	projection, err := roundtripper.Projection(views, widgets)
	check(t, err)
	config.Wrap(projection)
	config.Wrap(roundtripper.Identities(nil))
	transport, err := rest.TransportFor(config)
	check(t, err)

	const url = "https://shard/clusters/%2A/apis/view.example/v2/views?limit=1"
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	check(t, err)
	resp, err := transport.RoundTrip(req)
	check(t, err)
	check(t, resp.Body.Close())
	if sent := resp.Request.URL; req.URL.String() != url || sent.Path != allWidgets+":"+hashA || sent.RawQuery != "limit=1" {
		t.Errorf("the request is now %s, and %s was sent", req.URL, sent)
	}
}
