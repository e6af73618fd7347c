package place

import "slices"

// This file is the server's side of the checker's world: kcp, and the users of one workspace
// that has at most one object.

const (
	simMaxShards  = 3
	simMaxVersion = 23
)

// simChange is one version of a shard, as its wildcard watches report it.
type simChange struct {
	isMarker bool
	// kind, access and binding are for a change of the marker. Bindings are numbered from one.
	kind    inputKind
	access  Access
	binding uint8
	// write is the number of the write that the object has now. It is zero for a DELETED event.
	write uint8
	// leaving and arriving say that the shard now has the marker without the object, because of
	// a move to or from a shard outside the source.
	leaving, arriving bool
	// leaves is for the delete of the marker by a move to such a shard.
	leaves bool
}

// simLog is all changes of one shard. Version 1 is the empty shard.
type simLog struct {
	changes [simMaxVersion + 1]simChange
	now     uint8
}

// marker returns the version that the marker had at a version, or zero if there was none.
func (l *simLog) marker(at uint8) uint8 {
	for v := at; v > 1; v-- {
		if c := l.changes[v]; c.isMarker {
			if c.kind > markerChanged {
				return 0
			}
			return v
		}
	}
	return 0
}

// object returns what a snapshot at a version has, or zeros.
func (l *simLog) object(at uint8) (write, version uint8) {
	for v := at; v > 1; v-- {
		if c := l.changes[v]; !c.isMarker {
			if c.write == 0 {
				return 0, 0
			}
			return c.write, v
		}
	}
	return 0, 0
}

// nextMarkerEvent returns the first change of the marker after a version, or zero.
func (l *simLog) nextMarkerEvent(after uint8) uint8 {
	for v := after + 1; v <= l.now; v++ {
		if l.changes[v].isMarker {
			return v
		}
	}
	return 0
}

// hasObjectEvent reports whether the object has changed after a version.
func (l *simLog) hasObjectEvent(after uint8) bool {
	return slices.ContainsFunc(l.changes[after+1:l.now+1], func(c simChange) bool { return !c.isMarker })
}

// simBinding is the life of the APIBinding.
type simBinding uint8

const (
	simBound simBinding = iota
	simUnbinding
	simUnbound
)

// simMove is the steps that a move has still to take. It is zero if there is no move.
type simMove uint8

const (
	simCopyMarker simMove = 1 << iota
	simCopyObject
	simDeleteMarker
	simDeleteObject
	simServe

	simCopy   = simCopyMarker | simCopyObject
	simDelete = simDeleteMarker | simDeleteObject
)

// simKCP is what is true of the workspace.
type simKCP struct {
	logs [simMaxShards]simLog
	// owner serves the workspace, or is the origin of its move. The shard after the source's
	// last one is outside the source, and has no log.
	owner, destination uint8
	move               simMove
	binding            simBinding

	// access is what the marker says. With applying, kcp has yet to confirm the tenant's last answer.
	access   Access
	applying bool

	// writes is how many there were, and write is the one that the object has. That is zero if
	// the object does not exist or the informer's selector does not match it.
	writes, write uint8
	// labelled says that the object has the label by which the export's watches find it.
	labelled bool
}

// streamed returns the write that a watch of the owner has, or zero.
func (k *simKCP) streamed() uint8 {
	if !k.labelled {
		return 0
	}
	return k.write
}

func (w *simWorld) isOutside(x uint8) bool { return x == w.bound.shards }

// isOpen reports whether the workspace accepts requests, on whichever shard.
func (w *simWorld) isOpen() bool { return w.kcp.move == 0 }

// serves reports whether a shard answers the export's requests for the workspace.
func (w *simWorld) serves(x uint8) bool {
	return w.isOpen() && w.kcp.owner == x && w.kcp.binding != simUnbound
}

// isLeaving reports whether the workspace is outside the source, or on its way there.
func (w *simWorld) isLeaving() bool { return w.isOutside(w.kcp.destination) }

// isHidden reports whether the export has no right to see the object.
func (w *simWorld) isHidden() bool {
	return w.isLeaving() || w.isOutside(w.kcp.owner) || w.kcp.binding == simUnbound || w.kcp.access.IsRefused()
}

