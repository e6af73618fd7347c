package replicas_test

import (
	"context"
	"testing"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/replicas"
)

// moveAndUnbindUnseenBy moves w1 to the shard s0, where it unbinds. One replica sees only that it has left its old shard.
func (w *world) moveAndUnbindUnseenBy(r *replica) {
	ws, s0 := w.workspaces[1], w.workspaces[0].Shard()
	r.network.set(noFirstShard)
	pass(0)
	move(ws, s0)
	pass(time.Second)
	ws.Unbind(w.export)
	pass(time.Second)
	s0.Compact()
	r.network.set(everything)
}

func TestAnOwnerThatSawOnlyTheMoveReconcilesTheDeletesOfAnUnbind(t *testing.T) {
	inBothModes(t, 2, func(w *world, mode replicas.Option) {
		b := w.withBackend()
		owner := ownerOf(w.workspaces[1], w.startAll(2, mode)...)
		w.moveAndUnbindUnseenBy(owner)
		pass(2 * time.Minute)
		equal(w, "the owner's deletes", w.count(owner.name+" hears the delete"), 1)
		equal(w, "the owner's releases", w.count(owner.name+" hears the release"), 0)
		equal(w, "clean-ups", b.count(), 1)
	})
}

func TestAnOwnerThatHasReleasedAWorkspaceStillReconcilesTheDeletesOfItsUnbind(t *testing.T) {
	inBothModes(t, 2, func(w *world, mode replicas.Option) {
		b := w.withBackend()
		w.options = []informer.FactoryOption{informer.WithMoveGrace(time.Second)} // It ends before the other replica tells.
		owner := ownerOf(w.workspaces[1], w.startAll(2, mode)...)
		w.moveAndUnbindUnseenBy(owner)
		pass(2 * time.Minute)
		equal(w, "the owner's releases", w.count(owner.name+" hears the release"), 1)
		equal(w, "clean-ups", b.count(), 1)
	})
}

// The owner keeps repeating such a delete, which normally keeps the other replicas from speaking of it.
func TestADeleteFromBeforeAnUnbindThatTheOwnerMissesIsReconciled(t *testing.T) {
	run := func(w *world, mode replicas.Option, deleteWidget func()) {
		b := w.withBackend()
		b.down.Store(true)
		owner := ownerOf(w.workspaces[1], w.startAll(2, mode)...)
		deleteWidget()
		pass(time.Minute)
		w.moveAndUnbindUnseenBy(owner)
		pass(2 * time.Minute)
		b.down.Store(false)
		pass(time.Minute)
		equal(w, "clean-ups", b.count(), 1)
	}
	t.Run("in the same binding", func(t *testing.T) {
		inBothModes(t, 2, func(w *world, mode replicas.Option) {
			run(w, mode, func() { w.workspaces[1].Delete(gvr, "default", "x") })
		})
	})
	t.Run("in an earlier binding", func(t *testing.T) {
		inBothModes(t, 2, func(w *world, mode replicas.Option) {
			ws := w.workspaces[1]
			w.addWorkspace(ws.Shard())
			run(w, mode, func() {
				ws.Unbind(w.export)
				pass(time.Minute)
				ws.Bind(w.export)
			})
		})
	})
}

func TestAnOwnerThatSawOnlyTheMoveCleansUpTheWorkspace(t *testing.T) {
	inBothModes(t, 2, func(w *world, mode replicas.Option) {
		b := new(backend)
		all := w.startAll(2, mode)
		for _, r := range all {
			c := must(controller.NewForWorkspaces(r.Factory, "accounts", func(context.Context, informer.Workspace) error { return nil },
				func(_ context.Context, cluster logicalcluster.Name) error { return b.cleanUp(cluster.String()) }))
			ctx, cancel := context.WithCancel(context.Background())
			w.Cleanup(cancel)
			r.running.Go(func() { _ = c.Run(ctx) }) // It fails only if the factory stops first.
		}
		pass(time.Minute)
		w.moveAndUnbindUnseenBy(ownerOf(w.workspaces[1], all...))
		pass(2 * time.Minute)
		equal(w, "clean-ups", b.count(), 1)
	})
}

// Only the Lease tells the new replica of the unbind, and the tenant has since bound again in another partition.
func TestAPartitionDoesNotCleanUpAfterAnUnbindThatItHasOnlyHeardOf(t *testing.T) {
	inBothModes(t, 2, func(w *world, mode replicas.Option) {
		ws := w.addWorkspace(w.workspaces[0].Shard())
		w.usePartition("europe", ws.Shard())
		b := w.withBackend()
		b.down.Store(true)
		first := w.startAll(1, mode)[0]
		ws.Unbind(w.export)
		pass(time.Minute)
		first.stop()
		ws.Bind(w.export)
		ws.Create(widgets.New("default", "x"))
		move(ws, w.workspaces[1].Shard())
		b.down.Store(false)
		next := w.start("next", mode)
		pass(2 * time.Minute)
		equal(w, "whether it has the key", w.has("next reconciles "+keyIn(ws, "x")), true)
		equal(w, "the read", errorOf(next.widgets.Lister().GetByKey(keyIn(ws, "x"))), informer.ErrNotOwned)
		equal(w, "clean-ups", b.count(), 0)
	})
}

// The replica learns of the new binding too late to ask the shard for it. The source never names the new shard.
func TestAnEarlierUnbindSaysNothingOfAWorkspaceThatHasBoundAgainAndLeft(t *testing.T) {
	bubble(t, 1, func(w *world) {
		ws := w.addWorkspace(w.workspaces[0].Shard())
		r := w.startAll(1)[0]
		pass(time.Minute)
		r.network.set(noFirstShard)
		pass(0)
		ws.Unbind(w.export)
		ws.Bind(w.export)
		ws.Create(widgets.New("default", "x"))
		r.network.isSourceLate.Store(true)
		move(ws, w.kcp.AddShard("unnamed"))
		pass(time.Second)
		r.network.set(everything)
		pass(time.Minute)
		equal(w, "the read", errorOf(r.widgets.Lister().GetByKey(keyIn(ws, "x"))), informer.ErrNotOwned)
	})
}
