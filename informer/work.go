package informer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/private"
	"github.com/shardwatch/shardwatch/internal/share"
)

// Work is something that this replica does in one workspace, such as a reconcile. While
// this replica holds its Lease, no other begins work in that workspace until End is called.
type Work struct {
	// Shard is the name of the workspace's shard, or empty if that is not known.
	Shard string

	workSeal
	factory *Factory
	cluster string
	shared  *share.Work // nil without replicas
}

// workSeal is for package controller.
type workSeal = sealed.Value[*private.Journal]

// Context ends when the work must stop: a Lease was lost, the workspace has moved to
// another replica, or the factory is stopping. Its cause is then [ErrNotOwned]. Without
// [WithReplicas] it never ends.
func (w *Work) Context() context.Context {
	if w.shared == nil {
		return context.Background()
	}
	return w.shared.Context
}

// End lets a handover or a shutdown go on. Calling it again does nothing.
func (w *Work) End() {
	if w.factory != nil {
		w.factory.works.end(w)
	}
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
// Once the factory has begun to shut down, the error is [ErrStopped]. With [WithReplicas], it is [ErrNotOwned] if the
// workspace is another replica's, and [ErrNotSynced] while that is being settled.
// [Factory.OnWorkAllowed] tells when to ask again.
func (f *Factory) BeginWork(workspace logicalcluster.Path) (*Work, error) {
	p, state := f.directory.Find(workspace.String()), f.state()
	shard := cmp.Or(p.Home, f.shardOf(p))
	w := &Work{workSeal: sealed.New(new(private.Journal)), factory: f, cluster: p.Name}
	if shard != nil {
		w.Shard = shard.Name
	}
	var err error
	switch {
	case f.replica == nil:
	case !f.divided():
		w.shared, err = f.replica.gate.Begin(share.All, p.Name, false)
	default:
		w.shared, err = f.replica.begin(p, shard, state)
	}
	if err != nil {
		return nil, err
	}
	if !f.works.begin(w) {
		w.End()
		return nil, errFactoryStopped
	}
	return w, nil
}

// begin takes the shard that has the workspace or last had it, or nil.
func (r *replica) begin(p place.Place, shard *shardset.Shard, state shardset.State) (*share.Work, error) {
	directory := r.factory.directory
	isOthers := func(s *shardset.Shard) bool { return !r.owns(s.Name) }
	switch {
	case p.Phase == place.Unsure && p.Known:
		return nil, trouble.NotSynced(directory.WhyUnsure(p))
	case p.Phase == place.Left:
		return nil, place.LeftError(p.Name)
	case shard != nil && (!shard.Removed() || r.gate.HasOwner(shard.Name)):
		return r.gate.Begin(shard.Name, p.Name, !place.IsFixed(p.Name))
	case len(state.Shards) > 0 && (p.HasEnded() || !slices.ContainsFunc(state.Shards, isOthers)):
		return r.gate.Begin(fallbackShard(state).Name, p.Name, true)
	}
	if why := directory.WhyUnwatched(); why != nil {
		return nil, trouble.NotSynced(why)
	}
	return nil, fmt.Errorf("workspace %q is %w by this replica: no shard has it", p.Name, ErrNotOwned)
}

// fallbackShard is the one whose owner works in the workspaces that are on no shard. Replicas need
// not know the same shards that are left out, so they agree on the first that the source names.
func fallbackShard(state shardset.State) *shardset.Shard {
	return state.Shards[max(slices.IndexFunc(state.Shards, func(s *shardset.Shard) bool { return !s.LeftOut() }), 0)]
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
		if member, _ := f.directory.FindMember(note.Key); member != nil && member.Path != "" {
			handler(logicalcluster.NewPath(member.Path))
		}
	})
	if err != nil {
		return errFactoryStopped
	}
	return nil
}