func (w *simWorld) record(x uint8, c simChange) {
	if !w.isOutside(x) {
		l := &w.kcp.logs[x]
		l.now++
		l.changes[l.now] = c
	}
}

func (w *simWorld) recordMarker(x uint8, kind inputKind) {
	w.record(x, simChange{isMarker: true, kind: kind, access: w.kcp.access, binding: w.lastBinding(), leaves: kind == markerMoved && w.isLeaving()})
}

func (w *simWorld) lastBinding() uint8 { return 1 + (w.bound.bindings-w.left.bindings)/2 }

// store saves the object. kcp sets or removes the label on each write, so a claimed object stays
// on the watches after an unbind until it is next written.
func (w *simWorld) store(write uint8) {
	k := &w.kcp
	before := k.streamed()
	k.write, k.labelled = write, k.binding != simUnbound && !k.access.IsRefused()
	if k.streamed() != before {
		w.record(k.owner, simChange{write: k.streamed()})
	}
}

func (w *simWorld) writeObject() {
	w.kcp.writes++
	w.store(w.kcp.writes)
}

func (w *simWorld) canWrite() bool {
	return w.isOpen() && (w.bound.claimed || w.kcp.binding == simBound)
}

// simUserEvents returns what users may do. Each event uses up some of the world's budget.
func simUserEvents(b *simBounds) []simEvent {
	events := []simEvent{{
		name: "user: creates or updates the object",
		when: func(w *simWorld) bool { return w.left.writes > 0 && w.canWrite() },
		do:   func(w *simWorld) { w.left.writes--; w.writeObject() },
	}, {
		// A watch sends the same event for both, and the informer must report a delete for both.
		name: "user: deletes the object, or changes its labels so that the selector does not match",
		when: func(w *simWorld) bool { return w.left.writes > 0 && w.canWrite() && w.kcp.write != 0 },
		do:   func(w *simWorld) { w.left.writes--; w.store(0) },
	}, {
		name: "user: changes the marker",
		when: func(w *simWorld) bool { return w.left.touches > 0 && w.serves(w.kcp.owner) },
		do:   func(w *simWorld) { w.left.touches--; w.recordMarker(w.kcp.owner, markerChanged) },
	}, {
		name: "user: begins to unbind",
		when: func(w *simWorld) bool { return w.left.bindings > 0 && w.isOpen() && w.kcp.binding == simBound },
		do: func(w *simWorld) {
			w.left.bindings--
			w.kcp.binding = simUnbinding
			w.recordMarker(w.kcp.owner, markerChanged)
		},
	}, {
		name: "user: binds again",
		when: func(w *simWorld) bool { return w.left.bindings > 0 && w.isOpen() && w.kcp.binding == simUnbound },
		do: func(w *simWorld) {
			w.left.bindings--
			w.kcp.binding = simBound
			if b.claimed {
				w.kcp.access, w.kcp.applying = Unapplied, true
			}
			w.recordMarker(w.kcp.owner, markerAdded)
		},
	}, {
		// kcp has no applied claim to take back, so an object keeps the label of the last binding.
		name: "user: binds again, with the claim rejected",
		when: func(w *simWorld) bool {
			return b.claimed && w.left.bindings > 0 && w.isOpen() && w.kcp.binding == simUnbound
		},
		do: func(w *simWorld) {
			w.left.bindings--
			w.kcp.binding, w.kcp.access = simBound, Rejected
			w.recordMarker(w.kcp.owner, markerAdded)
		},
	}}
	for _, answer := range []struct {
		name     string
		from, to Access
	}{{"user: rejects the claim", Accepted, Rejected}, {"user: accepts the claim", Rejected, Unapplied}} {
		events = append(events, simEvent{
			name: answer.name,
			when: func(w *simWorld) bool {
				return w.left.claims > 0 && w.serves(w.kcp.owner) && w.kcp.access == answer.from && !w.kcp.applying
			},
			do: func(w *simWorld) {
				w.left.claims--
				w.kcp.access, w.kcp.applying = answer.to, true
				w.recordMarker(w.kcp.owner, markerChanged)
			},
		})
	}
	for x := range b.destinations() {
		events = append(events, simEvent{
			name: "user: begins a move to " + b.shardName(x) + ", and the origin refuses requests",
			when: func(w *simWorld) bool { return w.left.moves > 0 && w.isOpen() && w.kcp.owner != x },
			do:   func(w *simWorld) { w.left.moves--; w.beginMove(x) },
		})
	}
	return events
}

