package controller_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"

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
		"any error":            {errors.New("the warehouse is closed"), true, true},
		"not synced":           {informer.ErrNotSynced, true, false},
		"another replica's":    {informer.ErrNotOwned, true, false},
		"not found":            {apierrors.NewNotFound(widgets.GVR.GroupResource(), "x"), true, true},
		"gone, and not synced": {errors.Join(informer.ErrWorkspaceGone, informer.ErrNotSynced), true, false},
		"gone, and a failure":  {utilerrors.NewAggregate([]error{informer.ErrWorkspaceGone, errors.ErrUnsupported}), true, true},
		"gone, with a cause":   {fmt.Errorf("%w: %w", informer.ErrWorkspaceGone, errors.ErrUnsupported), true, false},
		"gone":                 {informer.ErrWorkspaceGone, true, false},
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
				equal(r, "logged", strings.Contains(fmt.Sprint(r.logs.take()), "the rest"), c.logged)
			})
		})
	}
}

func TestAKeyThatWasFoundHearsThatItsObjectHasLeft(t *testing.T) {
	bubble(t, func(r *rig) {
		var outage atomic.Bool
		r.run(nil, controller.Watches(r.parts, func(ctx context.Context, part object) ([]string, error) {
			if outage.Load() || part.GetLabels()["widget"] == "mistyped" {
				return nil, errors.New("the lookup failed")
			}
			return keyForPart(ctx, part)
		}))
		part := r.alpha.Update(labelled(r.alpha.Create(labelled(parts.New("default", "p"), "mistyped")), "found"))
		equal(r, "keys before the outage", r.reconciled.distinct(), []string{"beta|default/found"})
		outage.Store(true)
		r.alpha.Update(labelled(r.alpha.Update(labelled(part, "between")), "latest"))
		pass(time.Second)
		outage.Store(false)
		pass(time.Minute)
		equal(r, "keys after it", r.reconciled.distinct(), []string{"beta|default/found", "beta|default/latest"})
	})
}

func TestAKeyThatCameWithAnErrorHearsOfAChangeDuringAnOutage(t *testing.T) {
	bubble(t, func(r *rig) {
		var outage, repaired atomic.Bool
		r.run(nil, controller.Watches(r.parts, func(ctx context.Context, part object) ([]string, error) {
			switch {
			case repaired.Load():
				return keyForPart(ctx, part)
			case outage.Load():
				return nil, informer.ErrNotSynced
			}
			return must(keyForPart(ctx, part)), errors.New("there may be more")
		}))
		part := r.alpha.Update(labelled(r.alpha.Create(labelled(parts.New("default", "p"), "first")), "second"))
		equal(r, "keys before the outage", r.reconciled.distinct(), []string{"beta|default/first", "beta|default/second"})
		outage.Store(true)
		r.alpha.Update(labelled(part, "third"))
		pass(time.Second)
		repaired.Store(true)
		pass(time.Minute)
		equal(r, "keys after it", r.reconciled.distinct(), []string{"beta|default/first", "beta|default/second", "beta|default/third"})
	})
}

func TestAKeyFromBeforeAnOutageOutlastsManyStatesWithSomeKeys(t *testing.T) {
	bubble(t, func(r *rig) {
		var outage atomic.Bool
		r.run(nil, controller.Watches(r.parts, func(ctx context.Context, part object) ([]string, error) {
			if outage.Load() {
				return []string{"beta|default/no-lookup"}, informer.ErrNotSynced
			}
			return keyForPart(ctx, part)
		}))
		part := r.alpha.Create(labelled(parts.New("default", "p"), "first"))
		equal(r, "keys before the outage", r.reconciled.distinct(), []string{"beta|default/first"})
		outage.Store(true)
		for n := range 40 {
			part.SetAnnotations(map[string]string{"beat": fmt.Sprint(n)})
			part = r.alpha.Update(labelled(part, "second"))
			pass(10 * time.Second)
		}
		outage.Store(false)
		pass(time.Minute)
		equal(r, "keys after it", r.reconciled.distinct(), []string{"beta|default/first", "beta|default/no-lookup", "beta|default/second"})
	})
}

func TestADeletedObjectIsGivenUpUnlessTheCacheIsNotSynced(t *testing.T) {
	for err, givenUp := range map[error]bool{errors.ErrUnsupported: true, informer.ErrWorkspaceUnknown: true, informer.ErrNotSynced: false} {
		bubble(t, func(r *rig) {
			var tried journal
			r.run(nil, controller.Watches(r.parts, func(_ context.Context, part object) ([]string, error) {
				tried.add(part.GetName())
				return nil, err
			}))
			r.alpha.Create(parts.New("default", "deleted"))
			r.alpha.Create(parts.New("default", "kept"))
			r.alpha.Delete(parts.GVR, "default", "deleted")
			pass(62 * time.Minute)
			tried.take()
			pass(time.Minute)
			want := []string{"deleted", "kept"}
			if givenUp {
				want = want[1:]
				mentions(r, r.logs.take(), "giving up")
			}
			equal(r, "objects that are still tried after "+err.Error(), tried.distinct(), want)
		})
	}
}

