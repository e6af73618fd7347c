package roundtripper_test

import (
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/transport"

	"github.com/shardwatch/shardwatch/roundtripper"
)

func TestALoopbackConfigReachesAnIngressThatRoutesBySNI(t *testing.T) {
	n := newNetwork(t)
	base := n.loopback()
	ingress, client := n.serve("ingress", "ingress"), newCertificate(t, "shard-admin")

	naive := *base
	naive.Host = "https://ingress"
	wantError(t, get(t, &naive, "/x"), "connection reset")

	pool := newPool(t, base, roundtripper.WithCAFile("", ingress.certFile), roundtripper.WithClientCertificate(client.certFile, client.keyFile))
	check(t, get(t, open(t, pool, "https://ingress/vw").Config(), "/x"))
	check(t, get(t, open(t, pool, "https://SELF:443/vw").Config(), "/x"))
	check(t, get(t, pool.Base(), "/x"))
	n.wantRequests("ingress GET /vw/x cert=shard-admin", "self GET /vw/x Bearer SECRET", "self GET /x Bearer SECRET")
}

func TestTheLoopbackTokenNeverLeavesItsListener(t *testing.T) {
	setUp := func(t *testing.T) (*network, *rest.Config, roundtripper.Option) {
		t.Helper()
		n := newNetwork(t)
		return n, n.loopback(), roundtripper.WithCAFile(n.serve("other", "other").certFile)
	}
	t.Run("for an endpoint", func(t *testing.T) {
		n, base, ca := setUp(t)
		check(t, get(t, open(t, newPool(t, base, ca), "https://other").Config(), "/x"))
		n.wantRequests("other GET /x")
	})
	t.Run("when the base has no host", func(t *testing.T) {
		n, base, ca := setUp(t)
		base.Host = ""
		check(t, get(t, open(t, newPool(t, base, ca), "https://other").Config(), "/x"))
		n.wantRequests("other GET /x")
	})
	t.Run("on a redirect out and back", func(t *testing.T) {
		n, base, ca := setUp(t)
		pool := newPool(t, base, ca)
		open(t, pool, "https://other")
		check(t, get(t, pool.Base(), "/to?url="+url.QueryEscape("https://other/to?url=https://self/x")))
		n.wantRequests("self GET /to Bearer SECRET", "other GET /to", "self GET /x Bearer SECRET")
	})
	t.Run("when an override moves the listener's URL", func(t *testing.T) {
		n, base, ca := setUp(t)
		pool := newPool(t, base, ca, roundtripper.WithOverride("https://self", roundtripper.Override{URL: "https://other"}))
		check(t, get(t, pool.Base(), "/x"))
		n.wantRequests("other GET /x")
	})
	t.Run("but is used when an override leads to the listener", func(t *testing.T) {
		n, base, ca := setUp(t)
		pool := newPool(t, base, ca, roundtripper.WithOverride("https://other", roundtripper.Override{URL: "https://self"}))
		check(t, get(t, open(t, pool, "https://other/vw").Config(), "/x"))
		n.wantRequests("self GET /vw/x Bearer SECRET")
	})
	t.Run("when an override holds a copy", func(t *testing.T) {
		n, base, ca := setUp(t)
		pool := newPool(t, base, ca, roundtripper.WithOverride("https://other", roundtripper.Override{Credentials: &rest.Config{BearerToken: base.BearerToken}}))
		wantError(t, get(t, open(t, pool, "https://other").Config(), "/x"), "loopback token", "https://other")
		n.wantRequests()
	})
	t.Run("when only the override is a loopback config", func(t *testing.T) {
		n, loopback, ca := setUp(t)
		base := n.config("", "", nil)
		base.BearerToken = ""
		pool := newPool(t, base, ca, roundtripper.WithOverride("https://other", roundtripper.Override{Credentials: loopback}))
		wantError(t, get(t, open(t, pool, "https://other").Config(), "/x"), "loopback token")
		n.wantRequests()
	})
	t.Run("when a wrapper adds it", func(t *testing.T) {
		n, base, ca := setUp(t)
		base.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return transport.NewBearerAuthRoundTripper(base.BearerToken, next)
		})
		wantError(t, get(t, open(t, newPool(t, base, ca), "https://other").Config(), "/x"), "loopback token")
		n.wantRequests()
	})
}

func TestAServerNameStaysWithItsHost(t *testing.T) {
	n := newNetwork(t)
	n.serve("tunnel", "kcp.internal")
	n.serve("shard", "shard")
	base := n.config("https://tunnel", "kcp.internal", n.ca)
	pool := newPool(t, base)
	check(t, get(t, open(t, pool, "https://tunnel/vw").Config(), "/x"))
	check(t, get(t, open(t, pool, "https://shard").Config(), "/x"))

	base.Host = ""
	check(t, get(t, open(t, newPool(t, base), "https://tunnel").Config(), "/x"))
	n.wantRequests("tunnel GET /vw/x Bearer SECRET", "shard GET /x Bearer SECRET", "tunnel GET /x Bearer SECRET")
}

