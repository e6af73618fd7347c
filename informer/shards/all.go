package shards

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/kcp-dev/sdk/apis/core"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"

	"github.com/shardwatch/shardwatch/watchlist"
)

// An AllOption configures [All].
type AllOption func(*options)

type options struct {
	selector string
	priority func(*corev1alpha1.Shard) int
}

// WithLabelSelector keeps only the Shards that match, as in kubectl's -l. When a Shard's labels change, it can join or leave
// the source. If it leaves, its workspaces are released, not deleted.
func WithLabelSelector(selector string) AllOption {
	return func(o *options) { o.selector = selector }
}

// WithPriority sets a function that computes each endpoint's Priority from its Shard. The function must not change the Shard.
// It is called again whenever any Shard changes. The default priority is 0.
func WithPriority(priority func(*corev1alpha1.Shard) int) AllOption {
	return func(o *options) { o.priority = priority }
}

// All returns a source that watches the Shard objects in the root workspace. Each Shard becomes an endpoint with its name and
// its spec.baseURL. The endpoints are sorted by name.
//
// To watch a shard directly, the user must be in the group system:masters there. An exported resource also needs its identity
// hash.
//
// If a Shard does not decode, the source reports the endpoints, and then a failure. That blocks no other shard. The Shard keeps
// its last URL, if it had one.
func All(opts ...AllOption) Source {
	var o options
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	return &watched[*corev1alpha1.Shard]{
		subject:   "the Shard objects",
		workspace: core.RootCluster.Path(),
		resource:  corev1alpha1.SchemeGroupVersion.WithResource("shards"),
		selector:  watchlist.WithLabelSelector(o.selector),
		labels:    " " + o.selector,
		answer:    o.answer,
	}
}

func (o options) answer(records map[string]record[*corev1alpha1.Shard]) answer {
	a := answer{known: true, partial: strings.TrimSpace(o.selector) != ""}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(records)) {
		r, endpoint := records[name], Endpoint{Name: name}
		if r.decoded {
			endpoint.URL = r.object.Spec.BaseURL
			if o.priority != nil {
				endpoint.Priority = o.priority(r.object)
			}
		}
		a.endpoints, errs = append(a.endpoints, endpoint), append(errs, r.err)
	}
	a.err = errors.Join(errs...)
	return a
}
