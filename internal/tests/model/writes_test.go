package model_test

import (
	"context"
	"errors"
	"slices"
	"time"

	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	kcpclient "github.com/kcp-dev/apimachinery/v2/pkg/client"
	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
)

// request sends one request through the factory's routing, by name or by path.
func (w *world) request(ws *workspace, byPath bool, do func(context.Context, dynamic.NamespaceableResourceInterface) error) error {
	path := logicalcluster.NewPath(ws.name)
	if byPath {
		path = logicalcluster.NewPath("root:" + ws.name)
	}
	client, err := dynamic.NewForConfig(kcpclient.SetCluster(w.factory.Config(), path))
	must(w.t, err)
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	return do(ctx, client.Resource(widgets.GVR))
}

// routedWrite writes or deletes an object as a controller would.
func (w *world) routedWrite(s step) {
	ws, name := w.workspaceOf(s), objectNames[s.choose(len(objectNames))]
	if !w.started {
		return
	}
	w.pause(0)
	obj, deletes := w.newWidget(name, &s), s.choose(3) == 0
	if ws.bound && ws.move == nil {
		if old := ws.Get(widgets.GVR, name.Namespace, name.Name); old != nil {
			obj.SetResourceVersion(old.GetResourceVersion())
		}
	}
	wasCalm := w.calm(ws, time.Now()) && ws.visible()
	w.logf("routed write %s|%s #%d, a delete: %t", ws.name, name, w.writes, deletes)
	var written *unstructured.Unstructured
	err := w.request(ws, s.choose(4) == 0, func(ctx context.Context, all dynamic.NamespaceableResourceInterface) (err error) {
		switch client := all.Namespace(name.Namespace); {
		case obj.GetResourceVersion() == "":
			written, err = client.Create(ctx, obj, metav1.CreateOptions{})
		case deletes:
			err = client.Delete(ctx, name.Name, metav1.DeleteOptions{})
		default:
			written, err = client.Update(ctx, obj, metav1.UpdateOptions{})
		}
		return err
	})
	w.logf("    it gave %v", err)
	w.observe()
	w.judgeGone(ws, "a routed write", err)
	if wasCalm && err != nil && (apierrors.IsForbidden(err) || !w.anyTrouble()) {
		w.failf("a write goes to its workspace's shard", "%v", err)
	}
	if _, refused := errors.AsType[*apierrors.StatusError](err); !refused {
		w.lastSent[kcpcache.ToClusterAwareKey(ws.name, name.Namespace, name.Name)] = w.writes
	}
	if err == nil {
		w.noteOwnWrite(ws, name, written)
	}
	if err == nil && written != nil {
		w.await(ws, written)
	}
}

func (w *world) anyTrouble() bool {
	for _, s := range w.shards {
		if s.troubled() {
			return true
		}
	}
	return false
}

// wait is a call of WaitForWrite.
type wait struct {
	ws      *workspace
	written *widget
	// inexact says that a doubt of the guarantees' applied at some time.
	inexact bool
	done    chan struct{}
	// These are set when done is closed.
	err    error
	at     time.Time
	cached *widget
}

func (w *world) await(ws *workspace, written *unstructured.Unstructured) {
	wait := &wait{ws: ws, written: new(widget), done: make(chan struct{})}
	must(w.t, runtime.DefaultUnstructuredConverter.FromUnstructured(written.Object, wait.written))
	w.waits = append(w.waits, wait)
	w.logf("wait for %v", wait.written)
	w.noteInexact(wait)
	informer := w.informer
	go func() {
		defer close(wait.done)
		wait.err, wait.at = informer.WaitForWrite(context.Background(), wait.written), time.Now()
		// Unlike Get, a list has what is cached even while some other own write is pending.
		cached, _ := informer.Lister().Cluster(logicalcluster.From(wait.written)).List(nil)
		if at := slices.IndexFunc(cached, func(obj *widget) bool { return keyOf(obj) == keyOf(wait.written) }); at >= 0 {
			wait.cached = cached[at]
		}
		w.logf("    the wait for %v ended with %v, and the cache has %v", wait.written, wait.err, wait.cached)
	}()
}

// noteInexact covers a shard that the factory does not watch, and one that has lost its history.
func (w *world) noteInexact(wait *wait) {
	ws := wait.ws
	wait.inexact = wait.inexact || ws.bound && !ws.visible() || w.sourceIsDeaf() || w.identityIsLate() || w.isExcused(ws, time.Now())
	for s := range ws.visited {
		wait.inexact = wait.inexact || s.rolledBack
	}
}

func (w *world) judgeWaits() {
	var open []*wait
	for _, wait := range w.waits {
		w.noteInexact(wait)
		select {
		case <-wait.done:
		default:
			open = append(open, wait)
			continue
		}
		written, cached := wait.written, wait.cached
		switch {
		case wait.err != nil:
			w.failf("a wait ends well", "%v", wait.err)
		case wait.inexact:
		case cached != nil && cached.Write < written.Write:
			w.failf("a finished wait was true", "it was for %v, and the cache had %v", written, cached)
		case cached == nil && w.selects(written.Labels) && !w.ended.Has(written.UID):
			w.failf("a finished wait was true", "it was for %v, and the cache had nothing", written)
		}
	}
	w.waits = open
}

// checkWaits requires each wait to have ended, once the world has settled.
func (w *world) checkWaits() {
	for _, wait := range w.waits {
		if !w.waitsForAMove(wait.ws) {
			w.failf("each wait ends", "that for %v has not", wait.written)
		}
	}
}

func (w *world) checkRouting() {
	for _, name := range workspaceNames {
		ws := w.workspaces[name]
		if !ws.visible() || ws.move != nil {
			continue
		}
		err := w.request(ws, false, func(ctx context.Context, client dynamic.NamespaceableResourceInterface) error {
			_, err := client.List(ctx, metav1.ListOptions{})
			return err
		})
		if err != nil {
			w.failf("a request goes to its workspace's shard", "%s: %v", name, err)
		}
	}
}
