package roundtripper_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/roundtripper"
)

const loopbackName = "apiserver-loopback-client"

func TestMain(m *testing.M) {
	// The hosts here are made up, and net/http reads this only once.
	if err := os.Setenv("NO_PROXY", "*"); err != nil {
		panic(err)
	}
	m.Run()
}

// A certificate is self-signed, and so its own CA.
type certificate struct {
	pair              tls.Certificate
	pem               []byte
	certFile, keyFile string
}

func newCertificate(t *testing.T, name string) certificate {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	check(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	check(t, err)

	dir := t.TempDir()
	c := certificate{
		pair:     tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private},
		pem:      pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		certFile: filepath.Join(dir, "cert.pem"),
		keyFile:  filepath.Join(dir, "key.pem"),
	}
	check(t, os.WriteFile(c.certFile, c.pem, 0o600))
	check(t, os.WriteFile(c.keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	return c
}

// A network is TLS servers on loopback, and the names that lead to them.
type network struct {
	t *testing.T
	// ca trusts every server but those that present the loopback name.
	ca []byte

	mu        sync.Mutex
	addresses map[string]string
	log       []string
	dials     int
	open      int
}

// newNetwork also checks that the test leaves no goroutine behind.
func newNetwork(t *testing.T) *network {
	t.Helper()
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() {
		// client-go stops watching certificate files in a cleanup function.
		var leaks error
		for range 20 {
			runtime.GC()
			if leaks = goleak.Find(before); leaks == nil {
				return
			}
		}
		t.Error(leaks)
	})
	return &network{t: t, addresses: map[string]string{}}
}

// serve starts https://host. Like an ingress that routes by SNI, it resets a
// handshake for any name but serverName.
//
// It logs each request as "host METHOD path credentials". /to?url=... redirects
// there, and /hang sends headers and then nothing.
func (n *network) serve(host, serverName string) certificate {
	cert := newCertificate(n.t, serverName)
	s := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		line := []string{host, r.Method, r.URL.Path, r.Header.Get("Authorization")}
		if user := r.Header.Get("Impersonate-User"); user != "" {
			line = append(line, "as="+user)
		}
		for _, peer := range r.TLS.PeerCertificates {
			line = append(line, "cert="+peer.Subject.CommonName)
		}
		n.mu.Lock()
		n.log = append(n.log, strings.Join(strings.Fields(strings.Join(line, " ")), " "))
		n.mu.Unlock()
		switch {
		case strings.HasSuffix(r.URL.Path, "/to"):
			w.Header().Set("Location", r.URL.Query().Get("url"))
			w.WriteHeader(http.StatusTemporaryRedirect)
		case strings.HasSuffix(r.URL.Path, "/hang"):
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	}))
	s.EnableHTTP2 = true
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.TLS = &tls.Config{
		Certificates: []tls.Certificate{cert.pair},
		ClientAuth:   tls.RequestClientCert,
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if conn, ok := hello.Conn.(*net.TCPConn); ok && hello.ServerName != serverName {
				return nil, errors.Join(errors.New("unknown name"), conn.SetLinger(0), conn.Close())
			}
			return nil, nil
		},
	}
	s.StartTLS()
	n.t.Cleanup(s.Close)

	n.mu.Lock()
	defer n.mu.Unlock()
	n.addresses[host+":443"] = s.Listener.Addr().String()
	if serverName != loopbackName {
		n.ca = append(n.ca, cert.pem...)
	}
	return cert
}

// hosts serves each under its own name, and returns a config for the first.
func (n *network) hosts(hosts ...string) *rest.Config {
	for _, host := range hosts {
		n.serve(host, host)
	}
	return n.config("https://"+hosts[0], "", n.ca)
}

// loopback serves https://self, and returns its loopback config.
func (n *network) loopback() *rest.Config {
	return n.config("https://self", loopbackName, n.serve("self", loopbackName).pem)
}

func (n *network) config(host, serverName string, ca []byte) *rest.Config {
	return &rest.Config{
		Host:            host,
		BearerToken:     "SECRET",
		TLSClientConfig: rest.TLSClientConfig{ServerName: serverName, CAData: ca},
		Dial:            n.dial,
		Proxy:           http.ProxyURL(nil),
	}
}

func (n *network) dial(ctx context.Context, network, address string) (net.Conn, error) {
	n.mu.Lock()
	target, found := n.addresses[address]
	n.dials++
	n.mu.Unlock()
	if !found {
		return nil, fmt.Errorf("no server at %s", address)
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, target)
	if err != nil {
		return nil, err
	}
	count := func(delta int) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.open += delta
	}
	count(1)
	return &countedConn{Conn: conn, closed: sync.OnceFunc(func() { count(-1) })}, nil
}

type countedConn struct {
	net.Conn
	closed func()
}

func (c *countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

func (n *network) wantConnections(dials, open int) {
	n.t.Helper()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.dials != dials || n.open != open {
		n.t.Errorf("%d dials and %d open connections; want %d and %d", n.dials, n.open, dials, open)
	}
}

// wantRequests checks what the servers saw since it was last called.
func (n *network) wantRequests(want ...string) {
	n.t.Helper()
	n.mu.Lock()
	defer n.mu.Unlock()
	if diff := cmp.Diff(want, n.log); diff != "" {
		n.t.Errorf("requests (-want +got):\n%s", diff)
	}
	n.log = nil
}

// inMemory is a handler as a transport, which works under synctest.
type inMemory http.HandlerFunc

func (h inMemory) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	h(w, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	resp := w.Result()
	resp.Request = r
	return resp, nil
}

func newPool(t *testing.T, base *rest.Config, opts ...roundtripper.Option) *roundtripper.Pool {
	t.Helper()
	pool, err := roundtripper.NewPool(base, opts...)
	check(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func open(t *testing.T, pool *roundtripper.Pool, url string) *roundtripper.Conn {
	t.Helper()
	conn, err := pool.Open(url)
	check(t, err)
	return conn
}

// start sends a request as client-go would, through an http.Client that follows
// any redirect that it is given.
func start(ctx context.Context, config *rest.Config, method, path string) (*http.Response, error) {
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, method, config.Host+path, nil)
	if err != nil {
		return nil, err
	}
	resp, err := client.Do(req)
	return resp, errors.Unwrap(err) // without the URL, which is the test's own text
}

func send(ctx context.Context, config *rest.Config, method, path string) error {
	resp, err := start(ctx, config, method, path)
	if err != nil {
		return err
	}
	if resp.StatusCode != http.StatusOK {
		err = errors.New(resp.Status)
	}
	return errors.Join(err, resp.Body.Close())
}

func get(t *testing.T, config *rest.Config, path string) error {
	t.Helper()
	return send(t.Context(), config, http.MethodGet, path)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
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
