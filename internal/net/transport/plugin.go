package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"k8s.io/client-go/rest"
	clienttransport "k8s.io/client-go/transport"
)

// ErrNoCredentials is in the error of a request whose exec plugin failed or hangs.
var ErrNoCredentials = errors.New("no credentials")

// credential is one output of an exec plugin. Equal outputs of one run are equal values.
type credential struct {
	authorization string
	certificate   *tls.Certificate
	// term counts how often the plugin has replaced its certificate without being forced to.
	term int
}

// plugin gets credentials from client-go's authenticator for one exec config.
//
// Used in the ordinary way, that authenticator is shared by the whole process. It
// runs the plugin after each 401 while all other requests wait, with no context,
// and then closes every connection if the certificate has changed. So no real
// request passes through it here, and it knows of no connection.
type plugin struct {
	command     string
	wrap        clienttransport.WrapperFunc
	certificate func() (*tls.Certificate, error)

	mu      sync.Mutex
	last    *credential // nil until a run has succeeded
	running *run        // nil unless the authenticator is being asked
}

// run is one call of the authenticator. Its results are set before done is closed.
type run struct {
	// forced says that a 401 caused it, so the last credential may still work elsewhere.
	forced bool
	done   chan struct{}
	result credential
	err    error
}

// plugins has a *plugin for each authenticator, which client-go keeps for good too.
var plugins sync.Map

// pluginOf returns nil if the config has other credentials, which then win.
func pluginOf(config *rest.Config) (*plugin, error) {
	bare := *config
	bare.WrapTransport, bare.Dial = nil, nil
	wired, err := bare.TransportConfig()
	if err != nil || wired.TLS.GetCertHolder == nil {
		return nil, err
	}
	holder := wired.TLS.GetCertHolder
	p, _ := plugins.LoadOrStore(holder, &plugin{command: config.ExecProvider.Command, wrap: wired.WrapTransport, certificate: holder.GetCert})
	return p.(*plugin), nil
}

// get returns the credential for a server. refused is the one to which that server
// last answered 401, or nil.
func (p *plugin) get(ctx context.Context, refused *credential) (credential, error) {
	p.mu.Lock()
	if p.running == nil {
		p.start(nil)
	}
	r, last := p.running, p.last
	p.mu.Unlock()
	if r.forced && last != nil && (refused == nil || *refused != *last) {
		return *last, nil
	}
	select {
	case <-r.done:
		return r.result, r.err
	case <-ctx.Done():
		return credential{}, fmt.Errorf("%w: the plugin %q has not finished: %w", ErrNoCredentials, p.command, context.Cause(ctx))
	}
}

// renew has the plugin run again, unless it has done so since it gave the refused
// credential. It reports false if that has to be tried again.
func (p *plugin) renew(refused credential) (settled bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running != nil {
		return p.running.forced
	}
	if p.last != nil && *p.last == refused {
		p.start(&refused)
	}
	return true
}

// start needs p.mu. Nothing can end a plugin that hangs, so nobody waits for this
// goroutine. There is at most one for each plugin.
func (p *plugin) start(refused *credential) {
	r := &run{forced: refused != nil, done: make(chan struct{})}
	p.running = r
	go func() {
		defer close(r.done)
		if refused != nil {
			_, _ = p.ask(http.StatusUnauthorized) // A failure shows in the next call.
		}
		r.result, r.err = p.ask(http.StatusOK)
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.running = nil; r.err != nil {
			r.err = fmt.Errorf("%w: %w", ErrNoCredentials, withoutOutput(r.err))
			return
		}
		if last := p.last; last != nil {
			if r.result.term = last.term; !r.forced && r.result.certificate != last.certificate {
				r.result.term++
			}
		}
		p.last = &r.result
	}()
}

// withoutOutput replaces an error of client-go's that can quote what the plugin printed, token included.
func withoutOutput(err error) error {
	if strings.Contains(err.Error(), "decoding stdout") {
		return errors.New("the plugin's output is not an ExecCredential in JSON, with a kind and an apiVersion")
	}
	return err
}

// ask passes a request through the authenticator to a server that is not there,
// and that answers with a status code.
func (p *plugin) ask(code int) (c credential, err error) {
	resp, err := p.wrap(Func(func(req *http.Request) (*http.Response, error) {
		c.authorization = req.Header.Get("Authorization")
		return &http.Response{StatusCode: code, Body: http.NoBody}, nil
	})).RoundTrip(&http.Request{Header: http.Header{}})
	if err != nil {
		return c, err
	}
	_ = resp.Body.Close()
	c.certificate, err = p.certificate()
	return c, err
}
