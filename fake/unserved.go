package fake

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Unserved is one of the ways in which kcp responds to a request for a resource that a shard does not serve.
type Unserved int

const (
	served Unserved = iota
	// PlainNotFound responds with 404 in plain text, as a shard does to a direct request.
	PlainNotFound
	// StatusNotFound responds with 404 and a Status, as virtual workspaces do from kcp v0.28 to v0.32.
	StatusNotFound
	// Silent responds to a list with 200, no items and no metadata. It responds to a watch with 200 and then sends nothing,
	// even once the resource is served. Virtual workspaces do so after v0.32.
	Silent
	// SilentExceptWatchList is like Silent, but responds to a WatchList with 404, as virtual workspaces do in later releases of
	// v0.33.
	SilentExceptWatchList
)

// String returns the name of the constant.
func (u Unserved) String() string {
	switch u {
	case PlainNotFound:
		return "PlainNotFound"
	case StatusNotFound:
		return "StatusNotFound"
	case Silent:
		return "Silent"
	case SilentExceptWatchList:
		return "SilentExceptWatchList"
	default:
		return fmt.Sprintf("Unserved(%d)", int(u))
	}
}

func (u Unserved) validate() error {
	if u < PlainNotFound || u > SilentExceptWatchList {
		return fmt.Errorf("%s is not a way to be unserved", u)
	}
	return nil
}

// refusal returns the error to answer with, or nil if the answer is a 200.
func (u Unserved) refusal(req *request) error {
	switch {
	case u == served:
		return nil
	case u == PlainNotFound:
		return errNoPage
	case u == StatusNotFound,
		u == SilentExceptWatchList && req.isWatchList(),
		req.Verb != "list" && req.Verb != "watch":
		return errNoResource
	}
	return nil
}

// Unserve makes the shard stop serving a resource, even if a workspace binds it, until [Shard.Serve] or [Shard.Heal]. All its
// URLs respond in the given way, and open watches end. The objects stay, and the test can still change them.
func (s *Shard) Unserve(resource schema.GroupVersionResource, how Unserved) {
	s.k.t.Helper()
	s.must("Unserve", func() error {
		if err := how.validate(); err != nil {
			return err
		}
		return s.force(resource, how)
	})
}

// Serve makes the shard serve a resource even if nothing there binds it, until
// [Shard.Unserve] or [Shard.Heal].
func (s *Shard) Serve(resource schema.GroupVersionResource) {
	s.k.t.Helper()
	s.must("Serve", func() error { return s.force(resource, served) })
}

// SetServed sets whether one version of an exported resource is served, as the
// field "served" of its schema does. A version that is not served leaves
// discovery and gets 404 in plain text on every shard, and its watches end. The
// objects stay, and the test can still change them.
func (e *Export) SetServed(resource schema.GroupVersionResource, served bool) {
	e.k.t.Helper()
	e.k.must("SetServed on "+e.String(), func() error {
		a := findAPI(e.apis, resource)
		if a == nil {
			return fmt.Errorf("the export has no resource %q", resource)
		}
		a.withdrawn = !served
		for _, s := range e.k.shards {
			s.endWatches(func(w *watcher) bool { return w.view.api.withdrawn }, (*watcher).finish)
		}
		return nil
	})
}

func (s *Shard) force(resource schema.GroupVersionResource, how Unserved) error {
	if _, err := s.k.knownAPI(resource); err != nil {
		return err
	}
	s.forced[resource.GroupResource()] = how
	if how != served { // Those that are silent end too.
		s.endWatches(func(w *watcher) bool { return w.view.api.groupResource() == resource.GroupResource() }, (*watcher).finish)
	}
	return nil
}

// binds also counts the bindings of other exports with the same identity.
func (s *Shard) binds(e *Export) bool {
	for other, count := range s.bound {
		if e != nil && count > 0 && other.identity == e.identity {
			return true
		}
	}
	return e == nil || e.everywhere
}

func (s *Shard) unserved(v *view) Unserved {
	if how, ok := s.forced[v.api.groupResource()]; ok {
		return how
	}
	switch {
	case s.binds(v.api.export):
		return served
	case v.virtual != nil:
		return s.k.options.unserved
	}
	return PlainNotFound
}

func (s *Shard) endUnservedWatches() {
	s.endWatches(func(w *watcher) bool { return !w.silent && s.unserved(w.view) != served }, (*watcher).finish)
}
