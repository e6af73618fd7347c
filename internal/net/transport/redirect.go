package transport

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
)

const maxRedirects = 10

// ErrHostNotAllowed is in the error for a host that may not be given the credentials.
var ErrHostNotAllowed = errors.New("not among the allowed hosts")

// Redirects follows redirects, and never returns one: an http.Client would follow
// it to any host, and client-go's transports add credentials to every request.
//
// A GET or HEAD follows up to ten, each to the same host or a trusted one, and
// never from https to http. Any other redirect is an error that names the target.
type Redirects struct {
	Next http.RoundTripper
	// Trusts says which other hosts may be asked. If it is nil, none may.
	Trusts func(*url.URL) bool
	// Resolve returns the URL that a Location header stands for. The default is [Resolve].
	Resolve func(from *url.URL, location string) (*url.URL, error)
}

// RoundTrip implements http.RoundTripper.
func (r Redirects) RoundTrip(req *http.Request) (*http.Response, error) {
	resolve := r.Resolve
	if resolve == nil {
		resolve = Resolve
	}
	for redirects := 0; ; redirects++ {
		resp, err := r.Next.RoundTrip(req)
		if err != nil {
			if redirects > 0 {
				err = fmt.Errorf("after a redirect to %q: %w", display(req.URL), err)
			}
			return nil, err
		}
		if !isRedirect(resp.StatusCode) {
			return resp, nil
		}
		if resp.Body != nil {
			_ = resp.Body.Close()
		}

		location := resp.Header.Get("Location")
		target, err := resolve(req.URL, location)
		if err != nil {
			return nil, fmt.Errorf("refusing a redirect to %q: %w", kcpurl.Redact(location), err)
		}
		if err := r.check(req, target, redirects); err != nil {
			host := &url.URL{Scheme: target.Scheme, Host: target.Host}
			return nil, fmt.Errorf("refusing a redirect to %s (%q): %w", host, display(target), err)
		}
		req = redirected(req, target)
	}
}

func isRedirect(status int) bool {
	switch status {
	case http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther,
		http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		return true
	}
	return false
}

// Resolve returns the URL that a Location header stands for.
func Resolve(from *url.URL, location string) (*url.URL, error) {
	if location == "" {
		return nil, errors.New("it has no Location header")
	}
	target, err := from.Parse(location)
	if err != nil {
		return nil, errors.New("it is not a URL") // err would quote all of it
	}
	// Hosts are compared in lower case, so that is the name to dial.
	target.Host = strings.ToLower(target.Host)
	return target, nil
}

func (r Redirects) check(req *http.Request, target *url.URL, redirects int) error {
	switch {
	case !IsRead(req):
		return fmt.Errorf("the %s would be sent twice", req.Method)
	case redirects == maxRedirects:
		return fmt.Errorf("there were %d redirects before it", maxRedirects)
	case target.Scheme != "https" && target.Scheme != "http":
		return errors.New("the scheme must be https or http")
	case target.User != nil:
		return errors.New("it has a user name or password")
	}
	from, to := kcpurl.Origin(req.URL), kcpurl.Origin(target)
	if err := kcpurl.CheckScheme(from, to); err != nil {
		return err
	}
	if to != from && (r.Trusts == nil || !r.Trusts(target)) {
		return errors.New("its host is not one that may be given the credentials")
	}
	return nil
}

// IsRead reports whether req changes nothing, so that it may be sent twice.
func IsRead(req *http.Request) bool {
	return req.Method == "" || req.Method == http.MethodGet || req.Method == http.MethodHead
}

// redirected returns req for target. The transport adds the credentials that
// belong there, so any that the caller set stay behind.
func redirected(req *http.Request, target *url.URL) *http.Request {
	next := req.Clone(req.Context())
	next.URL, next.Host = target, ""
	next.Body, next.GetBody, next.ContentLength = nil, nil, 0
	if kcpurl.Origin(target) != kcpurl.Origin(req.URL) {
		next.Header.Del("Authorization")
		next.Header.Del("Cookie")
	}
	return next
}

// display leaves out the parts of u that may be secret.
func display(u *url.URL) string {
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}
