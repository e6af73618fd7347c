package controller_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/client"
	"github.com/shardwatch/shardwatch/controller"
)

const finalizer = "demo.example/stock"

func TestTheFinalizerComesBeforeApplyAndGoesAfterCleanUp(t *testing.T) {
	bubble(t, func(r *rig) {
		r.delayWatches(widgets, 20*time.Millisecond)
		var calls journal
		var away atomic.Bool
		objects, stored := client.For(r.widgets), func() object { return r.alpha.Get(widgets.GVR, "default", "x") }
		reconcile := controller.Finalized(objects, finalizer, func(ctx context.Context, obj object) error {
			calls.add("apply")
			equal(r, "the finalizers in apply", stored().GetFinalizers(), []string{"other.example/x", finalizer})
			_, err := objects.PatchStatus(ctx, obj, func(obj object) { obj.Object["status"] = map[string]any{"message": "made"} })
			return err
		}, func(ctx context.Context, _ object) error {
			if calls.add("cleanUp"); away.Load() {
				return errors.New("the backend is away")
			}
			return setMessage(ctx, objects, "alpha|default/x", "released")
		})
		p := &process{Factory: r.factory, ctx: r.ctx}
		r.Cleanup(p.running.Wait)
		p.run(r, must(controller.New(r.factory, "c", reconcile, controller.For(r.widgets, controller.OnGenerationChange()))))

		x := widgets.New("default", "x")
		x.SetFinalizers([]string{"other.example/x"})
		r.alpha.Create(x)
		pass(time.Minute)
		equal(r, "calls", calls.take(), []string{"apply"})
		away.Store(true)
		r.alpha.Delete(widgets.GVR, "default", "x")
		pass(time.Minute)
		equal(r, "calls while the backend is away", calls.distinct(), []string{"cleanUp"})
		equal(r, "whether the finalizer is there", slices.Contains(stored().GetFinalizers(), finalizer), true)
		away.Store(false)
		pass(time.Hour)
		equal(r, "the last calls", calls.take(), []string{"cleanUp"})
		equal(r, "the last finalizers", stored().GetFinalizers(), []string{"other.example/x"})
	})
}

func TestBadArgumentsOfFinalizedAreNamed(t *testing.T) {
	bubble(t, func(r *rig) {
		objects, nothing := client.For(r.widgets), func(context.Context, object) error { return nil }
		mentions(r, controller.Finalized(objects, "stock", nothing, nothing)(r.ctx, "alpha|default/x"), `"stock" is not the name of a finalizer`)
		mentions(r, controller.Finalized(objects, finalizer, nothing, nil)(r.ctx, "alpha|default/x"), "is nil")
		equal(r, "a key that is gone", controller.Finalized(objects, " "+finalizer, nothing, nothing)(r.ctx, "alpha|default/x"), nil)
	})
}

func TestFiltersChooseTheEventsOfEachSource(t *testing.T) {
	label := func(obj object) { obj.SetLabels(map[string]string{"tier": "gold"}) }
	steps := []struct {
		name   string
		change func(object)
	}{
		{"spec", func(obj object) { obj.Object["spec"] = map[string]any{"size": int64(2)} }},
		{"label", label},
		{"finalizer", func(obj object) { obj.SetFinalizers([]string{finalizer, "other.example/x"}) }},
		{"one finalizer less", func(obj object) { obj.SetFinalizers([]string{finalizer}) }},
		{"no label", func(obj object) { obj.SetLabels(nil) }},
	}
	isGold := func(obj metav1.Object) bool { return obj.GetLabels()["tier"] == "gold" }
	for name, test := range map[string]struct {
		predicates []controller.Predicate
		want       []string
	}{
		"the generation": {[]controller.Predicate{controller.OnGenerationChange()}, []string{"add", "spec", "one finalizer less", "marked"}},
		"a change":       {[]controller.Predicate{controller.OnUpdateIf(func(old, obj object) bool { return isGold(old) != isGold(obj) })}, []string{"add", "label", "no label"}},
		"a match":        {[]controller.Predicate{controller.Matching(isGold)}, []string{"label", "finalizer", "one finalizer less", "no label"}},
		"both":           {[]controller.Predicate{controller.Matching(isGold), controller.OnGenerationChange()}, []string{"one finalizer less"}},
	} {
		for _, source := range []string{"For", "Owns", "Watches"} {
			t.Run(name+" of "+source, func(t *testing.T) {
				bubble(t, func(r *rig) {
					owner := r.alpha.Create(widgets.New("default", "owner"))
					r.run(nil, map[string]controller.Option{
						"For":     controller.For(r.parts, test.predicates...),
						"Owns":    controller.Owns(r.parts, test.predicates...),
						"Watches": controller.Watches(r.parts, func(context.Context, object) ([]string, error) { return []string{"beta|x"}, nil }, test.predicates...),
					}[source])
					r.reconciled.take()
					var got []string
					note := func(step string) {
						if len(r.reconciled.take()) > 0 {
							got = append(got, step)
						}
					}
					part := r.alpha.Create(ownedBy(owner, "part"))
					note("add")
					for _, step := range steps {
						step.change(part)
						part = r.alpha.Update(part)
						note(step.name)
					}
					r.alpha.Delete(parts.GVR, "default", "part")
					note("marked")
					equal(r, "the steps that passed", got, test.want)
				})
			})
		}
	}
}

func TestAFilterMustFitItsInformer(t *testing.T) {
	bubble(t, func(r *rig) {
		for want, filter := range map[string]controller.Predicate{
			"is for a *v1.ObjectMeta": controller.Matching(func(*metav1.ObjectMeta) bool { return true }),
			"has no function":         controller.OnUpdateIf[object](nil),
		} {
			_, err := controller.New(r.factory, "c", r.note(nil), controller.For(r.widgets, filter))
			mentions(r, err, want)
		}
	})
}
