package roundtripper_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/roundtripper"
)

func TestURLsAsPeopleTypeThemGiveTheCleanForm(t *testing.T) {
	pool := newPool(t, &rest.Config{Host: "KCP.example:6443/clusters/root:org/", Timeout: time.Second}, roundtripper.WithExtraHosts("shard", "[::1]"))
	if base := pool.Base(); base.Host != "https://kcp.example:6443/clusters/root:org" || base.Timeout != 0 {
		t.Errorf("the base has the host %q and the timeout %v", base.Host, base.Timeout)
	}
	for _, url := range []string{
		"https://shard/edge", " https://shard/edge/ ", "HTTPS://Shard:443/edge", "shard/edge/clusters/root",
		"https://shard/edge/clusters/*", "https://shard/edge/clusters/%2A",
	} {
		if config := open(t, pool, url).Config(); config.Host != "https://shard/edge" || config.Timeout != 0 {
			t.Errorf("%q has the host %q and the timeout %v", url, config.Host, config.Timeout)
		}
	}
}

func TestNewPoolRefusesBadInputWithTheCause(t *testing.T) {
	_, err := roundtripper.NewPool(nil)
	wantError(t, err, "config is nil")
	_, err = roundtripper.NewPool(&rest.Config{Host: "https://me:SECRET@kcp"})
	wantError(t, err, "rest.Config's host", "password")

	type options = []roundtripper.Option
	override, project := roundtripper.WithOverride, roundtripper.WithProjection
	third := schema.GroupVersionResource{Version: "v1", Resource: "thirds"}
	for cause, opts := range map[string]options{
		"option is nil":        {nil},
		"resolver is nil":      {roundtripper.WithIdentities(nil)},
		"key file":             {roundtripper.WithClientCertificate("cert.pem", "")},
		"allowed host":         {roundtripper.WithAllowedHosts("a b")},
		"it is empty":          {override("", roundtripper.Override{})},
		"query":                {override("a", roundtripper.Override{URL: "b?key=SECRET"})},
		"not https":            {override("a", roundtripper.Override{URL: "http://b"})},
		"not both":             {override("a", roundtripper.Override{CAFile: "f", CAData: []byte("d")})},
		"two for https://a":    {override("a", roundtripper.Override{}), override("A:443/", roundtripper.Override{})},
		"its own source":       {project(views, views)},
		"two sources":          {project(views, widgets), project(views, third)},
		"chain":                {project(views, widgets), project(widgets, third)},
		"change the request's": {project(views, schema.GroupVersionResource{Version: "v1", Resource: "../x"})},
	} {
		_, err := roundtripper.NewPool(&rest.Config{}, opts...)
		wantError(t, err, cause)
	}
}

func TestOpenRefusesBadURLsAndADowngrade(t *testing.T) {
	pool := newPool(t, &rest.Config{Host: "kcp:6443"})
	for url, cause := range map[string]string{"http://shard": "not https", "": "empty", "https://me:SECRET@shard": "password", "shard/../x": `".."`} {
		_, err := pool.Open(url)
		wantError(t, err, cause)
	}
	open(t, newPool(t, &rest.Config{Host: "http://kcp.example"}), "http://shard.kcp.example")
}

func TestAllowedHostsLimitEndpoints(t *testing.T) {
	pool := newPool(t, &rest.Config{Host: "kcp:6443"},
		roundtripper.WithAllowedHosts(" Any ", "one:443", "https://url/", "*.Shards.example", "[::1]"),
		roundtripper.WithOverride("moved", roundtripper.Override{URL: "named"}),
		roundtripper.WithOverride("stays", roundtripper.Override{ServerName: "x"}))
	for _, url := range []string{"kcp:6443/vw", "any", "ANY:1", "one", "url", "a.shards.example:1", "a.b.shards.example", "[::1]:6443", "moved"} {
		open(t, pool, url)
	}
	for _, url := range []string{"kcp:6444", "many", "one:1", "url:1", "shards.example", "myshards.example", "a.shards.example.org", "stays"} {
		_, err := pool.Open(url)
		wantError(t, err, url, "allowed hosts")
	}
	_, err := newPool(t, &rest.Config{}, roundtripper.WithAllowedHosts()).Open("any")
	wantError(t, err, "allowed hosts")
}

