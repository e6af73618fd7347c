package replicas_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/replicas"
)

// withCutOffStandby starts a leader and a standby. The standby then misses a change in the first workspace.
func (w *world) withCutOffStandby(cut reach) (last, next *replica) {
	all := w.startAll(2, replicas.WithSingleLeader())
	last = ownerOf(w.workspaces[0], all...)
	next = without(last, all)[0]
	next.network.set(cut)
	pass(0)
	touch(w.workspaces[0], "x")
	pass(time.Second)
	return last, next
}

// The markers show the move first, so the cache keeps its old state although the watch of widgets then catches up.
func TestAReconcileThatBeginsBeforeItsShardIsReachedReadsNoOldStateInAMove(t *testing.T) {
	bubble(t, 1, func(w *world) {
		ws := w.workspaces[0]
		last, next := w.withCutOffStandby(noShards)
		from := ws.Shard()
		ws.BeginMove(w.provider.Shard()).Arrive()
		last.stop()
		var work *informer.Work
		w.until("the takeover", func() bool {
			work, _ = next.BeginWork(ws.Cluster().Path())
			return work != nil
		})
		defer work.End()
		from.Fail(http.StatusServiceUnavailable, fake.Only(gvr))
		next.network.set(everything)
		pass(time.Minute)
		from.Heal()
		pass(time.Minute)
		equal(w, "the list of all", errorOf(next.widgets.Lister().List(nil)), informer.ErrIncomplete)
		err := errorOf(next.widgets.Lister().GetByKey(keyIn(ws, "x")))
		equal(w, "the read", err, informer.ErrNotSynced)
		equal(w, "whether it blames this replica's write", strings.Contains(fmt.Sprint(err), "own write"), false)
	})
}

func TestAWorkspaceThatLeavesAShardWhichWasNeverReachedIsNotReadInItsOldState(t *testing.T) {
	bubble(t, 2, func(w *world) {
		ws, to := w.workspaces[0], w.workspaces[1].Shard()
		last, next := w.withCutOffStandby(noFirstShard)
		ws.Shard().Fail(http.StatusServiceUnavailable, fake.Only(gvr))
		next.network.set(everything)
		last.stop()
		pass(time.Minute)
		to.Fail(http.StatusServiceUnavailable, fake.Only(gvr))
		to.Cut(fake.Only(gvr))
		move(ws, to)
		pass(30 * time.Second)
		equal(w, "the read", errorOf(next.widgets.Lister().GetByKey(keyIn(ws, "x"))), informer.ErrNotSynced)
		to.Heal()
		pass(time.Minute)
		equal(w, "the generation after the move", must(next.widgets.Lister().GetByKey(keyIn(ws, "x"))).GetGeneration(), 2)
	})
}

// The last owner's reconciles may have written to any workspace.
func TestATakeoverCoversAMovingWorkspaceThatKeepsItsOwner(t *testing.T) {
	bubble(t, 1, func(w *world) {
		w.populate(12)
		all := w.startAll(2)
		last, next := all[0], all[1]
		ws, from := w.oneOf(next), w.workspaces[0].Shard()
		next.network.set(noShards)
		pass(0)
		touch(ws, "x")
		ws.BeginMove(w.provider.Shard()).Arrive()
		last.stop()
		pass(5 * time.Second)
		from.Fail(http.StatusServiceUnavailable, fake.Only(gvr))
		next.network.set(everything)
		pass(time.Minute) // The markers show the move first.
		from.Heal()
		pass(time.Minute)
		equal(w, "the read", errorOf(next.widgets.Lister().GetByKey(keyIn(ws, "x"))), informer.ErrNotSynced)
	})
}

func TestAMoveThatBeginsAfterATakeoverKeepsTheLastState(t *testing.T) {
	for name, cut := range map[string]reach{"a healthy one": everything, "one with failing watches": noShards} {
		t.Run(name, func(t *testing.T) {
			bubble(t, 1, func(w *world) {
				ws := w.workspaces[0]
				last, next := w.withCutOffStandby(cut)
				last.stop()
				pass(5 * time.Second)
				next.network.set(everything)
				pass(time.Minute)
				ws.BeginMove(w.provider.Shard()).Arrive()
				pass(10 * time.Second)
				must(next.BeginWork(ws.Cluster().Path())).End()
				equal(w, "the read", errorOf(next.widgets.Lister().GetByKey(keyIn(ws, "x"))), nil)
				equal(w, "the list of all", errorOf(next.widgets.Lister().List(nil)), nil)
			})
		})
	}
}
