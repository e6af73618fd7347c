package shards

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/sourcectx"
	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/watchlist"
)

// watched is a Source that follows objects in one workspace.
type watched[T watchlist.Object] struct {
	subject   string // what errors call the objects
	invalid   error  // what was wrong with the constructor's arguments
	workspace logicalcluster.Path
	resource  schema.GroupVersionResource
	selector  watchlist.Option
	labels    string // of that selector
	warning   string // logged at the start
	// answer is given what the server holds now, by name.
	answer func(map[string]record[T]) answer
	// narrow, if set, returns those of an answer's endpoints that are to be reported, and whether
	// they are only some of kcp's shards. It makes a function for each run.
	narrow func() narrowing[T]
}

type narrowing[T watchlist.Object] func(ctx context.Context, base *rest.Config, objects map[string]record[T], all []Endpoint) (_ []Endpoint, partial bool)

// A record is what is known of one object.
type record[T watchlist.Object] struct {
	object  T // the last state that decoded, if any did
	decoded bool
	err     error // why the latest state did not decode
}

// An answer is what the source reports: endpoints, a failure, or both.
type answer struct {
	known     bool
	endpoints []Endpoint
	partial   bool
	err       error
}

func (a answer) equal(b answer) bool {
	return a.known == b.known && a.partial == b.partial && slices.Equal(a.endpoints, b.endpoints) && fmt.Sprint(a.err) == fmt.Sprint(b.err)
}

// named returns a source that follows one object and reads its URLs with urls.
func named[T watchlist.Object](
	kind string, resource schema.GroupVersionResource, workspace logicalcluster.Path, name string,
	urls func(T) ([]string, error),
) *watched[T] {
	name = strings.TrimSpace(name)
	return &watched[T]{
		subject:   fmt.Sprintf("%s %q", kind, name),
		invalid:   errors.Join(kcpurl.CheckResource(resource), kcpurl.CheckName("name", name)),
		workspace: workspace,
		resource:  resource,
		selector:  watchlist.WithFieldSelector(fields.OneTermEqualSelector("metadata.name", name).String()),
		answer: func(records map[string]record[T]) answer {
			r, found := records[name]
			switch {
			case !found:
				return answer{err: errors.New("it does not exist")}
			case r.err != nil:
				return answer{err: r.err}
			}
			list, err := urls(r.object)
			if err != nil {
				return answer{err: err}
			}
			endpoints := make([]Endpoint, len(list))
			for i, url := range list {
				endpoints[i].URL = url
			}
			return answer{known: true, endpoints: endpoints}
		},
	}
}

// NameInSavedCache tells a saved cache which objects the source follows.
func (w *watched[T]) NameInSavedCache() string {
	return w.subject + " in " + w.workspace.String() + w.labels
}

func (w *watched[T]) Validate(base *rest.Config) error {
	host, err := w.host(base)
	if err == nil {
		// The config has only the Host, so that no certificate file is read.
		_, err = w.stream(&rest.Config{Host: host}, watchlist.Limits{})
	}
	if err != nil {
		return fmt.Errorf("%s: %w", w.subject, err)
	}
	return nil
}

// host returns the workspace's URL.
func (w *watched[T]) host(base *rest.Config) (string, error) {
	switch {
	case w.invalid != nil:
		return "", w.invalid
	case base == nil:
		return "", errNilConfig
	}
	return kcpurl.Workspace(base.Host, w.workspace)
}

func (w *watched[T]) stream(config *rest.Config, limits watchlist.Limits) (*watchlist.Stream[T], error) {
	client, err := watchlist.NewClient(config)
	if err != nil {
		return nil, err
	}
	return watchlist.New[T](client, w.resource, w.selector, watchlist.WithLimits(limits))
}

func (w *watched[T]) Run(ctx context.Context, base *rest.Config, report func([]Endpoint, error)) {
	host, err := w.host(base)
	if err != nil {
		report(nil, fmt.Errorf("%s: %w", w.subject, err))
		return
	}
	if w.warning != "" {
		klog.FromContext(ctx).Info(w.warning)
	}
	var last answer
	publish := func(a answer) {
		if a.equal(last) {
			return
		}
		last = a
		if a.known {
			sourcectx.From(ctx).Partial.Store(a.partial)
			report(slices.Clone(a.endpoints), nil)
		}
		if a.err != nil {
			report(nil, fmt.Errorf("%s at %s: %w", w.subject, host, a.err))
		}
	}

	config := *base
	config.Host = host
	stream, err := w.stream(&config, sourcectx.From(ctx).Limits)
	if err != nil {
		publish(answer{err: err})
		return
	}
	var narrow narrowing[T]
	if w.narrow != nil {
		narrow = w.narrow()
	}
	var objects mirror[T]
	for event := range stream.Events(ctx) {
		switch {
		case event.Type == watchlist.Status && event.Err != nil:
			publish(answer{err: event.Err})
		case objects.apply(event):
			a := w.answer(objects.current)
			if a.known && narrow != nil {
				a.endpoints, a.partial = narrow(ctx, base, objects.current, a.endpoints)
			}
			publish(a)
		}
	}
}

// A mirror holds a stream's objects. It ignores [watchlist.Dropped]: a source
// that is not served has failed, and keeps its endpoints.
type mirror[T watchlist.Object] struct {
	current map[string]record[T] // nil before the first snapshot
	staged  map[string]record[T] // nil outside a snapshot
}

// apply reports whether current now shows what the server holds.
func (m *mirror[T]) apply(event watchlist.Event[T]) bool {
	target := m.current
	if m.staged != nil {
		target = m.staged
	}
	_, _, name := keys.Split(event.Key)

	switch event.Type {
	case watchlist.SnapshotBegin:
		m.staged = map[string]record[T]{}
	case watchlist.SnapshotAbort:
		m.staged = nil
		return false
	case watchlist.SnapshotEnd:
		m.current, m.staged = m.staged, nil
	case watchlist.Added, watchlist.Modified:
		target[name] = record[T]{object: event.Object, decoded: true}
	case watchlist.Skipped:
		r := m.current[name]
		r.err = event.Err
		target[name] = r
	case watchlist.Deleted:
		delete(target, name)
	case watchlist.Status:
		return event.State == watchlist.Synced
	default:
		return false
	}
	return m.staged == nil
}
