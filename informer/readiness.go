package informer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
)

// WaitForSync waits until every informer created so far has synced. If ctx ends first, the error lists each pending shard and
// resource, with advice on what to do. It unwraps to [ErrNotSynced], to the context's error, and to a *watchlist.Error for each
// of them.
//
// It does not wait for handlers. Each [Registration] has its own HasSynced.
func (f *Factory) WaitForSync(ctx context.Context) error {
	if err := f.whyUnregistered(); err != nil {
		return err
	}
	trackers, workspaces := f.awaited()
	for _, t := range trackers {
		select {
		case <-t.Synced():
		case <-t.Stopped():
		case <-ctx.Done():
		}
	}
	if workspaces != nil {
		select {
		case <-workspaces.synced:
		case <-f.ctx.Done():
		case <-ctx.Done():
		}
	}
	err := cmp.Or(pending(trackers), f.whyUnregistered())
	if f.ctx.Err() != nil {
		err = f.whyStopped
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return err
}

// readyPatience is how long Ready waits for a shard that fails.
const readyPatience = 30 * time.Second

// Ready is a readiness check. It returns nil once the source has responded and every informer has synced. Until then, its error
// says what is pending. After 30 s, it also passes if some shards work and the others have failed, because restarting this
// process would not repair them. [Factory.WaitForSync] still waits for those shards. With [WithReplicas], Ready also fails
// until the replica has joined its group.
//
// Once it has passed, it fails only when the factory has stopped, or if [RegisterGenerated] was not called for a type.
func (f *Factory) Ready() error {
	if f.ctx.Err() != nil {
		return errFactoryStopped
	}
	if err := f.whyUnregistered(); err != nil || f.ready.Load() {
		return err
	}
	if why := f.directory.Markers.WhyNoSource(); why != nil {
		return fmt.Errorf("%w: %w", ErrNotSynced, why)
	}
	if f.replica != nil {
		if why := f.replica.member.Status().Outside; why != nil {
			return trouble.NotSynced(why)
		}
	}
	trackers, _ := f.awaited()
	awaited := len(trackers)
	f.mu.Lock()
	if time.Since(f.answeredAt) >= readyPatience {
		trackers = slices.DeleteFunc(trackers, (*progress.Tracker).LacksOnlyFailedShards)
	}
	f.mu.Unlock()
	err := pending(trackers)
	if err == nil && awaited > 0 {
		f.ready.Store(true)
	}
	return err
}

// awaited returns the trackers that the sync waits for. That of the markers is included only if Workspaces was called, because
// each informer already waits for the markers that it needs.
func (f *Factory) awaited() (trackers []*progress.Tracker, _ *Workspaces) {
	f.mu.Lock()
	defer f.mu.Unlock()
	trackers = convert(f.members(), func(m member) *progress.Tracker { return m.merged().Streams() })
	if f.workspaces != nil {
		trackers = append(trackers, f.directory.Markers)
	}
	return trackers, f.workspaces
}

func pending(trackers []*progress.Tracker) error {
	var causes []error
	for _, t := range trackers {
		if !wakeup.IsClosed(t.Stopped()) {
			causes = append(causes, t.WhyNotSynced()...)
		}
	}
	if len(causes) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrNotSynced, errors.Join(causes...))
}
