package transport_test

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/net/transport"
	"github.com/shardwatch/shardwatch/internal/net/transport/plugintest"
)

// changing is a server, and a config whose plugin can change its certificate for any request.
type changing struct {
	shard
	plugin *plugintest.Plugin
	config *rest.Config
}

func newChanging(t *testing.T) *changing {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Name", r.TLS.PeerCertificates[0].DNSNames[0])
	}))
	server.EnableHTTP2, server.TLS = true, &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.StartTLS()
	t.Cleanup(server.Close)
	c := &changing{shard: shard{url: server.URL}, plugin: plugintest.New(t)}
	c.config = &rest.Config{ExecProvider: c.plugin.Config}
	c.config.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return c
}

func (c *changing) give(name string) {
	status := credentials["certificate"](name)
	status["expirationTimestamp"] = "2001-01-01T00:00:00Z"
	c.plugin.Give(status)
}

func TestTLSSettingsOfAWrapperOutliveACertificate(t *testing.T) {
	c := newChanging(t)
	var checks atomic.Int64
	c.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		must(utilnet.TLSClientConfig(next)).VerifyConnection = func(tls.ConnectionState) error { checks.Add(1); return nil }
		return next
	})
	c.transport = must(transport.For(c.config))
	for _, name := range []string{"old", "new"} {
		c.give(name)
		c.expect(t, "200 "+name)
	}
	if checks.Load() != 2 {
		t.Errorf("%d of 2 connections were checked", checks.Load())
	}
}

func TestTrustOutlivesACertificateThatChangesWhileTheCAFileIsRewritten(t *testing.T) {
	c := newChanging(t)
	file := filepath.Join(t.TempDir(), "ca")
	write := func(data []byte) {
		if err := os.WriteFile(file, data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	ca := c.config.CAData
	write(ca)
	c.config.CAFile, c.config.CAData = file, nil
	c.transport = must(transport.For(c.config))
	c.give("old")
	c.expect(t, "200 old")

	write(nil)
	c.give("new")
	_, _ = get(t.Context(), c.transport, c.url) // It may be sent on the closed connection.
	write(ca)
	c.expect(t, "200 new")
}

// heldReader is a connection whose handshake does not get on.
type heldReader struct {
	net.Conn
	reading chan<- struct{}
	until   <-chan struct{}
}

func (c heldReader) Read([]byte) (int, error) {
	close(c.reading)
	<-c.until
	return 0, net.ErrClosed
}

func TestANewCertificateDoesNotShareTheDialThatItEnded(t *testing.T) {
	c := newChanging(t)
	reading := make(chan struct{})
	c.config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if c.dials.Add(1) == 1 {
			return heldReader{conn, reading, t.Context().Done()}, err
		}
		return conn, err
	}
	c.transport = must(transport.For(c.config))
	c.give("old")
	go func() { _, _ = get(t.Context(), c.transport, c.url) }()
	<-reading
	c.give("new")
	c.expect(t, "200 new")
}
