package controller_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

// runTenants notes each call that succeeds. While away is set, none does.
func (p *process) runTenants(r *rig, away *atomic.Bool, opts ...controller.Option) {
	call := func(what string, name logicalcluster.Name) error {
		if away.Load() {
			return errors.Join(informer.ErrNotOwned, informer.ErrWorkspaceGone) // as from a write in another workspace
		}
		r.reconciled.add(fmt.Sprint(what, " ", name))
		return nil
	}
	p.run(r, must(controller.NewForWorkspaces(p.Factory, "tenants",
		func(_ context.Context, ws informer.Workspace) error { return call("set up", ws.Name) },
		func(_ context.Context, name logicalcluster.Name) error { return call("clean up", name) }, opts...)))
}

func TestATenantsSetUpAndCleanUpAreRetried(t *testing.T) {
	bubble(t, func(r *rig) {
		var away atomic.Bool
		r.newProcess("").runTenants(r, &away)
		equal(r, "the start", r.reconciled.distinct(), []string{"set up alpha", "set up beta", "set up gamma"})
		away.Store(true)
		r.bind("a", "delta")
		r.beta.Unbind(r.export)
		r.gamma.Remove()
		pass(5 * time.Minute)
		away.Store(false)
		pass(time.Minute)
		equal(r, "after the outage", r.reconciled.distinct(), []string{"clean up beta", "clean up gamma", "set up delta"})
	})
}

func TestATenantThatMovesIsNotCleanedUp(t *testing.T) {
	for name, halves := range moveOrders {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				p := r.newProcess("")
				move := r.alpha.BeginMove(r.kcp.Shard("root"))
				halves[0](move)
				p.runTenants(r, new(atomic.Bool), controller.ExternalKeys(func(context.Context) ([]string, error) { return []string{"alpha"}, nil }))
				pass(10 * time.Minute)
				halves[1](move)
				pass(time.Minute)
				equal(r, "calls", r.reconciled.distinct(), []string{"set up alpha", "set up beta", "set up gamma"})
			})
		})
	}
}

func TestATenantThatUnboundWhileTheProcessWasDownIsFoundInTheProvidersList(t *testing.T) {
	bubble(t, func(r *rig) {
		r.beta.Unbind(r.export)
		r.kcp.Shard("c").Down()
		known := []string{"alpha", " beta ", "beta|default/x", "gamma", "root:alpha"}
		r.newProcess("").runTenants(r, new(atomic.Bool), controller.ExternalKeys(func(context.Context) ([]string, error) { return known, nil }))
		pass(10 * time.Minute)
		equal(r, "calls while a shard is down", r.reconciled.distinct(), []string{"set up alpha"})
		mentions(r, r.logs.take(), `\"root:alpha\" is not the name`)
		r.kcp.Shard("c").Heal()
		pass(2 * time.Minute)
		equal(r, "calls afterwards", r.reconciled.distinct(), []string{"clean up beta", "set up gamma"})
	})
}

func TestATenantThatUnboundStaysInTheSavedCacheUntilItIsCleanedUp(t *testing.T) {
	file := filepath.Join(t.TempDir(), "cache.db")
	bubble(t, func(r *rig) {
		var away atomic.Bool
		live := func(meanwhile func()) []string {
			p := r.newProcess(file)
			p.runTenants(r, &away)
			meanwhile()
			pass(time.Minute)
			p.stop()
			return r.reconciled.distinct()
		}
		r.bind("b", "delta")
		live(func() {
			away.Store(true)
			r.beta.Unbind(r.export)
		})
		r.gamma.Unbind(r.export)
		live(func() {})
		away.Store(false)
		equal(r, "calls", live(func() {}), []string{"clean up beta", "clean up gamma", "set up alpha", "set up delta"})
		equal(r, "those of the next process", live(func() {}), []string{"set up alpha", "set up delta"})
	})
}

func TestATenantThatAFixedListOfShardsHasNeverShownIsNotCleanedUp(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.newProcess("")
		p.Shutdown()
		p.Factory = must(informer.NewFactory(r.kcp.Config(), shards.Static(shards.Endpoint{URL: r.export.URL(r.alpha.Shard())})))
		p.runTenants(r, new(atomic.Bool), controller.ExternalKeys(func(context.Context) ([]string, error) { return []string{"alpha", "beta"}, nil }))
		pass(time.Hour)
		equal(r, "calls", r.reconciled.distinct(), []string{"set up alpha"})
		equal(r, "keys that still fail", p.Status().Controllers[0].FailingKeys, 0)
	})
}
