package roundtripper

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
)

// An allowList is the hosts that the user named.
type allowList struct {
	limited bool // endpoints must be on the list
	hosts   []allowedHost
}

type allowedHost struct {
	name       string
	subdomains bool   // names below name, and not name itself
	port       string // empty for any
}

// add also takes a whole URL, which stands for its host and port.
func (l *allowList) add(raw string) error {
	raw, subdomains := strings.CutPrefix(strings.TrimSpace(raw), "*.")
	clean, err := kcpurl.Normalize(raw)
	if err != nil {
		return err
	}
	u, err := url.Parse(clean)
	if err != nil {
		return fmt.Errorf("parsing %s: %w", clean, err)
	}
	host := allowedHost{name: u.Hostname(), subdomains: subdomains}
	// Normalize drops a port of 443, so look for one in what was typed.
	authority, _, _ := strings.Cut(raw, "/")
	if strings.LastIndex(authority, ":") > strings.LastIndex(authority, "]") {
		host.port = kcpurl.Port(u)
	}
	l.hosts = append(l.hosts, host)
	return nil
}

func (l *allowList) has(u *url.URL) bool {
	name, port := strings.ToLower(u.Hostname()), kcpurl.Port(u)
	return slices.ContainsFunc(l.hosts, func(host allowedHost) bool {
		if host.port != "" && host.port != port {
			return false
		}
		if host.subdomains {
			return strings.HasSuffix(name, "."+host.name)
		}
		return name == host.name
	})
}
