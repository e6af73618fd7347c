package roundtripper

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/client-go/rest"
	clienttransport "k8s.io/client-go/transport"

	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/internal/net/transport"
)

// loopbackServerName marks the config that an API server hands to clients in
// its own process. Its CA and its token fit that server's listener alone.
const loopbackServerName = "apiserver-loopback-client"

// A route is all that decides a request's TLS settings and credentials.
type route struct {
	origin   string // of the server that is dialled
	override *override
	// byCA says that the host is allowed only if the CA which verifies it is a private one.
	byCA bool
}

// route returns the route for u, and the URL to send in its place. It refuses
// what the pool's settings forbid, whoever named u.
func (p *Pool) route(u *url.URL) (route, *url.URL, error) {
	var r route
	for _, o := range p.overrides {
		if isBelow(u, o.prefix) && (r.override == nil || len(o.prefix.Path) > len(r.override.prefix.Path)) {
			r.override = o
		}
	}
	if r.override != nil && r.override.target != nil {
		u = rebase(u, r.override.prefix, r.override.target)
	}
	r.origin = kcpurl.Origin(u)

	if err := kcpurl.CheckScheme(p.origin, r.origin); err != nil {
		return route{}, nil, err
	}
	byCA, err := p.checkHost(r, u)
	if err != nil {
		return route{}, nil, err
	}
	r.byCA = byCA
	return r, u, nil
}

// configFor derives a route's config from the base. Host stays the base's: it
// plays no part in a transport, except that exec and auth providers file their
// logins under it.
func (p *Pool) configFor(r route) *rest.Config {
	config := new(p.base)
	loopback := config.ServerName == loopbackServerName

	if r.origin != p.origin {
		// With no host of its own, a server name was meant for the endpoints.
		if loopback || p.origin != "" {
			config.ServerName = ""
		}
		if loopback {
			config.BearerToken, config.BearerTokenFile = "", ""
			config.CAFile, config.CAData = "", nil
		}
		if p.caFile != "" {
			setCA(config, p.caFile, nil)
		}
		if p.certificate != nil {
			setCredentials(config, p.certificate)
		}
	}

	if o := r.override; o != nil {
		if o.ServerName != "" {
			config.ServerName = o.ServerName
		}
		if o.CAFile != "" || len(o.CAData) > 0 {
			setCA(config, o.CAFile, o.CAData)
		}
		if o.Credentials != nil {
			setCredentials(config, o.Credentials)
			confineLoopbackToken(config, o.Credentials, r.origin)
		}
	}
	confineLoopbackToken(config, &p.base, r.origin)
	return config
}

func setCA(config *rest.Config, file string, data []byte) {
	config.CAFile, config.CAData, config.Insecure = file, data, false
}

// setCredentials keeps the base's impersonation unless from has its own, since
// dropping it could only widen what a request may do.
func setCredentials(config, from *rest.Config) {
	config.BearerToken, config.BearerTokenFile = from.BearerToken, from.BearerTokenFile
	config.Username, config.Password = from.Username, from.Password
	config.CertFile, config.CertData = from.CertFile, from.CertData
	config.KeyFile, config.KeyData = from.KeyFile, from.KeyData
	config.ExecProvider = from.ExecProvider
	config.AuthProvider, config.AuthConfigPersister = from.AuthProvider, from.AuthConfigPersister
	if from.Host != "" {
		config.Host = from.Host
	}
	if from.Impersonate.UserName != "" {
		config.Impersonate = from.Impersonate
	}
}

// confineLoopbackToken makes config refuse to send owner's token to origin, if
// owner is the loopback config of another listener. The check sits below every
// wrapper, so it holds however the token got into the request.
func confineLoopbackToken(config, owner *rest.Config, origin string) {
	if owner.ServerName != loopbackServerName || owner.BearerToken == "" {
		return
	}
	if listener, err := parseBase(owner.Host); err == nil && kcpurl.Origin(listener) == origin {
		return
	}
	token := owner.BearerToken
	config.WrapTransport = clienttransport.Wrappers(func(next http.RoundTripper) http.RoundTripper {
		return transport.Func(func(req *http.Request) (*http.Response, error) {
			if _, sent, _ := strings.Cut(req.Header.Get("Authorization"), " "); sent == token {
				return transport.Refuse(req, fmt.Errorf("refusing to send a loopback token to %s, which is not its listener", origin))
			}
			return next.RoundTrip(req)
		})
	}, config.WrapTransport)
}