func TestTheCAFallsBackInOrder(t *testing.T) {
	n := newNetwork(t)
	right, wrong := n.serve("shard", "shard"), newCertificate(t, "shard")
	override := func(o roundtripper.Override) roundtripper.Option { return roundtripper.WithOverride("shard", o) }
	for name, tc := range map[string]struct {
		base    certificate
		opts    []roundtripper.Option
		trusted bool
	}{
		"the base's":                {right, []roundtripper.Option{roundtripper.WithCAFile("", "")}, true},
		"the base's does not fit":   {wrong, nil, false},
		"the first file":            {wrong, []roundtripper.Option{roundtripper.WithCAFile(right.certFile, wrong.certFile)}, true},
		"the first does not fit":    {right, []roundtripper.Option{roundtripper.WithCAFile(wrong.certFile, right.certFile)}, false},
		"the override's data":       {wrong, []roundtripper.Option{roundtripper.WithCAFile(wrong.certFile), override(roundtripper.Override{CAData: right.pem})}, true},
		"the override's file":       {wrong, []roundtripper.Option{override(roundtripper.Override{CAFile: right.certFile})}, true},
		"an override that has none": {wrong, []roundtripper.Option{roundtripper.WithCAFile(right.certFile), override(roundtripper.Override{})}, true},
	} {
		t.Run(name, func(t *testing.T) {
			pool := newPool(t, n.config("https://kcp", "", tc.base.pem), tc.opts...)
			if err := get(t, open(t, pool, "https://shard").Config(), "/x"); tc.trusted {
				check(t, err)
			} else {
				wantError(t, err, "certificate")
			}
		})
	}
}

func TestTheLongestOverrideApplies(t *testing.T) {
	n := newNetwork(t)
	n.serve("tunnel", "shard.internal")
	base, client := n.hosts("kcp", "shard"), newCertificate(t, "admin")
	base.Impersonate.UserName = "alice"
	pool := newPool(t, base,
		roundtripper.WithOverride("https://shard/a/", roundtripper.Override{
			URL:         "TUNNEL:443/moved/clusters/*",
			ServerName:  "shard.internal",
			Credentials: &rest.Config{TLSClientConfig: rest.TLSClientConfig{CertFile: client.certFile, KeyFile: client.keyFile}},
		}),
		roundtripper.WithOverride("https://Shard", roundtripper.Override{
			Credentials: &rest.Config{BearerToken: "own", Impersonate: rest.ImpersonationConfig{UserName: "bob"}},
		}))

	moved := open(t, pool, "https://shard/a/b").Config()
	if moved.Host != "https://shard/a/b" {
		t.Errorf("Host is %q, not the published URL", moved.Host)
	}
	check(t, get(t, moved, "/x"))
	check(t, get(t, open(t, pool, "https://shard/ab").Config(), "/x"))
	check(t, get(t, pool.Base(), "/x"))
	n.wantRequests("tunnel GET /moved/b/x as=alice cert=admin", "shard GET /ab/x Bearer own as=bob", "kcp GET /x Bearer SECRET as=alice")
}

func TestAFileThatComesLateIsPickedUp(t *testing.T) {
	n := newNetwork(t)
	base := n.hosts("kcp")
	base.BearerToken, base.BearerTokenFile = "", filepath.Join(t.TempDir(), "token")
	config := newPool(t, base).Base()
	wantError(t, get(t, config, "/x"), "https://kcp", base.BearerTokenFile)
	check(t, os.WriteFile(base.BearerTokenFile, []byte("late"), 0o600))
	check(t, get(t, config, "/x"))
	n.wantRequests("kcp GET /x Bearer late")
}

func TestAnExecPluginsTokenGoesWhereTheBasesCredentialsDo(t *testing.T) {
	n := newNetwork(t)
	base := n.hosts("kcp", "shard", "public")
	base.BearerToken, base.ExecProvider = "", &clientcmdapi.ExecConfig{
		APIVersion:      "client.authentication.k8s.io/v1",
		Command:         "echo",
		Args:            []string{`{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"exec"}}`},
		InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
	}
	pool := newPool(t, base, roundtripper.WithOverride("public", roundtripper.Override{Credentials: &rest.Config{}}))
	open(t, pool, "public")
	check(t, get(t, open(t, pool, "shard").Config(), "/to?url=https://public/x"))
	n.wantRequests("shard GET /to Bearer exec", "public GET /x")
}

type tokenProvider struct{}

func (tokenProvider) Login() error { return nil }

func (tokenProvider) WrapTransport(next http.RoundTripper) http.RoundTripper {
	return transport.NewBearerAuthRoundTripper("provided", next)
}

var errRegistering = rest.RegisterAuthProviderPlugin("token", func(string, map[string]string, rest.AuthProviderConfigPersister) (rest.AuthProvider, error) {
	return tokenProvider{}, nil
})

func TestAuthProviderProxyAndWrappersAreKept(t *testing.T) {
	check(t, errRegistering)
	n := newNetwork(t)
	base := n.hosts("kcp", "shard")
	base.BearerToken, base.AuthProvider = "", &clientcmdapi.AuthProviderConfig{Name: "token"}
	base.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transport.NewImpersonatingRoundTripper(transport.ImpersonationConfig{UserName: "wrapped"}, next)
	})
	var proxied string
	base.Proxy = func(r *http.Request) (*url.URL, error) {
		proxied = r.URL.Host
		return nil, nil
	}
	check(t, get(t, open(t, newPool(t, base), "shard").Config(), "/x"))
	n.wantRequests("shard GET /x Bearer provided as=wrapped")
	if proxied != "shard" {
		t.Errorf("the proxy function was asked about %q", proxied)
	}
}
