package place

import "fmt"

// This file is the checker's model of what gives step its inputs: the watches of markers, the
// requests for one marker, the census, and the process's own writes.

// simDirectory has versions of the shard that is their index.
type simDirectory struct {
	// at is where each watch of markers is. Until it is listed, that is where the process started.
	at     [simMaxShards]uint8
	listed [simMaxShards]bool
	// answers are on their way back. Zero is none.
	answers [simMaxShards]uint8
	// others are the same for other informers, so that two answers of a shard can change places.
	others [simMaxShards]uint8
	census simCensus
}

// simKnown is what the directory keeps of a workspace beside its state.
type simKnown struct {
	outdated [simMaxShards]bool
	// moved and unbound have a bit for each binding.
	moved, unbound uint8
}

type simCensus struct {
	running       bool
	base, present [simMaxShards]uint8
}

// simOwnWrite is a write by the process, from when kcp carries it out until a read shows it.
type simOwnWrite struct {
	on, version, moment uint8
	returned            bool
}

const simClaimName = "secrets"

var simClaims = [256]Claims{
	Accepted:  "A" + simClaimName + "\t\n",
	Unapplied: "W" + simClaimName + "\t\n",
	Rejected:  "R" + simClaimName + "\t\n",
}

// feed gives step an input.
func (w *simWorld) feed(in input) (isNews bool) {
	before := w.state
	after, discard := stepBy(w.bound.logic.rules, before, in)
	if discard {
		w.dropRequests()
	}
	if w.state = after; after.IsPlaced() {
		w.known.moved = 0
	}
	w.limits.wasGone = after.Phase == Gone || w.limits.wasGone && (in.Kind > markerChanged || in.Outdated)
	w.informer.noteState(before, after)
	return discard
}

// feedAt gives step an input with the marker that a shard had at a version.
func (w *simWorld) feedAt(kind inputKind, x, at uint8) {
	l, k := &w.kcp.logs[x], &w.known
	in := input{Kind: kind, Shard: simShards[x], At: Version(at), Outdated: k.outdated[x] && kind != markerAdded && kind != answered}
	switch kind {
	case answered:
		for y := range w.bound.shards {
			k.outdated[y] = y != x && w.showsMarker(y)
		}
		w.noteAnswer(x, at)
	case markerChanged:
	default:
		k.outdated[x] = false
	}
	if marker := l.marker(at); marker != 0 {
		in.Marker, in.Claims = Version(marker), simClaims[l.changes[marker].access]
	}
	switch isNews, binding := w.feed(in), uint8(1)<<l.changes[at].binding; {
	case kind == markerUnbound:
		k.unbound |= binding
	case kind == markerMoved && isNews:
		k.moved |= binding
	}
	k.moved &^= k.unbound
}

func (w *simWorld) dropRequests() { w.dir = simDirectory{at: w.dir.at, listed: w.dir.listed} }

func (w *simWorld) showsMarker(x uint8) bool {
	return w.dir.listed[x] && w.kcp.logs[x].marker(w.dir.at[x]) != 0
}

// shownMarkers returns how many watches have a marker, and one of their shards.
func (w *simWorld) shownMarkers() (count int, one uint8) {
	for x := range w.bound.shards {
		if w.showsMarker(x) {
			count, one = count+1, x
		}
	}
	return count, one
}

func (w *simWorld) receiveMarkerEvent(x uint8) {
	l := &w.kcp.logs[x]
	at := l.nextMarkerEvent(w.dir.at[x])
	w.dir.at[x] = at
	w.feedAt(l.changes[at].kind, x, at)
}

func (w *simWorld) receiveMarkerSnapshot(x, at uint8) {
	l := &w.kcp.logs[x]
	var known uint8
	if w.dir.listed[x] {
		known = l.marker(w.dir.at[x])
	}
	w.noteSkippedMarkerEvents(x, at)
	w.dir.at[x], w.dir.listed[x], w.dir.census = at, true, simCensus{}

	isExpected := known != 0 || w.state.Home == simShards[x] && w.state.Marker != 0
	switch marker := l.marker(at); {
	case marker != 0 && marker != known:
		w.feedAt(markerAdded, x, at)
	case marker == 0 && isExpected:
		w.feedAt(markerLost, x, at)
	}
}

