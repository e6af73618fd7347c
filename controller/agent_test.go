package controller_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

// This file has what a sync agent needs: resources that come and go, and a second factory.

func TestAControllerRunsForEachResourceWhileTheExportHasIt(t *testing.T) {
	bubble(t, func(r *rig) {
		var calls journal
		var failed atomic.Bool
		var running sync.WaitGroup
		r.Cleanup(running.Wait)
		p := r.newProcess("")
		p.widgets.Stop()
		p.Start(p.ctx)
		running.Go(func() {
			equal(r, "the result", controller.ForEachResource(p.ctx, p.Factory, func(ctx context.Context, resource schema.GroupVersionResource) error {
				if resource == parts.GVR && !failed.Swap(true) {
					return errors.New("not yet")
				}
				calls.add("start " + resource.Resource)
				defer calls.add("stop " + resource.Resource)
				objects := must(informer.For[object](p.Factory, resource))
				defer objects.Stop()
				return must(controller.New(p.Factory, resource.Resource, r.note(nil), controller.For(objects))).Run(ctx)
			}), nil)
		})
		r.alpha.Create(parts.New("default", "p"))
		pass(time.Minute)
		equal(r, "the start", calls.distinct(), []string{"start parts", "start widgets"})
		equal(r, "keys", r.reconciled.take(), []string{"alpha|default/p"})
		mentions(r, r.logs.take(), "not yet")

		r.export.SetServed(parts.GVR, false)
		pass(time.Minute)
		equal(r, "once it is not served", calls.take(), []string{"stop parts"})
		equal(r, "informers, and the watch of workspaces", len(p.Status().Resources), 2)
		r.export.SetServed(parts.GVR, true)
		pass(time.Minute)
		equal(r, "once it is back", calls.take(), []string{"start parts"})

		r.kcp.Shard("a").Down()
		r.beta.Unbind(r.export)
		r.gamma.Unbind(r.export)
		pass(10 * time.Minute)
		r.kcp.Shard("a").Heal()
		r.alpha.Unbind(r.export)
		pass(10 * time.Minute)
		equal(r, "with a shard down, and then with no tenant", calls.take(), nil)
	})
}

func TestOnlyAnExportHasResources(t *testing.T) {
	bubble(t, func(r *rig) {
		f := must(informer.NewFactory(r.alpha.Config(), shards.Cluster()))
		defer f.Shutdown()
		f.Start(r.ctx)
		mentions(r, controller.ForEachResource(r.ctx, f, func(context.Context, schema.GroupVersionResource) error { return nil }), "only an APIExport")
	})
}

func TestAControllerWatchesASecondFactory(t *testing.T) {
	bubble(t, func(r *rig) {
		backend := must(informer.NewFactory(r.gamma.Config(), shards.Cluster(), informer.WithLogr(klog.Logger{})))
		r.Cleanup(backend.Shutdown)
		copies := must(informer.For[object](backend, parts.GVR))
		r.run(nil, controller.Watches(copies, func(_ context.Context, obj object) ([]string, error) {
			return []string{obj.GetNamespace() + "|default/" + obj.GetName()}, nil
		}))
		pass(2 * time.Minute)
		mentions(r, r.logs.take(), "has not been started")
		backend.Start(r.ctx)
		r.gamma.Create(parts.New("alpha", "x"))
		pass(time.Second)
		equal(r, "keys", r.reconciled.take(), []string{"alpha|default/x"})
	})
}

func TestAFunctionOfWatchesThatHangsHoldsUpOtherWorkspacesOnlyBriefly(t *testing.T) {
	bubble(t, func(r *rig) {
		var healed atomic.Bool
		r.run(nil, controller.Watches(r.parts, func(ctx context.Context, obj object) ([]string, error) {
			if strings.HasPrefix(obj.GetName(), "stuck") && !healed.Load() {
				<-ctx.Done()
				return nil, ctx.Err()
			}
			return []string{"gamma|" + obj.GetName()}, nil
		}))
		for _, name := range []string{"stuck-1", "stuck-2", "stuck-3"} {
			r.alpha.Create(parts.New("default", name))
		}
		pass(time.Second)
		r.beta.Create(parts.New("default", "healthy"))
		pass(5 * time.Second)
		equal(r, "keys", r.reconciled.take(), []string{"gamma|healthy"})
		mentions(r, r.logs.take(), "takes too long", "alpha|default/stuck-1")
		healed.Store(true)
		pass(2 * time.Minute)
		equal(r, "keys at last", r.reconciled.distinct(), []string{"gamma|stuck-1", "gamma|stuck-2", "gamma|stuck-3"})
	})
}