func TestAConfigReachesOnlyItsOwnHost(t *testing.T) {
	n := newNetwork(t)
	base := n.hosts("kcp", "other")
	config := newPool(t, base).Base()
	config.Host = "https://other"
	wantError(t, get(t, config, "/x"), "https://kcp", "https://other")

	base.Host = ""
	wantError(t, get(t, newPool(t, base).Base(), "https://other/x"), "no host")
	n.wantConnections(0, 0)
}

func TestClientsOfOneConnShareAConnectionAndConnsDoNot(t *testing.T) {
	n := newNetwork(t)
	pool := newPool(t, n.hosts("kcp", "shard"))
	a, b := open(t, pool, "shard"), open(t, pool, "shard")
	n.wantConnections(0, 0)
	for _, conn := range []*roundtripper.Conn{a, a, a, b, b} {
		resp, err := start(t.Context(), conn.Config(), http.MethodGet, "/hang")
		check(t, err)
		t.Cleanup(func() { _ = resp.Body.Close() })
	}
	n.wantConnections(2, 2)
	a.Close()
	check(t, get(t, b.Config(), "/x"))
	n.wantConnections(2, 1)
}

func TestOpeningAndClosingLeavesGoroutinesAndConnectionsFlat(t *testing.T) {
	n := newNetwork(t)
	base := n.hosts("kcp", "shard")
	base.Proxy = nil // with a Proxy, client-go would bypass its transport cache anyway
	pool := newPool(t, base)
	before := goleak.IgnoreCurrent()
	for i := 1; i <= 100; i++ {
		conn := open(t, pool, "shard")
		check(t, get(t, conn.Config(), "/to?url=https://kcp/x"))
		watch, err := start(t.Context(), conn.Config(), http.MethodGet, "/hang")
		check(t, err)
		conn.Close()
		n.wantConnections(2*i, 0)
		if _, err := io.ReadAll(watch.Body); !errors.Is(err, roundtripper.ErrClosed) {
			t.Fatalf("the open watch ended with %v", err)
		}
		_ = watch.Body.Close()
	}
	goleak.VerifyNone(t, before)
}

func TestNothingWorksAfterThePoolIsClosed(t *testing.T) {
	n := newNetwork(t)
	pool := newPool(t, n.hosts("kcp", "shard"))
	configs := []*rest.Config{pool.Base(), open(t, pool, "shard").Config()}
	for _, config := range configs {
		check(t, get(t, config, "/x"))
	}
	pool.Close()
	_, err := pool.Open("shard")
	for _, err := range []error{err, get(t, configs[0], "/x"), get(t, configs[1], "/x")} {
		if !errors.Is(err, roundtripper.ErrClosed) {
			t.Errorf("got %v", err)
		}
	}
	n.wantConnections(2, 0)
}

func TestCloseEndsARequestWhereverItWaits(t *testing.T) {
	for name, base := range map[string]*rest.Config{
		"in the config's own transport": {Transport: inMemory(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })},
		"in the dial": {Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}},
		"in the handshake": {Dial: func(context.Context, string, string) (net.Conn, error) {
			client, _ := net.Pipe()
			return client, nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				conn := open(t, newPool(t, base, roundtripper.WithExtraHosts("shard")), "shard")
				start := time.Now()
				time.AfterFunc(time.Second, conn.Close)
				if err := get(t, conn.Config(), "/x"); !errors.Is(err, roundtripper.ErrClosed) || time.Since(start) != time.Second {
					t.Errorf("got %v after %v", err, time.Since(start))
				}
			})
		})
	}
}
