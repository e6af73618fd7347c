package model_test

import (
	gocmp "cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/watchlist"
)

const (
	// recoveryTime covers the slowest way back for a stream that is not deaf: the unserved
	// grace, and then the move grace twice, for a shard and for a workspace.
	recoveryTime = time.Minute + 2*grace + noticeServed
	// settleStep is how often the world is looked at meanwhile. It is long enough for all that
	// a fault has set off, and for a delete that waits for the grace.
	settleStep = grace + noticeServed
)

// indexes has the functions of all indexes that an informer can have.
var indexes = map[string]func(*widget) []string{
	kcpcache.ClusterIndexName: func(w *widget) []string { return []string{logicalcluster.From(w).String()} },
	kcpcache.ClusterAndNamespaceIndexName: func(w *widget) []string {
		return []string{kcpcache.ClusterAndNamespaceIndexKey(logicalcluster.From(w), w.Namespace)}
	},
	"color": func(w *widget) []string { return []string{w.Labels["color"]} },
	"none, one or two": func(w *widget) []string {
		return []string{w.Name, fmt.Sprint(w.Write % 2)}[:w.Write%3]
	},
}

func (w *world) addIndex(s step) {
	name := []string{"color", "none, one or two"}[s.choose(2)]
	w.logf("add the index %q", name)
	w.indexes.Insert(name, kcpcache.ClusterIndexName, kcpcache.ClusterAndNamespaceIndexName)
	must(w.t, w.informer.AddIndex(name, indexes[name]))
}

// settle ends all faults, waits, and requires the informer to equal the servers.
// Moves that are half made stay so.
func (w *world) settle() {
	w.start()
	for n := range w.shards {
		w.heal(step{Shard: n})
	}
	w.endLateServing()
	w.logf("settle")
	// A deaf stream can look right and not be, so it always gets its whole time.
	if w.remade || slices.ContainsFunc(w.shards, func(s *shard) bool { return s.deaf }) {
		w.pause(noticeDeaf)
	}
	left := recoveryTime
	if slices.ContainsFunc(w.shards, func(s *shard) bool { return s.removed || !s.inSource && s.troubled() }) {
		left += silenceLimit
	}
	for ; left > 0 && !w.failed(); left -= settleStep {
		if w.pause(settleStep); w.passes(w.checkSettled) {
			break
		}
	}
	w.checkSettled()

	w.remade, w.restarted = false, false
	for _, s := range w.shards {
		s.trouble = trouble{}
		if s.inSource {
			s.leftSource = time.Time{}
		}
	}
	for _, ws := range w.workspaces {
		if !w.waitsForAMove(ws) {
			ws.settled = time.Now()
			ws.leftUnread = ws.leftUnread || w.Saved && ws.hasMoved && slices.ContainsFunc(ws.visited.UnsortedList(), func(s *shard) bool { return !s.inSource && !ws.isOn(s) })
			ws.outOfSight, ws.reborn, ws.hasMoved = false, false, ws.hasMoved && !ws.visible()
			maps.DeleteFunc(ws.visited, func(s *shard, _ sets.Empty) bool { return !ws.isOn(s) })
		}
	}
}

// endLateServing finishes a move whose destination does not serve widgets, if a workspace has unbound there.
// That is a fault like any other, as the shard cannot send that workspace's deletes until it serves again.
func (w *world) endLateServing() {
	for _, name := range workspaceNames {
		ws := w.workspaces[name]
		hasUnboundThere := func(other string) bool {
			return !w.workspaces[other].bound && w.workspaces[other].visited.Has(ws.move.to)
		}
		if ws.move != nil && ws.move.left && ws.move.to.servingSince.IsZero() && slices.ContainsFunc(workspaceNames[:], hasUnboundThere) {
			w.finishMove(ws)
			w.observe()
		}
	}
}

func (w *world) checkSettled() {
	want := w.served()
	w.checkReads("", want, w.informer.Informer().GetIndexer())
	for _, name := range workspaceNames {
		w.checkReads(name, want, w.informer.Informer().Cluster(logicalcluster.Name(name)).GetIndexer())
	}
	w.checkLister(want)
	w.checkHandlers(want)
	w.checkStreams()
	if w.Workspaces {
		w.checkWorkspaces()
	}
	w.checkWaits()
	w.checkRouting()
}

// passes runs checks without failing the history.
func (w *world) passes(check func()) bool {
	w.trial = new(transcript)
	defer func() { w.trial = nil }()
	check()
	return !w.trial.failed()
}

