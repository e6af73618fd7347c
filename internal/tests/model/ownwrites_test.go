package model_test

import (
	"slices"
	"testing/synctest"

	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

// This file checks that no read is older than a write through the factory that had returned before it.

// ownWrite is the last such write of one key.
type ownWrite struct {
	wait
	key string
	// number is that of the write. Any later state of the key has a higher one.
	number int64
	// uid is empty unless the informer should have the result.
	uid types.UID
}

// noteOwnWrite takes nil for a delete. It reads at once, while the write's event is on its way.
func (w *world) noteOwnWrite(ws *workspace, name types.NamespacedName, written *unstructured.Unstructured) {
	own := &ownWrite{wait: wait{ws: ws}, key: kcpcache.ToClusterAwareKey(ws.name, name.Namespace, name.Name), number: w.writes}
	if written != nil && w.selects(written.GetLabels()) {
		own.uid = written.GetUID()
	}
	w.ownWrites = append(slices.DeleteFunc(w.ownWrites, func(earlier *ownWrite) bool { return earlier.key == own.key }), own)
	w.judgeOwnWrites()
}

func (w *world) judgeOwnWrites() {
	for _, own := range w.ownWrites {
		w.noteInexact(&own.wait)
		lister := w.informer.Lister()
		obj, err := lister.GetByKey(own.key)
		if err == nil || apierrors.IsNotFound(err) {
			w.judgeOwnRead(own, "Get", obj)
		}
		for how, list := range map[string]func() ([]*widget, error){
			"a list of all":           func() ([]*widget, error) { return lister.List(nil) },
			"a list of its workspace": func() ([]*widget, error) { return lister.Cluster(logicalcluster.Name(own.ws.name)).List(nil) },
		} {
			if objects, err := list(); err == nil {
				at := slices.IndexFunc(objects, func(obj *widget) bool { return keyOf(obj) == own.key })
				w.judgeOwnRead(own, how, append([]*widget{nil}, objects...)[at+1])
			}
		}
	}
	if len(w.ownWrites) > 0 { // The reads may have waited.
		synctest.Wait()
		w.observe()
	}
}

func (w *world) judgeOwnRead(own *ownWrite, how string, obj *widget) {
	const rule = "no read is older than an own write"
	w.observe()
	w.noteInexact(&own.wait)
	switch {
	case obj != nil && obj.Write < own.number:
		w.failf(rule, "%s gave %v for %s, after the write #%d", how, obj, own.key, own.number)
	case obj == nil && own.uid != "" && !w.ended.Has(own.uid) && !own.inexact:
		w.failf(rule, "%s lacks %s, after the write #%d", how, own.key, own.number)
	}
}
