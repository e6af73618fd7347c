package informer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/lru"

	"github.com/shardwatch/shardwatch/internal/dispatch"
	"github.com/shardwatch/shardwatch/internal/keys"
	"github.com/shardwatch/shardwatch/internal/store"
)

// Workspace is a logical cluster whose binding to the export is ready.
type Workspace struct {
	Name logicalcluster.Name
	// Path is such as root:team. It is empty until kcp has set it on the binding.
	Path logicalcluster.Path
	// Shard is the name of the endpoint that holds it.
	Shard string
}

// Workspaces follows the workspaces bound to the export. A workspace is there
// from when its binding is first ready until the binding is gone, so also while
// an unbind waits for finalizers. With [WithMoveGrace] it stays through a move.
//
// An export's virtual workspace shows that export's bindings. Straight on shards,
// a binding to any export counts.
type Workspaces struct {
	bindings   *Informer[*apisv1alpha2.APIBinding]
	dispatcher *dispatch.Dispatcher[Workspace]

	mu     sync.Mutex
	synced bool
	byName map[string]*boundWorkspace
	byPath map[logicalcluster.Path]*boundWorkspace
	gone   *lru.Cache // of paths and names
}

type boundWorkspace struct {
	Workspace
	ready sets.Set[string] // the keys of its bindings that have been ready
}

// Workspaces returns the bound workspaces. Its first call makes the factory
// watch APIBindings, and [Factory.WaitForSync] wait for them.
func (f *Factory) Workspaces() *Workspaces {
	bindings := f.watchBindings()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.workspaces != nil {
		return f.workspaces
	}
	w := &Workspaces{
		bindings: bindings, dispatcher: dispatch.New[Workspace](&f.running), gone: lru.New(2 * rememberedDepartures),
		byName: map[string]*boundWorkspace{}, byPath: map[logicalcluster.Path]*boundWorkspace{},
	}
	if f.stopped {
		w.dispatcher.Close()
		return w
	}
	f.workspaces = w
	bindings.change(func() {
		bindings.onPublish = append(bindings.onPublish, w.update)
		for _, item := range bindings.store.Items(store.Scope{}) {
			w.update(dispatch.Note[*apisv1alpha2.APIBinding]{Key: item.Key, Object: item.Object})
		}
	})
	bindings.tracker.afterSync(w.endInitial)
	return w
}

func (w *Workspaces) endInitial() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.synced = true
	w.dispatcher.EndInitial(store.Scope{})
}

// update runs under the bindings' lock, in step with their cache.
func (w *Workspaces) update(note dispatch.Note[*apisv1alpha2.APIBinding]) {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.dispatcher.Flush()
	name := keys.Cluster(note.Key)
	ws := w.byName[name]
	if note.Kind == dispatch.Delete {
		if ws != nil && ws.ready.Delete(note.Key).Len() == 0 {
			w.remove(ws)
		}
		return
	}
	if !isReady(note.Object) && (ws == nil || !ws.ready.Has(note.Key)) {
		return
	}

	event := dispatch.Note[Workspace]{Key: name, Kind: dispatch.Update}
	if ws == nil {
		ws = &boundWorkspace{Workspace: Workspace{Name: logicalcluster.Name(name)}, ready: sets.New[string]()}
		w.byName[name], event.Kind = ws, dispatch.Add
	}
	event.Old = ws.Workspace
	ws.ready.Insert(note.Key)
	_, shard := w.bindings.owners.Owner(note.Key)
	ws.Shard = cmp.Or(shard, ws.Shard)
	if path := logicalcluster.NewPath(pathOf(note.Object)); !path.Empty() {
		w.forgetPath(ws)
		ws.Path, w.byPath[path] = path, ws
	}
	if event.Object = ws.Workspace; event.Object != event.Old || event.Kind == dispatch.Add {
		w.dispatcher.Send(event)
	}
}

func (w *Workspaces) remove(ws *boundWorkspace) {
	delete(w.byName, ws.Name.String())
	w.forgetPath(ws)
	w.gone.Add(ws.Name.Path(), nil)
	if !ws.Path.Empty() {
		w.gone.Add(ws.Path, nil)
	}
	w.dispatcher.Send(dispatch.Note[Workspace]{Key: ws.Name.String(), Kind: dispatch.Delete, Object: ws.Workspace})
}

// forgetPath spares a new workspace that has taken the path.
func (w *Workspaces) forgetPath(ws *boundWorkspace) {
	if w.byPath[ws.Path] == ws {
		delete(w.byPath, ws.Path)
	}
}

// Get finds a workspace by its path, or by its name as Name.Path(). The error
// is [ErrWorkspaceGone] or [ErrWorkspaceUnknown].
func (w *Workspaces) Get(path logicalcluster.Path) (Workspace, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if ws := cmp.Or(w.byName[path.String()], w.byPath[path]); ws != nil {
		return ws.Workspace, nil
	}
	_, gone := w.gone.Get(path)
	// A workspace that is binding again is on its way back.
	return Workspace{}, workspaceError(path, gone && len(w.bindings.store.List(store.InCluster(nameOf(w.bindings, path)))) == 0)
}

// Wait is Get that waits, as [ScopedLister.Wait] does, for the shards that have
// yet to show their bindings. If one of them is failing or stale and no other has
// the workspace, the error is [ErrNotSynced] and names that shard.
func (w *Workspaces) Wait(ctx context.Context, path logicalcluster.Path) (ws Workspace, err error) {
	t := w.bindings.tracker
	var known error
	err = t.retry(ctx, store.Scope{}, func() error {
		doubt := t.whyUnknown(path.String(), "")
		if ws, known = w.Get(path); errors.Is(known, ErrWorkspaceUnknown) {
			return doubt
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
func (w *Workspaces) List() []Workspace {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.list()
}

func (w *Workspaces) list() []Workspace {
	list := make([]Workspace, 0, len(w.byName))
	for _, ws := range w.byName {
		list = append(list, ws.Workspace)
	}
	slices.SortFunc(list, func(a, b Workspace) int { return cmp.Compare(a.Name, b.Name) })
	return list
}

// AddHandler follows the workspaces until ctx ends, starting with those already
// there. OnAdd says that one is ready, OnUpdate that its path or shard changed,
// and OnDelete that it is gone.
func (w *Workspaces) AddHandler(ctx context.Context, handler Handler[Workspace]) (*Registration, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var replay []store.Item[Workspace]
	for _, ws := range w.list() {
		replay = append(replay, store.Item[Workspace]{Key: ws.Name.String(), Object: ws})
	}
	listener, err := w.dispatcher.Listen(ctx, store.Scope{}, replay, handler.handle)
	if err != nil {
		return nil, fmt.Errorf("the factory has %w", ErrStopped)
	}
	if w.synced {
		listener.EndInitial()
	}
	return register("workspaces", listener), nil
}
