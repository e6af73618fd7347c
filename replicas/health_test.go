package replicas_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/replicas"
)

func TestAReplicaInTroubleLeavesItsSlotsToTheOthers(t *testing.T) {
	for name, trouble := range map[string]reach{
		"it cannot reach a shard": noFirstShard, "it cannot reach any": noShards, "its Leases are slow": slowLeases, "it has no Leases": noLeases,
	} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, 2, func(w *world, mode replicas.Option) {
				all := w.startAll(2, mode)
				sick := ownerOf(w.workspaces[0], all...)
				sick.network.set(trouble)
				pass(45 * time.Second)
				equal(w, "slots", []int{sick.slots(), without(sick, all)[0].slots()}, []int{0, 256})
				sick.network.set(everything)
				if pass(time.Minute); mode == nil {
					equal(w, "loads", loads(all...), []int{128, 128})
				}
			})
		})
	}
}

func TestTroubleThatAllReplicasHaveMovesNothing(t *testing.T) {
	for name, trouble := range map[string]reach{"a shard is down": noFirstShard, "the Leases are slow": slowLeases} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, 2, func(w *world, mode replicas.Option) {
				all := w.startAll(2, mode)
				before := w.count(" reconciles ")
				for _, to := range []reach{trouble, everything} {
					for _, r := range all {
						r.network.set(to)
					}
					pass(2 * time.Minute)
				}
				equal(w, "reconciles", w.count(" reconciles "), before)
			})
		})
	}
}

func TestAReplicaThatKeepsCrashingTakesNothing(t *testing.T) {
	bubble(t, 1, func(w *world) {
		all := w.startAll(2)
		for n := range 10 {
			bad := w.start(fmt.Sprint("bad", n))
			pass(4 * time.Second)
			equal(w, "loads", loads(all...), []int{128, 128})
			bad.crash()
			pass(5 * time.Second)
		}
		pass(20 * time.Second)
		equal(w, "Leases", len(w.provider.List(leases)), 3)
	})
}

func TestAReplicaWithNoControllerLeavesItsSlotsToOneThatHasOne(t *testing.T) {
	inBothModes(t, 1, func(w *world, mode replicas.Option) {
		group := must(replicas.New(w.provider.Config(), "default", "widgets", mode))
		idle := must(informer.NewFactory(w.provider.Config(), shards.APIExport(logicalcluster.None, "widgets"), informer.WithReplicas(group)))
		defer idle.Shutdown()
		idle.Start(context.Background())
		pass(time.Minute)
		r := w.start("working", mode)
		pass(5 * time.Second)
		equal(w, "its slots", r.slots(), 256)
		equal(w, "its reconciles", w.has("working reconciles"), true)
	})
}

func TestAReplicaWhoseWatchOfLeasesIsLateKeepsNothingFromTheOthers(t *testing.T) {
	bubble(t, 1, func(w *world) {
		deaf := w.startAll(1)[0]
		deaf.network.set(lateLeaseWatch)
		other := w.start("other")
		pass(30 * time.Second)
		equal(w, "slots", []int{deaf.slots(), other.slots()}, []int{0, 256})
		mentions(w, deaf.Status().Replicas.Err, "cannot list and watch")
		deaf.network.set(everything)
		pass(30 * time.Second)
		equal(w, "loads", loads(deaf, other), []int{128, 128})
	})
}

func TestAReplicaThatLacksOneOfTheControllersLeavesItsSlots(t *testing.T) {
	bubble(t, 1, func(w *world) {
		all := w.startAll(2)
		second := must(controller.New(all[0].Factory, "second", func(context.Context, string) error { return nil }))
		all[0].running.Go(func() { _ = second.Run(context.Background()) }) // It ends with the factory.
		pass(20 * time.Second)
		equal(w, "slots", []int{all[0].slots(), all[1].slots()}, []int{256, 0})
	})
}

func TestAReplicaThatHasNeverReachedTheLeasesIsNotReady(t *testing.T) {
	inBothModes(t, 1, func(w *world, mode replicas.Option) {
		w.provider.Shard().Fail(http.StatusForbidden, fake.Only(leases))
		equal(w, "why", informer.ReasonOf(w.startAll(1, mode)[0].Ready()), informer.ReasonLeasesUnavailable)
	})
}
