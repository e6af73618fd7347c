package place

import (
	"cmp"
	"slices"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/shrink"
)

// Member is a workspace whose marker has been ready. It stays one until it has ended, also if
// the marker stops being ready or the workspace moves.
type Member struct {
	Name, Path string
	// Shard is the name of its shard.
	Shard string
	// Marker is the one that counts, at this version or a later one.
	Marker *Marker
	// Earlier says that it was a member only for an earlier process.
	Earlier bool
}

// membership is the part of the directory that this file keeps.
type membership struct {
	onMember func(old, now *Member, left bool) // nil until someone listens
	// admitted has the workspaces that may be members on a shard itself, where every workspace
	// has a marker.
	admitted shrink.Map[string, bool]
	// resources counts the members that have each list of resources.
	resources shrink.Map[boundResources, int]
}

// announcement is what the listener knows of a workspace. It is zero for one that is no member.
type announcement struct {
	marker *Marker
	shard  *shardset.Shard
	// unheard says that it was a member for an earlier process, and is none for this one so far.
	unheard bool
}

func (ws *workspace) member() *Member {
	if ws.announced.marker == nil {
		return nil
	}
	return &Member{Name: ws.name, Path: cmp.Or(ws.announced.marker.Path, ws.path), Shard: ws.announced.shard.Name, Marker: ws.announced.marker, Earlier: ws.announced.unheard}
}

// announce needs the lock.
func (d *Directory) announce(ws *workspace) {
	before, now := ws.announced, announcement{marker: ws.marker, shard: ws.state.Home}
	if before.unheard && ws.state.Phase == Unsure {
		return
	}
	// A new UID means that an unbind was missed. The listener is still told of that unbind.
	continues := before.marker != nil && now.marker != nil && (before.marker.UID == now.marker.UID || ws.state.Phase == Believed)
	if now.marker == nil || !continues && !now.marker.Ready || !d.admits(ws) {
		if continues && before.unheard {
			return
		}
		now, continues = announcement{}, false
	}
	old := ws.member()
	ws.announced = now
	d.countResources(before, now)
	if d.onMember == nil {
		return
	}
	if old != nil && !continues {
		d.onMember(old, nil, ws.state.Phase == Left)
	}
	switch member := ws.member(); {
	case member == nil:
	case !continues || before.unheard:
		d.onMember(nil, member, false)
	case old.Path != member.Path || old.Shard != member.Shard || old.Marker.Claims != member.Marker.Claims:
		d.onMember(old, member, false)
	}
}

func (d *Directory) admits(ws *workspace) bool {
	return ws.state.Home.Link().Service.Kind != shardset.Direct || d.admitted.M[ws.name]
}

// Admit says whether a workspace on a shard itself may be a member.
func (d *Directory) Admit(cluster string, admitted bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if admitted {
		d.admitted.Put(cluster, true)
	} else {
		d.admitted.Delete(cluster)
	}
	if ws := d.workspaces.M[cluster]; ws != nil {
		ws.dismissed = !admitted
		d.announce(ws)
		d.touch(ws)
	}
}

// OnMember sets the one listener of the members. It is called under the directory's lock, with a nil
// old for a new member, and a nil now for one that has ended. left tells the phase Left from Gone.
func (d *Directory) OnMember(listener func(old, now *Member, left bool)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.onMember = listener
}

// FindMember returns nil if the workspace with a name or a path is no member.
func (d *Directory) FindMember(nameOrPath string) (*Member, Place) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	ws := d.find(nameOrPath)
	if ws == nil || ws.announced.unheard {
		return nil, d.placeOf(ws, nameOrPath)
	}
	return ws.member(), d.placeOf(ws, nameOrPath)
}

// WithMembers calls do with the members, by name. No change is announced until do has returned,
// and do must not call the directory.
func (d *Directory) WithMembers(do func([]*Member)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var list []*Member
	for _, ws := range d.workspaces.M {
		if member := ws.member(); member != nil && !ws.announced.unheard {
			list = append(list, member)
		}
	}
	slices.SortFunc(list, func(a, b *Member) int { return cmp.Compare(a.Name, b.Name) })
	do(list)
}
