package informer

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/syncstate"
)

// Workspace is a logical cluster that the source serves. For an export, its APIBinding is ready.
type Workspace struct {
	Name logicalcluster.Name
	// Path is such as root:team. It is empty until kcp has set it on the binding.
	Path logicalcluster.Path
	// Shard is the name of the endpoint that holds it.
	Shard string
	// Standby says that this replica caches it, and does not own it. See [WithReplicas].
	Standby bool
}

// Workspaces follows the workspaces bound to the export. A workspace is there
// from when its binding is first ready until the binding is gone, so also while
// an unbind waits for finalizers. With [WithMoveGrace] it stays through a move.
//
// On an export's virtual workspace only that export's bindings count. Straight on
// shards, a binding to any export does. For an initializer or a terminator, the
// workspaces are those that wait for it. For any other endpoint, see [WithWorkspaceMarker].
type Workspaces struct {
	factory    *Factory
	directory  *directory.Directory
	bindings   *syncstate.Tracker
	dispatcher *dispatch.Dispatcher[Workspace]
	replica    *replica // nil without WithReplicas
	synced     bool     // guarded by the directory's lock
}

// Workspaces returns the bound workspaces. Its first call makes the factory
// watch APIBindings, and [Factory.WaitForSync] wait for them.
func (f *Factory) Workspaces() *Workspaces {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.workspaces != nil {
		return f.workspaces
	}
	bindings := f.watchBindings()
	w := &Workspaces{factory: f, directory: f.directory, replica: f.replica, bindings: bindings.Tracker, dispatcher: dispatch.New[Workspace](&f.running)}
	// Get can find a workspace before a slow handler has heard of it. Whoever acts on
	// that needs to hear that it has gone.
	w.dispatcher.KeepDeletes = true
	if f.stopped {
		w.dispatcher.Close()
		return w
	}
	f.workspaces, bindings.lasting = w, true
	f.watchClaims()
	f.directory.OnBound(w.send)
	w.bindings.AfterSync(func() {
		w.directory.WithBound(func([]directory.Bound) {
			w.synced = true
			w.dispatcher.EndInitial(store.Scope{})
		})
	})
	return w
}

func (w *Workspaces) of(b directory.Bound) Workspace {
	return Workspace{
		Name: logicalcluster.Name(b.Name), Path: logicalcluster.NewPath(b.Path), Shard: b.Shard,
		Standby: w.replica != nil && !w.replica.announced.Load().Has(w.replica.unit(b.Shard)),
	}
}

// send and sendOwnership need the directory's lock.
func (w *Workspaces) send(old, now *directory.Bound, released bool) {
	note := dispatch.Note[Workspace]{Key: cmp.Or(now, old).Name, Object: w.of(*cmp.Or(now, old))}
	switch {
	case now == nil && released:
		note.Kind = dispatch.Release
	case now == nil:
		note.Kind = dispatch.Delete
	case old != nil:
		note.Kind, note.Old = dispatch.Update, w.of(*old)
	}
	w.dispatcher.Send(note)
	w.dispatcher.Flush()
}

// sendOwnership tells of the workspaces whose shard has just been taken over or given up.
func (w *Workspaces) sendOwnership(bound []directory.Bound, unit string) {
	for _, b := range bound {
		if w.replica.unit(b.Shard) == unit {
			note := dispatch.Note[Workspace]{Kind: dispatch.Update, Key: b.Name, Old: w.of(b), Object: w.of(b)}
			note.Old.Standby = !note.Object.Standby
			w.dispatcher.Send(note)
		}
	}
	w.dispatcher.Flush()
}

// Get finds a workspace by its path, or by its name as Name.Path(). The error
// is [ErrWorkspaceGone] or [ErrWorkspaceUnknown]. The second comes with [ErrNotOwned]
// if another replica may have the workspace.
func (w *Workspaces) Get(path logicalcluster.Path) (Workspace, error) {
	bound, err := w.find(path)
	if err != nil {
		return Workspace{}, err
	}
	return w.of(*bound), nil
}

func (w *Workspaces) find(path logicalcluster.Path) (*directory.Bound, error) {
	bound, gone := w.directory.FindBound(path.String())
	if bound != nil {
		return bound, nil
	}
	if outside := w.bindings.WhyOutside(w.directory.NameOf(path.String())); errors.Is(outside, ErrNotOwned) {
		return nil, fmt.Errorf("%w: %w", ErrWorkspaceUnknown, outside)
	}
	return nil, workspaceError(path, gone)
}

// Wait is Get that waits, as [ScopedLister.Wait] does, for the shards that have
// yet to show their bindings. If one of them is failing or stale and no other has
// the workspace, the error is [ErrNotSynced] and names that shard.
func (w *Workspaces) Wait(ctx context.Context, path logicalcluster.Path) (ws Workspace, err error) {
	var known error
	err = w.bindings.Retry(ctx, store.InCluster(path.String()), func() error {
		unknown := w.bindings.WhyShardsUnknown(path.String())
		if ws, known = w.Get(path); errors.Is(known, ErrWorkspaceUnknown) {
			return unknown
		}
		return nil
	})
	return ws, cmp.Or(err, known)
}

func workspaceError(path logicalcluster.Path, gone bool) error {
	if gone {
		return fmt.Errorf("workspace %q is %w", path.String(), ErrWorkspaceGone)
	}
	return fmt.Errorf("workspace %q is %w", path.String(), ErrWorkspaceUnknown)
}

// List returns the workspaces known so far, by name.
func (w *Workspaces) List() (list []Workspace) {
	w.directory.WithBound(func(bound []directory.Bound) { list = convert(bound, w.of) })
	return list
}

// AddHandler follows the workspaces until ctx ends, starting with those already
// there. OnAdd says that one is ready, OnUpdate that one of its fields or claims changed,
// OnDelete that it is gone, and OnRelease that it has left this replica's share. No delete
// counts as inferred.
func (w *Workspaces) AddHandler(ctx context.Context, handler Handler[Workspace]) (*Registration, error) {
	var listener *dispatch.Listener[Workspace]
	var err error
	w.directory.WithBound(func(bound []directory.Bound) {
		replay := convert(bound, func(b directory.Bound) store.Item[Workspace] {
			return store.Item[Workspace]{Key: b.Name, Object: w.of(b)}
		})
		if listener, err = w.dispatcher.Listen(ctx, store.Scope{}, replay, handler.handle); err == nil && w.synced {
			listener.EndInitial()
		}
	})
	if err != nil {
		return nil, errFactoryStopped
	}
	return register(w.bindings, "workspaces", listener), nil
}
