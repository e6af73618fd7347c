package informer

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/shardwatch/shardwatch/internal/store"
	"github.com/shardwatch/shardwatch/watchlist"
)

// settled reports whether every first attempt that bears on a scope has ended,
// the source's and each shard's, so that waiting would show nothing soon.
func (t *tracker) settled(scope store.Scope) bool {
	f := t.factory
	f.mu.Lock()
	hopeless := !f.started || f.stopped || !f.answered && f.sourceErr != nil
	f.mu.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	shards := slices.Collect(maps.Values(t.shards))
	if cluster, scoped := scope.Cluster(); scoped {
		shards = t.candidates(cluster)
	}
	return hopeless || t.sourced && !slices.ContainsFunc(shards, func(p *progress) bool { return p.status.State == watchlist.Syncing })
}

// retry calls try after each change, until it succeeds or the scope has settled.
func (t *tracker) retry(ctx context.Context, scope store.Scope, try func() error) error {
	if try() == nil {
		return nil // Most calls end here, and take no lock.
	}
	for {
		changed, settled := t.changes(), t.settled(scope)
		err := try()
		switch {
		case err == nil:
			return nil
		case isClosed(t.stopped):
			return fmt.Errorf("%w: the informer of %s has %w", ErrNotSynced, t.name, ErrStopped)
		case ctx.Err() != nil:
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		case settled:
			return err
		}
		select {
		case <-changed:
		case <-t.stopped:
		case <-ctx.Done():
		}
	}
}
