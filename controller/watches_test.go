package controller_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/informer"
)

// keyForPart gives the key that a part's label names, or else one made from its name.
func keyForPart(_ context.Context, part object) ([]string, error) {
	if widget := part.GetLabels()["widget"]; widget != "" {
		return []string{"beta|default/" + widget}, nil
	}
	return []string{"beta|default/for-" + part.GetName()}, nil
}

func labelled(part object, widget string) object {
	part.SetLabels(map[string]string{"widget": widget})
	return part
}

func TestKeysThatCannotBeFoundYetAreFoundLater(t *testing.T) {
	bubble(t, func(r *rig) {
		var repaired atomic.Bool
		r.run(nil, controller.Watches(r.parts, func(ctx context.Context, part object) ([]string, error) {
			if part.GetName() == "p" && !repaired.Load() {
				return nil, informer.ErrNotSynced
			}
			return keyForPart(ctx, part)
		}))
		part := r.alpha.Create(labelled(parts.New("default", "p"), "first"))
		for _, widget := range []string{"between", "latest"} {
			pass(time.Second)
			part = r.alpha.Update(labelled(part, widget))
		}
		r.alpha.Delete(parts.GVR, "default", "p")
		r.alpha.Create(parts.New("default", "q"))
		equal(r, "keys while one object fails", r.reconciled.distinct(), []string{"beta|default/for-q"})
		repaired.Store(true)
		pass(time.Minute)
		equal(r, "keys afterwards", r.reconciled.distinct(), []string{"beta|default/first", "beta|default/latest"})
		pass(time.Hour)
		equal(r, "keys much later", r.reconciled.distinct(), nil)
	})
}

func TestTheErrorOfWatchesDecidesOnRetriesAndLogs(t *testing.T) {
	for name, c := range map[string]struct {
		err             error
		retried, logged bool
	}{
		"any error":         {errors.New("the warehouse is closed"), true, true},
		"not synced":        {informer.ErrNotSynced, true, false},
		"another replica's": {informer.ErrNotOwned, false, false},
		"gone":              {informer.ErrWorkspaceGone, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				var calls atomic.Int32
				r.run(nil, controller.Watches(r.parts, func(context.Context, object) ([]string, error) {
					calls.Add(1)
					return []string{"beta|default/found"}, fmt.Errorf("the rest: %w", c.err)
				}))
				r.alpha.Create(parts.New("default", "p"))
				equal(r, "keys that came with the error", r.reconciled.distinct(), []string{"beta|default/found"})
				pass(5 * time.Minute)
				if n := calls.Load(); n > 1 != c.retried || n > 20 {
					r.Errorf("%d calls in five minutes", n)
				}
				equal(r, "logged", strings.Contains(fmt.Sprint(r.logs.take()), c.err.Error()), c.logged)
			})
		})
	}
}
