package transport

import (
	"crypto/tls"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	clienttransport "k8s.io/client-go/transport"
	"k8s.io/client-go/util/connrotation"
)

// pool is the lowest layer of a transport whose connections can all be replaced. To close
// them is not enough: net/http offers a closed connection to new requests until its reader notices.
type pool struct {
	config      clienttransport.Config
	certificate func() (*tls.Certificate, error)
	dialer      *connrotation.Dialer
	current     atomic.Pointer[http.RoundTripper]
}

func newPool(config clienttransport.Config, certificate func() (*tls.Certificate, error)) (*pool, error) {
	dial := (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	if config.DialHolder != nil {
		dial = config.DialHolder.Dial
	}
	if config.Proxy == nil {
		// This is the default. Naming it keeps the pool out of client-go's cache, which would never let go of it.
		config.Proxy = http.ProxyFromEnvironment
	}
	p := &pool{config: config, certificate: certificate, dialer: connrotation.NewDialer(dial)}
	return p, p.replace()
}

// replace closes the connections, and has later requests make new ones.
func (p *pool) replace() error {
	p.dialer.CloseAll()
	config := p.config
	config.DialHolder = &clienttransport.DialHolder{Dial: p.dialer.DialContext}
	config.TLS.GetCertHolder = &clienttransport.GetCertHolder{GetCert: p.certificate}
	config.WrapTransport = func(lowest http.RoundTripper) http.RoundTripper {
		p.current.Store(&lowest)
		return lowest
	}
	_, err := clienttransport.New(&config)
	return err
}

func (p *pool) RoundTrip(req *http.Request) (*http.Response, error) {
	return p.WrappedRoundTripper().RoundTrip(req)
}

// WrappedRoundTripper lets client-go's helpers reach the real transport.
func (p *pool) WrappedRoundTripper() http.RoundTripper { return *p.current.Load() }
