package transport

import (
	"crypto/tls"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	clienttransport "k8s.io/client-go/transport"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/connrotation"
)

// pool is the lower half of a transport, up to the config's WrapTransport, and can be made anew.
// To close its connections is not enough: net/http offers a closed one to new requests until its
// reader notices.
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

// replace closes the connections, and has later requests make new ones. If it fails, the
// transport from before makes them.
func (p *pool) replace() error {
	p.dialer.CloseAll()
	config := p.config
	if file := config.TLS.CAFile; p.current.Load() != nil && file != "" && len(config.TLS.CAData) == 0 {
		// client-go takes a file that is being rewritten to mean that nobody is trusted.
		if _, err := cert.NewPool(file); err != nil {
			return err
		}
	}
	config.DialHolder = &clienttransport.DialHolder{Dial: p.dialer.DialContext}
	config.TLS.GetCertHolder = &clienttransport.GetCertHolder{GetCert: p.certificate}
	config.Wrap(func(lower http.RoundTripper) http.RoundTripper {
		p.current.Store(&lower)
		return lower
	})
	_, err := clienttransport.New(&config)
	return err
}

func (p *pool) RoundTrip(req *http.Request) (*http.Response, error) {
	return (*p.current.Load()).RoundTrip(req)
}
