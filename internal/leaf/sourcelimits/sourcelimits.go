// Package sourcelimits carries a factory's timeouts to its source of shards. They go
// in the context, so that they also pass through a source that wraps another.
package sourcelimits

import (
	"context"

	"github.com/shardwatch/shardwatch/watchlist"
)

type key struct{}

// Into returns a context that has the limits. The size limit is left out, as it is
// chosen for the informers' objects.
func Into(ctx context.Context, limits watchlist.Limits) context.Context {
	limits.MaxObjectBytes = 0
	return context.WithValue(ctx, key{}, limits)
}

// From returns a context's limits, or the defaults.
func From(ctx context.Context) watchlist.Limits {
	limits, _ := ctx.Value(key{}).(watchlist.Limits)
	return limits
}
