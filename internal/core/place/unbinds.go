package place

import (
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
)

// This file keeps the unbinds that this process or another replica has seen. A workspace that moves and then unbinds can look
// as if it had left the source. Its deletes could then never be reconciled, because no read would say NotFound.
//
// A known unbind makes reads, writes and controllers treat such a workspace as gone, as they would after a restart. It does not
// change the workspace's state, and so never deletes a cached object.

// binding is the last marker that a workspace's state has taken. It is kept after the workspace has ended.
type binding struct {
	uid types.UID
	// unbound is when its unbind became known, or zero.
	unbound Tick
}

// hasUnbound is false again once a shard has confirmed the workspace, as it does after a restore from a backup, or an
// endpoint that cannot be asked shows it.
func (ws *workspace) hasUnbound() bool {
	return ws.binding.unbound > ws.answer.Asked && ws.state.Phase != Believed
}

// NoteUnbind records that the marker with a UID was deleted by a finished unbind. That is ignored if the workspace has another
// marker. It is also ignored if the source is a Partition, because the tenant may have bound again in another one.
func (d *Directory) NoteUnbind(cluster string, marker types.UID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if ws := d.workspaces.M[cluster]; ws != nil {
		d.noteUnbind(ws, marker)
	}
}

// noteUnbind needs the lock.
func (d *Directory) noteUnbind(ws *workspace, marker types.UID) {
	if ws.binding == (binding{uid: marker}) && !d.Markers.Source().Partial {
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