func (w *world) failf(rule, format string, args ...any) {
	gocmp.Or(w.trial, w.transcript).failf(rule, format, args...)
}

// follows reports whether the informer watches a shard. One that the source leaves out counts if the
// informer has kept it, and the rule against invented deletes says when it must.
func (w *world) follows(s *shard) bool {
	return s.inSource || slices.ContainsFunc(w.informer.Status().Shards, func(status informer.ShardStatus) bool {
		return strings.HasPrefix(status.URL, s.URL())
	})
}

// served returns, by key, the copy that the informer must show. Of a workspace that is
// moving it has what it last saw, or nothing.
func (w *world) served() map[string]*widget {
	want := map[string]*widget{}
	for _, s := range w.shards {
		if s.removed || !w.follows(s) {
			continue
		}
		for _, u := range s.List(widgets.GVR) {
			obj := new(widget)
			must(w.t, runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, obj))
			if ws := w.workspaces[logicalcluster.From(obj).String()]; ws != nil && ws.move == nil && w.selects(obj.Labels) {
				want[keyOf(obj)] = obj
			}
		}
	}
	for _, obj := range w.informer.Informer().GetStore().List() {
		if ws := w.workspaces[logicalcluster.From(obj.(*widget)).String()]; ws != nil && ws.move != nil {
			want[keyOf(obj.(*widget))] = obj.(*widget)
		}
	}
	return want
}

// waitsForAMove reports whether a workspace is moving, or is on a destination that has yet to serve widgets.
func (w *world) waitsForAMove(ws *workspace) bool {
	return ws.move != nil || slices.ContainsFunc(workspaceNames[:], func(name string) bool {
		other := w.workspaces[name].move
		return other != nil && other.to == ws.home && other.to.servingSince.IsZero()
	})
}

func (w *world) anyMove() bool {
	return slices.ContainsFunc(workspaceNames[:], func(name string) bool { return w.workspaces[name].move != nil })
}

// hasWorkspace also counts those that do not bind the export, if the shard is watched directly.
func (w *world) hasWorkspace(s *shard) bool {
	return w.Direct && !s.removed || slices.ContainsFunc(workspaceNames[:], func(name string) bool {
		return w.workspaces[name].bound && w.workspaces[name].isOn(s)
	})
}

func describe(obj *widget) string {
	if obj == nil {
		return "nothing"
	}
	return fmt.Sprint(keyOf(obj), " ", obj, " ", obj.UID, " ", obj.Labels)
}

func describeAll[T any](objects []T) []string {
	var all []string
	for _, obj := range objects {
		all = append(all, describe(any(obj).(*widget)))
	}
	slices.Sort(all)
	return all
}

func within(cluster string, objects map[string]*widget) []*widget {
	return slices.DeleteFunc(slices.Collect(maps.Values(objects)), func(obj *widget) bool {
		return cluster != "" && cluster != logicalcluster.From(obj).String()
	})
}

func (w *world) expect(rule, what string, got, want []string) {
	if !slices.Equal(got, want) {
		w.failf(rule, "%s (-want +got):\n%s", what, cmp.Diff(want, got))
	}
}

func (w *world) checkReads(cluster string, served map[string]*widget, indexer cache.Indexer) {
	want := within(cluster, served)
	w.expect("the store equals the servers", "cluster "+cluster, describeAll(indexer.List()), describeAll(want))
	for name := range w.indexes {
		byValue := map[string][]*widget{}
		for _, obj := range want {
			for _, value := range indexes[name](obj) {
				byValue[value] = append(byValue[value], obj)
			}
		}
		const rule = "each index equals the servers"
		what := fmt.Sprintf("index %q of cluster %q", name, cluster)
		w.expect(rule, what, slices.Sorted(slices.Values(indexer.ListIndexFuncValues(name))), slices.Sorted(maps.Keys(byValue)))
		for value, objects := range byValue {
			got, err := indexer.ByIndex(name, value)
			if err != nil && !w.anyMove() {
				w.failf(rule, "%s: %v", what, err)
			}
			w.expect(rule, what+" at "+value, describeAll(got), describeAll(objects))
		}
	}
}

