package model_test

import (
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
)

// This file decides which events the informer may show while faults are in
// force. An object that still exists may be shown as deleted only if:
//
//   - its shard left the source, or was unserved for the whole grace; or
//   - its workspace left a shard, and the move grace, if any, is over, or the
//     sign of the move may have been lost;
//
// and even then not while an untroubled shard holds it.

const (
	unservedGrace = time.Minute
	// catchUp is how long the informer may take to find that a shard has begun to
	// serve: the longest retry, and the silence before a probe.
	catchUp = 13 * time.Second
	// lag covers the 250 ms for which a delete, or a shard that has left the
	// source, waits for the sign of a move.
	lag = time.Second
)

func (ws *workspace) excuse(from time.Time) {
	if ws.excused.IsZero() || from.Before(ws.excused) {
		ws.excused = from
	}
}

// sourceIsLate reports whether the informer may hear of the slice's changes late.
func (w *world) sourceIsLate() bool {
	return w.FromSlice && (w.shards[0].widgets || w.shards[0].bindings)
}

func (w *world) noteLeftSource(s *shard) {
	s.leftSource = time.Now()
	for _, ws := range w.workspaces {
		// The sign of a move can no longer come from a shard that is not watched.
		if ws.bound && ws.isOn(s) || s.bindings && ws.visited.Has(s) {
			ws.excuse(time.Now())
		}
	}
	w.forgetOrder(s)
}

func (w *world) noteUnserved(s *shard) {
	s.widgets, s.unserved = true, true
	s.note404()
	w.forgetOrder(s)
}

// note404 starts the unserved grace. A flap never lasts it out, but may lead into
// a time of being unserved with no good answer in between.
func (s *shard) note404() {
	if s.first404.IsZero() {
		s.first404 = time.Now()
	}
}

// forgetOrder notes that a shard's objects may go and then appear anew.
func (w *world) forgetOrder(s *shard) {
	for _, ws := range w.workspaces {
		if ws.move != nil && ws.move.from == s {
			ws.move.inOrder = false
		}
	}
}

func (w *world) noteArrival(ws *workspace) {
	ws.arrived, ws.known = time.Now(), false
	ws.visited.Insert(ws.home)
	// The news that the shard had left the source may come after its new objects.
	if left := ws.home.leftSource; !left.IsZero() && (time.Since(left) <= lag || w.sourceIsLate()) {
		ws.excuse(time.Now())
	}
	w.survey()
}

func (w *world) noteDeparture(ws *workspace) {
	if from := ws.move.from; from.deaf || from.bindings && !ws.known {
		ws.excuse(time.Now())
	} else {
		ws.excuse(time.Now().Add(w.Grace))
	}
}

// noteFault covers the sign of an earlier move that had yet to get through, and
// now may never.
func (w *world) noteFault(s *shard) {
	if !s.deaf && (s.inSource || !s.bindings || time.Since(s.leftSource) > lag) {
		return
	}
	for _, ws := range w.workspaces {
		if ws.visited.Has(s) && !ws.excused.IsZero() {
			ws.excuse(time.Now())
		}
	}
}

// mayVanish reports whether a workspace's live objects may be shown as deleted.
func (w *world) mayVanish(ws *workspace, at time.Time) bool {
	if s := ws.home; s != nil && !s.widgets && !w.sourceIsLate() && at.After(ws.arrived) &&
		!s.servingSince.IsZero() && at.After(s.servingSince.Add(catchUp)) {
		return false
	}
	for s := range ws.visited {
		lasted := !s.first404.IsZero() && !at.Before(s.first404.Add(unservedGrace))
		if lasted && (s.unserved || !at.After(s.unservedUntil.Add(w.Grace+lag))) {
			return true
		}
	}
	return !ws.excused.IsZero() && !at.Before(ws.excused)
}

// judge goes through the witness's events since it was last called.
func (w *world) judge() {
	w.witness.mu.Lock()
	events := w.witness.kept
	w.witness.kept = nil
	w.witness.mu.Unlock()
	for _, e := range events {
		if e.old == nil {
			continue
		}
		ws, key := w.workspaces[logicalcluster.From(e.old).String()], keyOf(e.old)
		switch {
		case e.new == nil:
			if !w.destroyed.Has(e.old.UID) && !w.mayVanish(ws, e.at) {
				w.failf("no delete is invented", "%s %v exists", key, e.old)
			}
		case ws.visited.Len() > 1:
			// A change of owner is an update, to whatever the other shard has.
		case e.new.UID != e.old.UID:
			w.failf("a new UID is a delete and an add", "%s went from %v to %v", key, e.old, e.new)
		case e.new.Write < e.old.Write:
			w.failf("an object never goes back", "%s went from %v to %v", key, e.old, e.new)
		case e.new.ResourceVersion == e.old.ResourceVersion && (w.Grace == 0 || !w.mayVanish(ws, e.at)):
			// With a grace, this is how an object returns whose delete was held.
			w.failf("an unchanged object causes no event", "%s stayed %v", key, e.old)
		}
	}
}
