package watchlist

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/shardwatch/shardwatch/internal/codec/wire"
)

// Stream follows one resource on one endpoint. Make one with [New].
type Stream[T Object] struct {
	client    *Client
	resource  schema.GroupVersionResource
	url       *url.URL
	selectors url.Values
	filter    fields.Selector // nil if the server applies every term
	limits    Limits
	codec     *wire.Codec[T]
	id        uint64 // for checkpoints

	mu      sync.Mutex
	running map[*machine[T]]context.CancelFunc // each loop's current run, for Refresh to end
}

// New returns a stream of resource, decoded into T. It checks its arguments and
// sends no request. T needs no scheme.
func New[T Object](client *Client, resource schema.GroupVersionResource, opts ...Option) (*Stream[T], error) {
	if client == nil || client.base == nil {
		return nil, errors.New("the client is nil, or not from NewClient")
	}
	var o options
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	s := &Stream[T]{client: client, resource: resource, running: map[*machine[T]]context.CancelFunc{}}
	if o.namespace != "" && client.wildcard {
		return nil, errors.New("kcp cannot watch one namespace across workspaces: use a field selector on metadata.namespace")
	}
	path, err := resourcePath(resource, o.namespace)
	if err != nil {
		return nil, err
	}
	s.url = new(*client.base)
	s.url.Path += "/" + strings.Join(path, "/")
	if s.limits, err = o.limits.withDefaults(); err != nil {
		return nil, err
	}
	if s.selectors, s.filter, err = o.selectors(client.wildcard); err != nil {
		return nil, err
	}
	s.id = streamID(s.url, s.selectors, s.filter)
	if s.filter.Empty() {
		s.filter = nil
	}
	if s.codec, err = wire.NewCodec[T](o.example, o.kind, s.limits.MaxObjectBytes); err != nil {
		return nil, err
	}
	return s, nil
}

func resourcePath(r schema.GroupVersionResource, namespace string) ([]string, error) {
	path := []string{"apis", r.Group, r.Version, r.Resource}
	if r.Group == "" {
		path = []string{"api", r.Version, r.Resource}
	}
	for _, segment := range path {
		if len(validation.IsDNS1123Subdomain(segment)) > 0 {
			return nil, fmt.Errorf("resource %q of version %q in group %q: %q is not a lower-case API name, such as widgets, v1 or demo.example",
				r.Resource, r.Version, r.Group, segment)
		}
	}
	if namespace == "" {
		return path, nil
	}
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return nil, fmt.Errorf("%q is not the name of a namespace", namespace)
	}
	return slices.Insert(path, len(path)-1, "namespaces", namespace), nil
}

// Events follows the resource until ctx ends or the loop over it breaks, and
// leaves no goroutine behind. Each loop starts with a snapshot of its own.
func (s *Stream[T]) Events(ctx context.Context) iter.Seq[Event[T]] {
	return s.Resume(ctx, Checkpoint{})
}

// Resume is Events for a consumer that has applied every event up to a checkpoint.
// It starts with the changes since then, and may repeat the last deletes.
//
// It starts with a snapshot instead if the server no longer has those changes, or if
// the checkpoint is zero or from another URL, resource or selector. Another user,
// identity or installation behind the same URL cannot be noticed. [Synced] says that
// the watch works, not that it has caught up: for that, see [Stream.RequestBookmark].
func (s *Stream[T]) Resume(ctx context.Context, from Checkpoint) iter.Seq[Event[T]] {
	return func(yield func(Event[T]) bool) {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		m := newMachine(s, from, func(event Event[T]) {
			if ctx.Err() == nil && !yield(event) {
				stop()
			}
		})
		defer func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.running, m)
		}()
		for ctx.Err() == nil {
			run, refresh := context.WithCancel(ctx)
			s.mu.Lock()
			s.running[m] = refresh
			s.mu.Unlock()
			m.run(run)
			refresh()
			m.step = m.afterRefresh()
		}
	}
}

// Refresh makes a running stream give up what it is doing, or waiting for, and
// take a new snapshot. It does not block, and any goroutine may call it.
func (s *Stream[T]) Refresh() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, refresh := range s.running {
		refresh()
	}
}
