package informer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/internal/syncstate"
	"github.com/shardwatch/shardwatch/roundtripper"
)

// moveWait is how long a request waits for the first answer about a workspace that
// has appeared on a second shard.
const moveWait = 2 * time.Second

// Config returns a config that sends /clusters/<name or path>/… to the shard
// that holds that workspace now. Its Host has no /clusters/…, as kcp's cluster
// clientsets expect; for a plain client, add one with kcp's client.SetCluster.
//
// A request for a workspace that no shard holds, or that is moving, fails with
// [ErrWorkspaceUnknown] or [ErrWorkspaceGone], and is not sent. A workspace is
// found by its cached objects. For one that has none or is named by its path, the
// factory watches APIBindings, and stops again if that finds nothing.
//
// With [WithReplicas], a read outside this replica's share fails with [ErrNotOwned], and
// so does a write to a shard that it does not own.
func (f *Factory) Config() *rest.Config {
	config := f.pool.Routed(f.locate)
	config.Transport = ownWrites{f.directory, config.Transport}
	return config
}

func (f *Factory) locate(ctx context.Context, path logicalcluster.Path) (logicalcluster.Name, *roundtripper.Conn, error) {
	if f.ctx.Err() != nil {
		return "", nil, errFactoryStopped
	}
	name := f.directory.NameOf(path.String())
	place := f.directory.Locate(name)
	if !takesRequests(place) {
		var err error
		if name, place, err = f.search(ctx, path); err != nil {
			return "", nil, err
		}
	}
	if isWrite := noteDestination(ctx, name, place.Shard); isWrite && f.replica != nil && !f.replica.owns(place.Shard.Name) {
		return "", nil, fmt.Errorf("workspace %q is on shard %s, which is %w", name, printable.String(place.Shard.Name), ErrNotOwned)
	}
	link := place.Shard.Link()
	return logicalcluster.Name(name), link.Conn, link.Refused
}

func takesRequests(place directory.Place) bool { return place.State == directory.Here && place.Cached }

// search waits for the bindings that are on their way, but not for a shard that
// is failing.
func (f *Factory) search(ctx context.Context, path logicalcluster.Path) (name string, place directory.Place, err error) {
	bindings, giveBack := f.borrowBindings()
	defer func() { giveBack(err == nil || errors.Is(err, ErrWorkspaceGone)) }()
	impatient, timer := false, time.NewTimer(moveWait)
	defer timer.Stop()
	changed := wakeup.NewSignal()
	defer bindings.Notify(path.String(), changed)()
	for {
		tried := bindings.FirstAttemptsEnded(store.Scope{})
		name = f.directory.NameOf(path.String())
		place = f.directory.Locate(name)
		switch moving := place.State == directory.Moving; {
		case f.ctx.Err() != nil:
			return name, place, errFactoryStopped
		case takesRequests(place):
			return name, place, nil
		case moving && (impatient || !place.Pending):
			return name, place, fmt.Errorf("%w: %w", workspaceError(path, false), syncstate.WhyMoving("it", place))
		case tried && !moving:
			place, err = f.lastResort(ctx, bindings, path, name, place)
			return name, place, err
		}
		select {
		case <-changed:
		case <-timer.C:
			impatient = true
		case <-f.ctx.Done():
		case <-ctx.Done():
			return name, place, fmt.Errorf("%w: %w: %v", workspaceError(path, false), ctx.Err(), bindings.WhyNotSynced())
		}
	}
}

// lastResort is for a workspace that no object and no binding shows.
func (f *Factory) lastResort(ctx context.Context, bindings *syncstate.Tracker, path logicalcluster.Path, name string, place directory.Place) (directory.Place, error) {
	if place.State == directory.Gone {
		return place, workspaceError(path, true)
	}
	switch why := bindings.WhyShardsUnknown(name); {
	case why != nil:
		return place, fmt.Errorf("%w: %w", workspaceError(path, false), why)
	case place.State != directory.Here:
		return place, cmp.Or(bindings.WhyOutside(name), fmt.Errorf("%w: this config reaches only the workspaces of the factory's source, "+
			"such as those that bind the export. For any other, such as the provider's own, use the config that was given to NewFactory", workspaceError(path, false)))
	case place.Shard.Link().Service.Kind == shardset.Direct && place.Fixed:
		return place, nil
	case place.Shard.Link().Service.Kind == shardset.Direct:
		return f.askShards(ctx, path, name) // On a shard itself, a workspace needs neither.
	}
	// It may have moved to a shard whose bindings are behind.
	if why := bindings.WhyShardsUnknown(""); why != nil {
		return place, fmt.Errorf("%w: %w", workspaceError(path, false), why)
	}
	// With a grace, the directory has seen every binding come and go by itself.
	return place, workspaceError(path, place.Fixed || !f.directory.HasGrace())
}

func (f *Factory) askShards(ctx context.Context, path logicalcluster.Path, name string) (directory.Place, error) {
	began := f.directory.Now()
	f.directory.Pin(name)
	defer f.directory.Unpin(name)
	learnt := wakeup.NewSignal()
	defer f.directory.Notify(name, learnt)()
	for {
		place := f.directory.Locate(name)
		switch {
		case place.State == directory.Here && place.Confirmed > began:
			return place, nil
		case place.State == directory.Elsewhere:
			return place, syncstate.NotOwned(name, place)
		case place.Asked > began && place.Err != nil:
			return place, fmt.Errorf("%w: %s", workspaceError(path, false), place.Err.Error())
		case place.Asked > began:
			return place, workspaceError(path, place.State != directory.Moving)
		}
		f.directory.Confirm(name, schema.GroupVersionResource{})
		select {
		case <-learnt:
		case <-f.ctx.Done():
			return place, errFactoryStopped
		case <-ctx.Done():
			return place, fmt.Errorf("%w: %w", workspaceError(path, false), ctx.Err())
		}
	}
}