// simMarkerEvents returns what one shard's watch of markers may receive.
func simMarkerEvents(b *simBounds, x uint8) []simEvent {
	name := "markers of " + b.shardName(x)
	events := []simEvent{{
		name: name + ": next event", owed: true,
		when: func(w *simWorld) bool { return w.dir.listed[x] && w.kcp.logs[x].nextMarkerEvent(w.dir.at[x]) != 0 },
		do:   func(w *simWorld) { w.receiveMarkerEvent(x) },
	}}
	// A snapshot can be late too, so it may have any version that the watch has not passed.
	for at := uint8(1); at <= b.highestVersion(); at++ {
		events = append(events, simEvent{
			name: fmt.Sprintf("%s: first snapshot, at %d", name, at), owed: true,
			when: func(w *simWorld) bool { return !w.dir.listed[x] && w.dir.at[x] <= at && at <= w.kcp.logs[x].now },
			do:   func(w *simWorld) { w.receiveMarkerSnapshot(x, at) },
		})
		if b.relists > 0 {
			events = append(events, simEvent{
				name: fmt.Sprintf("%s: new snapshot, at %d", name, at),
				when: func(w *simWorld) bool {
					return w.left.relists > 0 && w.dir.listed[x] && w.dir.at[x] < at && at <= w.kcp.logs[x].now
				},
				do: func(w *simWorld) { w.left.relists--; w.receiveMarkerSnapshot(x, at) },
			})
		}
	}
	return events
}

func (w *simWorld) mustAsk(x uint8) bool {
	if w.state.IsPlaced() {
		return w.informer.asks && w.state.Home == simShards[x]
	}
	return w.showsMarker(x)
}

// simAskEvents returns the steps of a request for the marker. One that fails changes nothing, so
// it is left out.
func simAskEvents(b *simBounds, x uint8) []simEvent {
	name := b.shardName(x)
	arrive := func(w *simWorld, answer *uint8) {
		at := *answer
		*answer = 0
		w.feedAt(answered, x, at)
	}
	return []simEvent{{
		name: "ask: " + name + " answers", owed: true,
		when: func(w *simWorld) bool { return !b.censusOnly && w.dir.answers[x] == 0 && w.serves(x) && w.mustAsk(x) },
		do:   func(w *simWorld) { w.dir.answers[x] = w.kcp.logs[x].now },
	}, {
		name: "ask: the answer of " + name + " arrives", owed: true,
		when: func(w *simWorld) bool { return w.dir.answers[x] != 0 },
		do:   func(w *simWorld) { arrive(w, &w.dir.answers[x]) },
	}, {
		name: "ask: " + name + " answers for another informer",
		when: func(w *simWorld) bool {
			isHome := w.state.IsPlaced() && w.state.Home == simShards[x]
			return w.left.others > 0 && w.dir.others[x] == 0 && w.serves(x) && isHome
		},
		do: func(w *simWorld) { w.left.others--; w.dir.others[x] = w.kcp.logs[x].now },
	}, {
		name: "ask: that answer of " + name + " arrives", owed: true,
		when: func(w *simWorld) bool { return w.dir.others[x] != 0 },
		do:   func(w *simWorld) { arrive(w, &w.dir.others[x]) },
	}}
}

func (w *simWorld) canBeginCensus() bool {
	for x := range w.bound.shards {
		if !w.dir.listed[x] {
			return false
		}
	}
	return !w.dir.census.running
}

func (w *simWorld) isInDoubt() bool { return w.state.Phase == Unsure || w.informer.asks }

func (w *simWorld) beginCensus() {
	w.dir.census.running = true
	for x := range w.bound.shards {
		w.dir.census.base[x] = w.informer.streams[x].gap
	}
}

func (w *simWorld) canEndCensus() bool {
	if !w.dir.census.running {
		return false
	}
	for x := range w.bound.shards {
		present, next := w.dir.census.present[x], w.kcp.logs[x].nextMarkerEvent(w.dir.at[x])
		if present == 0 || next != 0 && next <= present {
			return false
		}
	}
	return true
}

