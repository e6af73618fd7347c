package place

import (
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
)

// This file keeps the unbinds that this process or another replica has seen. A workspace whose unbind was missed can look as if
// it had left the source. Its deletes could then never be reconciled, because no read would say NotFound.
//
// These unbinds only change what reads say of such a workspace. They do not change its state, and so never delete a cached object.

// rememberedUnbinds is for how many workspaces an unbind is kept.
const rememberedUnbinds = 1 << 14

type unbind struct {
	marker types.UID
	noted  Tick
}

// NoteUnbind records that the marker with a UID was deleted by a finished unbind. That is ignored if the last marker that this
// process has seen of the workspace is another one, because the tenant may have bound again.
func (d *Directory) NoteUnbind(cluster string, marker types.UID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.noteUnbind(cluster, marker)
}

// noteUnbind and noteMarker need the lock.
func (d *Directory) noteUnbind(cluster string, marker types.UID) {
	ws := d.workspaces.M[cluster]
	if isLast := ws == nil || ws.lastSeen == "" || ws.lastSeen == marker; isLast && d.UnbindOf(cluster) != marker {
		d.unbinds.Add(cluster, unbind{marker, d.Now()})
	}
}

func (d *Directory) noteMarker(ws *workspace, marker types.UID) {
	ws.lastSeen = marker
	if d.UnbindOf(ws.name) != marker {
		d.unbinds.Remove(ws.name)
	}
}

// UnbindOf returns the UID of a workspace's last marker, if that is known to have been deleted by an unbind. Otherwise the
// result is empty. It does not take the directory's lock.
func (d *Directory) UnbindOf(cluster string) types.UID { return d.findUnbind(cluster).marker }

func (d *Directory) findUnbind(cluster string) unbind {
	value, _ := d.unbinds.Get(cluster)
	found, _ := value.(unbind)
	return found
}

// MayHaveUnbound reports whether a member is known to have unbound, and no shard has confirmed it since. It then asks for that
// confirmation, because a restore from a backup can bring the same marker back.
func (d *Directory) MayHaveUnbound(cluster string) bool {
	p := d.Locate(cluster)
	isInDoubt := p.Home != nil && p.Home.Checked() && d.findUnbind(cluster).noted > p.Answer.Asked
	if isInDoubt {
		d.Want(cluster, Soon)
	}
	return isInDoubt
}

// WhyElsewhere returns an error if a workspace that has ended may be on a shard outside the source. The error calls it by the
// given name.
func (d *Directory) WhyElsewhere(p Place, name string) error {
	if p.Phase != Left || d.UnbindOf(p.Name) != "" {
		return nil
	}
	return fmt.Errorf("workspace %q is %w: no shard of the source has it, and it may be on another", name, trouble.ErrNotOwned)
}
