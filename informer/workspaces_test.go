package informer_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/internal/core/dispatch"
)

func (r *rig) recordWorkspaces() *notes {
	pass(0)
	n := new(notes)
	note := func(what string, ws informer.Workspace) {
		n.Add(fmt.Sprintf("%s %s %s on %.1s", what, ws.Name, ws.Path, ws.Shard))
	}
	registration := must(r.factory.Workspaces().AddHandler(r.Context(), informer.Handler[informer.Workspace]{
		OnAdd:    func(ws informer.Workspace, _ bool) { note("ready", ws) },
		OnUpdate: func(_, ws informer.Workspace) { note("changed", ws) },
		OnDelete: func(ws informer.Workspace) { note("gone", ws) },
	}))
	equal(r, "workspaces", sorted(n.take()), []string{"ready wa root:wa on a", "ready wb root:wb on b", "ready wc root:wc on c"})
	equal(r, "HasSynced", registration.HasSynced(), true)
	return n
}

func TestAWorkspaceIsAnnouncedWhenReadyAndHoldsUpNoOther(t *testing.T) {
	bubble(t, func(r *rig) {
		slow := r.a.Workspace("root:slow")
		slow.BeginBind(r.export)
		r.start()
		events := r.recordWorkspaces()
		r.bound(r.a, "quick")
		equal(r, "events", events.take(), []string{"ready quick root:quick on a"})
		slow.Bind(r.export)
		equal(r, "events", events.take(), []string{"ready slow root:slow on a"})
		equal(r, "listed", len(r.factory.Workspaces().List()), 5)
	})
}

func TestAWorkspaceStaysWhileAnUnbindWaitsForFinalizers(t *testing.T) {
	bubble(t, func(r *rig) {
		held := widgets.New("ns", "held")
		held.SetFinalizers([]string{"demo.example/hold"})
		r.wa.Create(held)
		r.start()
		events := r.recordWorkspaces()
		r.wa.Unbind(r.export)
		equal(r, "events", events.take(), nil)
		r.wa.Update(widgets.New("ns", "held"))
		equal(r, "events", events.take(), []string{"gone wa root:wa on a"})
	})
}

func TestGoneAndUnknownAreDifferentErrors(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm()
		equal(r, "a write by path", r.create("root:wa", ""), nil)
		r.wa.Unbind(r.export)
		pass(0)
		equal(r, "a write by path", r.create("root:wa", ""), informer.ErrWorkspaceGone)
		r.wa.Bind(r.export)
		r.recordWorkspaces()
		r.wa.Unbind(r.export)
		pass(0)
		for path, want := range map[string]error{
			"wb": nil, "root:wb": nil,
			"wa": informer.ErrWorkspaceGone, "root:wa": informer.ErrWorkspaceGone,
			"other": informer.ErrWorkspaceUnknown, "root:other": informer.ErrWorkspaceUnknown,
		} {
			equal(r, "Get of "+path, errorOf(r.factory.Workspaces().Get(logicalcluster.NewPath(path))), want)
			equal(r, "a write to "+path, r.create(path, ""), want)
		}
		r.wa.BeginBind(r.export)
		pass(0)
		equal(r, "binding again", errorOf(r.factory.Workspaces().Get(r.wa.Path())), informer.ErrWorkspaceUnknown)
	})
}

func TestAWorkspaceThatMovesChangesShardAndIsNeverGone(t *testing.T) {
	bubble(t, func(r *rig) {
		r.warm(grace)
		events := r.recordWorkspaces()
		move := r.wa.BeginMove(r.b)
		move.Leave()
		pass(10 * time.Second)
		equal(r, "a write meanwhile", r.create("wa", ""), informer.ErrWorkspaceUnknown)
		equal(r, "a write meanwhile, by path", r.create("root:wa", ""), informer.ErrWorkspaceUnknown)
		move.Arrive()
		pass(time.Hour)
		equal(r, "events", events.take(), []string{"changed wa root:wa on b"})
	})
}

func TestOnlyThisExportsBindingsCountWhenItClaimsBindings(t *testing.T) {
	bubble(t, func(r *rig) {
		r.export.Claim(bindingGVR)
		r.wa.Bind(r.kcp.Export("root:provider", "gadgets", gadgets))
		r.wa.Bind(r.kcp.Export("root:rival", "widgets2"))
		r.bound(r.a, "neighbour")
		r.start()
		workspaces := r.factory.Workspaces()
		pass(0)
		r.wa.Unbind(r.export)
		pass(0)
		equal(r, "the workspace", errorOf(workspaces.Get(r.wa.Path())), informer.ErrWorkspaceGone)
		equal(r, "a write", r.create("wa", ""), informer.ErrWorkspaceGone)
	})
}

func TestAHandlerThatIsFarBehindStillHearsThatAWorkspaceCameAndWent(t *testing.T) {
	if testing.Short() {
		t.Skip("it is long")
	}
	bubble(t, func(r *rig) {
		r.start()
		var heard notes
		release := make(chan struct{})
		must(r.factory.Workspaces().AddHandler(r.Context(), informer.Handler[informer.Workspace]{
			OnAdd: func(informer.Workspace, bool) { <-release },
			OnDelete: func(ws informer.Workspace) {
				if ws.Name == "brief" {
					heard.Add("gone")
				}
			},
		}))
		churn := r.a.Workspace("root:churn")
		pass(0)
		for range dispatch.MergeAbove/2 + 1 {
			churn.Bind(r.export)
			churn.Unbind(r.export)
		}
		pass(0)
		brief := r.bound(r.a, "brief")
		pass(0)
		must(r.factory.Workspaces().Get(brief.Path()))
		brief.Unbind(r.export)
		pass(0)
		close(release)
		equal(r, "heard", heard.take(), []string{"gone"})
	})
}

