package directory

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
)

// Removal is an object's leaving one shard. It is a delete, or part of a move.
type Removal struct {
	Shard    *shardset.Shard
	Resource schema.GroupVersionResource
	UID      types.UID
	// Version is that of the delete, or of the snapshot that lacks the object. It
	// is empty if there was neither.
	Version string
	Seen    Tick
}

// Verdict is what the directory knows about a [Removal].
type Verdict struct {
	// Real says that it was no part of a move.
	Real bool
	// Moved says that the workspace is now on Shard. Only that shard can tell
	// whether the object still exists.
	Moved bool
	// Released says that the workspace is now outside this replica's share, so that
	// whether the object exists is for another replica to know.
	Released bool
	// If Shard is set, the verdict holds only once the object's stream from that
	// shard has caught up with all that happened before After.
	Shard *shardset.Shard
	After Tick
}

// Judge says what a removal means. The zero verdict means that this is not known
// yet. If the workspace is pinned, a shard is then asked, and OnChange tells when
// to call again.
func (d *Directory) Judge(cluster string, r Removal) Verdict {
	if d.writes.deleted(r.UID) {
		return Verdict{Real: true}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if r.Shard.Elsewhere() {
		return Verdict{Released: true}
	}
	ws := d.find(cluster)
	if ws == nil || ws.home == nil || !ws.canAsk(ws.home) {
		return Verdict{Real: true}
	}
	p := ws.presenceOn(r.Shard)
	if d.provesAtOnce(ws, p, r) {
		return Verdict{Real: true}
	}

	settled := !ws.unsettled && ws.gone == 0
	// A shard of another export answers for itself, wherever the home is.
	own := p != nil && p.left == notLeft && (!p.superseded || p.service() != ws.home.service()) && r.Seen > ws.arrived
	switch {
	case settled && own && p.last.follows(r):
		return Verdict{Real: true, Shard: r.Shard, After: ws.arrived}
	case settled && !own && ws.elsewhere():
		return Verdict{Released: true}
	case settled && !own && ws.home.first != answer{}:
		return Verdict{Moved: true, Shard: ws.home.shard.Shard, After: max(ws.arrived, ws.home.first.received, r.Seen)}
	case ws.pins > 0:
		if ws.wanted, ws.resource = true, r.Resource; own {
			ws.first = r.Shard
		}
		d.startAsking(ws)
	}
	return Verdict{}
}

// provesAtOnce reports whether a removal is real, with no need to ask. p is the
// workspace's presence on the removal's shard, or nil.
func (d *Directory) provesAtOnce(ws *workspace, p *presence, r Removal) bool {
	switch {
	case d.config.Grace == 0 && p != nil && !ws.ignores(p) && !r.Shard.Removed():
		return true
	case p != nil && AtLeast(p.unboundAt, r.Version), ws.nowhere > r.Seen:
		return true
	case ws.gone == 0:
		return false
	}
	// An unbind on the same shard, but before the removal, may be old news: the
	// workspace can have bound again and then moved.
	return p != ws.home || ws.home.shard.Removed() || ws.gone < r.Seen && (ws.home.shard.following || d.watch == nil)
}

// follows reports whether a shard gave an answer after it made a removal.
func (a answer) follows(r Removal) bool {
	return a.asked > r.Seen || a.received > r.Seen && AtLeast(a.version, r.Version)
}

// AtLeast compares two versions of one shard. It is false if either is empty or
// is not a number.
func AtLeast(version, other string) bool {
	if version == "" || other == "" {
		return false // The comparison would allocate an error.
	}
	order, err := resourceversion.CompareResourceVersion(version, other)
	return err == nil && order >= 0
}