func TestTheHourOfADeletedObjectBeginsWhenTheCacheHasSynced(t *testing.T) {
	bubble(t, func(r *rig) {
		began := time.Now()
		r.run(nil, controller.Watches(r.parts, func(ctx context.Context, part object) ([]string, error) {
			switch passed := time.Since(began); {
			case passed < 2*time.Hour:
				return nil, informer.ErrNotSynced
			case passed < 2*time.Hour+30*time.Minute:
				return nil, errors.ErrUnsupported
			}
			return keyForPart(ctx, part)
		}))
		r.alpha.Create(parts.New("default", "p"))
		r.alpha.Delete(parts.GVR, "default", "p")
		pass(3 * time.Hour)
		equal(r, "keys", r.reconciled.distinct(), []string{"beta|default/for-p"})
	})
}

func TestAReplayWhoseKeysCameLateStillWaitsBehindChanges(t *testing.T) {
	bubble(t, func(r *rig) {
		for n := range 50 {
			r.alpha.Create(parts.New("default", fmt.Sprint(n)))
		}
		pass(time.Second)
		began := time.Now()
		r.run(func(context.Context, string) error { time.Sleep(time.Second); return nil }, controller.WithWorkers(1),
			controller.Watches(r.parts, func(ctx context.Context, part object) ([]string, error) {
				if time.Since(began) == 0 {
					return nil, informer.ErrNotSynced
				}
				return keyForPart(ctx, part)
			}))
		pass(500 * time.Millisecond)
		r.beta.Create(widgets.New("default", "changed"))
		pass(time.Minute)
		if order := r.reconciled.take(); len(order) != 51 || slices.Index(order, "beta|default/changed") > 2 {
			r.Errorf("the order was %v", order)
		}
	})
}

func TestCallsThatTakeTimeComeOneAtATimeAndEndBeforeRunDoes(t *testing.T) {
	bubble(t, func(r *rig) {
		var running atomic.Int32
		r.Cleanup(func() { equal(r, "calls after Run", running.Load(), 0) })
		r.run(nil, controller.Watches(r.parts, func(context.Context, object) ([]string, error) {
			equal(r, "calls at once", running.Add(1), 1)
			defer running.Add(-1)
			time.Sleep(time.Second)
			return nil, informer.ErrNotSynced
		}))
		for n := range 20 {
			r.alpha.Create(parts.New("default", fmt.Sprint(n)))
		}
		pass(4500 * time.Millisecond)
	})
}

func TestAKeyThatCameWithAnErrorHearsOfTheNextChangeAtOnce(t *testing.T) {
	bubble(t, func(r *rig) {
		r.run(nil, controller.Watches(r.parts, func(ctx context.Context, part object) ([]string, error) {
			return must(keyForPart(ctx, part)), informer.ErrNotSynced
		}))
		part := r.alpha.Update(labelled(r.alpha.Create(labelled(parts.New("default", "p"), "first")), "second"))
		r.reconciled.take()
		r.alpha.Update(labelled(part, "third"))
		equal(r, "keys", r.reconciled.distinct(), []string{"beta|default/second", "beta|default/third"})
	})
}

func TestFormerStatesThatAlwaysFailDoNotPileUp(t *testing.T) {
	bubble(t, func(r *rig) {
		var tried journal
		seen := map[string]bool{}
		r.run(nil, controller.Watches(r.parts, func(_ context.Context, part object) ([]string, error) {
			version := part.GetResourceVersion()
			if tried.add(version); seen[version] {
				return nil, informer.ErrNotSynced
			}
			seen[version] = true
			return nil, nil
		}))
		part := r.alpha.Create(parts.New("default", "p"))
		for n := range 50 {
			part = r.alpha.Update(labelled(part, fmt.Sprint(n)))
		}
		tried.take()
		pass(time.Minute)
		equal(r, "states that are tried again", len(tried.distinct()), 16)
		mentions(r, r.logs.take(), "giving one up")
	})
}

func TestRunEndsAfterATestHasFailedInTheFunction(t *testing.T) {
	bubble(t, func(r *rig) {
		var exited atomic.Bool
		r.run(nil, controller.Watches(r.parts, func(context.Context, object) ([]string, error) {
			exited.Store(true)
			runtime.Goexit() // as t.Fatal does
			return nil, nil
		}))
		r.alpha.Create(parts.New("default", "p"))
		pass(time.Second)
		equal(r, "the function was called", exited.Load(), true)
	})
}
