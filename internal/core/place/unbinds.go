package place

import (
	"fmt"

	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
)

// This file keeps the unbinds that this process or another replica has seen. A workspace that moves and then unbinds can look
// as if it had left the source. Its deletes could then never be reconciled, because no read would say NotFound.
//
// With a known unbind, a census that finds no marker makes the workspace Gone. If it is Left already, its objects have been
// released, but reads, writes and controllers treat it as gone. An unbind counts only if the source names every shard, because
// the tenant could otherwise have bound again on any other. With such a source, the workspace would also be gone after a restart.

// binding is the last marker that a workspace's state has taken. It is zero if another marker has been seen since, and is kept
// after the workspace has ended.
type binding struct {
	id string
	// unbound is when its unbind became known, or zero.
	unbound Tick
}

// idOf returns the end of a marker's UID. That tells the bindings of one workspace apart, and takes little room in a Lease.
func idOf(m *Marker) string { return string(m.UID[max(len(m.UID)-8, 0):]) }

// hasUnbound is false again once a shard has confirmed the workspace, as it does after a restore from a backup, or an
// endpoint that cannot be asked shows it.
func (ws *workspace) hasUnbound() bool {
	return ws.binding.unbound > ws.answer.Asked && ws.state.Phase != Believed
}

// NoteUnbind takes the [Place.Unbound] of another replica. That is ignored if the workspace has had
// another marker since.
func (d *Directory) NoteUnbind(cluster, id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if ws := d.workspaces.M[cluster]; ws != nil {
		d.noteUnbind(ws, id)
	}
}

// noteUnbind needs the lock.
func (d *Directory) noteUnbind(ws *workspace, id string) {
	if ws.binding == (binding{id: id}) && d.config.NamesEveryShard() {
		ws.binding.unbound = d.Now()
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
