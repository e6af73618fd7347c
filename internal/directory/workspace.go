package directory

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
)

// workspace is all that is known of one logical cluster.
type workspace struct {
	name, path string
	on         []*presence // in order of appearance
	// home is where it is, or was last. It is nil until the workspace is seen.
	home *presence
	// unsettled says that it has left its home, or has appeared on a second shard,
	// and that no shard has answered for it since.
	unsettled bool
	// arrived is when a shard last settled such a doubt, or zero. A stream that has
	// not caught up since then may lack objects that came with the workspace.
	arrived Tick
	gone    Tick // when it was found to be gone, or zero
	// news is when it last appeared on a shard or left one. An answer to an
	// earlier request is out of date.
	news Tick

	// lastSeen is when an object or an answer last showed it on its home.
	lastSeen time.Time

	pins int // callers who wait to learn more
	question

	binding *Binding // the one that counts, or nil
	// claimsChanged is when that last changed its claims. A stream that has not caught up
	// since then may lack the objects that an accepted claim shows.
	claimsChanged Tick

	bound    *Bound      // as announced; nil while it has no ready binding
	wasBound bool        // it has been announced at some time
	ready    []types.UID // the bindings that have been ready while it is announced
}

// presence is a workspace's traces on one shard.
type presence struct {
	shard     *shard
	informers int                         // that hold objects of the workspace here
	resource  schema.GroupVersionResource // that of one of them
	bindings  []Binding
	left      departure
	// superseded says that another shard has answered for the workspace since it
	// appeared here.
	superseded bool
	// unbound says that its last binding here is gone, and not by a move.
	// unboundAt is the version of that delete, if it was seen.
	unbound   bool
	unboundAt string
	// first and last are the shard's answers that it has the workspace, counted
	// from when the workspace arrived.
	first, last answer
}

// departure is how a workspace has left a shard.
type departure int

const (
	notLeft departure = iota
	// leftForGood is an unbind, or the removal of the shard.
	leftForGood
	// leftByMove is the origin deleting a binding that nobody asked to delete.
	leftByMove
	// leftUnseen may have been either: the watch of the bindings missed it.
	leftUnseen
)

func (p *presence) cached() bool { return p.informers > 0 || len(p.bindings) > 0 }

func (p *presence) service() shardset.Service { return p.shard.Link().Service }

// rivals reports whether two shards are alternatives for one workspace. Shards of
// different priorities or exports are meant to overlap.
func rivals(a, b *presence) bool {
	return a.shard.Priority() == b.shard.Priority() && a.service() == b.service()
}

// canMove is false for kcp's own clusters, and for a server that has none.
func canMove(cluster string) bool {
	return cluster != "" && cluster != "root" && !strings.HasPrefix(cluster, "system:")
}

func (ws *workspace) canAsk(p *presence) bool { return canMove(ws.name) && p.service().SeesMoves() }

// ignores reports whether a shard's copies of the workspace count for nothing.
func (ws *workspace) ignores(p *presence) bool {
	return p != ws.home && (p.superseded || p.left != notLeft) && rivals(p, ws.home)
}

func (ws *workspace) inUse() bool {
	return ws.pins > 0 || ws.asking || ws.bound != nil || slices.ContainsFunc(ws.on, (*presence).cached)
}

// presenceOn returns nil if there is none.
func (ws *workspace) presenceOn(shard *shardset.Shard) *presence {
	for _, p := range ws.on {
		if p.shard.Shard == shard {
			return p
		}
	}
	return nil
}

func (ws *workspace) addPresence(s *shard) *presence {
	p := &presence{shard: s}
	ws.on = append(ws.on, p)
	s.workspaces.Put(ws, struct{}{})
	return p
}

// likeliest returns the shard most likely to have the workspace: the one of the
// highest priority, and among equals the one where it appeared last.
func (ws *workspace) likeliest() (best *presence) {
	for _, p := range ws.on {
		if p.cached() && p.left == notLeft && !ws.ignores(p) && (best == nil || p.shard.Priority() >= best.shard.Priority()) {
			best = p
		}
	}
	return best
}

// tidy drops the shards that hold nothing of the workspace, except for its home.
func (ws *workspace) tidy() {
	if len(ws.on) < 2 {
		return
	}
	if best := ws.likeliest(); best != nil && !ws.canAsk(best) {
		ws.home = best
	}
	ws.on = slices.DeleteFunc(ws.on, func(p *presence) bool {
		drop := p != ws.home && !p.cached()
		if drop {
			p.shard.workspaces.Delete(ws)
		}
		return drop
	})
}

