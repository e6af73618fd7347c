package place

import "slices"

// This file has every exception to the checker's promises. Each is a limit of the product.

// simLimits notes the events that the exceptions depend on.
type simLimits struct {
	// censusMisled says that a census has counted the marker of a workspace that was moving to or
	// from a shard outside the source. A read may then say NotFound wrongly. No delete is invented.
	censusMisled bool
	// missedMarker says that a snapshot has taken the place of a marker event, and missedLeaving that this event was of a move
	// out of the source.
	missedMarker, missedLeaving bool
	// unconfirmedMove says that no answer has arrived that was given after the last move.
	unconfirmedMove bool
	// wasGone says that the state has been Gone, and that no marker which could be newer was added or changed since.
	wasGone bool
	// wasOutside says that the workspace has left the source, and leftUnbinding that it did so
	// during an unbind.
	wasOutside, leftUnbinding bool
}

func (w *simWorld) noteCensus(x uint8, c simCensus) {
	changes := &w.kcp.logs[x].changes
	if changes[c.base[x]].leaving || changes[c.present[x]].arriving {
		w.limits.censusMisled = true
	}
}

func (w *simWorld) noteSkippedMarkerEvents(x, snapshot uint8) {
	for _, c := range w.kcp.logs[x].changes[w.dir.at[x]+1 : snapshot+1] {
		w.limits.missedMarker = w.limits.missedMarker || c.isMarker
		w.limits.missedLeaving = w.limits.missedLeaving || c.leaves
	}
}

func (w *simWorld) noteAnswer(x, at uint8) {
	l := &w.kcp.logs[x]
	isAdd := func(c simChange) bool { return c.isMarker && c.kind == markerAdded }
	if w.isOpen() && w.kcp.owner == x && !slices.ContainsFunc(l.changes[at+1:l.now+1], isAdd) {
		w.limits.unconfirmedMove = false
	}
}

func (w *simWorld) noteLeaving() {
	if w.isLeaving() {
		w.limits.wasOutside = true
		w.limits.leftUnbinding = w.limits.leftUnbinding || !w.isOpen() && w.kcp.binding == simUnbinding
	}
}

// isBeyondLimits reports whether a workspace is taken for Gone that has left a source which claims
// to name every shard. Without the marker's event of a move, nothing tells that from an unbind.
func (w *simWorld) isBeyondLimits() bool {
	sawNoMove := w.limits.missedLeaving || w.limits.leftUnbinding
	return w.state.Phase == Gone && !w.bound.partial && w.limits.wasOutside && sawNoMove
}

// mayMissDelete reports whether an object that was deleted may be released instead. It must be
// hidden by then in any case.
func (w *simWorld) mayMissDelete() bool {
	b := w.bound
	used := func(left, all uint8) bool { return left < all }
	if w.state.Phase == Left {
		// Nothing tells that a move has ended if its unbind is missed before any shard has answered.
		return b.partial && !w.limits.wasGone || w.limits.wasOutside || w.limits.missedMarker && w.limits.unconfirmedMove
	}
	// kcp sends the same event for a claimed object that is deleted and for one that it hides. Only
	// an undisturbed unbind is sure to tell them apart.
	hasGaps := used(w.left.relists, b.relists) || used(w.left.outages, b.outages)
	hasChanged := used(w.left.moves, b.moves) || used(w.left.claims, b.claims) || used(w.left.bindings+1, b.bindings)
	return b.claimed && (hasGaps || hasChanged)
}
