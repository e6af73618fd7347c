package model_test

import (
	"fmt"
	"maps"
	"slices"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/shardwatch/shardwatch/watchlist"
)

// settleTime covers the slowest way back: a deaf watch, the unserved grace, and
// then the move grace twice, for a shard and for a workspace.
const settleTime = noticeDeaf + time.Minute + 2*30*time.Second + noticeServed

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
	w.logf("settle")
	w.pause(settleTime)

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

	w.settled, w.remade = time.Now(), false
	for _, s := range w.shards {
		s.trouble = trouble{ranked: s.priority != 0}
		if s.inSource {
			s.leftSource = time.Time{}
		}
	}
	for _, ws := range w.workspaces {
		if ws.move == nil {
			ws.excused, ws.reborn, ws.known = false, false, ws.visible()
			maps.DeleteFunc(ws.visited, func(s *shard, _ sets.Empty) bool { return !ws.isOn(s) })
		}
	}
}

// unsure reports whether nothing that is watched shows a moving workspace on its
// destination. The informer then has what it last saw, or nothing.
func (w *world) unsure(ws *workspace) bool {
	empty := !slices.ContainsFunc(ws.objects[:], func(t truth) bool { return t.uid != "" })
	return ws.move != nil && (!ws.visible() || empty && w.Grace == 0 && !w.Workspaces)
}

// served returns, by key, the copy that the informer must show.
func (w *world) served() map[string]*widget {
	want, owners := map[string]*widget{}, map[string]*shard{}
	for _, s := range w.shards {
		if !s.inSource {
			continue
		}
		for _, u := range s.List(widgets.GVR) {
			obj := new(widget)
			must(w.t, runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, obj))
			ws := w.workspaces[logicalcluster.From(obj).String()]
			// The origin's copy counts only if it has a priority of its own.
			if ws == nil || w.unsure(ws) || !w.selects(obj.Labels) || s != ws.home && s.priority == ws.home.priority {
				continue
			}
			if key := keyOf(obj); owners[key] == nil || s.priority > owners[key].priority {
				want[key], owners[key] = obj, s
			}
		}
	}
	for _, obj := range w.informer.Informer().GetStore().List() {
		if ws := w.workspaces[logicalcluster.From(obj.(*widget)).String()]; ws != nil && w.unsure(ws) {
			want[keyOf(obj.(*widget))] = obj.(*widget)
		}
	}
	return want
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
			must(w.t, err)
			w.expect(rule, what+" at "+value, describeAll(got), describeAll(objects))
		}
	}
}

func (w *world) checkLister(want map[string]*widget) {
	for _, cluster := range workspaceNames {
		for _, name := range objectNames {
			key := kcpcache.ToClusterAwareKey(cluster, name.Namespace, name.Name)
			got, err := w.informer.Lister().GetByKey(key)
			if describe(got) != describe(want[key]) || got == nil && !apierrors.IsNotFound(err) && !w.unsure(w.workspaces[cluster]) {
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
		if ws := w.workspaces[h.cluster]; !h.registration.HasSynced() && (ws == nil || ws.move == nil) {
			w.failf("each handler syncs", "%s has not", h.name)
		}
		h.mu.Lock()
		w.expect("each handler's events replay to the servers' state", h.name, describeAll(within("", h.objects)), describeAll(within(h.cluster, want)))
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
		if s.inSource {
			endpoints++
			watches = len(status.Resources)
		}
		if n == 0 && w.FromSlice {
			watches++
		}
		if !s.removed && (s.Watches() > watches || !s.inSource && s.Connections() > 0) {
			w.failf("nothing leaks", "%s has %d watches and %d connections", s.Name(), s.Watches(), s.Connections())
		}
	}
	for _, resource := range status.Resources {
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
		if !s.inSource && !s.removed && !s.deaf && !w.sourceIsLate() && time.Since(s.leftSource) > w.linger() && s.Connections() > 0 {
			w.failf("nothing leaks", "%s has left the source, and has %d connections", s.Name(), s.Connections())
		}
	}
}

func (w *world) checkWorkspaces() {
	var got, want []string
	for _, ws := range w.factory.Workspaces().List() {
		if known := w.workspaces[ws.Name.String()]; known != nil && !w.unsure(known) {
			got = append(got, ws.Path.String())
		}
	}
	for _, name := range workspaceNames {
		if ws := w.workspaces[name]; ws.visible() {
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
