package roundtripper

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
)

// An Override changes how some endpoints are reached; see [WithOverride]. A
// field that is not set changes nothing.
type Override struct {
	// URL replaces the prefix in requests. Use it for an endpoint whose published address this process cannot reach. Everywhere
	// else, the endpoint keeps its published URL.
	URL string

	// ServerName is sent in the TLS handshake and expected in the certificate.
	// The default is the name of the host that is dialled.
	ServerName string

	// CAFile or CAData is what the certificate is verified against. The
	// default is what [WithCAFile] describes.
	CAFile string
	CAData []byte

	// Credentials replace those of the pool's rest.Config. Only these settings are read from it: the token, the user name and
	// password, the client certificate, the exec and auth providers, and the impersonation, if it has one. An empty config is
	// anonymous.
	Credentials *rest.Config
}

type override struct {
	Override
	prefix *url.URL
	target *url.URL // nil if URL is not set
}

func newOverride(prefix string, settings Override) (*override, error) {
	if settings.CAFile != "" && len(settings.CAData) > 0 {
		return nil, errors.New("set CAFile or CAData, not both")
	}
	o := &override{Override: settings}
	if settings.Credentials != nil {
		o.Credentials = new(*settings.Credentials)
	}
	var err error
	if _, scope, _ := kcpurl.Endpoint(prefix); scope != logicalcluster.Wildcard {
		return nil, fmt.Errorf("it would hold for all workspaces of the server, and not only for %q: remove /clusters/... from the prefix", scope)
	}
	if o.prefix, err = parseBase(prefix); err != nil {
		return nil, err
	}
	if settings.URL == "" {
		return o, nil
	}
	if o.target, err = parseBase(settings.URL); err != nil {
		return nil, err
	}
	return o, kcpurl.CheckScheme(o.prefix.String(), o.target.String())
}

// parseBase parses a URL as people type it.
func parseBase(raw string) (*url.URL, error) {
	clean, err := kcpurl.Normalize(raw)
	if err != nil {
		return nil, err
	}
	return url.Parse(clean)
}

// isBelow reports whether u starts with prefix, in whole segments.
func isBelow(u, prefix *url.URL) bool {
	return kcpurl.Origin(u) == kcpurl.Origin(prefix) && strings.HasPrefix(u.Path+"/", prefix.Path+"/")
}

// rebase moves u from below one prefix to below another.
func rebase(u, from, to *url.URL) *url.URL {
	return &url.URL{
		Scheme:   to.Scheme,
		Host:     to.Host,
		Path:     to.Path + strings.TrimPrefix(u.Path, from.Path),
		RawQuery: u.RawQuery,
	}
}
