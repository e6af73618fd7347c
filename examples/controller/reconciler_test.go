package main

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardwatch/shardwatch/fake"
)

func TestSameNamedWidgetsGetTheirOwnStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.alpha.Create(newWidget("gear", 3))
		w.start(t)
		w.beta.Create(newWidget("gear", 5))
		synctest.Wait()
		resize(w.beta, "gear", 0)
		w.wantReservations(t, map[string]int64{"alpha|default/gear": 3, "beta|default/gear": 0})

		for workspace, want := range map[*fake.Workspace]map[string]any{
			w.alpha: {"reserved": int64(3), "observedGeneration": int64(1)},
			w.beta:  {"reserved": int64(0), "observedGeneration": int64(2)},
		} {
			if diff := cmp.Diff(want, workspace.Get(widgetResource, "default", "gear").Object["status"]); diff != "" {
				t.Errorf("%s: %s", workspace.Path(), diff)
			}
		}
		// Each write goes to its own shard, and none is wasted on a conflict.
		want := []string{"a alpha gear", "a alpha gear/status", "b beta gear", "b beta gear/status", "b beta gear/status"}
		if diff := cmp.Diff(want, w.writes()); diff != "" {
			t.Error(diff)
		}
	})
}

func TestDeleteReleasesAndLeavesOtherFinalizers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		shared := newWidget("gear", 3)
		shared.Finalizers = []string{"example.com/other"}
		w.alpha.Create(shared)
		w.beta.Create(newWidget("gear", 5))
		w.start(t)
		w.alpha.Delete(widgetResource, "default", "gear")
		w.beta.Delete(widgetResource, "default", "gear")
		w.wantReservations(t, nil)
		if diff := cmp.Diff(shared.Finalizers, w.alpha.Get(widgetResource, "default", "gear").GetFinalizers()); diff != "" {
			t.Error(diff)
		}
		if exists(w.beta, "gear") {
			t.Error("beta's Widget is still there")
		}
	})
}

func TestUnbindFinishes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.alpha.Create(newWidget("gear", 3))
		r := w.start(t)
		w.alpha.Unbind(w.export)
		eventually(t, "the shard to leave", func() bool { return r.factory.Status().Source.Endpoints == 1 })
		w.wantReservations(t, nil)
		<-time.After(time.Minute)
		if errs := r.logs.FilterLevelExact(zap.ErrorLevel).All(); len(errs) > 0 {
			t.Errorf("logged %v", errs)
		}
	})
}

func TestNothingIsReservedWithoutAFinalizer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		r := w.start(t)
		w.Shard("a").Fail(http.StatusInternalServerError, fake.Verbs("update"), fake.Times(3))
		w.alpha.Create(newWidget("gear", 3))
		w.wantReservations(t, nil)
		eventually(t, "the retries", func() bool { return reserved(w.alpha, "gear") == 3 })
		r.wantMetrics(t, `widget_controller_reconciles_total{result="failed"} 3`)
	})
}

func TestWriteThatHangsIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.start(t)
		w.Shard("a").Stall(fake.Verbs("update"), fake.Times(1))
		w.alpha.Create(newWidget("gear", 3))
		w.beta.Create(newWidget("gear", 5))
		w.wantReservations(t, map[string]int64{"beta|default/gear": 5})
		eventually(t, "the retry", func() bool { return reserved(w.alpha, "gear") == 3 })
	})
}

func TestUnknownWidgetKeepsItsReservation(t *testing.T) {
	for name, fault := range map[string]func(*fake.Shard){
		"down":     (*fake.Shard).Down,
		"unserved": func(s *fake.Shard) { s.Unserve(widgetResource, fake.StatusNotFound) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t)
				w.alpha.Create(newWidget("gear", 3))
				w.alpha.Create(newWidget("spring", 1))
				w.start(t).stop()
				edit(w.alpha, "spring", func(obj *unstructured.Unstructured) { obj.SetFinalizers(nil) })
				w.alpha.Delete(widgetResource, "default", "spring")

				fault(w.Shard("a"))
				w.beta.Create(newWidget("gear", 5))
				r := w.start(t)
				eventually(t, "the healthy shard's Widget", func() bool { return reserved(w.beta, "gear") == 5 })
				<-time.After(5 * time.Minute)
				w.wantReservations(t, map[string]int64{"alpha|default/gear": 3, "alpha|default/spring": 1, "beta|default/gear": 5})

				w.Shard("a").Heal()
				eventually(t, "the orphan's release", func() bool { return r.logged("Released") > 0 })
				w.wantReservations(t, map[string]int64{"alpha|default/gear": 3, "beta|default/gear": 5})
			})
		})
	}
}

func TestMoveReleasesNothingAndWritesFollow(t *testing.T) {
	for name, steps := range map[string][]func(*fake.Move){
		"leaves first":  {(*fake.Move).Leave, (*fake.Move).Arrive},
		"arrives first": {(*fake.Move).Arrive, (*fake.Move).Leave},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t)
				w.alpha.Create(newWidget("gear", 3))
				r := w.start(t)
				move := w.alpha.BeginMove(w.Shard("root"))
				for _, step := range steps {
					step(move)
					<-time.After(20 * time.Second)
				}
				w.ForgetRequests()
				resize(w.alpha, "gear", 4)
				<-time.After(10 * time.Minute)
				w.wantReservations(t, map[string]int64{"alpha|default/gear": 4})
				if diff := cmp.Diff([]string{"root alpha gear/status"}, w.writes()); diff != "" || r.logged("Released") > 0 {
					t.Errorf("%d releases; writes: %s", r.logged("Released"), diff)
				}
			})
		})
	}
}
