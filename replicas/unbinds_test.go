package replicas_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/replicas"
)

func move(ws *fake.Workspace, to *fake.Shard) {
	m := ws.BeginMove(to)
	m.Arrive()
	m.Leave()
}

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
		equal(w, "the owner's releases", w.count(owner.name+" hears the release"), 1)
		equal(w, "clean-ups", b.count(), 1)
	})
}

// The owner keeps repeating such a delete, which normally keeps the other replicas from speaking of it.
func TestADeleteFromBeforeAnUnbindThatTheOwnerMissesIsReconciled(t *testing.T) {
	inBothModes(t, 2, func(w *world, mode replicas.Option) {
		b := w.withBackend()
		b.down.Store(true)
		owner := ownerOf(w.workspaces[1], w.startAll(2, mode)...)
		w.workspaces[1].Delete(gvr, "default", "x")
		pass(time.Minute)
		w.moveAndUnbindUnseenBy(owner)
		pass(2 * time.Minute)
		b.down.Store(false)
		pass(time.Minute)
		equal(w, "clean-ups", b.count(), 1)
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

// In a partition, a workspace that a replica has never seen could be in another partition.
func TestTheDeletesOfAnUnbindPassToNewReplicasOfAPartition(t *testing.T) {
	for name, end := range map[string]func(*replica){"a stop": (*replica).stop, "a crash": (*replica).crash} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, 1, func(w *world, mode replicas.Option) {
				w.populate(2)
				w.usePartition("europe", w.workspaces[0].Shard())
				b := w.withBackend()
				b.down.Store(true)
				last := w.startAll(1, mode)[0]
				w.workspaces[0].Unbind(w.export)
				for n := range 3 {
					pass(2 * time.Minute)
					next := w.start(fmt.Sprint("next", n), mode)
					pass(3 * time.Second)
					end(last)
					last = next
				}
				b.down.Store(false)
				pass(2 * time.Minute)
				equal(w, "clean-ups", b.count(), 1)
			})
		})
	}
}

func TestAnEarlierUnbindSaysNothingOfAWorkspaceThatHasBoundAgainAndLeft(t *testing.T) {
	inBothModes(t, 2, func(w *world, mode replicas.Option) {
		ws := w.addWorkspace(w.workspaces[0].Shard())
		w.usePartition("europe", ws.Shard())
		w.withBackend().down.Store(true)
		all := w.startAll(2, mode)
		owner := ownerOf(ws, all...)
		ws.Unbind(w.export)
		pass(time.Second)
		without(owner, all)[0].network.set(noShards) // It goes on telling of the unbind.
		pass(0)
		ws.Bind(w.export)
		ws.Create(widgets.New("default", "y"))
		pass(time.Second)
		move(ws, w.workspaces[1].Shard())
		pass(2 * time.Minute)
		equal(w, "the read", errorOf(owner.widgets.Lister().GetByKey(keyIn(ws, "y"))), informer.ErrNotOwned)
	})
}

// The factory keeps the state of only 4,096 workspaces that have ended.
func TestAPartitionCleansUpAfterThousandsOfUnbinds(t *testing.T) {
	if testing.Short() {
		t.Skip("it is long")
	}
	const tenants = 4200
	bubble(t, 1, func(w *world) {
		w.populate(tenants + 1)
		w.usePartition("europe", w.workspaces[0].Shard())
		b := w.withBackend()
		b.down.Store(true)
		w.startAll(1)
		for _, ws := range w.workspaces[1:] {
			ws.Unbind(w.export)
		}
		pass(40 * time.Second)
		b.down.Store(false)
		pass(time.Minute)
		equal(w, "clean-ups", b.count(), tenants)
	})
}
