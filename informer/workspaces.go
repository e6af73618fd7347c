package informer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"

	"github.com/shardwatch/shardwatch/internal/core/dispatch"
	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
	"github.com/shardwatch/shardwatch/internal/share"
)

// Workspace is a logical cluster that the source serves. For an export, its APIBinding is ready.
type Workspace struct {
	Name logicalcluster.Name
	// Path is the workspace's path, such as root:team. It is empty until kcp has set it on the binding.
	Path logicalcluster.Path
	// Shard is the name of the endpoint that has the workspace.
	Shard string
	// Standby is true if this replica caches the workspace, but does not own it. See [WithReplicas].
	Standby bool
}

// Workspaces tracks the workspaces that are bound to the export. A workspace is included from when its binding is first ready
// until the binding is gone. So it is still included while an unbind waits for finalizers, and during a move.
//
// On an export's virtual workspace, only the bindings to that export count. Directly on shards, a binding to any export counts.
// For an initializer or a terminator, the workspaces are those that wait for it. For any other endpoint, see
// [WithWorkspaceMarker].
type Workspaces struct {
	factory    *Factory
	directory  *place.Directory
	dispatcher *dispatch.Dispatcher[Workspace]
	replica    *replica      // nil without WithReplicas
	synced     chan struct{} // closed under the directory's lock
	// bindings is nil unless the source names shards themselves.
	bindings atomic.Pointer[boundWorkspaces]
	// allBindings is for Binding.
	allBindings func() (*Informer[*apisv1alpha2.APIBinding], error)
}

// Workspaces returns the bound workspaces. Its first call makes [Factory.WaitForSync] wait for them.
func (f *Factory) Workspaces() *Workspaces {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.workspaces != nil {
		return f.workspaces
	}
	w := &Workspaces{factory: f, directory: f.directory, replica: f.replica, dispatcher: f.workspaceEvents, synced: make(chan struct{})}
	w.allBindings = sync.OnceValues(func() (*Informer[*apisv1alpha2.APIBinding], error) {
		return For[*apisv1alpha2.APIBinding](f, shardset.Bindings)
	})
	if f.stopped {
		return w
	}
	f.workspaces = w
	f.directory.OnMember(w.send)
	w.watchBindings(f.shards)
	if f.started {
		f.running.Go(w.awaitSync)
	}
	return w
}

func (w *Workspaces) awaitSync() {
	await := func(done <-chan struct{}) bool {
		select {
		case <-done:
		case <-w.factory.ctx.Done():
		}
		return wakeup.IsClosed(done)
	}
	if !await(w.directory.Markers.Synced()) {
		return
	}
	if bindings := w.bindings.Load(); bindings != nil && !await(bindings.registration.synced.done) {
		return
	}
	w.directory.WithMembers(func([]*place.Member) {
		close(w.synced)
		w.dispatcher.EndInitial(store.Scope{})
	})
}

func (w *Workspaces) of(m *place.Member) Workspace {
	return Workspace{
		Name: logicalcluster.Name(m.Name), Path: logicalcluster.NewPath(m.Path), Shard: m.Shard,
		Standby: w.replica != nil && !w.replica.announced.Load().HasCluster(m.Name),
	}
}

// send and sendOwnership need the directory's lock.
func (w *Workspaces) send(old, now *place.Member, left bool) {
	note := dispatch.Note[Workspace]{Key: cmp.Or(now, old).Name, Object: w.of(cmp.Or(now, old))}
	switch {
	case now == nil && left:
		note.Kind = dispatch.Release
	case now == nil:
		note.Kind, note.Earlier, note.Cause = dispatch.Delete, old.Earlier, string(old.Marker.UID)
	case old != nil:
		note.Kind, note.Old = dispatch.Update, w.of(old)
	}
	w.dispatcher.Send(note)
	w.dispatcher.Flush()
}

// sendOwnership tells of the workspaces in slots that have just been taken over or given up.
func (w *Workspaces) sendOwnership(members []*place.Member, changed share.Slots) {
	for _, m := range members {
		if changed.HasCluster(m.Name) {
			note := dispatch.Note[Workspace]{Kind: dispatch.Update, Key: m.Name, Old: w.of(m), Object: w.of(m)}
			note.Old.Standby = !note.Object.Standby
			w.dispatcher.Send(note)
		}
	}
	w.dispatcher.Flush()
}

