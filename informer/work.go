package informer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/private"
	"github.com/shardwatch/shardwatch/internal/share"
)

// Work is something that this replica does in one workspace, such as a reconcile. No other replica begins work in that
// workspace until End is called, unless this replica loses its Lease.
type Work struct {
	// Shard is the name of the workspace's shard, or empty if that is not known.
	Shard string

	workSeal
	factory *Factory
	cluster string
}

// workSeal is for package controller.
type workSeal = sealed.Value[*private.Journal]

// Context returns a context that ends when the work must stop, because a Lease was lost or the factory is stopping. Its cause
// is then [ErrNotOwned]. Without [WithReplicas], it never ends. A write with this context may go to any workspace.
func (w *Work) Context() context.Context {
	ctx, journal := context.Background(), sealed.Of(w)
	if journal != nil && journal.Permit != nil {
		ctx = journal.Permit.Context()
	}
	return private.WithJournal(ctx, journal)
}

// End marks the work as finished, so that a handover or a shutdown can continue. Calling it again does nothing.
func (w *Work) End() {
	if w.factory == nil {
		return
	}
	w.factory.works.end(w)
	if permit := sealed.Of(w).Permit; permit != nil {
		permit.End()
	}
}

// BeginWork asks for permission to work in a workspace. It does not block. Call [Work.End] when the work is finished. Give the
// workspace's path, or its cluster name as name.Path().
//
// You need it only if you write your own queue. The queue of package controller calls it for each key.
//
// Once the factory has begun to shut down, the error is [ErrStopped]. With [WithReplicas], the error is [ErrNotOwned] if
// another replica owns the workspace, and [ErrNotSynced] while the owner is not known or a handover is in progress.
// [Factory.OnWorkAllowed] tells you when to try again.
func (f *Factory) BeginWork(workspace logicalcluster.Path) (_ *Work, err error) {
	p, journal := f.directory.Find(workspace.String()), new(private.Journal)
	w := &Work{workSeal: sealed.New(journal), factory: f, cluster: p.Name}
	if shard := cmp.Or(p.Home, f.shardOf(p)); shard != nil {
		w.Shard = shard.Name
	}
	if f.replica != nil {
		journal.Permit, err = f.replica.begin(p)
	}
	if !f.works.begin(w) {
		err = errFactoryStopped
	}
	if err != nil {
		w.End()
		return nil, err
	}
	return w, nil
}

func (r *replica) begin(p place.Place) (*share.Work, error) {
	// Other replicas may know which cluster has that path, and so which slot it is in.
	if isPath(p.Name) {
		if why := r.factory.directory.WhyUnwatched(); why != nil {
			return nil, trouble.NotSynced(why)
		}
		return nil, fmt.Errorf("workspace %q is %w by this replica: no shard has it", p.Name, ErrNotOwned)
	}
	var slot share.Slots
	slot.Add(share.SlotOf(p.Name))
	permit := r.host.Gate.Begin(share.SlotOf(p.Name))
	if permit == nil {
		return nil, r.whyRefused(p.Name)
	}
	runs := slices.DeleteFunc(r.takeover.pending(slot), func(run *catchUp) bool { return run.hasFailed.Load() })
	if run := r.takeover.holdingUp(p, nil, runs); run != nil {
		permit.End()
		return nil, trouble.NotSynced(run.why())
	}
	return permit, nil
}

func isPath(workspace string) bool {
	return strings.Contains(workspace, ":") && !place.IsFixed(workspace)
}

var errHandover = trouble.New(trouble.Handover, "it is passing from one replica to another")

func (r *replica) whyRefused(cluster string) error {
	status := r.member.Status()
	slot := status.Slots[share.SlotOf(cluster)]
	if slot.Owner != "" && slot.Owner != status.Identity {
		return fmt.Errorf("workspace %q is %w by this replica, but by %q", cluster, ErrNotOwned, slot.Owner)
	}
	return fmt.Errorf("workspace %q: %w", cluster, trouble.NotSynced(cmp.Or(slot.Why, errHandover)))
}

// OnWorkAllowed calls handler whenever a call of [Factory.BeginWork] that failed earlier may succeed, until ctx ends. For one
// workspace, the handler is called with the cluster name, and again with the path if that is known. An empty value means any
// workspace. Calls come one at a time.
//
// Each registered handler counts as one controller of this replica. A replica that has fewer controllers than the others leaves
// the workspaces to them.
func (f *Factory) OnWorkAllowed(ctx context.Context, handler func(workspace logicalcluster.Path)) error {
	if handler == nil {
		return errors.New("the handler is nil")
	}
	if f.replica == nil {
		return nil
	}
	listener, err := f.replica.allowed.Listen(ctx, store.Scope{}, nil, func(note dispatch.Note[struct{}]) {
		handler(logicalcluster.NewPath(note.Key))
		// BeginWork takes a path too, as multicluster-runtime's requests can have one.
		if member, _ := f.directory.FindMember(note.Key); member != nil && member.Path != "" {
			handler(logicalcluster.NewPath(member.Path))
		}
	})
	if err != nil {
		return errFactoryStopped
	}
	f.replica.host.Changed.Send()
	context.AfterFunc(ctx, func() {
		listener.Remove()
		f.replica.host.Changed.Send()
	})
	return nil
}
