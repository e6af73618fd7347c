package transport

import (
	"crypto/tls"
	"net/http"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	clienttransport "k8s.io/client-go/transport"
)

// renewEvery is how often a server that refuses every credential can make the
// plugin run.
const renewEvery = 10 * time.Second

// login is one server's use of a plugin.
type login struct {
	plugin *plugin
	pool   *pool

	mu sync.Mutex
	// certificate is the one with which the open connections were made, in the plugin's
	// term. doubted says that the last request failed in a way that it may be to blame for.
	certificate *tls.Certificate
	term        int
	doubted     bool
	// refused is what the server last answered 401 to, or nil if it has accepted
	// a request since. renewed is when that last made the plugin run.
	refused *credential
	renewed time.Time
}

// withPlugin is For for a config that has an exec plugin.
func withPlugin(config *rest.Config) (http.RoundTripper, error) {
	p, err := pluginOf(config)
	if err != nil {
		return nil, err
	}
	config.ExecProvider = nil
	wired, err := config.TransportConfig()
	if err != nil {
		return nil, err
	}
	if p == nil {
		return clienttransport.New(wired)
	}
	l := &login{plugin: p}
	if l.pool, err = newPool(*wired, l.getCertificate); err != nil {
		return nil, err
	}
	wired.WrapTransport = l.wrap
	return clienttransport.HTTPWrappersForConfig(wired, l.pool)
}

func (l *login) getCertificate() (*tls.Certificate, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.certificate, nil
}

func (l *login) wrap(next http.RoundTripper) http.RoundTripper {
	return Func(func(req *http.Request) (*http.Response, error) {
		// As in client-go, a request's own credentials win.
		if req.Header.Get("Authorization") != "" {
			return next.RoundTrip(req)
		}
		c, err := l.plugin.get(req.Context(), l.renewIfRefused())
		if err != nil {
			return Refuse(req, err)
		}
		c.certificate = l.chooseCertificate(c)
		if c.authorization != "" {
			req = req.Clone(req.Context())
			req.Header.Set("Authorization", c.authorization)
		}
		resp, err := next.RoundTrip(req)
		if err == nil {
			l.noteAnswer(c, resp.StatusCode)
			l.renewIfRefused()
		} else if req.Context().Err() == nil {
			l.noteFailure()
		}
		return resp, err
	})
}

func (l *login) noteAnswer(sent credential, code int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.doubted = code == http.StatusForbidden; code == http.StatusUnauthorized {
		l.refused = &sent
	} else {
		l.refused, l.renewed = nil, time.Time{}
	}
}

func (l *login) noteFailure() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.doubted = true
}

// renewIfRefused returns the refused credential, or nil.
func (l *login) renewIfRefused() *credential {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refused != nil && time.Since(l.renewed) >= renewEvery && l.plugin.renew(*l.refused) {
		l.renewed = time.Now()
	}
	return l.refused
}

// chooseCertificate returns the certificate for a request, given the plugin's latest
// credential. Changing it means closing the connections. So if it is new only because
// of another server's 401, the old one is kept while it works.
func (l *login) chooseCertificate(latest credential) *tls.Certificate {
	l.mu.Lock()
	defer l.mu.Unlock()
	old := l.certificate
	works := old != nil && !l.doubted && (l.refused == nil || l.refused.certificate != old) && time.Until(old.Leaf.NotAfter) > time.Minute
	if latest.term < l.term || latest.term == l.term && works {
		return old
	}
	l.certificate, l.term = latest.certificate, latest.term
	if old != l.certificate && (old == nil || l.certificate == nil || !old.Leaf.Equal(l.certificate.Leaf)) {
		_ = l.pool.replace() // The connections are closed even if it fails.
	}
	return l.certificate
}
