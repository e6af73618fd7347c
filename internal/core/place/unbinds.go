package place

import (
	"fmt"
	"slices"

	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
)

// This file keeps what was seen of the ends of a workspace's markers. When no shard has a marker any more, that decides
// between Gone and Left. The events of different shards come in any order, so each counts for its own binding, by its UID.
// A binding that was seen to move may be on a shard outside the source, until it is placed again or is known to have unbound.
//
// Replicas also tell each other of unbinds. If a workspace is Left already, its objects have been released, but reads, writes and
// controllers then treat it as gone. That needs a source that names every shard, because the tenant could otherwise have bound
// again on any other. With such a source, the workspace would also be gone after a restart.

// keptUnbinds is how many unbinds of a workspace are kept, for events of their moves that come later.
const keptUnbinds = 8

// bindings has the results of idOf.
type bindings struct {
	// last is the last marker that the state has taken. It is empty if another marker has been seen since, and is kept after the
	// workspace has ended.
	last string
	// moved has those that were seen to move since the workspace was last placed.
	moved   []string
	unbinds []unbind
}

type unbind struct {
	id    string
	known Tick
	// undone says that a shard has confirmed the binding since, as it does after a restore from a backup.
	undone bool
}

// idOf returns the end of a marker's UID. That tells the bindings of one workspace apart, and takes little room in a Lease.
func idOf(m *Marker) string { return string(m.UID[max(len(m.UID)-8, 0):]) }

// unbindOf returns nil if none is known.
func (b *bindings) unbindOf(id string) *unbind {
	if at := slices.IndexFunc(b.unbinds, func(u unbind) bool { return u.id == id }); at >= 0 {
		return &b.unbinds[at]
	}
	return nil
}

func (b *bindings) hasUnbound(id string) bool {
	u := b.unbindOf(id)
	return u != nil && !u.undone
}

func (b *bindings) noteMove(id string) {
	if !b.hasUnbound(id) && !slices.Contains(b.moved, id) {
		b.moved = append(b.moved, id)
	}
}

func (b *bindings) noteUnbind(id string, now Tick) {
	b.moved = slices.DeleteFunc(b.moved, func(moved string) bool { return moved == id })
	others := slices.DeleteFunc(b.unbinds, func(u unbind) bool { return u.id == id })
	b.unbinds = append(others[max(len(others)+1-keptUnbinds, 0):], unbind{id: id, known: now})
}

func (b *bindings) noteAnswer(id string, asked Tick) {
	if u := b.unbindOf(id); u != nil && u.known < asked {
		u.undone = true
	}
}

// noteDelete takes the last state of any marker from its delete event. It needs the lock. A binding that was never bound,
// such as a second one to the same export, has no objects that its unbind must finish with.
func (d *Directory) noteDelete(ws *workspace, last *Marker) {
	if last.ending == markerUnbound || last.ending == markerLost && !last.Bound {
		ws.bindings.noteUnbind(idOf(last), d.Now())
	}
}

// applyDelete is noteDelete for the marker that counts on its shard, and also takes a step.
func (d *Directory) applyDelete(ws *workspace, in input, last *Marker) {
	d.noteDelete(ws, last)
	in.Kind = last.ending
	if isNews := d.apply(ws, in, nil, false); isNews && in.Kind == markerMoved {
		ws.bindings.noteMove(idOf(last))
	}
}

// mayBeElsewhere is for a workspace that no shard of the source has. If the source is partial, only an unbind since an earlier
// process saw the workspace rules that out.
func (ws *workspace) mayBeElsewhere(partial bool) bool {
	unboundBeforeStart := ws.state.Home == nil && len(ws.bindings.unbinds) > 0
	return len(ws.bindings.moved) > 0 || partial && !unboundBeforeStart
}

// unboundOf returns [Place.Unbound]. It needs the lock.
func (d *Directory) unboundOf(ws *workspace) string {
	if b := &ws.bindings; b.hasUnbound(b.last) && ws.state.Phase != Believed && d.config.NamesEveryShard() {
		return b.last
	}
	return ""
}

// NoteUnbind takes the [Place.Unbound] of another replica. That is ignored if the workspace has had
// another marker since, or if the unbind is known already: the replica repeats it even after a restore has undone it.
func (d *Directory) NoteUnbind(cluster, id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	ws := d.workspaces.M[cluster]
	if ws != nil && ws.bindings.last == id && ws.bindings.unbindOf(id) == nil && d.config.NamesEveryShard() {
		ws.bindings.noteUnbind(id, d.Now())
	}
}

// WhyElsewhere returns an error if a workspace that has ended may be on a shard outside the source. The error calls it by the
// given name.
func (p Place) WhyElsewhere(name string) error {
	if p.Phase != Left || p.Unbound != "" {
		return nil
	}
	return fmt.Errorf("workspace %q is %w: no shard of the source has it, and it may be on another", name, trouble.ErrNotOwned)
}
