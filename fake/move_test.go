package fake_test

import (
	"fmt"
	"net/http"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestAMoveThatArrivesFirst(t *testing.T) {
	inWorld(t, func(w *world) {
		held := sized("y", 1)
		held.SetFinalizers([]string{"demo.example/hold"})
		held = w.alpha.Create(held)
		w.b.Workspace("root:stays").Bind(w.export)
		w.c.Workspace("root:beta").Bind(w.export)
		origin, originBindings := w.follow(w.vw+allWidgets), w.follow(w.vw+allBindings)
		destination := w.follow(w.export.URL(w.c) + allWidgets)

		move := w.alpha.BeginMove(w.c)
		for _, server := range []string{w.vw, w.export.URL(w.c), w.b.URL(), w.k.Config().Host} {
			equal(w, "before either half, "+server, w.get(server+alphaWidgets).code, http.StatusServiceUnavailable)
		}
		equal(w, "the wildcard", w.get(w.vw+allWidgets).code, http.StatusOK)
		move.Arrive()
		destination.expect("ADDED alpha/x", "ADDED alpha/y")
		origin.expect()
		equal(w, "UID", destination.last(1).GetUID(), held.GetUID())
		equal(w, "same version", destination.last(1).GetResourceVersion() == held.GetResourceVersion(), false)
		for _, server := range []string{w.vw, w.export.URL(w.c), w.k.Config().Host} {
			equal(w, "before the origin's deletes, "+server, w.get(server+alphaWidgets).code, http.StatusServiceUnavailable)
		}

		move.Leave()
		equal(w, "proxy", w.do(http.MethodDelete, w.k.Config().Host+alphaWidgets+"/x", "").code, http.StatusOK)
		destination.expect("DELETED alpha/x")
		origin.expect("DELETED alpha/x", "DELETED alpha/y")
		equal(w, "origin, afterwards", w.get(w.vw+alphaWidgets).code, http.StatusForbidden)
		equal(w, "one version", origin.last(1).GetResourceVersion(), origin.last(2).GetResourceVersion())
		originBindings.expect("DELETED alpha/widgets")
		equal(w, "has a deletionTimestamp", originBindings.last(1).GetDeletionTimestamp() != nil, false)
		equal(w, "finalizers", originBindings.last(1).GetFinalizers(), []string{"apis.kcp.io/apibinding-finalizer"})
		equal(w, "shard", w.alpha.Shard().Name(), "c")
	})
}

func TestAMoveThatLeavesFirst(t *testing.T) {
	inWorld(t, func(w *world) {
		origin, destination := w.follow(w.vw+allWidgets), w.export.URL(w.c)
		move := w.alpha.BeginMove(w.c)
		w.expectEndpoints(w.vw, destination)

		move.Leave()
		origin.expect("DELETED alpha/x", "closed")
		w.expectEndpoints(destination)
		equal(w, "the copied binding", w.get(destination+allBindings).keys(), []string{"alpha/widgets"})
		equal(w, "destination", w.get(destination+alphaWidgets).code, http.StatusServiceUnavailable)
		equal(w, "unserved", w.get(destination+allWidgets).list().GetResourceVersion(), "")
		equal(w, "proxy", w.get(w.k.Config().Host+alphaWidgets).code, http.StatusForbidden)

		move.Arrive()
		equal(w, "keys", w.get(destination+allWidgets).keys(), []string{"alpha/x"})
		w.alpha.Unbind(w.export)
		w.expectEndpoints()
	})
}

func TestASliceCatchesUpWhenItsWorkspaceArrives(t *testing.T) {
	inWorld(t, func(w *world) {
		move := w.k.Workspace("root:provider").BeginMove(w.c)
		move.Leave()
		w.alpha.Unbind(w.export)
		move.Arrive()
		w.expectEndpoints()
	})
}

func TestADeletedBindingTellsAFinishedUnbindFromAMove(t *testing.T) {
	for want, end := range map[string]func(*world){
		"True":  func(w *world) { w.alpha.Update(sized("held", 1)) },
		"False": func(w *world) { w.alpha.BeginMove(w.c).Leave() },
	} {
		inWorld(t, func(w *world) {
			held := sized("held", 1)
			held.SetFinalizers([]string{"demo.example/hold"})
			w.alpha.Create(held)
			w.alpha.Unbind(w.export)
			bindings := w.follow(w.vw + allBindings)
			end(w)
			if want == "True" {
				bindings.expect("MODIFIED alpha/widgets", "DELETED alpha/widgets")
			} else {
				bindings.expect("DELETED alpha/widgets")
			}
			conditions, _, _ := unstructured.NestedSlice(bindings.last(1).Object, "status", "conditions")
			condition := conditions[0].(map[string]any)
			equal(w, "the condition", fmt.Sprint(condition["type"], "=", condition["status"]), "BindingResourceDeleteSuccess="+want)
		})
	}
}
