package roundtripper

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/shardwatch/shardwatch/internal/kcpurl"
)

const maxRedirects = 10

// follow sends req and follows its redirects. It never returns one: the
// http.Client above would follow it without any of these checks.
func (c *Conn) follow(req *http.Request) (*http.Response, error) {
	for redirects := 0; ; redirects++ {
		resp, err := c.hop.RoundTrip(req)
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
		target, err := c.resolve(req.URL, location)
		if err != nil {
			return nil, fmt.Errorf("refusing a redirect to %q: %w", kcpurl.Redact(location), err)
		}
		if err := c.checkRedirect(req, target, redirects); err != nil {
			return nil, fmt.Errorf("refusing a redirect to %q: %w", display(target), err)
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

// resolve returns the published URL that a Location header stands for. A server
// behind an override answers in terms of the URL that was really sent, and the
// target must come under that override again.
func (c *Conn) resolve(from *url.URL, location string) (*url.URL, error) {
	if location == "" {
		return nil, errors.New("it has no Location header")
	}
	r, sent, err := c.pool.route(from)
	if err != nil {
		return nil, err
	}
	target, err := sent.Parse(location)
	if err != nil {
		return nil, errors.New("it is not a URL") // err would quote all of it
	}
	// Hosts are compared in lower case, so that is the name to dial.
	target.Host = strings.ToLower(target.Host)
	if o := r.override; o != nil && o.target != nil && isBelow(target, o.target) {
		return rebase(target, o.target, o.prefix), nil
	}
	return target, nil
}

func (c *Conn) checkRedirect(req *http.Request, target *url.URL, redirects int) error {
	switch {
	case !isRead(req):
		return fmt.Errorf("the %s would be sent twice", req.Method)
	case redirects == maxRedirects:
		return fmt.Errorf("there were %d before it", maxRedirects)
	case target.Scheme != "https" && target.Scheme != "http":
		return errors.New("the scheme must be https or http")
	case target.User != nil:
		return errors.New("it has a user name or password")
	}
	if err := kcpurl.CheckScheme(kcpurl.Origin(req.URL), kcpurl.Origin(target)); err != nil {
		return err
	}
	if !c.pool.trusts(target) {
		return errors.New("its host is not the base's, an open endpoint's or an allowed one")
	}
	return nil
}

// redirected returns req for target. The target's route adds the credentials
// that belong there, so any that the caller set stay behind.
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
