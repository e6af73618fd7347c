package model_test

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// This file keeps what was true on the servers and when, and says how old a truth
// the informer may still give. It follows the table in docs/guarantees.md.

const (
	// noticeServed is how long the informer may take to find that a shard has begun
	// to serve: the longest retry, and the silence before a probe.
	noticeServed = 13 * time.Second
	// noticeFault is how long a stream may look healthy after a fault that makes
	// requests fail or hang, and noticeDeaf after one that loses events in silence.
	noticeFault = 12*time.Second + noticeServed
	noticeDeaf  = 150*time.Second + noticeFault

	// grace is the default move grace, and silenceLimit how long a shard is kept that fails
	// and that the source no longer names.
	grace        = 30 * time.Second
	silenceLimit = 10 * time.Minute
)

// truth is one key's state on the servers.
type truth struct {
	uid types.UID // empty unless it exists and the informer's selector matches it
	// absent is the last time at which it was on no shard in the source.
	absent time.Time
}

// visible reports whether the source names a shard that has the workspace, or is getting it.
func (ws *workspace) visible() bool {
	if ws.move != nil {
		return ws.move.to.inSource
	}
	return ws.bound && ws.home.inSource
}

// observe follows every change to the servers, and every pause.
func (w *world) observe() {
	now := time.Now()
	for _, ws := range w.workspaces {
		if !ws.visible() || !ws.wasVisible {
			ws.absent = now
		}
		w.noteUnnamed(ws)
		if ws.wasVisible = ws.visible(); ws.move != nil {
			continue // Nothing can change during a move.
		}
		for n, name := range objectNames {
			var uid types.UID
			if ws.bound {
				if obj := ws.Get(widgets.GVR, name.Namespace, name.Name); obj != nil && w.selects(obj.GetLabels()) {
					uid = obj.GetUID()
				}
			}
			t := &ws.objects[n]
			if t.uid != uid {
				w.ended.Insert(t.uid)
			}
			if t.uid == "" || uid == "" {
				t.absent = now
			}
			t.uid = uid
		}
	}
}

// sourceIsLate reports whether the informer may hear of the slice's changes late.
func (w *world) sourceIsLate() bool { return w.FromSlice && w.shards[0].troubled() }

func (t trouble) troubled() bool { return t.widgets || t.bindings }

// noteUnnamed is the one limit of kcp that allows a live object to be taken for absent. A workspace
// that stays on a shard which the source does not name looks like one that has unbound, unless the
// informer saw it leave its old shard, or still follows its new one.
func (w *world) noteUnnamed(ws *workspace) {
	if !ws.unnamed.IsZero() {
		missedTheMove := ws.hasMoved && (w.restarted || slices.ContainsFunc(ws.visited.UnsortedList(), (*shard).troubled))
		lostTheShard := w.restarted || ws.home != nil && ws.home.mayHaveBeenDeleted()
		ws.outOfSight = ws.outOfSight || time.Since(ws.unnamed) >= grace && (missedTheMove || lostTheShard)
	}
	switch {
	case !ws.bound || ws.visible() && !w.sourceIsDeaf():
		ws.unnamed = time.Time{}
	case ws.unnamed.IsZero():
		ws.unnamed = time.Now()
	}
}

// mayHaveBeenDeleted reports whether a shard may have both failed and been missing from the source for long enough.
func (s *shard) mayHaveBeenDeleted() bool {
	return s.bindings && !s.leftSource.IsZero() && time.Since(s.leftSource) >= silenceLimit
}

// sourceIsDeaf reports whether the slice may have changed while its watch looks healthy.
func (w *world) sourceIsDeaf() bool { return w.FromSlice && w.shards[0].deaf }

// calm reports whether nothing can keep the informer from being up to date about
// a workspace.
func (w *world) calm(ws *workspace, at time.Time) bool {
	for s := range ws.visited {
		if s.troubled() {
			return false
		}
	}
	s := ws.home
	return ws.move == nil && s != nil && !s.troubled() && !w.sourceIsLate() && !w.identityIsLate() &&
		!s.servingSince.IsZero() && at.After(s.servingSince.Add(noticeServed)) && at.After(ws.absent) && at.After(ws.arrived.Add(noticeServed))
}

// identityIsLate reports whether the informer may still use an old identity.
func (w *world) identityIsLate() bool { return w.Direct && w.remade }

// isExcused reports whether a workspace's live objects may be taken for absent.
func (w *world) isExcused(ws *workspace, at time.Time) bool {
	return ws.outOfSight && !w.calm(ws, at)
}

// allows reports whether the informer may say now what was last true at some time.
func (w *world) allows(ws *workspace, lastTrue time.Time) bool {
	now := time.Now()
	switch {
	case w.calm(ws, now):
		return false
	case w.isExcused(ws, now), ws.reborn && ws.home != nil && ws.home.troubled():
		return true
	case w.sourceIsLate() || w.identityIsLate():
		return !lastTrue.Before(ws.settled)
	}
	lag := noticeServed
	for s := range ws.visited {
		// A stream that was behind can be resumed on a restored shard. Its silence begins only then.
		if s.rolledBack && !lastTrue.Before(ws.settled) && now.Sub(s.rolledBackAt) <= noticeDeaf {
			return true
		}
		if s.deaf {
			lag = noticeDeaf
		} else if s.troubled() {
			lag = max(lag, noticeFault)
		}
	}
	return now.Sub(lastTrue) <= lag
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
