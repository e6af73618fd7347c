package place

import (
	"slices"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
)

// This file gives each workspace's state its inputs. Its unexported methods need the directory's lock.

// remembered is how many workspaces are kept after they have ended, to tell them from those
// that were never seen.
const remembered = 4096

// workspace is all that is known of one logical cluster.
type workspace struct {
	name, path string
	state      State
	// marker is the last that the state has taken, or nil.
	marker   *Marker
	bindings bindings
	on       []sighting // in order of appearance
	// hint is a shard other than its home on which an informer has seen its objects, or nil.
	hint *shard
	// news is when responses were last discarded. nowhere is the start of the last census that found no marker.
	news, nowhere Tick
	asking
	announced announcement
	dismissed bool
}

// sighting is a workspace's markers on one shard. It has none if the shard is only its home or its hint.
type sighting struct {
	shard   *shard
	markers []*Marker
	// outdated says that another shard has answered since the marker appeared here. The workspace had left this shard by
	// then, however late the events of that come.
	outdated bool
}

type ending struct {
	ws *workspace
	at Tick
}

func (d *Directory) findOrAdd(cluster string) *workspace {
	ws := d.workspaces.M[cluster]
	if ws == nil {
		ws = &workspace{name: cluster}
		d.workspaces.Put(cluster, ws)
	}
	return ws
}

// sightingOn adds one if there is none. The result is valid until the next change.
func (ws *workspace) sightingOn(s *shard) *sighting {
	at := slices.IndexFunc(ws.on, func(on sighting) bool { return on.shard == s })
	if at < 0 {
		at, ws.on = len(ws.on), append(ws.on, sighting{shard: s})
		s.workspaces.Put(ws, struct{}{})
	}
	return &ws.on[at]
}

// outdateOthers follows a shard's answer.
func (ws *workspace) outdateOthers(answered *shard) {
	for i := range ws.on {
		ws.on[i].outdated = ws.on[i].shard != answered && len(ws.on[i].markers) > 0
	}
}

// markedShards counts the checked shards that show a marker.
func (ws *workspace) markedShards() (count int) {
	for _, on := range ws.on {
		if len(on.markers) > 0 && on.shard.Checked() {
			count++
		}
	}
	return count
}

// markerNews is all the markers that a workspace has on a shard, after an event or a snapshot.
type markerNews struct {
	markers []*Marker
	at      Version
	// deleted is the last state from a delete event, or nil.
	deleted *Marker
	// first says that the snapshot is the shard's first.
	bySnapshot, first bool
}

func (d *Directory) setMarkers(ws *workspace, s *shard, news markerNews) {
	on := ws.sightingOn(s)
	old, now := chief(on.markers), chief(news.markers)
	s.markers += len(news.markers) - len(on.markers)
	on.markers = news.markers
	if !s.Checked() {
		d.believe(ws)
		return
	}
	in := input{Shard: s.Shard, At: news.at, Outdated: on.outdated}
	switch wasDeleted := old != nil && news.deleted != nil && news.deleted.UID == old.UID; {
	case wasDeleted:
		d.applyDelete(ws, in, news.deleted)
	case now == nil && (old != nil || news.bySnapshot && ws.state.expectsMarker(in)):
		in.Kind = markerLost
		d.apply(ws, in, nil, false)
	case news.deleted != nil:
		d.noteDelete(ws, news.deleted)
	}
	if now == nil || old != nil && *old == *now {
		d.finish(ws)
		return
	}
	in.Kind = markerAdded
	if old != nil && old.UID == now.UID && !news.bySnapshot {
		in.Kind = markerChanged
	} else {
		ws.sightingOn(s).outdated, in.Outdated = false, false
	}
	d.apply(ws, in, now, news.first)
}

// apply takes one step. The input's marker may be nil. old is [Change.Old]. It reports whether the input has made the
// responses to earlier requests useless, which an event from before the last answer does not.
func (d *Directory) apply(ws *workspace, in input, marker *Marker, old bool) (isNews bool) {
	before := ws.state
	if before.Home != nil && !before.Home.Checked() {
		before = State{}
	}
	if marker != nil {
		in.Marker, in.Claims = marker.Version, marker.Claims
		if idOf(marker) != ws.bindings.last {
			ws.bindings.last = ""
		}
	}
	after, discard := step(before, in)
	if after.Home == nil && ws.state.Home != nil {
		d.finish(ws) // It stays believed until a checked shard is its home.
		return false
	}
	if after.IsPlaced() {
		ws.bindings.moved = nil
	}
	if marker != nil && after.Home == in.Shard && after.Marker == marker.Version {
		ws.marker, ws.bindings.last = marker, idOf(marker)
	}
	if discard {
		ws.news = d.Now()
		d.stopAsking(ws)
	}
	if after.Phase != Unsure && (discard || after.Counted != before.Counted) {
		ws.wanted, ws.hint = notWanted, nil // Informers ask again for what they still need.
	}
	d.publish(ws, after, old)
	return discard
}

