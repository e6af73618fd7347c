package directory

import (
	"slices"
	"time"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
)

// verifyAfter is how long a workspace is taken to stay where it was last seen.
const verifyAfter = 10 * time.Second

// State is the directory's answer about a workspace.
type State int

const (
	// Unknown is a workspace that was never seen, or that was gone and may be back.
	Unknown State = iota
	// Here is a workspace on one shard.
	Here
	// Moving is a workspace that has left its shard, or that is on two, while no
	// shard has answered for it.
	Moving
	// Gone is a workspace that has unbound, whose shard has left the source, or
	// that no shard has after a move.
	Gone
	// Elsewhere is a workspace that was last on a shard outside this replica's share.
	// It may have moved on or gone since.
	Elsewhere
)

// Place is where a workspace is, at one moment.
type Place struct {
	State State
	// Shard is where it is, or was last. It is nil if the workspace was never seen.
	Shard *shardset.Shard
	// Others has the further shards whose copies of it count, and Ignored those
	// whose copies do not.
	Others, Ignored []*shardset.Shard
	// Cached says that an object or a binding shows it on Shard now. Otherwise it
	// may have left unseen.
	Cached bool
	// Unverified says that it is not Cached, and has not been known to be on Shard
	// for some seconds.
	Unverified bool
	// Fixed says that it cannot move, or that its shard cannot be asked about moves.
	Fixed bool
	// Unbound says that its last binding on Shard is gone, and not by a move.
	// UnboundAt is the version of that delete, if it was seen.
	Unbound   bool
	UnboundAt string
	// StaysUnbound says that it has also not been seen since, and that Shard's bindings are up
	// to date. It may still be on another shard.
	StaysUnbound bool

	// Arrived is when it last came to Shard from elsewhere, or zero.
	Arrived Tick
	// GoneSince is when it was found to be gone, or zero.
	GoneSince Tick
	// Confirmed is when Shard was last asked, with the answer that it has it.
	Confirmed Tick
	// Asked is when the last finished round of asking began, and Nowhere when the
	// last began that proved it to be on no shard.
	Asked, Nowhere Tick
	// RefusedByAll is when the last round began in which every shard of a working source refused
	// it, after its time to arrive was over. Unlike with Nowhere, a watch may still show it.
	RefusedByAll Tick
	// Pending says that the shards have not been asked since it last came or went.
	Pending bool
	// Err is why the last round found no shard, if a shard is to blame.
	Err error
}

// Locate returns where a workspace is. It takes a cluster's name, not a path.
func (d *Directory) Locate(cluster string) Place {
	d.mu.Lock()
	defer d.mu.Unlock()
	ws := d.find(cluster)
	if ws == nil {
		return Place{Fixed: !canMove(cluster)}
	}
	place := Place{
		State: d.stateOf(ws), Fixed: !canMove(cluster), Arrived: ws.arrived, GoneSince: ws.gone,
		Asked: ws.round, Nowhere: ws.nowhere, RefusedByAll: ws.refusedByAll, Pending: ws.unsettled && ws.round < ws.news, Err: ws.err,
	}
	home := ws.home
	if home == nil {
		return place
	}
	place.Shard, place.Cached, place.Fixed = home.shard.Shard, home.cached(), !ws.canAsk(home)
	place.Unverified = place.State == Here && !place.Cached && !place.Fixed && time.Since(ws.lastSeen) > verifyAfter
	place.Unbound, place.UnboundAt, place.Confirmed = home.unbound, home.unboundAt, home.last.asked
	place.StaysUnbound = home.unbound && ws.gone != 0 && !ws.unsettled && !home.shard.Removed() && home.shard.following
	for _, p := range ws.on {
		switch {
		case p == home:
		case ws.ignores(p):
			place.Ignored = append(place.Ignored, p.shard.Shard)
		default:
			place.Others = append(place.Others, p.shard.Shard)
		}
	}
	return place
}

func (d *Directory) stateOf(ws *workspace) State {
	switch {
	case ws.home == nil:
		return Unknown
	case ws.unsettled:
		return Moving
	case ws.elsewhere():
		return Elsewhere
	case ws.gone == 0:
		return Here
	case d.mayBeBack(ws):
		return Unknown
	}
	return Gone
}

// mayBeBack reports whether a workspace that was gone could have returned unseen:
// its shard's bindings are out of date, or a shard that has yet to show its own
// has joined since, which may be the same one again. One that was not seen to
// unbind may be on any shard whose bindings are out of date.
func (d *Directory) mayBeBack(ws *workspace) bool {
	home := ws.home.shard
	if d.watch == nil {
		return false
	}
	if ws.home.unboundAt == "" && slices.ContainsFunc(d.source.Shards, d.mayMissBindings) {
		return true
	}
	if !home.Removed() {
		return !home.following
	}
	for _, s := range d.shards {
		if s.joined > home.lastNamed && !s.listed {
			return true
		}
	}
	return false
}

// NameOf returns the name of the cluster that has a path, or last had it. For
// anything else it returns its argument.
func (d *Directory) NameOf(path string) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if ws := d.paths.M[path]; ws != nil {
		return ws.name
	}
	return path
}