// beginMove leaves out the steps that no watch would report.
func (w *simWorld) beginMove(to uint8) {
	k := &w.kcp
	k.destination, k.move = to, simServe
	w.limits.unconfirmedMove = true
	if k.binding != simUnbound {
		k.move |= simCopyMarker | simDeleteMarker
	}
	if k.streamed() != 0 {
		k.move |= simCopyObject | simDeleteObject
	}
	if w.isOutside(to) {
		k.move &^= simCopy
	}
	if w.isOutside(k.owner) {
		k.move &^= simDelete
	}
}

// simKCPEvents returns the steps by which kcp finishes what a user has begun.
func simKCPEvents() []simEvent {
	moveStep := func(name string, this, after simMove, do func(*simWorld, *simKCP)) simEvent {
		return simEvent{
			name: name,
			when: func(w *simWorld) bool { return w.kcp.move&(this|after) == this },
			do:   func(w *simWorld) { w.kcp.move &^= this; do(w, &w.kcp) },
		}
	}
	mustDelete := func(w *simWorld) bool { return !w.bound.claimed && w.kcp.write != 0 }
	isUnbinding := func(w *simWorld) bool { return w.isOpen() && w.kcp.binding == simUnbinding }
	isApplying := func(w *simWorld) bool { return w.serves(w.kcp.owner) && w.kcp.applying }
	mustRelabel := func(w *simWorld) bool { return w.kcp.write != 0 && w.kcp.labelled == w.kcp.access.IsRefused() }

	return []simEvent{
		moveStep("kcp: the destination copies the marker", simCopyMarker, 0, func(w *simWorld, k *simKCP) {
			arriving := w.isOutside(k.owner) && k.move&simCopyObject != 0
			w.record(k.destination, simChange{isMarker: true, kind: markerAdded, access: k.access, binding: w.lastBinding(), arriving: arriving})
		}),
		moveStep("kcp: the destination copies the object", simCopyObject, 0, func(w *simWorld, k *simKCP) {
			w.record(k.destination, simChange{write: k.write})
		}),
		moveStep("kcp: the origin deletes the marker", simDeleteMarker, simCopy, func(w *simWorld, k *simKCP) {
			if k.binding == simUnbinding {
				w.recordMarker(k.owner, markerLost)
			} else {
				w.recordMarker(k.owner, markerMoved)
			}
		}),
		moveStep("kcp: the origin deletes the object", simDeleteObject, simCopy, func(w *simWorld, k *simKCP) {
			w.record(k.owner, simChange{leaving: w.isLeaving() && k.move&simDeleteMarker != 0})
		}),
		moveStep("kcp: the destination serves the workspace", simServe, simCopy|simDelete, func(_ *simWorld, k *simKCP) {
			k.owner = k.destination
		}),
		{
			name: "kcp: the unbind deletes the object",
			when: func(w *simWorld) bool { return isUnbinding(w) && mustDelete(w) },
			do:   func(w *simWorld) { w.store(0) },
		},
		{
			name: "kcp: the unbind finishes",
			when: func(w *simWorld) bool { return isUnbinding(w) && !mustDelete(w) },
			do: func(w *simWorld) {
				w.kcp.binding, w.kcp.applying = simUnbound, false
				w.recordMarker(w.kcp.owner, markerUnbound)
			},
		},
		{
			name: "kcp: sets or removes the claim's label",
			when: func(w *simWorld) bool { return isApplying(w) && mustRelabel(w) },
			do:   func(w *simWorld) { w.store(w.kcp.write) },
		},
		{
			name: "kcp: says that the claim is applied",
			when: func(w *simWorld) bool { return isApplying(w) && !mustRelabel(w) },
			do: func(w *simWorld) {
				w.kcp.applying = false
				if w.kcp.access == Unapplied {
					w.kcp.access = Accepted
				}
				w.recordMarker(w.kcp.owner, markerChanged)
			},
		},
	}
}
