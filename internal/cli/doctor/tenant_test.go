package doctor

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/internal/cli/terminal"
	"github.com/shardwatch/shardwatch/replicas"
)

// The problems that a tenant can have on a real kcp too are in test/conformance.

func (w *world) expect(wantFailed []string, phrase string) {
	w.Helper()
	report, text := w.examine()
	if diff := cmp.Diff(wantFailed, failures(report)); diff != "" || !strings.Contains(text, phrase) {
		w.Errorf("want %q in:\n%s\n%s", phrase, text, diff)
	}
}

func (w *world) follow(path string) *world {
	w.subject.Workspace = logicalcluster.NewPath(path)
	return w
}

// startReplica runs a controller that does nothing, or none.
func (w *world) startReplica(withController bool, opts ...replicas.Option) (stop func()) {
	config := w.kcp.Workspace("root:provider").Config()
	f := must(informer.NewFactory(config, shards.APIExport(logicalcluster.None, "widgets"), informer.WithReplicas(must(replicas.New(config, "default", "group", opts...)))))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	if withController {
		idle := must(controller.New(f, "idle", func(context.Context, string) error { return nil }))
		running.Go(func() { _ = idle.Run(ctx) })
	}
	f.Start(ctx)
	stop = func() {
		cancel()
		running.Wait()
		f.Shutdown()
	}
	w.Cleanup(stop)
	time.Sleep(time.Minute)
	return stop
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (w *world) changeGear(change func(*unstructured.Unstructured)) {
	gear := w.alpha.Get(widgets.GVR, "default", "gear")
	change(gear)
	w.alpha.Update(gear)
}

func TestEachPhaseOfAMoveIsNamed(t *testing.T) {
	inWorld(t, func(w *world) {
		w.follow("root:alpha")
		move := w.alpha.BeginMove(w.b)
		w.expect([]string{"a move Moving"}, "refuses its requests")
		move.Arrive()
		w.expect([]string{"a move Moving"}, "shards a and b both have it")
		move.Leave()
		w.expect(nil, "on shard b")
	})
}

func TestAShardThatIsDownMattersOnlyIfItMayHaveTheTenant(t *testing.T) {
	for _, fault := range []func(*fake.Shard){(*fake.Shard).Down, func(s *fake.Shard) { s.Stall() }} {
		inWorld(t, func(w *world) {
			fault(w.b)
			w.follow("root:alpha").expect(nil, "shard b does not work, but the workspace is on another")
			w.follow("root:beta").expect([]string{"workspace", "b address Unreachable"}, "no working shard has root:beta")
		})
	}
}

func TestAResourceThatIsNotServedForATenantIsNamed(t *testing.T) {
	inWorld(t, func(w *world) {
		w.b.Fail(404, fake.Only(widgets.GVR))
		w.follow("root:beta").expect([]string{"b objects NotServedYet"}, "does not serve it")
	})
}

func TestAWrongNameHasTheSameReasonForOneTenantAsForAll(t *testing.T) {
	inWorld(t, func(w *world) {
		for name, want := range map[string]string{"widgets.v2.demo.example": "(WrongVersion)", "gadgets.v1.demo.example": "(NotInExport)"} {
			for _, workspace := range []string{"", "root:alpha"} {
				if report, text := w.follow(workspace).examine("--resource=" + name); report.OK || !strings.Contains(text, want) {
					t.Errorf("want %s in:\n%s", want, text)
				}
			}
		}
	})
}

func TestAKubeconfigForAWorkspaceThatDoesNotExistIsNoted(t *testing.T) {
	inWorld(t, func(w *world) {
		w.config.Host += "/clusters/root:provder"
		w.expect(nil, "note  kubeconfig   its own workspace root:provder does not exist")
	})
}

func TestAFixRefersOnlyToTheOneJustAboveIt(t *testing.T) {
	var text strings.Builder
	report := Report{Checks: []Check{failed("a", "", "One."), failed("b", "", "Two."), failed("c", "", "One."), failed("d", "", "One.")}}
	if err := report.WriteText(&text, terminal.Palette{}); err != nil {
		t.Fatal(err)
	}
	const want = "FAIL a Fix: One. FAIL b Fix: Two. FAIL c Fix: One. FAIL d Fix: The same as above. 4 checks failed."
	if got := strings.Join(strings.Fields(text.String()), " "); got != want {
		t.Errorf("got %s", got)
	}
}

func TestAnObjectIsStuckOnlyIfItMakesNoProgress(t *testing.T) {
	inWorld(t, func(w *world) {
		observe := func(generation int64) {
			gear := w.alpha.Get(widgets.GVR, "default", "gear")
			gear.Object["status"] = map[string]any{"conditions": []any{map[string]any{"type": "Ready", "observedGeneration": generation}}}
			w.alpha.Update(gear)
		}
		for size := range int64(2) {
			w.changeGear(func(gear *unstructured.Unstructured) { gear.Object["spec"] = map[string]any{"size": size} })
		}
		observe(1)
		w.expect(nil, "note  generation   widgets.v1.demo.example: observedGeneration is behind for default/gear in root:alpha (1 of 3)")
		w.follow("root:alpha").expect([]string{"a generation"}, "default/gear (1 of 3)")
		time.AfterFunc(time.Second, func() { observe(2) })
		w.expect(nil, "Nothing is wrong")
	})
}

func TestOnlyTheProvidersFinalizerFailsTheCheckOfAllTenants(t *testing.T) {
	for finalizer, want := range map[string][]string{"demo.example/backend": {"a finalizers"}, "backup.tenant.example/keep": nil} {
		inWorld(t, func(w *world) {
			w.changeGear(func(gear *unstructured.Unstructured) { gear.SetFinalizers([]string{finalizer}) })
			w.alpha.Delete(widgets.GVR, "default", "gear")
			w.expect(want, "the delete of default/gear in root:alpha waits for "+finalizer)
			w.follow("root:alpha").expect([]string{"a finalizers"}, finalizer)
		})
	}
}

func TestALiveOwnerIsFoundForEachKindOfGroup(t *testing.T) {
	for _, opts := range [][]replicas.Option{nil, {replicas.WithSingleLeader()}, {replicas.WithLeaseDuration(10 * time.Minute)}} {
		inWorld(t, func(w *world) {
			w.follow("root:alpha").expect(nil, "has no Leases of replicas")
			stop := w.startReplica(true, append(opts, replicas.WithIdentity("one"))...)
			w.expect(nil, "replica one of default/group owns it, and is running")
			w.follow("").expect(nil, "1 working replica: one")
			stop()
			w.expect([]string{"replicas"}, "no replica of default/group is running")
			w.follow("root:alpha").expect([]string{"owner"}, "no replica of default/group is running")
		})
	}
}

func TestAReplicaWithNoControllerIsNoOwner(t *testing.T) {
	inWorld(t, func(w *world) {
		w.startReplica(false)
		w.expect([]string{"replicas"}, "runs a controller")
		w.follow("root:alpha").expect([]string{"owner"}, "runs no controller")
	})
}

func TestAGroupThatIsNamedMustExist(t *testing.T) {
	inWorld(t, func(w *world) {
		w.startReplica(true)
		w.subject.Group.Name = types.NamespacedName{Namespace: "default", Name: "gruop"}
		w.expect([]string{"replicas"}, "has no Lease default/gruop")
		w.expect([]string{"replicas"}, "The nearest group is default/group.")
	})
}

func TestAFailingIdentityLookupEndsWithinFiveSeconds(t *testing.T) {
	for _, fault := range []func(*world){func(*world) {}, func(w *world) { w.root.Stall() }} {
		inWorld(t, func(w *world) {
			fault(w)
			began := time.Now()
			report, text := w.examine("--all-shards", "--resource=widgets", "--identity=demo.example=root:provider:widgetz")
			if diff := cmp.Diff([]string{"identity"}, failures(report)); diff != "" || time.Since(began) >= 5*time.Second {
				t.Errorf("after %v of virtual time: %s\n%s", time.Since(began), diff, text)
			}
		})
	}
}
