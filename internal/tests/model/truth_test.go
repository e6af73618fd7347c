package model_test

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/watchlist"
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
)

// truth is one key's state on the servers.
type truth struct {
	uid types.UID // empty unless it exists and the informer's selector matches it
	// absent is the last time at which it was on no shard in the source.
	absent time.Time
}

// linger is how long a shard keeps its objects after the source has left it out.
func (w *world) linger() time.Duration { return max(w.Grace, 5*time.Second) }

func (ws *workspace) visible() bool { return ws.bound && ws.home != nil && ws.home.inSource }

// observe follows every change to the servers, and every pause.
func (w *world) observe() {
	now := time.Now()
	for _, ws := range w.workspaces {
		if !ws.visible() || !ws.wasVisible {
			ws.absent = now
		}
		// The fake's destination takes writes while the origin still has the workspace,
		// which kcp's does not. The origin's copy then looks right to those who see no other.
		ws.excused = ws.excused || ws.overlaps() && (ws.home.troubled() || w.sourceIsLate())
		if ws.wasVisible = ws.visible(); ws.home == nil && ws.move != nil {
			continue // Nothing can change while it is on no shard.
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
	for _, s := range w.shards {
		if !s.inSource && !s.leftSource.IsZero() && (now.Sub(s.leftSource) >= w.linger() || w.sourceIsLate()) {
			w.noteGivenUp(s)
		}
	}
}

// sourceIsLate reports whether the informer may hear of the slice's changes late.
func (w *world) sourceIsLate() bool { return w.FromSlice && w.shards[0].troubled() }

func (t trouble) troubled() bool { return t.widgets || t.bindings }

// noteGivenUp covers a shard that the source has left out for long enough. That is
// evidence against all that the informer last saw there.
func (w *world) noteGivenUp(s *shard) {
	for _, ws := range w.workspaces {
		// It knows that a workspace has moved away only if the marker got through.
		if ws.bound && ws.isOn(s) || ws.visited.Has(s) && (s.bindings || !ws.known) {
			ws.excused = true
		}
	}
}

func (w *world) noteArrival(ws *workspace) {
	returned := ws.visited.Has(ws.home) && ws.visited.Len() > 1
	ws.visited.Insert(ws.home)
	ws.absent = time.Now()
	// The deletes of its first move may come only now, when the shard answers for it again.
	ws.excused = ws.excused || returned && ws.home.widgets && ws.home.bindings
	w.survey()
}

// noteDeparture covers the moves that the informer need not recognise.
func (w *world) noteDeparture(ws *workspace) {
	to := ws.move.to
	ws.excused = ws.excused || w.Grace == 0 || !to.inSource || w.sourceIsLate()
}

// isOnlyOnUnseenDestination covers a start while a workspace is on both shards of a move. Without
// bindings, nothing shows the destination before its first snapshot. The origin's copy then
// lacks the objects that the fake's destination has taken since.
func (w *world) isOnlyOnUnseenDestination(ws *workspace, uid types.UID) bool {
	if !ws.overlaps() || w.Grace > 0 || w.Workspaces || time.Since(w.startedAt) > noticeServed {
		return false
	}
	onOrigin := slices.ContainsFunc(ws.move.from.List(widgets.GVR), func(obj *unstructured.Unstructured) bool {
		return obj.GetUID() == uid && w.selects(obj.GetLabels())
	})
	return !onOrigin && slices.ContainsFunc(w.informer.Status().Shards, func(s informer.ShardStatus) bool {
		return strings.HasPrefix(s.Shard, ws.home.Name()) && s.State == watchlist.Syncing
	})
}

// outOfSight covers a workspace whose destination is not watched.
func (w *world) outOfSight(ws *workspace) bool {
	for s := range ws.visited {
		if ws.visited.Len() > 1 && !s.leftSource.IsZero() && (s == ws.home || ws.move != nil && s == ws.move.to) && !w.FromSlice {
			return true
		}
	}
	return ws.move != nil && !w.FromSlice && !ws.move.to.leftSource.IsZero()
}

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
		!s.servingSince.IsZero() && at.After(s.servingSince.Add(noticeServed)) && at.After(ws.absent)
}

// identityIsLate reports whether the informer may still use an old identity.
func (w *world) identityIsLate() bool { return w.Direct && w.remade }

// isExcused reports whether a workspace's live objects may be taken for absent.
func (w *world) isExcused(ws *workspace, at time.Time) bool {
	return (ws.excused || w.outOfSight(ws)) && !w.calm(ws, at)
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
		return !lastTrue.Before(w.settled)
	}
	lag := noticeServed
	for s := range ws.visited {
		// A stream that was behind can be resumed on a restored shard. Its silence begins only then.
		if s.rolledBack && !lastTrue.Before(w.settled) && now.Sub(s.rolledBackAt) <= noticeDeaf {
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