func TestAWorkspaceThatMovedIsNotGoneWhileItsNewShardFails(t *testing.T) {
	bubble(t, func(r *rig) {
		r.bound(r.a, "neighbour")
		r.warm()
		workspaces := r.factory.Workspaces()
		pass(time.Minute)
		r.c.Fail(http.StatusServiceUnavailable)
		r.c.CloseWatches()
		pass(time.Minute)
		r.move(r.wa, r.c)
		pass(10 * time.Minute)
		equal(r, "its last shard", must(workspaces.Get(r.wa.Path())).Shard, "a.kcp.test")
		equal(r, "a write", r.create("wa", ""), informer.ErrWorkspaceUnknown)
		r.c.Heal()
		pass(time.Minute)
		equal(r, "its shard", must(workspaces.Get(r.wa.Path())).Shard, "c.kcp.test")
	})
}

func TestAWorkspaceThatMayBeBackNamesTheShardInTrouble(t *testing.T) {
	bubble(t, func(r *rig) {
		r.bound(r.a, "neighbour")
		r.warm(grace)
		workspaces := r.factory.Workspaces()
		pass(time.Minute)
		r.a.Down()
		r.wa.Unbind(r.export)
		r.a.Compact()
		r.a.Heal()
		pass(5 * time.Minute)
		equal(r, "a write", r.create("wa", ""), informer.ErrWorkspaceGone)

		r.c.Down()
		pass(time.Minute)
		for what, err := range map[string]error{"a write": r.create("wa", ""), "Wait": errorOf(workspaces.Wait(r.within(time.Minute), r.wa.Cluster().Path()))} {
			if err == nil || !strings.Contains(err.Error(), "c.kcp.test") {
				r.Errorf("%s gave %v, want an error that names shard c", what, err)
			}
		}
	})
}

func TestAnUnbindThatWasMissedIsNoDeleteWhileAShardThatCouldHaveTheWorkspaceIsDown(t *testing.T) {
	for name, option := range map[string]informer.FactoryOption{"default": nil, "strict": informer.WithStrictSync()} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.seed()
				report := r.manual()
				r.start(option)
				report(nil, r.endpoint(r.a), r.endpoint(r.b), r.endpoint(r.c))
				r.factory.Workspaces()
				pass(time.Minute)
				r.c.Down()
				pass(time.Minute)
				r.a.Down()
				r.wa.Unbind(r.export)
				r.a.Compact()
				r.a.Heal()
				pass(time.Hour)
				must(r.widgets.Lister().GetByKey("wa|ns/x"))
				r.unknown(r.get("wa"), informer.ReasonMoving)
				r.c.Heal()
				pass(time.Minute)
				r.absent(errorOf(r.widgets.Lister().GetByKey("wa|ns/x")))
			})
		})
	}
}

func TestASourceThatWorksAgainGetsTimeToNameTheShardThatHasAWorkspace(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		report := r.manual()
		r.start()
		report(nil, r.endpoint(r.a))
		r.expect(time.Minute, "add wa|ns/x")
		report(errors.New("the slice cannot be read"))
		r.a.Down()
		move := r.wa.BeginMove(r.b)
		move.Arrive()
		move.Leave()
		r.a.Compact()
		r.a.Heal()
		r.expect(time.Hour)

		report(nil, r.endpoint(r.a)) // Its watch is open again, and has yet to bring the change.
		r.expect(time.Second)
		report(nil, r.endpoint(r.a), r.endpoint(r.b))
		r.expect(time.Minute, "add wb|ns/x", "update wa|ns/x")
	})
}

func TestAWorkspaceIsNeverGoneWhileItMovesBetweenShardsThatAreWatchedDirectly(t *testing.T) {
	for _, arriveFirst := range []bool{true, false} {
		bubble(t, func(r *rig) {
			r.source = shards.All()
			r.start()
			workspaces := r.factory.Workspaces()
			pass(time.Minute)
			move := r.wa.BeginMove(r.b)
			halves := []func(){move.Leave, move.Arrive}
			if arriveFirst {
				slices.Reverse(halves)
			}
			for _, half := range halves {
				half()
				for range 60 {
					pass(time.Second)
					equal(r, "the error", errorOf(workspaces.Get(r.wa.Path())), nil)
				}
			}
		})
	}
}

func TestAWorkspaceThatBoundAgainUnseenIsNotGoneAfterAMove(t *testing.T) {
	bubble(t, func(r *rig) {
		r.source = shards.All()
		r.start()
		workspaces := r.factory.Workspaces()
		pass(time.Minute)
		r.wa.Unbind(r.export)
		pass(time.Minute)
		onlyBindings := fake.Only(apisv1alpha2.SchemeGroupVersion.WithResource("apibindings"))
		r.a.Fail(http.StatusServiceUnavailable, onlyBindings)
		r.a.Cut(onlyBindings)
		pass(time.Second)
		r.wa.Bind(r.export)
		move := r.wa.BeginMove(r.b)
		move.Arrive()
		move.Leave()
		for range 100 {
			pass(100 * time.Millisecond)
			if _, err := workspaces.Get(r.wa.Path()); errors.Is(err, informer.ErrWorkspaceGone) {
				r.Fatal(err)
			}
		}
		equal(r, "the error", errorOf(workspaces.Get(r.wa.Path())), nil)
	})
}
