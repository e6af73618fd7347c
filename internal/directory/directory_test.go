package directory_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/core/shardset/shardsettest"
	"github.com/shardwatch/shardwatch/internal/directory"
)

const grace = 30 * time.Second

var (
	widgets    = schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}
	errRefused = errors.New("refused")
)

// rig is a directory over the shards a and b, with the workspace w bound on a.
type rig struct {
	*testing.T
	*directory.Directory
	shards   *shardsettest.Shards
	a, b     *shardset.Shard
	bindings *directory.BindingWatch

	mu      sync.Mutex
	answers map[*shardset.Shard]error // to a question about any workspace
	asked   int
	bound   []string
}

func bubble(t *testing.T, grace time.Duration, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r, running := &rig{T: t}, new(sync.WaitGroup)
		t.Cleanup(running.Wait)
		r.Directory = directory.New(t.Context(), directory.Config{Grace: grace, Running: running, Ask: r.ask, OnChange: func(string, bool) {}})
		r.OnBound(func(old, now *directory.Bound, _ bool) { r.bound = append(r.bound, fmt.Sprint(old, " to ", now)) })
		r.shards = shardsettest.New(t, r.SetShards)
		r.shards.Name("a", "b")
		r.a, r.b, r.bindings = r.shards.Get("a"), r.shards.Get("b"), r.WatchBindings()
		r.answer(nil, shardset.ErrNotHere)
		r.bindings.Replace(r.a, map[string][]directory.Binding{"w": {binding("1")}})
		r.bindings.Replace(r.b, nil)
		r.bindings.SetFollowing(r.a, true)
		r.bindings.SetFollowing(r.b, true)
		r.bound = nil
		test(r)
	})
}

func binding(version string) directory.Binding {
	return directory.Binding{Name: "widgets", UID: "u", Version: version, Path: "root:w", Ready: true, Protected: true}
}

func (r *rig) answer(a, b error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answers = map[*shardset.Shard]error{r.a: a, r.b: b}
}

func (r *rig) ask(_ context.Context, shard *shardset.Shard, _ string, _ schema.GroupVersionResource) (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.asked++
	return "5", r.answers[shard]
}

func (r *rig) expect(after time.Duration, state directory.State, shard *shardset.Shard) {
	r.Helper()
	time.Sleep(after)
	synctest.Wait()
	if place := r.Locate("w"); place.State != state || place.Shard != shard {
		r.Fatalf("the place is %+v, want the state %d on %s", place, state, shard.Name)
	}
}

func (r *rig) expectBound(want ...string) {
	r.Helper()
	if fmt.Sprint(r.bound) != fmt.Sprint(want) {
		r.Fatalf("announced %q, want %q", r.bound, want)
	}
}

func (r *rig) removal() directory.Removal {
	r.Pin("w")
	return directory.Removal{Shard: r.a, Resource: widgets, UID: "x", Version: "9", Seen: r.Now()}
}

func (r *rig) judge(removal directory.Removal) directory.Verdict {
	r.Judge("w", removal)
	synctest.Wait()
	return r.Judge("w", removal)
}

func TestARemovalIsRealOnceItsShardAnswersAfterIt(t *testing.T) {
	bubble(t, grace, func(r *rig) {
		for n := 1; n <= 2; n++ {
			removal := r.removal()
			if first, later := r.Judge("w", removal), r.judge(removal); first.Real || !later.Real || r.asked > 2*n {
				r.Fatalf("the verdicts are %+v and then %+v, after %d requests", first, later, r.asked)
			}
		}
	})
}

func TestSomeRemovalsNeedNoRequest(t *testing.T) {
	for name, test := range map[string]struct {
		grace   time.Duration
		prepare func(*rig)
	}{
		"no grace":  {0, func(*rig) {}},
		"own write": {grace, func(r *rig) { r.NoteWrite(directory.Write{Cluster: "w", Shard: r.a, UID: "x", Deleted: true}) }},
		"unbind":    {grace, func(r *rig) { r.bindings.Delete("w", r.a, directory.Binding{Name: "widgets", Version: "10"}) }},
	} {
		bubble(t, test.grace, func(r *rig) {
			test.prepare(r)
			if verdict := r.Judge("w", r.removal()); !verdict.Real {
				r.Errorf("%s: the verdict is %+v", name, verdict)
			}
		})
	}
}

func TestAnUnbindIsNoEvidenceOnceBindingsAreNotWatched(t *testing.T) {
	bubble(t, 0, func(r *rig) {
		r.Enter("w", r.a, widgets, false)
		r.bindings.Delete("w", r.a, directory.Binding{Name: "widgets", Version: "10"})
		r.bindings.Close()
		if place := r.Locate("w"); place.Unbound || place.UnboundAt != "" {
			r.Errorf("the place is %+v, although the workspace may have bound again", place)
		}
	})
}

