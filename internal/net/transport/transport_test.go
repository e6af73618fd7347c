package transport_test

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/shardwatch/shardwatch/internal/net/transport"
	"github.com/shardwatch/shardwatch/internal/net/transport/plugintest"
)

// shard is a server on loopback, with a transport for it.
type shard struct {
	url       string
	transport http.RoundTripper
	dials     atomic.Int64
	// refuses is the start of the names that get 401. A name is a token, or a certificate's.
	refuses atomic.Pointer[string]
}

func newShard(t *testing.T, plugin *plugintest.Plugin) *shard {
	s := new(shard)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		for _, certificate := range r.TLS.PeerCertificates[:min(len(r.TLS.PeerCertificates), 1)] {
			name = certificate.DNSNames[0]
		}
		w.Header().Set("Name", name)
		if refused := s.refuses.Load(); refused != nil && strings.HasPrefix(name, *refused) {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	server.EnableHTTP2, server.TLS = true, &tls.Config{ClientAuth: tls.RequestClientCert}
	server.StartTLS()
	t.Cleanup(server.Close)
	s.url, s.transport = server.URL, must(transport.For(&rest.Config{
		ExecProvider: plugin.Config, TLSClientConfig: rest.TLSClientConfig{Insecure: true},
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			s.dials.Add(1)
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return slowReader{conn, t.Context().Done()}, err
		},
	}))
	return s
}

// slowReader is a connection whose reader learns late that it is closed, as on a busy machine.
// Until then net/http offers it to new requests.
type slowReader struct {
	net.Conn
	until <-chan struct{}
}

func (c slowReader) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if errors.Is(err, net.ErrClosed) {
		<-c.until
	}
	return n, err
}

// get returns the status code, and who the server saw.
func get(ctx context.Context, via http.RoundTripper, url string) (string, error) {
	resp, err := via.RoundTrip(must(http.NewRequestWithContext(ctx, http.MethodGet, url, nil)))
	if err != nil {
		return "", err
	}
	return resp.Status[:3] + " " + resp.Header.Get("Name"), resp.Body.Close()
}

func (s *shard) expect(t *testing.T, want string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if got, err := get(ctx, s.transport, s.url); got != want || err != nil {
		t.Fatalf("got %q, %v; want %q", got, err, want)
	}
}

var credentials = map[string]func(name string) map[string]string{
	"token": func(name string) map[string]string { return map[string]string{"token": name} },
	"certificate": func(name string) map[string]string {
		certificate, key, _ := cert.GenerateSelfSignedCertKey(name, nil, nil)
		return map[string]string{"clientCertificateData": string(certificate), "clientKeyData": string(key)}
	},
}

func TestOneShards401MakesNoOtherWaitOrReconnect(t *testing.T) {
	for kind, credential := range credentials {
		t.Run(kind, func(t *testing.T) {
			plugin := plugintest.New(t)
			plugin.Give(credential("old"))
			good, bad := newShard(t, plugin), newShard(t, plugin)
			good.expect(t, "200 old")
			bad.expect(t, "200 old")

			plugin.Hang()
			bad.refuses.Store(new(""))
			bad.expect(t, "401 old")
			good.expect(t, "200 old")
			plugin.Give(credential("new"))
			for range 10 {
				bad.expect(t, "401 new")
			}
			good.expect(t, map[string]string{"token": "200 new", "certificate": "200 old"}[kind])
			if runs, dials := plugin.Runs(), good.dials.Load(); runs != 2 || dials != 1 {
				t.Errorf("the plugin ran %d times, and the good shard was dialled %d times", runs, dials)
			}

			good.refuses.Store(new("old"))
			if kind == "certificate" {
				good.expect(t, "401 old")
			}
			good.expect(t, "200 new")
		})
	}
}

func TestAnExpiredCredentialIsReplacedBeforeItIsSent(t *testing.T) {
	for _, credential := range credentials {
		plugin := plugintest.New(t)
		s := newShard(t, plugin)
		if _, err := get(t.Context(), s.transport, s.url); !errors.Is(err, transport.ErrNoCredentials) {
			t.Errorf("a plugin that fails gave %v", err)
		}
		for _, name := range []string{"first", "second"} {
			status := credential(name)
			status["expirationTimestamp"] = "2001-01-01T00:00:00Z"
			plugin.Give(status)
			s.expect(t, "200 "+name)
		}
	}
}

type hangingProvider struct{ release chan struct{} }

func (hangingProvider) Login() error { return nil }

func (p hangingProvider) WrapTransport(http.RoundTripper) http.RoundTripper {
	return transport.Func(func(*http.Request) (*http.Response, error) {
		<-p.release
		return nil, errors.New("too late")
	})
}

func TestARequestEndsWhileAnAuthProviderHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		provider := hangingProvider{make(chan struct{})}
		defer close(provider.release)
		name := rand.Text() // A name can be registered only once in a process.
		if err := rest.RegisterAuthProviderPlugin(name, func(string, map[string]string, rest.AuthProviderConfigPersister) (rest.AuthProvider, error) {
			return provider, nil
		}); err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		via := must(transport.For(&rest.Config{AuthProvider: &clientcmdapi.AuthProviderConfig{Name: name}}))
		if _, err := get(ctx, via, "https://shard.invalid"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}

func TestRequestsShareADialThatFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dials atomic.Int64
		refused := errors.New("refused")
		via := must(transport.For(&rest.Config{Dial: func(context.Context, string, string) (net.Conn, error) {
			dials.Add(1)
			time.Sleep(time.Second)
			return nil, refused
		}}))
		var requests sync.WaitGroup
		for range 20 {
			requests.Go(func() {
				if _, err := get(t.Context(), via, "https://shard.invalid"); !errors.Is(err, refused) {
					t.Errorf("got %v", err)
				}
			})
		}
		if requests.Wait(); dials.Load() != 1 {
			t.Errorf("there were %d dials", dials.Load())
		}
	})
}

func must[V any](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}