func (w *world) checkLister(want map[string]*widget) {
	for _, cluster := range workspaceNames {
		for _, name := range objectNames {
			key := kcpcache.ToClusterAwareKey(cluster, name.Namespace, name.Name)
			got, err := w.informer.Lister().GetByKey(key)
			ws := w.workspaces[cluster]
			if cached := want[key]; ws.move != nil && cached != nil && cached.Write < w.lastSent[key] && errors.Is(err, informer.ErrNotSynced) {
				continue // The move keeps the last state in the cache, and no read may be older than an own write.
			}
			hasLeft := errors.Is(err, informer.ErrNotOwned) && (ws.hasMoved || ws.leftUnread) && !ws.visible()
			if describe(got) != describe(want[key]) || got == nil && !apierrors.IsNotFound(err) && !w.waitsForAMove(ws) && !hasLeft {
				w.failf("the lister knows what is there and what is absent", "%s is %v, with the error %v", key, got, err)
			}
		}
	}
}

func (w *world) checkHandlers(want map[string]*widget) {
	for _, h := range w.handlers {
		if h.removed != h.ended() {
			w.failf("a handler ends when it is removed", "%s: removed %t, ended %t", h.name, h.removed, h.ended())
		}
		if h.removed {
			continue
		}
		// A workspace that is between two shards has no list that is known to be whole.
		if ws := w.workspaces[h.cluster]; !h.registration.HasSynced() && (ws == nil || !w.waitsForAMove(ws)) {
			w.failf("each handler syncs", "%s has not", h.name)
		}
		h.mu.Lock()
		heard := maps.Clone(h.objects) // This check is repeated while the informer settles, so it must change nothing.
		maps.DeleteFunc(heard, func(key string, _ *widget) bool { return want[key] == nil && h.missedRelease(key) })
		w.expect("each handler's events replay to the servers' state", h.name, describeAll(within("", heard)), describeAll(within(h.cluster, want)))
		h.mu.Unlock()
	}
}

// checkStreams requires one healthy stream for each informer and shard, and no more.
func (w *world) checkStreams() {
	if err := w.factory.Ready(); err != nil {
		w.failf("the factory syncs", "%v", err)
	}
	status := w.factory.Status()
	endpoints := 0
	for n, s := range w.shards {
		watches := 0
		if !s.inSource && w.follows(s) && !w.hasWorkspace(s) {
			w.failf("nothing leaks", "%s has left the source and is empty, and is still watched", s.Name())
		}
		if w.follows(s) {
			endpoints++
			watches = len(status.Resources) + 1 // The factory also watches the workspaces.
		}
		if n == 0 && w.FromSlice {
			watches++
		}
		if !s.removed && (s.Watches() > watches || !w.follows(s) && s.Connections() > 0) {
			w.failf("nothing leaks", "%s has %d watches and %d connections", s.Name(), s.Watches(), s.Connections())
		}
	}
	for _, resource := range append(status.Resources, status.Workspaces) {
		if len(resource.Shards) != endpoints {
			w.failf("the informers follow the source", "%s has %d shards, want %d", resource.Resource, len(resource.Shards), endpoints)
		}
		for _, s := range resource.Shards {
			if s.State != watchlist.Synced && s.State != watchlist.Unserved {
				w.failf("each stream recovers", "%s on %s is %s: %v", s.Resource, s.Shard, s.State, s.Err)
			}
		}
	}
}

// checkDeparted finds connections that would be closed as idle before the world settles.
func (w *world) checkDeparted() {
	for _, s := range w.shards {
		if !s.inSource && !s.removed && !s.deaf && s.Connections() > 0 && !w.sourceIsLate() && !w.follows(s) {
			w.failf("nothing leaks", "%s has left the source, and has %d connections", s.Name(), s.Connections())
		}
	}
}

func (w *world) checkWorkspaces() {
	var got, want []string
	for _, ws := range w.factory.Workspaces().List() {
		if known := w.workspaces[ws.Name.String()]; known != nil && known.move == nil {
			got = append(got, ws.Path.String())
		}
	}
	for _, name := range workspaceNames {
		if ws := w.workspaces[name]; ws.bound && ws.move == nil && w.follows(ws.home) {
			want = append(want, ws.Path().String())
		}
	}
	w.expect("the workspaces are those that are bound", "paths", got, want)
}

func (w *world) stop() {
	w.logf("shut down")
	w.factory.Shutdown()
	must(w.t, w.saved.cache.Close())
	for _, h := range w.handlers {
		if !h.ended() || h.busy.Load() {
			w.failf("nothing leaks", "%s outlives the factory", h.name)
		}
	}
	synctest.Wait()
	for _, s := range w.shards {
		// A connection that has gone dead carries no word of its closing.
		if !s.removed && !s.deaf && (s.Watches() > 0 || s.Connections() > 0) {
			w.failf("nothing leaks", "%s still has %d watches and %d connections", s.Name(), s.Watches(), s.Connections())
		}
	}
}
