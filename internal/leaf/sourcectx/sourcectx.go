// Package sourcectx is what a factory and its source of shards tell each other. It goes in the
// context, so that it also passes through a source that wraps another.
package sourcectx

import (
	"context"
	"sync/atomic"

	"github.com/shardwatch/shardwatch/watchlist"
)

// Info belongs to one factory.
type Info struct {
	// Limits has the factory's timeouts.
	Limits watchlist.Limits
	// Partial is set by a source that names only some of kcp's shards, before it reports them.
	Partial atomic.Bool
	// One is set before the source runs, if that is one cluster.
	One *OneCluster
}

// OneCluster is a source that has no other clusters, so that its keys name none.
type OneCluster struct {
	// Path is what follows the endpoint's URL: /clusters/… for a workspace, and otherwise nothing.
	Path string
}

// Chosen has the URLs of a source that the user wrote down, so that their hosts need no other permission.
type Chosen []string

type key struct{}

// Into returns a context that has the info.
func Into(ctx context.Context, info *Info) context.Context {
	return context.WithValue(ctx, key{}, info)
}

// From returns a context's info, or a new one.
func From(ctx context.Context) *Info {
	if info, ok := ctx.Value(key{}).(*Info); ok {
		return info
	}
	return new(Info)
}
