package target

import (
	"context"
	"slices"
	"time"

	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/internal/net/partition"
)

// namesTimeout is short, as the names are only a convenience.
const namesTimeout = 3 * time.Second

// withKCPNames gives each endpoint that has no name the name of its Shard object, if the user may list those.
type withKCPNames struct{ shards.Source }

func (s withKCPNames) Run(ctx context.Context, base *rest.Config, report func([]shards.Endpoint, error)) {
	// A URL keeps its first name, even an empty one. To a factory, a new name is a new shard.
	names := map[string]string{}
	s.Source.Run(ctx, base, func(endpoints []shards.Endpoint, err error) {
		isNew := func(e shards.Endpoint) bool {
			_, seen := names[e.URL]
			return e.Name == "" && !seen
		}
		var known partition.Shards
		if base.Host != "" && slices.ContainsFunc(endpoints, isNew) {
			lookup, cancel := context.WithTimeout(ctx, namesTimeout)
			known, _ = partition.List(lookup, base) // Without the right, an endpoint is named after its host.
			cancel()
		}
		for n, e := range endpoints {
			if isNew(e) {
				names[e.URL] = known.NameOf(e.URL)
			}
			isTaken := slices.ContainsFunc(endpoints, func(other shards.Endpoint) bool { return other.Name == names[e.URL] })
			if e.Name == "" && !isTaken {
				endpoints[n].Name = names[e.URL]
			}
		}
		report(endpoints, err)
	})
}
