package controller_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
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
	"github.com/shardwatch/shardwatch/replicas"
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
		equal(r, "informers", len(p.Status().Resources), 1)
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
		f := must(informer.NewFactory(r.alpha.Config(), shards.SingleCluster()))
		defer f.Shutdown()
		f.Start(r.ctx)
		mentions(r, controller.ForEachResource(r.ctx, f, func(context.Context, schema.GroupVersionResource) error { return nil }), "only an APIExport")
	})
}

func TestAControllerWatchesASecondFactory(t *testing.T) {
	bubble(t, func(r *rig) {
		backend := must(informer.NewFactory(r.gamma.Config(), shards.SingleCluster(), informer.WithLogr(klog.Logger{})))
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

func TestANewOwnerReadsWhatTheLastOneWroteThroughASecondFactory(t *testing.T) {
	for _, source := range []string{"one cluster", "an export"} {
		bubble(t, func(r *rig) {
			r.alpha.Create(widgets.New("default", "x"))
			var isLate atomic.Bool
			var reads journal
			start := func(name string) (stop func()) {
				config, from, key := r.gamma.Config(), shards.SingleCluster(), "default/copy"
				if source == "an export" {
					config, from, key = r.kcp.Config(), shards.APIExport(r.export.Path(), r.export.Name()), "gamma|default/copy"
				}
				config.Wrap(func(next http.RoundTripper) http.RoundTripper { return lateWatches{next, &isLate} })
				backend := must(informer.NewFactory(config, from, informer.WithLogr(klog.Logger{})))
				group := must(replicas.New(r.beta.Config(), "default", "agent", replicas.WithIdentity(name), replicas.WithSingleLeader()))
				f := must(informer.NewFactory(r.kcp.Config(), shards.APIExport(r.export.Path(), r.export.Name()), informer.WithReplicas(group), informer.WithLogr(klog.Logger{})))
				copies := must(informer.For[object](backend, parts.GVR))
				c := must(controller.New(f, "agent", func(ctx context.Context, _ string) error {
					_, err := copies.Lister().WithContext(ctx).GetByKey(key)
					reads.add(fmt.Sprintf("%s finds it: %v", name, err == nil))
					return nil
				}, controller.For(must(informer.For[object](f, widgets.GVR))),
					controller.Watches(copies, func(context.Context, object) ([]string, error) { return nil, nil })))
				ctx, cancel := context.WithCancel(r.ctx)
				f.Start(ctx)
				backend.Start(ctx)
				var running sync.WaitGroup
				running.Go(func() { equal(r, "Run", c.Run(ctx), nil) })
				return func() { cancel(); running.Wait(); f.Shutdown(); backend.Shutdown() }
			}
			stopFirst := start("first")
			pass(time.Minute)
			defer start("second")()
			pass(time.Minute)
			isLate.Store(true)
			r.gamma.Create(parts.New("default", "copy"))
			stopFirst()
			pass(10 * time.Second)
			isLate.Store(false)
			pass(time.Minute)
			equal(r, source, reads.distinct(), []string{"first finds it: false", "second finds it: true"})
		})
	}
}

// lateWatches holds back what a server sends on a watch, while isLate is set.
type lateWatches struct {
	next   http.RoundTripper
	isLate *atomic.Bool
}

func (l lateWatches) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := l.next.RoundTrip(req)
	if err == nil && req.URL.Query().Has("watch") {
		resp.Body = lateBody{resp.Body, req.Context(), l.isLate}
	}
	return resp, err
}

type lateBody struct {
	io.ReadCloser
	ctx    context.Context
	isLate *atomic.Bool
}

func (b lateBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	for b.isLate.Load() && b.ctx.Err() == nil {
		time.Sleep(100 * time.Millisecond)
	}
	return n, err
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
