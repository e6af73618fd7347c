package model_test

import (
	"os"
	"path/filepath"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/informer/disk"
)

// savedFile is a history's saved cache.
type savedFile struct {
	path  string
	cache *disk.Cache
	// atStart has the states that were on any shard when the factory started, and
	// writesAtStart is how many there had been.
	atStart       sets.Set[state]
	writesAtStart int64
	between       sets.Set[string] // the workspaces that were moving
}

type state struct {
	uid   types.UID
	write int64
}

func (w *world) openSaved() *disk.Cache {
	if w.saved.path == "" {
		dir, err := os.MkdirTemp("", "model")
		must(w.t, err)
		w.t.Cleanup(func() { must(w.t, os.RemoveAll(dir)) })
		w.saved.path = filepath.Join(dir, "saved.db")
	}
	var err error
	w.saved.cache, err = disk.Open(w.saved.path)
	must(w.t, err)
	return w.saved.cache
}

// crash stops the factory, and undoes all that this saved.
func (w *world) crash() {
	w.logf("crash")
	before, err := os.ReadFile(w.saved.path)
	must(w.t, err)
	w.stop()
	must(w.t, os.WriteFile(w.saved.path, before, 0o600))
}

func (w *world) noteStart() {
	w.saved.atStart, w.saved.writesAtStart = sets.New[state](), w.writes
	w.saved.between = sets.New[string]()
	for name, ws := range w.workspaces {
		if ws.move != nil {
			w.saved.between.Insert(name)
		}
	}
	for _, s := range w.shards {
		if s.removed {
			continue
		}
		for _, obj := range s.List(widgets.GVR) {
			write, _, _ := unstructured.NestedInt64(obj.Object, "write")
			w.saved.atStart.Insert(state{obj.GetUID(), write})
		}
	}
}

// judgeAge is for each object that a handler is shown.
func (w *world) judgeAge(obj *widget) {
	if obj.Write <= w.saved.writesAtStart && !w.saved.atStart.Has(state{obj.UID, obj.Write}) && !w.saved.between.Has(logicalcluster.From(obj).String()) {
		w.failf("the cache is no older than the servers were at the start", "%s is %v", keyOf(obj), obj)
	}
}
