package roundtripper

import (
	"net/url"

	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/internal/net/transport"
)

// resolve returns the published URL that a Location header stands for. A server
// behind an override answers in terms of the URL that was really sent, and the
// target must come under that override again.
func (p *Pool) resolve(from *url.URL, location string) (*url.URL, error) {
	r, sent, err := p.route(from)
	if err != nil {
		return nil, err
	}
	target, err := transport.Resolve(sent, location)
	if o := r.override; err == nil && o != nil && o.target != nil && isBelow(target, o.target) {
		return rebase(target, o.target, o.prefix), nil
	}
	return target, err
}

// trusts reports whether a redirect may lead to u's host.
func (p *Pool) trusts(u *url.URL) bool {
	origin := kcpurl.Origin(u)
	if origin == p.origin || p.lists(u) {
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for c := range p.conns {
		if c.origin == origin {
			return true
		}
	}
	return false
}
