package informer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/roundtripper"
)

// moveWait is how long a request waits for the first answer about a workspace that may be moving.
const moveWait = 2 * time.Second

func (f *Factory) locate(ctx context.Context, path logicalcluster.Path) (logicalcluster.Name, *roundtripper.Conn, error) {
	name, shard, err := f.findShard(path)
	if trouble.IsBrief(err) {
		name, shard, err = f.awaitShard(ctx, path)
	}
	if err != nil {
		return "", nil, err
	}
	r := ctx.Value(routeKey{}).(*route) // ownRequests is in front.
	r.destination = destination{name, shard}
	if err := f.replica.whyNoWrite(ctx, r); err != nil {
		return "", nil, err
	}
	link := shard.Link()
	return logicalcluster.Name(name), link.Conn, link.Refused
}

// awaitShard waits for a response that is expected soon, but not for a shard that is failing.
func (f *Factory) awaitShard(ctx context.Context, path logicalcluster.Path) (name string, shard *shardset.Shard, err error) {
	changed := wakeup.NewSignal()
	defer f.directory.Notify(path.String(), changed)()
	moveTimer := time.NewTimer(moveWait)
	defer moveTimer.Stop()
	for patient := true; ; {
		name, shard, err = f.findShard(path)
		if !trouble.IsBrief(err) || !patient && ReasonOf(err) == ReasonMoving {
			return name, shard, err
		}
		select {
		case <-changed:
		case <-moveTimer.C:
			patient = false
		case <-f.ctx.Done():
		case <-ctx.Done():
			return name, nil, fmt.Errorf("%w: %w", err, ctx.Err())
		}
	}
}

// findShard returns the shard that takes a workspace's requests, or why none does.
func (f *Factory) findShard(path logicalcluster.Path) (name string, _ *shardset.Shard, _ error) {
	if f.ctx.Err() != nil {
		return "", nil, errFactoryStopped
	}
	p := f.directory.Find(path.String())
	var unwatched *trouble.Error
	if !p.Known {
		unwatched = f.directory.WhyUnwatched()
		p = f.directory.Find(path.String()) // A watch may have ended its snapshot just before.
	}
	if shard := f.shardOf(p); shard != nil {
		return p.Name, shard, nil
	}
	switch {
	case p.HasEnded():
		return p.Name, nil, f.whyEnded(path, p)
	case p.Known:
		return p.Name, nil, unknownWorkspace(path, f.directory.WhyUnsure(p))
	case unwatched != nil:
		return p.Name, nil, unknownWorkspace(path, unwatched)
	}
	return p.Name, nil, fmt.Errorf("%w: this config reaches only the workspaces of the factory's source, such as those that bind the export. "+
		"For any other, such as the provider's own, use the config that was given to NewFactory", unknownWorkspace(path, nil))
}

// shardOf returns nil unless a workspace is taken to be on a shard. One that has no marker is found by its objects.
func (f *Factory) shardOf(p place.Place) *shardset.Shard {
	if p.IsPlaced() || p.Phase == place.Believed {
		return p.Home
	}
	if p.Home != nil {
		return nil
	}
	for _, m := range f.members() {
		if shard := m.merged().ShardOf(p.Name); shard != nil {
			return shard
		}
	}
	return nil
}

func (f *Factory) whyEnded(path logicalcluster.Path, p place.Place) error {
	if why := f.directory.WhyMayBeBack(p.State); why != nil {
		return unknownWorkspace(path, why)
	}
	return cmp.Or(p.WhyElsewhere(path.String()), goneWorkspace(path))
}

// whyAbsent returns an error only if the source is known not to have the workspace. That can also be a workspace that the
// factory has never seen.
func (f *Factory) whyAbsent(cluster string) error {
	markers := f.directory.Markers
	hasAllMarkers := len(markers.All()) == len(f.state().Shards)
	mayExist := place.IsFixed(cluster) || !hasAllMarkers || f.directory.WhyMayExist(cluster) != nil // This comes first, as a census may find it.
	path, p := logicalcluster.NewPath(cluster), f.directory.Locate(cluster)
	if !p.Known && !mayExist {
		p.Phase = place.Left
		if f.namesEveryShard() {
			p.Phase = place.Gone
		}
	}
	if !p.HasEnded() {
		return nil
	}
	if err := f.whyEnded(path, p); !errors.Is(err, ErrWorkspaceUnknown) {
		return err
	}
	return nil
}

// namesEveryShard can be true only for a source that follows kcp's own objects.
func (f *Factory) namesEveryShard() bool {
	return f.sourceName() != "" && !f.directory.Markers.Source().Partial
}

func goneWorkspace(path logicalcluster.Path) error {
	return fmt.Errorf("workspace %q is %w", path.String(), ErrWorkspaceGone)
}

// unknownWorkspace takes a nil cause if nothing is wrong.
func unknownWorkspace(path logicalcluster.Path, cause *trouble.Error) error {
	err := fmt.Errorf("workspace %q is %w", path.String(), ErrWorkspaceUnknown)
	if cause == nil {
		return err
	}
	return fmt.Errorf("%w: %w", err, trouble.NotSynced(cause))
}