func (w *simWorld) endCensus() {
	c := w.dir.census
	w.dir.census = simCensus{}
	switch count, x := w.shownMarkers(); {
	case count == 1:
		w.noteCensus(x, c)
		w.feed(input{Kind: countedOne, Shard: simShards[x], At: Version(c.base[x]), Present: Version(c.present[x])})
	case count == 0 && w.isInDoubt():
		in := input{Kind: countedNone, MayBeElsewhere: w.bound.partial || w.known.moved != 0}
		if home, ok := w.home(); ok {
			in.At = Version(c.present[home])
		}
		w.feed(in)
	}
}

// simCensusEvents returns the steps of a census. The grace is left out, as no promise relies on it.
func simCensusEvents(b *simBounds) []simEvent {
	markers := func(w *simWorld) int { count, _ := w.shownMarkers(); return count }
	events := []simEvent{{
		name: "census: begins, as no shard shows a marker", owed: true,
		when: func(w *simWorld) bool { return w.isInDoubt() && w.canBeginCensus() && markers(w) == 0 },
		do:   (*simWorld).beginCensus,
	}, {
		name: "census: begins, in place of a request", owed: b.censusOnly,
		when: func(w *simWorld) bool {
			return w.state.IsPlaced() && w.informer.asks && w.canBeginCensus() && markers(w) == 1
		},
		do: (*simWorld).beginCensus,
	}, {
		name: "census: begins for another informer, which has just listed",
		when: func(w *simWorld) bool { return w.left.others > 0 && w.canBeginCensus() },
		do: func(w *simWorld) {
			w.left.others--
			w.dir.census.running = true
			for x := range b.shards {
				w.dir.census.base[x] = w.kcp.logs[x].now
			}
		},
	}, {
		name: "census: ends", owed: true,
		when: (*simWorld).canEndCensus,
		do:   (*simWorld).endCensus,
	}}
	for x := range b.shards {
		events = append(events, simEvent{
			name: "census: reads the version of " + b.shardName(x), owed: true,
			when: func(w *simWorld) bool { return w.dir.census.running && w.dir.census.present[x] == 0 },
			do:   func(w *simWorld) { w.dir.census.present[x] = w.kcp.logs[x].now },
		})
	}
	return events
}

// simOwnWriteEvents returns the steps of a write that reaches whichever shard serves the workspace.
func simOwnWriteEvents() []simEvent {
	return []simEvent{{
		name: "own write: kcp carries it out",
		when: func(w *simWorld) bool {
			return w.left.ownWrites > 0 && w.own.version == 0 && w.canWrite() && !w.isHidden()
		},
		do: func(w *simWorld) {
			w.left.ownWrites--
			w.writeObject()
			w.notePresent()
			w.own = simOwnWrite{on: w.kcp.owner, version: w.kcp.logs[w.kcp.owner].now, moment: w.past.last}
		},
	}, {
		name: "own write: returns", owed: true,
		when: func(w *simWorld) bool { return w.own.version != 0 && !w.own.returned },
		do: func(w *simWorld) {
			w.own.returned = true
			// That shard's own answer is kept. Otherwise steady writing would discard every answer.
			answer := w.dir.answers[w.own.on]
			w.feed(input{Kind: seenOn, Shard: simShards[w.own.on], At: Version(w.own.version)})
			w.dir.answers[w.own.on] = answer
		},
	}}
}

// simRestoreEvents returns a restore of A from a backup, which the process notices at once. It
// happens only while the workspace has never been anywhere else.
func simRestoreEvents() []simEvent {
	const backup = 3
	return []simEvent{{
		name: "A is restored to version 3, and its watches list again",
		when: func(w *simWorld) bool {
			hasStayed := w.left.moves == w.bound.moves && w.left.bindings == w.bound.bindings
			return w.left.restores > 0 && w.busy && hasStayed && w.kcp.logs[0].now > backup
		},
		do: func(w *simWorld) {
			w.left.restores--
			l := &w.kcp.logs[0]
			l.now = backup
			clear(l.changes[backup+1:])
			w.kcp.write, _ = l.object(backup)

			// step knows nothing of the versions in answers that are still on their way.
			w.dropRequests()
			w.feed(input{Kind: restored, Shard: simShards[0], At: backup})
			w.dir.at[0], w.dir.listed[0] = backup, false
			w.informer.streams[0] = simStream{at: backup}
			w.informer.shown.version, w.informer.shown.absentSince = 0, 0
		},
	}}
}
