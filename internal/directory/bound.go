package directory

import (
	"cmp"
	"slices"
)

// Bound is a workspace that has a ready binding. It stays so until the binding is
// gone, also if the binding stops being ready or the workspace moves.
type Bound struct {
	Name, Path string
	// Shard is the name of its shard.
	Shard string
	// Binding is the name of its binding.
	Binding string
	Claims  Claims
}

// announce works out whether a workspace is bound, and tells the listener of a change.
func (d *Directory) announce(ws *workspace) {
	var now *Bound
	isBound := ws.isBound()
	if d.chooseBinding(ws, isBound); isBound {
		bound := Bound{Name: ws.name, Path: ws.path, Shard: ws.home.shard.Name}
		if ws.binding != nil {
			bound.Binding, bound.Claims = ws.binding.Name, ws.binding.Claims
		}
		if ws.bound != nil && *ws.bound == bound {
			return
		}
		now, ws.wasBound = new(bound), true
	} else {
		ws.ready = nil
	}
	old := ws.bound
	if ws.bound = now; d.onBound != nil && old != now {
		d.onBound(old, now, ws.elsewhere())
	}
}

func (ws *workspace) isBound() bool {
	if ws.home == nil || ws.gone != 0 || ws.elsewhere() {
		return false
	}
	bound := false
	for _, p := range ws.on {
		for _, b := range p.bindings {
			if ws.ignores(p) {
				break
			}
			wasReady := slices.Contains(ws.ready, b.UID)
			if b.Ready && !wasReady {
				ws.ready = append(ws.ready, b.UID)
			}
			bound = bound || b.Ready || wasReady
		}
	}
	// Between two shards it has no binding on either, and stays as it was.
	between := ws.home.left != notLeft || len(ws.home.bindings) == 0 && !ws.home.unbound
	return bound || between && ws.bound != nil
}

// FindBound returns a bound workspace, by name or by path. If there is none, gone
// says whether that is because it has left.
func (d *Directory) FindBound(nameOrPath string) (bound *Bound, gone bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	ws := cmp.Or(d.find(nameOrPath), d.paths.M[nameOrPath])
	switch {
	case ws == nil || ws.home == nil || ws.elsewhere():
		return nil, false
	case ws.bound != nil:
		return ws.bound, false
	}
	// A workspace that is binding again is on its way back.
	unbound := ws.gone != 0 || ws.wasBound && ws.home.unbound
	return nil, unbound && !d.mayBeBack(ws)
}

// WithBound calls do with the bound workspaces, by name. No change is announced
// until do has returned, and do must not call the directory.
func (d *Directory) WithBound(do func([]Bound)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var list []Bound
	for _, ws := range d.active.M {
		if ws.bound != nil {
			list = append(list, *ws.bound)
		}
	}
	slices.SortFunc(list, func(a, b Bound) int { return cmp.Compare(a.Name, b.Name) })
	do(list)
}

// OnBound sets the one function that hears of changes to the bound workspaces.
// old is nil for a new one, and now for one that is gone, or is released to another
// replica. It is called under the directory's lock.
func (d *Directory) OnBound(listener func(old, now *Bound, released bool)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.onBound = listener
}
