package informer

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/syncstate"
)

// WaitForSync waits until each informer asked for so far has synced. If ctx ends
// first, the error lists each pending shard and resource with what to do, and
// unwraps to [ErrNotSynced], to the context's error and to a *watchlist.Error for each.
//
// It does not wait for handlers: each [Registration] has its own HasSynced.
func (f *Factory) WaitForSync(ctx context.Context) error {
	if err := f.whyUnregistered(); err != nil {
		return err
	}
	awaited := f.awaited()
	for _, t := range awaited {
		select {
		case <-t.Synced(store.Scope{}):
		case <-t.Stopped():
		case <-ctx.Done():
		}
	}
	err := cmp.Or(pending(awaited), f.awaitBindings(ctx), f.whyUnregistered())
	if f.ctx.Err() != nil {
		err = f.whyStopped
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return err
}

// Ready is a readiness check. It returns nil once the source has answered and
// every informer has synced, and until then what is pending. After that it fails
// only once the factory has stopped, or for a type that [RegisterGenerated] was not called for.
// A shard that fails later, or holds up a later informer, would do so on every replica.
// With [WithReplicas] it waits to know its share, and a replica whose share is empty is ready.
func (f *Factory) Ready() error {
	if f.ctx.Err() != nil {
		return errFactoryStopped
	}
	if err := f.whyUnregistered(); err != nil || f.ready.Load() {
		return err
	}
	if err := f.whyNoSource(); err != nil {
		return fmt.Errorf("%w: %w", ErrNotSynced, err)
	}
	awaited := f.awaited()
	err := pending(awaited)
	if err == nil && len(awaited) > 0 {
		f.ready.Store(true)
	}
	return err
}

// whyNoSource returns nil once the source has answered.
func (f *Factory) whyNoSource() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case !f.started:
		return &syncstate.Error{Reason: syncstate.SourcePending, Err: syncstate.ErrNotStarted}
	case !f.shards.Answered:
		return syncstate.WhyNoShards(f.shards.WhyUnanswered())
	}
	return nil
}

// awaited leaves out the bindings that the factory watches for its own needs.
func (f *Factory) awaited() (trackers []*syncstate.Tracker) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range f.members() {
		if m != member(f.bindings) || f.workspaces != nil {
			trackers = append(trackers, m.tracker())
		}
	}
	return trackers
}

func pending(trackers []*syncstate.Tracker) error {
	var causes []error
	for _, t := range trackers {
		if !isClosed(t.Stopped()) {
			causes = append(causes, t.WhyNotSynced()...)
		}
	}
	if len(causes) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrNotSynced, errors.Join(causes...))
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