// Get finds a workspace by its path, or by its name as Name.Path(). The error is
// [ErrWorkspaceGone], [ErrWorkspaceUnknown], or [ErrNotOwned] for one that has moved to a shard
// outside the source.
func (w *Workspaces) Get(path logicalcluster.Path) (Workspace, error) {
	member, err := w.find(path)
	if err != nil {
		return Workspace{}, err
	}
	return w.of(member), nil
}

func (w *Workspaces) find(path logicalcluster.Path) (*place.Member, error) {
	switch member, p := w.directory.FindMember(path.String()); {
	case member != nil:
		return member, nil
	case p.HasEnded():
		return nil, w.factory.whyEnded(path, p)
	case p.Dismissed && p.Phase != place.Unsure && w.whyUnseen(p) == nil:
		return nil, goneWorkspace(path)
	}
	return nil, unknownWorkspace(path, nil)
}

// whyUnseen returns nil if a ready binding of the workspace would already have been seen. Otherwise it says why one could be
// missing.
func (w *Workspaces) whyUnseen(p place.Place) *trouble.Error {
	why := w.directory.WhyUnwatchedOn(p.Home)
	if !p.IsPlaced() && p.Phase != place.Believed {
		why = cmp.Or(w.directory.WhyUnwatched(), w.whyNoMarkers())
	}
	if bindings := w.bindings.Load(); why == nil && bindings != nil {
		return bindings.whyUnseen(p)
	}
	return why
}

func (w *Workspaces) whyNoMarkers() *trouble.Error {
	if len(w.factory.state().Shards) == 0 || len(w.directory.Markers.All()) > 0 {
		return nil
	}
	return trouble.New(trouble.BadURL, "no endpoint of the source tells which workspaces it has: use a URL that does not end in /clusters/NAME, or give WithWorkspaceMarker")
}

// Wait is like Get, but waits for the shards that have not sent their bindings yet, as [ScopedLister.Wait] does. If one of them
// is failing or stale, and no other shard has the workspace, the error is [ErrNotSynced] and names that shard. To wait for all
// shards, pass logicalcluster.Wildcard, which is the path of no workspace.
func (w *Workspaces) Wait(ctx context.Context, path logicalcluster.Path) (Workspace, error) {
	ws, err := w.Get(path)
	if err == nil {
		return ws, nil
	}
	changed := wakeup.NewSignal()
	defer w.directory.Notify(path.String(), changed)()
	for {
		why := w.whyUnseen(w.directory.Find(path.String()))
		switch ws, err = w.Get(path); {
		case why == nil || !errors.Is(err, ErrWorkspaceUnknown):
			return ws, err
		case w.factory.ctx.Err() != nil:
			return ws, fmt.Errorf("%w: %w", ErrNotSynced, errFactoryStopped)
		case ctx.Err() != nil:
			return ws, fmt.Errorf("%w: %w", ctx.Err(), trouble.NotSynced(why))
		case !why.Brief:
			return ws, trouble.NotSynced(why)
		}
		select {
		case <-changed:
		case <-w.bindings.Load().recheck():
		case <-w.factory.ctx.Done():
		case <-ctx.Done():
		}
	}
}

// List returns the workspaces known so far, sorted by name.
func (w *Workspaces) List() (list []Workspace) {
	w.directory.WithMembers(func(members []*place.Member) { list = convert(members, w.of) })
	return list
}

// AddHandler calls handler for changes of the workspaces, until ctx ends. The handler first receives an add for each known
// workspace.
//
//   - OnAdd: the workspace is ready.
//   - OnUpdate: one of its fields or permission claims has changed.
//   - OnDelete: it is gone. No delete of a workspace counts as inferred.
//   - OnRelease: it has moved to a shard outside the source.
func (w *Workspaces) AddHandler(ctx context.Context, handler Handler[Workspace]) (*Registration, error) {
	listener, err := w.listen(ctx, handler.handle)
	if err != nil {
		return nil, err
	}
	return register(w.directory.Markers, "workspaces", listener), nil
}

func (w *Workspaces) listen(ctx context.Context, handle func(dispatch.Note[Workspace])) (listener *dispatch.Listener[Workspace], err error) {
	w.directory.WithMembers(func(members []*place.Member) {
		replay := convert(members, func(m *place.Member) dispatch.Note[Workspace] {
			return dispatch.Note[Workspace]{Key: m.Name, Object: w.of(m)}
		})
		if listener, err = w.dispatcher.Listen(ctx, store.Scope{}, replay, handle); err == nil && wakeup.IsClosed(w.synced) {
			listener.EndInitial()
		}
	})
	if err != nil {
		return nil, errFactoryStopped
	}
	return listener, nil
}
