package informer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/share"
	"github.com/shardwatch/shardwatch/internal/syncstate"
)

// Work is something that this replica does in one workspace, such as a reconcile. While
// this replica holds its Lease, no other begins work in that workspace until End is called.
type Work struct {
	// Shard is the name of the workspace's shard, or empty if that is not known.
	Shard string
	// OtherShards says that this replica caches other shards too.
	OtherShards bool

	shared *share.Work // nil without replicas
}

// Context ends when the work must stop: a Lease was lost, the workspace has moved to
// another replica, or the factory is stopping. Its cause is then [ErrNotOwned]. Without
// [WithReplicas] it never ends.
func (w *Work) Context() context.Context {
	if w.shared == nil {
		return context.Background()
	}
	return w.shared.Context
}

// End lets a handover go on. Calling it again does nothing.
func (w *Work) End() {
	if w.shared != nil {
		w.shared.End()
	}
}

// BeginWork asks to work in a workspace, and does not block. Call [Work.End] afterwards.
// The workspace is given by its cluster name, as in name.Path(), or by its path.
//
// It is for those who write a queue of their own: that of package controller calls it
// for each key.
//
// Without [WithReplicas] it always succeeds. Otherwise the error is [ErrNotOwned] if the
// workspace is another replica's, and [ErrNotSynced] while that is being settled.
// [Factory.OnWorkAllowed] tells when to ask again.
func (f *Factory) BeginWork(workspace logicalcluster.Path) (*Work, error) {
	name := f.directory.NameOf(workspace.String())
	place, state := f.directory.Locate(name), f.state()
	w := &Work{OtherShards: len(state.Shards) > 1}
	if place.Shard != nil {
		w.Shard = place.Shard.Name
	}
	var err error
	switch {
	case f.replica == nil:
	case !f.divided():
		w.shared, err = f.replica.gate.Begin(share.All, name, false)
	default:
		w.shared, err = f.replica.begin(name, place, state)
	}
	if err != nil {
		return nil, err
	}
	return w, nil
}

func (r *replica) begin(cluster string, place directory.Place, state shardset.State) (*share.Work, error) {
	switch {
	case place.State == directory.Moving:
		return nil, fmt.Errorf("%w: %w", ErrNotSynced, syncstate.WhyMoving(fmt.Sprintf("workspace %q", cluster), place))
	case place.Shard != nil && place.State != directory.Elsewhere && (!place.Shard.Removed() || r.owns(place.Shard.Name)):
		return r.gate.Begin(place.Shard.Name, cluster, !place.Fixed)
	case len(state.Shards) > 0 && len(state.Remote) == 0 && !slices.ContainsFunc(state.Shards, func(s *shardset.Shard) bool { return !r.owns(s.Name) }):
		// Wherever it is, or if it is nowhere, it is this replica's.
		return r.gate.Begin(state.Shards[0].Name, cluster, true)
	}
	bindings, giveBack := r.factory.borrowBindings()
	defer giveBack(true)
	if err := bindings.WhyShardsUnknown(cluster); err != nil {
		return nil, err
	}
	return nil, syncstate.NotOwned(cluster, place)
}

// OnWorkAllowed calls handler, until ctx ends, when [Factory.BeginWork] may now succeed
// where it had failed. For one workspace it is called with the cluster name, and again with
// the path if that is known. An empty value means any workspace. Calls come one at a time.
func (f *Factory) OnWorkAllowed(ctx context.Context, handler func(workspace logicalcluster.Path)) error {
	if handler == nil {
		return errors.New("the handler is nil")
	}
	if f.replica == nil {
		return nil
	}
	_, err := f.replica.allowed.Listen(ctx, store.Scope{}, nil, func(note dispatch.Note[struct{}]) {
		handler(logicalcluster.NewPath(note.Key))
		// BeginWork takes a path too, as multicluster-runtime's requests can have one.
		if bound, _ := f.directory.FindBound(note.Key); bound != nil && bound.Path != "" {
			handler(logicalcluster.NewPath(bound.Path))
		}
	})
	if err != nil {
		return errFactoryStopped
	}
	return nil
}
