package roundtripper

import (
	"crypto/x509"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/internal/net/transport"
)

// This file decides which hosts may be given the credentials.

// checkHost refuses u, which is what a route dials, unless the user can have meant it. With
// byCA, that still depends on [checkPrivateCA].
func (p *Pool) checkHost(r route, u *url.URL) (byCA bool, _ error) {
	relocated := r.override != nil && r.override.target != nil
	switch {
	case r.origin == p.origin, relocated, p.lists(u):
		return false, nil
	case p.allowed != nil:
		return false, fmt.Errorf("%q is %w: add it to WithAllowedHosts", r.origin, transport.ErrHostNotAllowed)
	case p.origin == "":
		return false, nil // With no server to name them, all URLs are the caller's own.
	case r.override != nil, domainOf(nameOf(p.baseConn.url)) == domainOf(nameOf(u)):
		return false, nil
	}
	config := p.configFor(r)
	if hasCA := config.CAFile != "" || len(config.CAData) > 0; !hasCA || u.Scheme != "https" {
		return false, errOutsideDomain(r.origin)
	}
	return true, nil
}

// lists reports whether the user has named u's host in an option.
func (p *Pool) lists(u *url.URL) bool {
	if p.allowed != nil {
		return p.allowed.has(u)
	}
	return p.extra.has(u)
}

func errOutsideDomain(origin string) error {
	return fmt.Errorf("%q is %w: it is outside the domain of the config's server, and the config does not trust only private CAs. "+
		"If the host is yours, allow it with roundtripper.WithExtraHosts, or with --extra-host for the command",
		origin, transport.ErrHostNotAllowed)
}

// nameOf returns a URL's host in one spelling.
func nameOf(u *url.URL) string {
	if address, err := netip.ParseAddr(u.Hostname()); err == nil {
		return address.String()
	}
	return strings.TrimSuffix(strings.ToLower(u.Hostname()), ".")
}

// domainOf returns the part of a host name that someone has registered, such as example.co.uk.
func domainOf(host string) string {
	if address, err := netip.ParseAddr(host); address.IsLoopback() {
		return "localhost"
	} else if err == nil {
		return host
	}
	domain, _ := publicsuffix.EffectiveTLDPlusOne(host)
	if domain == "" || slices.ContainsFunc(sharedDomains, func(shared string) bool { return strings.HasSuffix(host, "."+shared) }) {
		return host
	}
	return domain
}

// sharedDomains give names to anyone, and the Public Suffix List has at most a part of them.
var sharedDomains = []string{"amazonaws.com", "azure.com", "cluster.local", "nip.io", "sslip.io", "traefik.me"}

// checkPrivateCA refuses a config that trusts a CA which the system trusts too. Such a CA gives
// certificates to anyone, so it says nothing about who owns a host. It reads the CA's file.
func checkPrivateCA(config *rest.Config, origin string) error {
	own := &rest.Config{TLSClientConfig: rest.TLSClientConfig{CAFile: config.CAFile, CAData: config.CAData}}
	if err := rest.LoadTLSFiles(own); err != nil {
		return err
	}
	authorities, err := cert.ParseCertsPEM(own.CAData)
	if err != nil {
		return err
	}
	for _, ca := range authorities {
		if _, err := ca.Verify(x509.VerifyOptions{KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}); err == nil {
			return errOutsideDomain(origin)
		}
	}
	return nil
}

// A hostList is the hosts that the user named.
type hostList []allowedHost

type allowedHost struct {
	name       string
	subdomains bool   // names below name, and not name itself
	port       string // empty for any
}

func (l *hostList) addAll(hosts []string) error {
	for _, host := range hosts {
		if err := l.add(host); err != nil {
			return fmt.Errorf("allowed host: %w", err)
		}
	}
	return nil
}

// add also takes a whole URL, which stands for its host and port.
func (l *hostList) add(raw string) error {
	raw = strings.TrimSpace(raw)
	if _, err := netip.ParsePrefix(raw); err == nil {
		return fmt.Errorf("%q is a range of addresses: name each host", raw)
	}
	// A leading dot means the same in NO_PROXY.
	name := strings.TrimPrefix(strings.TrimPrefix(raw, "*."), ".")
	raw, subdomains := name, name != raw
	clean, err := kcpurl.Normalize(raw)
	if err != nil {
		return err
	}
	u, err := url.Parse(clean)
	if err != nil {
		return fmt.Errorf("parsing %s: %w", clean, err)
	}
	host := allowedHost{name: nameOf(u), subdomains: subdomains}
	// Normalize drops a port of 443, so look for one in what was typed.
	authority, _, _ := strings.Cut(raw, "/")
	if strings.LastIndex(authority, ":") > strings.LastIndex(authority, "]") {
		host.port = kcpurl.Port(u)
	}
	*l = append(*l, host)
	return nil
}

func (l hostList) has(u *url.URL) bool {
	name, port := nameOf(u), kcpurl.Port(u)
	return slices.ContainsFunc(l, func(host allowedHost) bool {
		if host.port != "" && host.port != port {
			return false
		}
		if host.subdomains {
			return strings.HasSuffix(name, "."+host.name)
		}
		return name == host.name
	})
}