// believe places a workspace whose shard cannot be asked. Its home is the shard with the highest priority, and among equals the
// one where it appeared last.
func (d *Directory) believe(ws *workspace) {
	state := ws.state
	if state.Home != nil && state.Home.Checked() && !state.HasEnded() {
		d.finish(ws)
		return
	}
	if state.Phase == Believed {
		state.Phase = Gone
	}
	for _, on := range ws.on {
		m := chief(on.markers)
		if m != nil && !on.shard.Checked() && (state.Phase != Believed || on.shard.Priority() >= state.Home.Priority()) {
			state, ws.marker = State{Phase: Believed, Home: on.shard.Shard, Claims: m.Claims}, m
		}
	}
	if state.Phase != ws.state.Phase {
		ws.news = d.Now()
	}
	d.publish(ws, state, false)
}

func (d *Directory) publish(ws *workspace, state State, old bool) {
	change := Change{Cluster: ws.name, Before: ws.state, After: state, Old: old}
	ws.state = state
	if state.HasEnded() && change.Before != state {
		ws.marker = nil
	}
	if m := ws.marker; m != nil && m.Path != "" && m.Path != ws.path {
		d.forgetPath(ws)
		ws.path = m.Path
		d.paths.Put(ws.path, ws)
	}
	d.announce(ws)
	d.finish(ws)
	if state.HasEnded() && (len(d.ended) == 0 || d.ended[len(d.ended)-1] != ending{ws, ws.news}) {
		d.remember(ws)
	}
	d.tell(ws, change)
}

func (d *Directory) tell(ws *workspace, change Change) {
	d.config.Listener.Changed(change)
	d.waiters.Wake(ws.name)
	d.waiters.Wake(ws.path)
}

// touch has everyone look again at a workspace whose state is the same.
func (d *Directory) touch(ws *workspace) {
	d.tell(ws, Change{Cluster: ws.name, Before: ws.state, After: ws.state})
}

// finish follows every change to a workspace.
func (d *Directory) finish(ws *workspace) {
	ws.on = slices.DeleteFunc(ws.on, func(on sighting) bool {
		unused := len(on.markers) == 0 && (on.shard.Removed() || on.shard.Shard != ws.state.Home && on.shard != ws.hint)
		if unused {
			on.shard.workspaces.Delete(ws)
		}
		return unused
	})
	d.planQuestions(ws)
	d.planCensus(ws)
}

func (d *Directory) remember(ws *workspace) {
	d.ended = append(d.ended, ending{ws, ws.news})
	if len(d.ended) <= remembered {
		return
	}
	oldest := d.ended[0]
	d.ended[0], d.ended = ending{}, d.ended[1:]
	ws = oldest.ws
	hasMarker := slices.ContainsFunc(ws.on, func(on sighting) bool { return len(on.markers) > 0 })
	if ws.news != oldest.at || ws.wanted != notWanted || hasMarker || d.workspaces.M[ws.name] != ws {
		return // It has come back since.
	}
	for _, on := range ws.on {
		on.shard.workspaces.Delete(ws)
	}
	d.forgetPath(ws)
	d.workspaces.Delete(ws.name)
}

func (d *Directory) forgetPath(ws *workspace) {
	if d.paths.M[ws.path] == ws {
		d.paths.Delete(ws.path)
	}
}

// Sighted tells of a workspace whose objects an informer has seen on a checked shard. With a nil
// shard, it only makes sure that the directory finds out where the workspace is.
func (d *Directory) Sighted(cluster string, on *shardset.Shard) {
	d.mu.Lock()
	defer d.mu.Unlock()
	ws := d.findOrAdd(cluster)
	if s := d.shards[on]; s != nil && (on != ws.state.Home || !ws.state.IsPlaced()) {
		ws.hint = s
		ws.sightingOn(s)
		d.noteSighting(ws, s)
	} else {
		d.finish(ws)
	}
}

// noteSighting lets objects stand in for a marker that cannot be watched.
func (d *Directory) noteSighting(ws *workspace, s *shard) {
	switch {
	case !s.blind || ws.hint != s || !s.Checked():
		d.finish(ws)
	case ws.state.Home == nil:
		d.apply(ws, input{Kind: markerAdded, Shard: s.Shard}, nil, true)
	default:
		d.apply(ws, input{Kind: seenOn, Shard: s.Shard}, nil, false)
	}
}

// SeenOn records proof that a workspace was on a shard a moment ago. If that shard is not its home, or is nil, the workspace
// counts as moving until a shard confirms that it has it.
func (d *Directory) SeenOn(cluster string, on *shardset.Shard) {
	d.mu.Lock()
	defer d.mu.Unlock()
	ws := d.workspaces.M[cluster]
	if ws == nil || ws.state.Home == nil || !ws.state.Home.Checked() {
		return
	}
	// Nothing changes if the workspace is already placed on that shard, or if it is not placed and the shard is nil.
	if placed := ws.state.IsPlaced(); placed && ws.state.Home != on || !placed && on != nil {
		d.apply(ws, input{Kind: seenOn, Shard: on}, nil, false)
	}
}