// appear notes that a workspace is on a shard for the first time, or again. With
// arriving, it may be on its way from a shard outside the share.
func (d *Directory) appear(ws *workspace, p *presence, arriving bool) {
	ws.on = append(slices.DeleteFunc(ws.on, func(other *presence) bool { return other == p }), p)
	p.left, p.superseded, p.first, p.last = notLeft, false, answer{}, answer{}
	fresh := ws.home == nil || (ws.gone != 0 || ws.elsewhere() && !ws.unsettled) && ws.pins == 0
	if fresh || ws.home.left != notLeft || !ws.home.cached() {
		ws.home = p
	}
	ws.gone, ws.unsettled = 0, (!fresh || arriving) && ws.canAsk(p)
	ws.noteNews(d.Now())
}

// depart notes that a workspace has left a shard.
func (d *Directory) depart(ws *workspace, p *presence, how departure) {
	p.left = how
	ws.noteNews(d.Now())
	if p != ws.home || ws.gone != 0 {
		return
	}
	switch next := ws.likeliest(); {
	case next != nil:
		ws.home, ws.unsettled = next, ws.canAsk(next)
	case how == leftForGood:
		ws.gone, ws.unsettled = d.Now(), false
	default:
		ws.unsettled, ws.lost = true, time.Now()
	}
}

func (d *Directory) shardRemoved(ws *workspace, s *shard, othersFollow bool) {
	p := ws.presenceOn(s.Shard)
	p.informers, p.bindings = 0, nil
	switch {
	case p.left != notLeft:
		ws.noteNews(d.Now())
	case ws.canAsk(p) && slices.ContainsFunc(ws.on, ws.ignores):
		// The other shard may be this one under another URL.
		d.depart(ws, p, leftUnseen)
	case ws.canAsk(p) && d.config.Grace > 0 && (ws.refused || !othersFollow):
		// It may have moved, to a shard that cannot show it. The grace is over already.
		if d.depart(ws, p, leftUnseen); p == ws.home {
			ws.lost = time.Now().Add(-max(d.config.Grace, shardset.MinLinger))
		}
	default:
		d.depart(ws, p, leftForGood)
	}
	d.update(ws)
}

func (d *Directory) allFollowing() bool {
	return len(d.source.Remote) == 0 && !slices.ContainsFunc(d.source.Shards, d.mayMissBindings)
}

// mayMissBindings reports whether a workspace could come to a shard of the source unseen.
func (d *Directory) mayMissBindings(s *shardset.Shard) bool {
	return s.Link().Service.SeesMoves() && s.Link().Refused == nil && !d.shards[s].following
}

// Enter notes that an informer has begun to hold a workspace's objects on a shard.
// late says that they came after the informer's first snapshot of it.
func (d *Directory) Enter(cluster string, on *shardset.Shard, resource schema.GroupVersionResource, late bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.shards[on]
	if s == nil {
		return // It has just been removed.
	}
	ws := d.findOrAdd(cluster)
	p := ws.presenceOn(on)
	known := p != nil
	if !known {
		p = ws.addPresence(s)
	}
	p.informers, p.resource = p.informers+1, resource
	switch {
	case !known, p.left != notLeft && !ws.canAsk(p):
		d.appear(ws, p, d.mayBeArriving(s, late))
	case p.left != notLeft, p.superseded:
		// Objects can outlast their binding, or come late, so they do not prove that it is back.
		ws.recheck = true
	case len(ws.on) == 1:
		d.file(ws)
		d.wake(ws)
		return
	}
	d.update(ws)
}

// Vacate undoes one call of Enter.
func (d *Directory) Vacate(cluster string, on *shardset.Shard) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.shards[on] == nil {
		return
	}
	ws := d.active.M[cluster]
	p := ws.presenceOn(on)
	if p == ws.home {
		ws.lastSeen = time.Now()
	}
	if p.informers--; len(ws.on) == 1 {
		d.file(ws)
		return
	}
	ws.recheck = ws.recheck || p == ws.home && !p.cached()
	d.update(ws)
}

// Recheck notes a change on a shard whose copies of the workspace are ignored.
// It is an old event that came late, or else the workspace has returned there.
func (d *Directory) Recheck(cluster string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if ws := d.active.M[cluster]; ws != nil {
		ws.recheck = true
		d.startAsking(ws)
	}
}

// Verify has a workspace's last shard asked whether it is still there, unless that
// was done in the last second.
func (d *Directory) Verify(cluster string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if ws := d.find(cluster); ws != nil && time.Since(ws.lastAsked) >= time.Second {
		ws.recheck = true
		d.startAsking(ws)
		d.file(ws)
	}
}
