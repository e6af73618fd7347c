package directory

import (
	"slices"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
)

// BindingWatch takes what one watch of the bindings reports. Calls about a shard
// that has been removed do nothing, and nor do calls after Close.
type BindingWatch struct{ directory *Directory }

// WatchBindings tells the directory that the bindings are watched from now on.
func (d *Directory) WatchBindings() *BindingWatch {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.watch = &BindingWatch{d}
	return d.watch
}

// Close makes the directory forget the bindings, as nothing keeps them true.
func (w *BindingWatch) Close() {
	d := w.directory
	d.mu.Lock()
	defer d.mu.Unlock()
	d.watch = nil
	d.paths = shrink.Map[string, *workspace]{}
	for _, s := range d.shards {
		s.listed, s.following = false, false
		clear(s.resources)
		for ws := range s.workspaces.Keys() {
			// An unbind too, as the workspace can bind again unseen.
			p := ws.presenceOn(s.Shard)
			p.bindings, p.unbound, p.unboundAt = nil, false, ""
			ws.bound, ws.wasBound, ws.ready = nil, false, nil
			d.update(ws)
		}
	}
}

func (w *BindingWatch) on(given *shardset.Shard, do func(*Directory, *shard)) {
	d := w.directory
	d.mu.Lock()
	defer d.mu.Unlock()
	if s := d.shards[given]; s != nil && d.watch == w {
		do(d, s)
	}
}

// SetFollowing says whether a shard's bindings are up to date.
func (w *BindingWatch) SetFollowing(on *shardset.Shard, following bool) {
	w.on(on, func(d *Directory, s *shard) {
		if s.following == following {
			return
		}
		s.following = following
		d.waiters.WakeAll()
		for ws := range s.workspaces.Keys() {
			if ws.pins > 0 && ws.gone != 0 {
				d.config.OnChange(ws.name, true)
			}
		}
	})
}

// Put takes a binding that was added or changed.
func (w *BindingWatch) Put(cluster string, on *shardset.Shard, b Binding) {
	w.on(on, func(d *Directory, s *shard) { d.putBinding(d.findOrAdd(cluster), s, b) })
}

// Delete takes a binding's delete, with its last state.
func (w *BindingWatch) Delete(cluster string, on *shardset.Shard, b Binding) {
	w.on(on, func(d *Directory, _ *shard) {
		if ws := d.active.M[cluster]; ws != nil {
			if p := ws.presenceOn(on); p != nil && indexOf(p.bindings, b.Name) >= 0 {
				d.dropBinding(ws, p, b)
				d.update(ws)
			}
		}
	})
}

// Replace takes a snapshot of a shard's bindings, by cluster.
func (w *BindingWatch) Replace(on *shardset.Shard, snapshot map[string][]Binding) {
	for cluster, bindings := range snapshot {
		for _, b := range bindings {
			w.Put(cluster, on, b)
		}
	}
	w.on(on, func(d *Directory, s *shard) {
		s.listed = true
		for ws := range s.workspaces.Keys() {
			d.dropBindingsNotIn(snapshot[ws.name], ws, ws.presenceOn(on))
		}
	})
}

func (d *Directory) dropBindingsNotIn(listed []Binding, ws *workspace, p *presence) {
	missing := slices.DeleteFunc(slices.Clone(p.bindings), func(b Binding) bool { return indexOf(listed, b.Name) >= 0 })
	if len(p.bindings) == 0 && p == ws.home && p.left == notLeft && ws.bound != nil {
		// It moved here, and its binding went before this shard's watch saw it.
		missing = []Binding{{Protected: true}}
	}
	for _, b := range missing {
		b.Version = ""
		d.dropBinding(ws, p, b)
	}
	if len(missing) > 0 {
		d.update(ws)
	}
}

func indexOf(bindings []Binding, name string) int {
	return slices.IndexFunc(bindings, func(b Binding) bool { return b.Name == name })
}

func (d *Directory) putBinding(ws *workspace, s *shard, b Binding) {
	p := ws.presenceOn(s.Shard)
	known := p != nil
	if !known {
		p = ws.addPresence(s)
	}
	at := indexOf(p.bindings, b.Name)
	switch {
	case at >= 0 && p.bindings[at].UID != b.UID:
		// The unbind between the two was missed. Listeners still hear of it.
		s.count(p.bindings[at], -1)
		p.bindings, p.unbound, at = slices.Delete(p.bindings, at, at+1), true, -1
		d.announce(ws)
	case at >= 0 && p.bindings[at].Version == b.Version:
		return
	}
	if s.count(b, +1); at >= 0 {
		s.count(p.bindings[at], -1)
		p.bindings[at] = b
	} else {
		p.bindings = append(p.bindings, b)
	}
	p.unbound, p.unboundAt = false, ""

	switch {
	case !known, at < 0 && p.left != notLeft:
		// A binding that is not ready yet is a new one.
		d.appear(ws, p, b.Ready && d.mayBeArriving(s, s.listed))
	case p.superseded, p.left != notLeft:
		ws.recheck = true
	}
	if b.Path != "" && !ws.ignores(p) {
		d.setPath(ws, b.Path)
	}
	d.update(ws)
}

func (d *Directory) setPath(ws *workspace, path string) {
	if d.paths.M[ws.path] == ws {
		d.paths.Delete(ws.path)
	}
	ws.path = path
	d.paths.Put(path, ws)
}

// dropBinding takes a binding with no version as one that a snapshot lacks.
func (d *Directory) dropBinding(ws *workspace, p *presence, b Binding) {
	if at := indexOf(p.bindings, b.Name); at >= 0 {
		p.shard.count(p.bindings[at], -1)
		p.bindings = slices.Delete(p.bindings, at, at+1)
	}
	last, direct := len(p.bindings) == 0, p.service().Kind == shardset.Direct
	mayMove := b.Protected && ws.canAsk(p)
	switch {
	case ws.arrived != 0 && p == ws.home && b.Version != "" && AtLeast(p.first.version, b.Version):
		// This seems to be from before the workspace arrived, on a watch that is late.
		// A shard itself still answers for a workspace that has unbound.
		p.unbound, ws.unsettled = last && direct && !b.Protected, true
		ws.noteNews(d.Now())
	case mayMove && d.config.Grace > 0 && b.Version != "":
		d.depart(ws, p, leftByMove)
	case !last:
	case mayMove && d.config.Grace > 0:
		p.unbound = direct
		d.depart(ws, p, leftUnseen)
	default:
		if p.unbound = true; !mayMove {
			p.unboundAt = b.Version
		}
		// On a shard itself, a workspace needs no binding.
		if !direct || mayMove && b.Version != "" {
			d.depart(ws, p, leftForGood)
		}
	}
}

func (s *shard) count(b Binding, delta int) {
	for _, r := range b.Resources {
		if s.resources[r] += delta; s.resources[r] == 0 {
			delete(s.resources, r)
		}
	}
}

// FollowsBindings reports whether a shard's bindings are watched, and up to date.
func (d *Directory) FollowsBindings(on *shardset.Shard) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.shards[on]
	return s != nil && s.following
}

// Binds reports whether a binding that is known on a shard lists a resource.
func (d *Directory) Binds(on *shardset.Shard, resource Resource) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if s := d.shards[on]; s != nil {
		for r := range s.resources {
			if r.Is(resource) {
				return true
			}
		}
	}
	return false
}