func TestAMoveEndsWhenTheDestinationAnswers(t *testing.T) {
	bubble(t, grace, func(r *rig) {
		r.answer(errRefused, errRefused)
		removal := r.removal()
		r.bindings.Delete("w", r.a, binding("8"))
		r.expect(time.Hour, directory.Moving, r.a)
		r.bindings.Put("w", r.b, binding("2"))
		r.expect(time.Hour, directory.Moving, r.b)
		if verdict := r.judge(removal); verdict != (directory.Verdict{}) {
			r.Fatalf("the verdict is %+v, want none", verdict)
		}

		r.answer(shardset.ErrNotHere, nil)
		r.expect(6*time.Second, directory.Here, r.b)
		if verdict := r.judge(removal); verdict.Real || !verdict.Moved || verdict.Shard != r.b || verdict.After < removal.Seen {
			r.Fatalf("the verdict is %+v, want that b has to catch up", verdict)
		}
		r.expectBound("&{w root:w a widgets } to &{w root:w b widgets }")
	})
}

func TestAWorkspaceThatLeftIsGoneOnlyIfEveryShardDisownsIt(t *testing.T) {
	bubble(t, grace, func(r *rig) {
		r.answer(shardset.ErrNotHere, shardset.ErrNotHere)
		r.bindings.Replace(r.a, nil)
		r.expect(grace-time.Second, directory.Moving, r.a)
		r.bindings.SetFollowing(r.b, false)
		r.expect(time.Hour, directory.Moving, r.a)
		r.bindings.SetFollowing(r.b, true)
		r.expect(30*time.Second, directory.Gone, r.a)
		r.expectBound("&{w root:w a widgets } to <nil>")

		asked := r.asked
		if r.expect(time.Hour, directory.Gone, r.a); r.asked != asked {
			r.Errorf("%d more requests", r.asked-asked)
		}
	})
}

func TestOfTwoShardsTheOneThatAnswersHasTheWorkspace(t *testing.T) {
	bubble(t, 0, func(r *rig) {
		r.answer(nil, errRefused)
		r.Enter("w", r.b, widgets, false)
		r.expect(0, directory.Here, r.a)
		if ignored := r.Locate("w").Ignored; len(ignored) != 1 || ignored[0] != r.b {
			r.Fatalf("ignored: %v", ignored)
		}
		r.answer(errRefused, nil)
		r.Recheck("w")
		r.expect(0, directory.Here, r.b)
	})
}

func TestAWorkspaceGoesWithItsShardAndMayReturnWithAnother(t *testing.T) {
	bubble(t, 0, func(r *rig) {
		r.shards.Name("b")
		r.expect(shardset.MinLinger-1, directory.Here, r.a)
		r.expect(1, directory.Gone, r.a)
		r.shards.Name("a", "b")
		r.expect(0, directory.Unknown, r.a)
		r.bindings.Replace(r.shards.Get("a"), nil)
		r.bindings.SetFollowing(r.shards.Get("a"), true)
		r.expect(0, directory.Gone, r.a)
		r.bindings.SetFollowing(r.b, false)
		r.expect(0, directory.Unknown, r.a)
	})
}

func TestOnlyTheLastWorkspacesToLeaveAreRemembered(t *testing.T) {
	bubble(t, 0, func(r *rig) {
		r.bindings.Delete("w", r.a, directory.Binding{Name: "widgets", Version: "2"})
		for n := range 4096 {
			if _, gone := r.FindBound("root:w"); !gone && n == 0 {
				r.Fatal("it is not gone by its path")
			}
			r.Enter(fmt.Sprint("w", n), r.b, widgets, false)
			r.Vacate(fmt.Sprint("w", n), r.b)
		}
		if place, name := r.Locate("w"), r.NameOf("root:w"); place.State != directory.Unknown || name != "root:w" {
			r.Errorf("the place is %+v, and the path's name %q", place, name)
		}
	})
}

func TestAReturnToAShardOfAnotherPriorityIsNoticed(t *testing.T) {
	for _, show := range []func(*rig){
		func(r *rig) { r.Enter("w", r.a, widgets, true) },
		func(r *rig) { r.bindings.Put("w", r.a, binding("3")) },
	} {
		bubble(t, 0, func(r *rig) {
			// It moves to b, and a's watch misses that its binding went.
			r.answer(errRefused, nil)
			r.bindings.Put("w", r.b, binding("2"))
			r.expect(0, directory.Here, r.b)
			r.shards.Priorities = map[string]int{"b": -1}
			r.shards.Name("a", "b")
			r.answer(nil, errRefused)
			show(r)
			r.expect(time.Second, directory.Here, r.a)
		})
	}
}
