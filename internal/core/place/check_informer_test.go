package place

import "fmt"

// This file is the checker's model of an informer, which uses Shows, Judge and Settle.

// simStream is the informer's copy of one shard.
type simStream struct {
	// at is where the process started, until the stream is listed.
	at, snapshot, gap uint8
	listed, broken    bool
}

// simShown is the object in the cache. Its write is zero if there is none.
type simShown struct {
	write, from, version uint8
	// absentSince is when the stream that it came from lost it, or zero.
	absentSince uint8
}

type simInformer struct {
	streams [simMaxShards]simStream
	shown   simShown
	// settled says that Settle has returned Delete since the state last changed.
	settled bool
	// asks says that the last verdict of Judge or Settle was Ask.
	asks bool
	// reach is the version of Home that the last verdict of Reach has named.
	reach uint8
}

func (i *simInformer) noteState(a, b State) {
	if a.Phase != b.Phase || a.Home != b.Home || a.From != b.From || a.Whole != b.Whole || a.Claims != b.Claims {
		i.settled = false
	}
}

func (i *simInformer) request(v Verdict) {
	i.asks, i.reach = i.asks || v.Action == Ask, max(i.reach, uint8(v.Version))
}

func (w *simWorld) access() Access { return w.state.Claims.Of(simClaimName).Access }

// copyOf returns the object that the informer's copy of a shard has, or zeros.
func (w *simWorld) copyOf(x uint8) (write, version uint8) {
	if s := w.informer.streams[x]; s.listed {
		return w.kcp.logs[x].object(s.at)
	}
	return 0, 0
}

// advance takes a stream to a version.
func (w *simWorld) advance(x, to uint8) {
	i := &w.informer
	had, _ := w.copyOf(x)
	i.streams[x].at, i.streams[x].listed = to, true
	has, _ := w.copyOf(x)

	isRemoved, isNoted := had != 0 && has == 0, i.shown.write != 0 && i.shown.from == x
	switch {
	case isNoted && has != 0:
		i.shown.absentSince = 0
	case isNoted && isRemoved:
		i.shown.absentSince = to
	case isRemoved && !w.isFollowed():
		i.streams[x].gap = to
	}
}

func (w *simWorld) receiveObjectSnapshot(x, at uint8) {
	s := &w.informer.streams[x]
	if !s.listed && w.state.Home == simShards[x] {
		w.informer.settled = false
	}
	w.advance(x, at)
	s.snapshot, s.gap = at, at
}

// mustAdvance reports whether a stream that works is sure to get further. A quiet watch may get
// no bookmark for minutes, unless a verdict says Reach.
func (w *simWorld) mustAdvance(x uint8) bool {
	at := w.informer.streams[x].at
	return w.kcp.logs[x].hasObjectEvent(at) || w.state.Home == simShards[x] && at < w.informer.reach
}

// simObjectEvents returns what the informer's watch of one shard may receive.
func simObjectEvents(b *simBounds, x uint8) []simEvent {
	name := "objects of " + b.shardName(x)
	works := func(w *simWorld) bool { return w.informer.streams[x].listed && !w.informer.streams[x].broken }
	isBehind := func(w *simWorld) bool { return works(w) && w.informer.streams[x].at < w.kcp.logs[x].now }
	next := func(w *simWorld) { w.advance(x, w.informer.streams[x].at+1) }
	events := []simEvent{{
		name: name + ": next version", owed: true,
		when: func(w *simWorld) bool { return isBehind(w) && w.mustAdvance(x) },
		do:   next,
	}, {
		name: name + ": a bookmark that nobody has asked for",
		when: func(w *simWorld) bool { return isBehind(w) && !w.mustAdvance(x) },
		do:   next,
	}, {
		name: name + ": the watch fails",
		when: func(w *simWorld) bool { return w.left.outages > 0 && works(w) },
		do:   func(w *simWorld) { w.left.outages--; w.informer.streams[x].broken = true },
	}, {
		// A shard with no binding does not serve the resource, so there the watch may never return.
		name: name + ": the watch resumes", owed: true,
		when: func(w *simWorld) bool {
			return w.informer.streams[x].broken && w.kcp.logs[x].marker(w.kcp.logs[x].now) != 0
		},
		do: func(w *simWorld) { w.informer.streams[x].broken = false },
	}}
	for at := uint8(1); at <= b.highestVersion(); at++ {
		events = append(events, simEvent{
			name: fmt.Sprintf("%s: first snapshot, at %d", name, at), owed: true,
			when: func(w *simWorld) bool {
				s := w.informer.streams[x]
				return !s.listed && s.at <= at && at <= w.kcp.logs[x].now
			},
			do: func(w *simWorld) { w.receiveObjectSnapshot(x, at) },
		})
		if b.relists > 0 {
			events = append(events, simEvent{
				name: fmt.Sprintf("%s: new snapshot, at %d", name, at),
				when: func(w *simWorld) bool {
					return w.left.relists > 0 && works(w) && w.informer.streams[x].at < at && at <= w.kcp.logs[x].now
				},
				do: func(w *simWorld) { w.left.relists--; w.receiveObjectSnapshot(x, at) },
			})
		}
	}
	return events
}

