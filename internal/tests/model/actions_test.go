package model_test

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

var actions = map[string]struct {
	weight int
	do     func(*world, step)
}{
	"write":             {12, (*world).write},
	"delete":            {6, (*world).delete},
	"unbind":            {1, (*world).unbind},
	"move":              {7, (*world).move},
	"routed write":      {6, (*world).routedWrite},
	"one-shot fault":    {5, (*world).oneShotFault},
	"flap the source":   {2, (*world).flapSource},
	"change the export": {2, (*world).changeExport},
	"restart":           {4, (*world).restart},
	"fault":             {7, (*world).fault},
	"heal":              {3, (*world).heal},
	"change a shard":    {3, (*world).changeShard},
	"add a handler":     {3, (*world).addHandler},
	"drop a handler":    {1, (*world).dropHandler},
	"add an index":      {1, (*world).addIndex},
	"settle":            {2, func(w *world, _ step) { w.settle() }},
}

var weightedActions = func() (names []string) {
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(actions))) {
		names = append(names, slices.Repeat([]string{name}, actions[name].weight)...)
	}
	return names
}()

// choose takes one of n choices out of the step's variant.
func (s *step) choose(n int) int {
	choice := s.Variant % n
	s.Variant /= n
	return choice
}

func (w *world) workspaceOf(s step) *workspace { return w.workspaces[workspaceNames[s.Workspace]] }

// write creates or updates an object, and first makes or binds its workspace if
// that is needed.
func (w *world) write(s step) {
	ws, name := w.workspaceOf(s), objectNames[s.choose(len(objectNames))]
	if ws.move != nil || ws.home == nil && w.shards[s.Shard].removed {
		return
	}
	if ws.home == nil {
		ws.home, ws.reborn = w.shards[s.Shard], ws.Workspace != nil
		ws.Workspace = ws.home.Workspace("root:" + ws.name)
		ws.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "other"}}) // A routed write can be the first in it.
	}
	if !ws.bound {
		w.logf("bind %s on %s", ws.name, ws.home.Name())
		ws.Bind(w.export)
		ws.bound = true
		ws.visited.Insert(ws.home)
		w.survey()
	}
	obj, store := w.newWidget(name, &s), ws.Update
	if ws.Get(widgets.GVR, name.Namespace, name.Name) == nil {
		store = ws.Create
	}
	w.logf("write %s|%s #%d %v", ws.name, name, w.writes, obj.GetLabels())
	written := store(obj)
	if w.observe(); w.started && s.choose(2) == 1 {
		w.await(ws, written)
	}
}

func (w *world) newWidget(name types.NamespacedName, s *step) *unstructured.Unstructured {
	w.writes++
	obj := widgets.New(name.Namespace, name.Name)
	obj.Object["write"] = w.writes
	obj.SetLabels(map[string]string{"color": []string{"red", "green", "blue"}[s.choose(3)]})
	return obj
}

func (w *world) delete(s step) {
	ws, name := w.workspaceOf(s), objectNames[s.choose(len(objectNames))]
	if ws.move != nil || !ws.bound {
		return
	}
	if obj := ws.Get(widgets.GVR, name.Namespace, name.Name); obj != nil {
		w.logf("delete %s|%s", ws.name, name)
		ws.Delete(widgets.GVR, name.Namespace, name.Name)
	}
}

func (w *world) unbind(s step) {
	if ws := w.workspaceOf(s); ws.bound && ws.move == nil {
		w.logf("unbind %s", ws.name)
		ws.bound = false
		ws.Unbind(w.export)
		w.survey()
	}
}

// move makes the next half of a move, and often the one after it as well.
func (w *world) move(s step) {
	ws, to := w.workspaceOf(s), w.shards[s.Shard]
	if ws.move != nil {
		w.finishMove(ws)
		return
	}
	if !ws.bound || to == ws.home || to.removed {
		return
	}
	arriveFirst, finish := s.choose(2) == 0, s.choose(3) > 0
	w.beginMove(ws, to, arriveFirst)
	if s.choose(5) == 0 {
		w.restart(s)
	}
	if finish {
		w.pause(pauses[s.choose(len(pauses))])
		w.finishMove(ws)
	}
}

