package main

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardwatch/shardwatch/fake"
)

func TestSameNamedWidgetsGetTheirOwnStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.alpha.Create(newWidget("gear", 3))
		w.start(t)
		w.wantSecret(t, w.alpha, "gear")
		w.beta.Create(newWidget("gear", 5))
		w.wantSecret(t, w.beta, "gear")
		resize(w.beta, "gear", 0)
		w.wantReservations(t, map[string]int64{"alpha|default/gear": 3, "beta|default/gear": 0})

		for workspace, want := range map[*fake.Workspace]map[string]any{
			w.alpha: {"reserved": int64(3), "observedGeneration": int64(1)},
			w.beta:  {"reserved": int64(0), "observedGeneration": int64(2)},
		} {
			w.wantSecret(t, workspace, "gear")
			status := workspace.Get(widgetResource, "default", "gear").Object["status"].(map[string]any)
			delete(status, "conditions")
			if diff := cmp.Diff(want, status); diff != "" {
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
		w.wantAccounts(t, "alpha", "beta")
		w.alpha.Unbind(w.export)
		eventually(t, "the shard to leave", func() bool { return r.factory.Status().Source.Endpoints == 1 })
		w.wantReservations(t, nil)
		<-time.After(time.Minute)
		w.wantAccounts(t, "beta")
		if errs := r.logs.FilterLevelExact(zap.ErrorLevel).All(); len(errs) > 0 {
			t.Errorf("logged %v", errs)
		}
	})
}

func TestNothingIsReservedWithoutAFinalizer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		r := w.start(t)
		w.Shard("a").Fail(http.StatusInternalServerError, fake.Verbs("patch"), fake.Times(3))
		w.alpha.Create(newWidget("gear", 3))
		w.wantReservations(t, nil)
		eventually(t, "the retries", func() bool { return reserved(w.alpha, "gear") == 3 })
		r.wantMetrics(t, `shardwatch_reconciles_total{controller="widgets",result="error"} 3`)
	})
}

func TestWriteThatHangsIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.start(t)
		w.Shard("a").Stall(fake.Verbs("patch"), fake.Times(1))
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
				secret := w.wantSecret(t, w.alpha, "gear")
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
				equal(t, "the Secret's data", w.wantSecret(t, w.alpha, "gear").Object["data"], secret.Object["data"])
				equal(t, "closed accounts", r.logged("Closed an account"), 0)
			})
		})
	}
}

func TestFieldsThatTheGoTypeLacksSurvive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		spec := map[string]any{"size": int64(3), "colour": "red", "parts": []any{map[string]any{"name": "axle"}}}
		audited := map[string]any{"type": "Audited", "status": "True", "auditor": "tenant"}
		widget := fake.Resource{GVR: widgetResource, Kind: "Widget"}.New("default", "gear")
		widget.Object["spec"] = spec
		widget.Object["status"] = map[string]any{"note": "mine", "conditions": []any{
			audited, map[string]any{"type": "Ready", "status": "False", "reason": "New", "severity": "low"},
		}}
		w.alpha.Create(widget)
		w.start(t)
		w.wantSecret(t, w.alpha, "gear")

		widget = w.alpha.Get(widgetResource, "default", "gear")
		status := widget.Object["status"].(map[string]any)
		conditions := status["conditions"].([]any)
		equal(t, "finalizers", widget.GetFinalizers(), []string{finalizer})
		equal[any](t, "the spec", widget.Object["spec"], spec)
		equal(t, "the status's note", status["note"], "mine")
		equal[any](t, "the tenant's condition", conditions[0], audited)
		equal(t, "the tenant's field in the condition that changed", conditions[1].(map[string]any)["severity"], "low")
	})
}

func TestASecretThatIsChangedOrDeletedIsRepaired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.alpha.Create(newWidget("gear", 3))
		w.start(t)
		secret := w.wantSecret(t, w.alpha, "gear")
		delete(secret.Object, "data")
		w.alpha.Update(secret)
		w.wantSecret(t, w.alpha, "gear")
		w.alpha.Delete(secretResource, "default", "gear")
		w.wantSecret(t, w.alpha, "gear")
		equal(t, "Events", events(w.alpha), []string{"Normal Reserved Widget/gear"})
	})
}

func TestATenantsOwnSecretIsLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		own := w.alpha.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "gear"}, Data: map[string][]byte{"key": []byte("mine")}})
		w.alpha.Create(newWidget("gear", 3))
		r := w.start(t)
		<-time.After(time.Minute)
		equal(t, "the tenant's Secret", w.alpha.Get(secretResource, "default", "gear"), own)
		equal(t, "Events", events(w.alpha), []string{"Warning SecretTaken Widget/gear"})
		if _, page := r.get("/status"); !strings.Contains(page, "alpha|default/gear") || !strings.Contains(page, errSecretTaken.Error()) {
			t.Errorf("/status does not name the key and the cause:\n%s", page)
		}

		w.alpha.Delete(secretResource, "default", "gear")
		w.wantSecret(t, w.alpha, "gear")
	})
}

func TestABadSizeIsReportedOnceAndWaitsForAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.alpha.Create(newWidget("gear", 3))
		r := w.start(t)
		w.wantSecret(t, w.alpha, "gear")
		resize(w.alpha, "gear", maxUnits+1)
		<-time.After(10 * time.Minute)
		equal(t, "the reason", readyReason(w.alpha, "gear"), "BadSize")
		equal(t, "the units in the status", reserved(w.alpha, "gear"), 3)
		w.wantReservations(t, map[string]int64{"alpha|default/gear": 3})
		r.wantMetrics(t, `shardwatch_reconciles_total{controller="widgets",result="terminal"} 1`, `shardwatch_terminal_keys{controller="widgets"} 1`)

		resize(w.alpha, "gear", 4)
		w.wantReservations(t, map[string]int64{"alpha|default/gear": 4})
		equal(t, "Events", events(w.alpha), []string{"Normal Reserved Widget/gear", "Warning BadSize Widget/gear", "Normal Reserved Widget/gear"})
		r.wantMetrics(t, `shardwatch_terminal_keys{controller="widgets"} 0`)
	})
}

func TestARejectedClaimKeepsTheReservationAndTheSecret(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.alpha.Create(newWidget("gear", 3))
		w.alpha.Create(newWidget("lever", 2))
		r := w.start(t)
		secret := w.wantSecret(t, w.alpha, "gear")

		w.alpha.RejectClaim(w.export, secretResource)
		w.alpha.Create(newWidget("spring", 1))
		w.alpha.Delete(widgetResource, "default", "lever")
		<-time.After(10 * time.Minute)
		equal(t, "the old Widget's reason", readyReason(w.alpha, "gear"), "ClaimNotAccepted")
		equal(t, "the new Widget's reason", readyReason(w.alpha, "spring"), "ClaimNotAccepted")
		equal(t, "the deleted Widget exists", exists(w.alpha, "lever"), false)
		w.wantReservations(t, map[string]int64{"alpha|default/gear": 3, "alpha|default/spring": 1})
		r.wantMetrics(t, `shardwatch_failing_keys{controller="widgets"} 0`, `shardwatch_terminal_keys{controller="widgets"} 2`)

		w.alpha.AcceptClaim(w.export, secretResource, "")
		w.wantSecret(t, w.alpha, "spring")
		after := w.wantSecret(t, w.alpha, "gear")
		after.SetResourceVersion(secret.GetResourceVersion()) // kcp writes each object of a claim that changes.
		equal(t, "the Secret after the rejection", after, secret)
	})
}

func TestARestartWritesNothingAgainAndCatchesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		gamma := w.Shard("b").Workspace("root:gamma")
		gamma.Bind(w.export)
		w.alpha.Create(newWidget("gear", 3))
		w.beta.Create(newWidget("gear", 5))
		first := w.start(t)
		secret := w.wantSecret(t, w.alpha, "gear")
		w.wantSecret(t, w.beta, "gear")
		w.wantAccounts(t, "alpha", "beta", "gamma")
		first.stop()

		w.beta.Delete(widgetResource, "default", "gear")
		gamma.Unbind(w.export)
		w.ForgetRequests()
		w.start(t)
		<-time.After(2 * time.Minute)
		w.wantReservations(t, map[string]int64{"alpha|default/gear": 3})
		w.wantAccounts(t, "alpha", "beta")
		equal(t, "writes", w.writes(), []string{"b beta gear"})
		equal(t, "the Secret", w.wantSecret(t, w.alpha, "gear"), secret)
		equal(t, "Events", events(w.alpha), []string{"Normal Reserved Widget/gear"})
	})
}