// homeStream returns the zero value if there is no Home.
func (w *simWorld) homeStream() Stream {
	x, ok := w.home()
	if s := w.informer.streams[x]; ok && s.listed {
		return Stream{At: Version(s.at), Snapshot: Version(s.snapshot), Gap: Version(s.gap), Works: !s.broken}
	}
	return Stream{Works: ok}
}

// shownObject returns the cached object as Judge takes it.
func (w *simWorld) shownObject() Object {
	home, _ := w.home()
	var o Object
	if shown := w.informer.shown; shown.from == home {
		o = Object{Version: Version(shown.version), AbsentSince: Version(shown.absentSince)}
	}
	if has, version := w.copyOf(home); has != 0 {
		o.Version = Version(version) // It may have been recreated after a rebind that the markers have yet to show.
	} else if o.AbsentSince == 0 {
		o.AbsentSince = w.homeStream().Gap
	}
	return o
}

// isFollowed reports whether the informer shows each change of Home, and has settled what it lacks.
func (w *simWorld) isFollowed() bool {
	return w.informer.settled && !w.state.HasEnded() && !w.access().IsRefused()
}

// saysNotFound reports whether a read of the object says that it does not exist.
func (w *simWorld) saysNotFound() bool {
	isEmptied := w.informer.settled && w.state.Phase == Gone && w.access() == Owned
	return w.informer.shown.write == 0 && (isEmptied || w.isFollowed())
}

// refresh applies the first rule, and reports whether that has shown the object.
func (w *simWorld) refresh(access Access) bool {
	for x := range w.bound.shards {
		write, version := w.copyOf(x)
		if write != 0 && w.bound.logic.shows(w.state, simShards[x], Version(w.informer.streams[x].at), access) {
			w.informer.shown = simShown{write: write, from: x, version: version}
			return true
		}
	}
	return false
}

// inform is what the informer does after each event. It tells the promises what it shows.
func (w *simWorld) inform() {
	i, logic, access, stream := &w.informer, &w.bound.logic, w.access(), w.homeStream()
	i.asks, i.reach = false, 0
	isCurrent := w.refresh(access)
	if !isCurrent && i.shown.write != 0 {
		verdict := logic.judge(w.state, w.shownObject(), stream, access)
		i.request(verdict)
		switch verdict.Action {
		case Delete:
			w.checkDelete()
			i.shown = simShown{}
		case Release:
			w.checkRelease()
			i.shown = simShown{}
		}
	}
	if !i.settled {
		verdict := logic.settle(w.state, stream, access)
		i.request(verdict)
		i.settled = verdict.Action == Delete
	}
	if isCurrent || w.saysNotFound() {
		w.checkRead()
	}
}

// ownWriteIsCached reports whether reads have stopped waiting for the process's own write.
func (w *simWorld) ownWriteIsCached() bool {
	reached := w.homeStream().At
	if w.state.HasEnded() {
		reached = w.state.Through
	}
	return w.own.returned && (w.state.Home != simShards[w.own.on] || reached >= Version(w.own.version))
}