func (w *world) beginMove(ws *workspace, to *shard, arriveFirst bool) {
	w.pause(0)
	ws.move = &move{Move: ws.BeginMove(to.Shard), to: to}
	ws.visited.Insert(to)
	ws.hasMoved = true
	w.survey()
	w.makeHalfOfMove(ws, arriveFirst)
	w.survey()
}

func (w *world) finishMove(ws *workspace) {
	w.makeHalfOfMove(ws, ws.move.left)
	ws.home, ws.move, ws.arrived = ws.move.to, nil, time.Now()
	w.survey()
}

func (w *world) makeHalfOfMove(ws *workspace, arrive bool) {
	if arrive {
		w.logf("%s arrives on %s", ws.name, ws.move.to.Name())
		ws.move.Arrive()
	} else {
		w.logf("%s leaves %s for %s", ws.name, ws.home.Name(), ws.move.to.Name())
		ws.move.Leave()
		ws.move.left = true
	}
}

// changeShard removes a shard, brings it back empty, or edits its place in the list.
func (w *world) changeShard(s step) {
	at := w.shards[s.Shard]
	defer w.survey()
	switch kind := s.choose(4); {
	case at.removed:
		w.logf("add %s again", at.Name())
		at.Shard, at.removed = w.kcp.AddShard(at.Name()), false
	case at.unlisted:
		w.logf("list %s", at.Name())
		at.unlisted = false
	case w.FromSlice || kind == 0:
		w.removeShard(at)
	case kind == 1:
		at.priority = s.choose(3) - 1
		w.logf("give %s the priority %d", at.Name(), at.priority)
	default:
		w.logf("unlist %s", at.Name())
		at.unlisted = true
	}
}

func (w *world) removeShard(at *shard) {
	for _, ws := range w.workspaces {
		if ws.move != nil && (ws.home == at || ws.move.to == at) {
			return
		}
	}
	if at == w.shards[0] {
		return
	}
	w.logf("remove %s", at.Name())
	for _, ws := range w.workspaces {
		if ws.home == at {
			ws.bound, ws.home = false, nil
		}
	}
	at.removed, at.widgets, at.bindings = true, true, true
	at.Remove()
}

// flapSource leaves out a shard for too short a time to count, or makes the slice anew.
func (w *world) flapSource(s step) {
	at, gap := w.shards[s.Shard], pauses[s.choose(5)]
	if !w.FromSlice {
		if at.inSource {
			w.logf("the list leaves out %s for %v", at.Name(), gap)
			for _, at.unlisted = range []bool{true, false} {
				w.survey()
				w.pause(gap)
			}
		}
		return
	}
	provider := w.kcp.Workspace("root:provider")
	slice := provider.Get(slicesResource, "", w.export.Name())
	bare := slice.DeepCopy()
	delete(bare.Object, "status")
	if s.choose(2) == 0 {
		w.logf("the slice is made anew")
		provider.Delete(slicesResource, "", w.export.Name())
		provider.Create(bare)
		w.pause(pauses[s.choose(len(pauses))])
	} else {
		w.logf("the slice is empty for %v", gap)
		bare.Object["status"] = map[string]any{}
		provider.Update(bare)
		for _, s := range w.shards {
			s.unlisted = true
		}
		w.survey()
		w.pause(gap)
	}
	provider.Update(slice)
	for _, s := range w.shards {
		s.unlisted = false
	}
	w.survey()
	w.pause(0) // A fault of the next step must not keep this from the source.
}

// changeExport stops serving the watched version until a shard heals, or gives the
// export a new identity.
func (w *world) changeExport(s step) {
	for _, at := range w.shards {
		at.widgets = true
	}
	if s.choose(3) > 0 {
		w.logf("the version is no longer served")
		w.withdrawn = true
		w.export.SetServed(widgets.GVR, false)
		return
	}
	for _, ws := range w.workspaces {
		if ws.move != nil {
			return
		}
	}
	w.logf("the export is made anew")
	w.remade = true
	w.export.Recreate()
}
