package kcpurl

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/kcp-dev/logicalcluster/v3"
)

// Normalize returns the base URL that raw stands for. It drops surrounding
// space, empty path segments, a default port and a /clusters/... ending, and
// puts scheme and host in lower case. A URL with no scheme is https.
func Normalize(raw string) (string, error) {
	base, _, err := Split(raw)
	return base, err
}

// Split is [Normalize], and also returns the cluster that raw ended in, if any.
// The cluster is not checked.
func Split(raw string) (base string, cluster logicalcluster.Path, err error) {
	u, err := parse(strings.TrimSpace(raw))
	if err != nil {
		return "", logicalcluster.None, fmt.Errorf("invalid URL %q: %w", Redact(raw), err)
	}
	segments := strings.FieldsFunc(u.Path, func(r rune) bool { return r == '/' })
	for n := len(segments); n >= 2 && segments[n-2] == "clusters"; n -= 2 {
		if cluster.Empty() {
			cluster = logicalcluster.NewPath(segments[n-1])
		}
		segments = segments[:n-2]
	}
	base = Origin(u)
	for _, segment := range segments {
		base += "/" + strings.ReplaceAll(url.PathEscape(segment), "%2A", "*")
	}
	return base, cluster, nil
}

// Endpoint is [Split] for an endpoint's URL. It returns the workspace that the URL names, or else the wildcard.
func Endpoint(raw string) (base string, scope logicalcluster.Path, err error) {
	base, scope, err = Split(raw)
	if scope.Empty() || scope == logicalcluster.Wildcard {
		return base, logicalcluster.Wildcard, err
	}
	return base, scope, CheckCluster(scope)
}

// NormalizeEndpoint is [Normalize], but keeps an ending that names one workspace. It returns a
// malformed URL as it is.
func NormalizeEndpoint(raw string) string {
	switch base, scope, err := Endpoint(raw); {
	case err != nil:
		return raw
	case scope == logicalcluster.Wildcard:
		return base
	default:
		return base + scope.RequestPath()
	}
}

func parse(raw string) (*url.URL, error) {
	if raw == "" {
		return nil, errors.New("it is empty")
	}
	scheme, rest, found := strings.Cut(raw, "://")
	if !found {
		scheme, rest = "https", raw
	}
	// These come before url.Parse, whose errors quote what it could not read.
	switch scheme = strings.ToLower(scheme); {
	case strings.Contains(raw, "@"):
		return nil, errors.New("it has a user name or password")
	case strings.Contains(raw, "?"):
		return nil, errors.New("it has a query")
	case strings.Contains(raw, "#"):
		return nil, errors.New("it has a fragment")
	case scheme != "https" && scheme != "http":
		return nil, errors.New("the scheme must be https or http")
	case strings.ContainsFunc(raw, unicode.IsSpace):
		return nil, errors.New("it has a space in it")
	}
	u, err := url.Parse(scheme + "://" + rest)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	if err := checkHost(u); err != nil {
		return nil, err
	}
	if strings.Count(u.Path, "/") != strings.Count(rest, "/") {
		return nil, errors.New("its path has an escaped slash")
	}
	if strings.Contains(u.Path, "@") {
		return nil, errors.New("its path has an escaped @")
	}
	if HasDotSegment(u.Path) {
		return nil, errors.New(`its path has a "." or ".." segment`)
	}
	return u, nil
}

func checkHost(u *url.URL) error {
	host := u.Hostname()
	if host == "" {
		return errors.New("it has no host")
	}
	if strings.HasSuffix(u.Host, ":") {
		return errors.New(`the ":" is followed by neither "//" nor a port`)
	}
	if port := u.Port(); port != "" {
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return errors.New("the port must be from 1 to 65535")
		}
	}
	if strings.HasPrefix(u.Host, "[") {
		if addr, err := netip.ParseAddr(host); err != nil || addr.Zone() != "" {
			return errors.New("the host in brackets must be an IPv6 address with no zone")
		}
		return nil
	}
	if strings.ContainsFunc(host, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-._", r)
	}) {
		return errors.New("the host is neither a name nor an address")
	}
	return nil
}

// Origin returns u's scheme, host and port, spelt as in a base URL.
func Origin(u *url.URL) string {
	scheme, host := strings.ToLower(u.Scheme), strings.ToLower(u.Hostname())
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	if port := Port(u); port != defaultPort(scheme) {
		host += ":" + port
	}
	return scheme + "://" + host
}

// Port returns the port that a request to u is sent to.
func Port(u *url.URL) string {
	if u.Port() == "" {
		return defaultPort(u.Scheme)
	}
	return strings.TrimLeft(u.Port(), "0")
}

func defaultPort(scheme string) string {
	if strings.EqualFold(scheme, "http") {
		return "80"
	}
	return "443"
}

// CheckScheme refuses a step from an https URL to an http one. Both are base
// URLs or origins, and from may be empty.
func CheckScheme(from, to string) error {
	if strings.HasPrefix(from, "https://") && !strings.HasPrefix(to, "https://") {
		return fmt.Errorf("%s is not https, as %s is: credentials would travel in the clear", to, from)
	}
	return nil
}

// HasDotSegment reports whether a server might resolve path to another path.
func HasDotSegment(path string) bool {
	return slices.ContainsFunc(strings.Split(path, "/"), func(s string) bool { return s == "." || s == ".." })
}

// Redact returns raw without the parts that may be secret: user information,
// query and fragment. It works on text that does not parse, too.
func Redact(raw string) string {
	raw = strings.TrimSpace(raw)
	start, end := 0, len(raw)
	if i := strings.Index(raw, "://"); i >= 0 && !strings.ContainsAny(raw[:i], ":@?#") {
		start = i + len("://")
	}
	ending := ""
	if i := strings.IndexAny(raw, "?#"); i >= 0 {
		end, ending = i, raw[i:i+1]+"..."
	}
	switch at := strings.LastIndex(raw, "@"); {
	case at < 0:
		return raw[:end] + ending
	case at < end:
		return raw[:start] + "...@" + raw[at+1:end] + ending
	default:
		// Either the password has a "?" or the query has an "@".
		return raw[:start] + "..."
	}
}
