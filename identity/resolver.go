package identity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/leaf/patience"
)

// logicalClusters is built into every shard. It needs no identity, although
// its group also holds a resource that does.
var logicalClusters = schema.GroupResource{Group: "core.kcp.io", Resource: "logicalclusters"}

// A Resolver finds and remembers identity hashes. It is safe for concurrent
// use, and needs no closing.
type Resolver struct {
	entries []*entry // in the rules' order
	byKey   map[schema.GroupResource]*entry

	mu        sync.Mutex
	listeners []*listener
}

type listener struct {
	done <-chan struct{}
	fn   func(schema.GroupResource)
}

// NewResolver returns a resolver that looks up identity hashes through config. That config may point to a different server than
// the requests that use the hashes. NewResolver does no I/O.
//
// It returns an error for a nil config, for a malformed name, workspace or hash, and for two rules for the same group or the
// same resource.
func NewResolver(config *rest.Config, rules ...Rule) (*Resolver, error) {
	if config == nil {
		return nil, errors.New("identity resolver: the config is nil")
	}
	r := &Resolver{byKey: map[schema.GroupResource]*entry{}}
	for _, rule := range rules {
		if rule.err != nil {
			return nil, fmt.Errorf("identity rule: %w", rule.err)
		}
		if len(rule.mappings) == 0 {
			return nil, errors.New("identity rule: it is empty")
		}
		for _, m := range rule.mappings {
			if err := r.add(m, config); err != nil {
				return nil, fmt.Errorf("identity rule for %s: %w", subject(m.key), err)
			}
		}
	}
	return r, nil
}

func (r *Resolver) add(m mapping, config *rest.Config) error {
	if r.byKey[m.key] != nil {
		return errors.New("there are two")
	}
	e := &entry{key: m.key, optional: m.optional, inUse: map[schema.GroupResource]struct{}{}}
	for _, source := range m.sources {
		if source.err != nil {
			return source.err
		}
		if source.hash != "" {
			e.hash = source.hash
			continue
		}
		l, err := newLookup(source, config)
		if err != nil {
			return err
		}
		e.lookups = append(e.lookups, l)
	}
	e.searchTimeout = patience.New(lookupTimeout/time.Duration(max(len(e.lookups), 1)), longestTimeout)
	e.recheckTimeout = patience.New(recheckTimeout, longestTimeout)
	r.entries, r.byKey[m.key] = append(r.entries, e), e
	return nil
}

func (r *Resolver) entryFor(resource schema.GroupResource) *entry {
	if resource == logicalClusters {
		return nil
	}
	return cmp.Or(r.byKey[resource], r.byKey[schema.GroupResource{Group: resource.Group}])
}

// Resolve finds the hash of every rule in advance, so that no request has to wait for one. It retries until it has all hashes
// or ctx ends. If ctx ends first, the error names each rule whose hash is missing, with its last failure.
func (r *Resolver) Resolve(ctx context.Context) error {
	errs := make([]error, len(r.entries))
	var wg sync.WaitGroup
	for i, e := range r.entries {
		if !e.optional {
			wg.Go(func() { _, errs[i] = e.wait(ctx) })
		}
	}
	wg.Wait()
	return errors.Join(errs...)
}

// Hash returns a resource's identity hash. If no rule covers the resource, it returns "" at once.
//
// If the hash is not known yet, Hash waits for it until ctx ends. The error then wraps the context's cause and the lookup's
// last failure. It is never a NotFound API error, because a missing export does not mean that the objects are missing.
func (r *Resolver) Hash(ctx context.Context, resource schema.GroupResource) (string, error) {
	e := r.entryFor(resource)
	if e == nil {
		return "", nil
	}
	e.use(resource)
	return e.wait(ctx)
}

// Recheck looks up a resource's known hash once more. Call it when a server did not recognise the hash. If the lookup fails,
// the old hash stays.
//
// It returns nil at once if the rule is already being rechecked, or was looked up in the last five seconds. Otherwise it gives
// each server three seconds to respond, or longer after a timeout.
func (r *Resolver) Recheck(ctx context.Context, resource schema.GroupResource) error {
	e := r.entryFor(resource)
	if e == nil {
		return nil
	}
	changed, err := e.recheck(ctx)
	if err != nil {
		return fmt.Errorf("rechecking the identity of %s: %w", subject(e.key), err)
	}
	for _, resource := range changed {
		r.notify(resource)
	}
	return nil
}

// OnChange registers fn until ctx ends. When a hash is replaced by another, fn is called for each resource in use that has this
// hash. A resource is in use once [Resolver.Hash] has been called for it. Finding a hash for the first time is not a change.
//
// OnChange itself does not block. When fn runs, no lock is held, and Hash already returns the new value. fn runs on the
// goroutine of the request that noticed the change, so it must not wait for that request. Calls for different rules may
// overlap.
func (r *Resolver) OnChange(ctx context.Context, fn func(schema.GroupResource)) {
	if fn == nil {
		return
	}
	l := &listener{done: ctx.Done(), fn: fn}
	r.mu.Lock()
	r.listeners = append(r.listeners, l)
	r.mu.Unlock()
	context.AfterFunc(ctx, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.listeners = slices.DeleteFunc(r.listeners, func(other *listener) bool { return other == l })
	})
}

func (r *Resolver) notify(resource schema.GroupResource) {
	r.mu.Lock()
	listeners := slices.Clone(r.listeners)
	r.mu.Unlock()
	for _, l := range listeners {
		select {
		case <-l.done:
		default:
			l.fn(resource)
		}
	}
}
