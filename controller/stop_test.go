package controller_test

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/client"
	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/disk"
	"github.com/shardwatch/shardwatch/informer/shards"
)

// process is a factory and a controller that share a context, as in a program.
type process struct {
	*informer.Factory
	widgets *informer.Informer[object]
	ctx     context.Context
	running sync.WaitGroup
	stop    func()
}

// newProcess takes the file of a saved cache, or "".
func (r *rig) newProcess(file string) *process {
	var opts []informer.FactoryOption
	var saved *disk.Cache
	if file != "" {
		saved = must(disk.Open(file))
		opts = append(opts, informer.WithSavedCache(saved))
	}
	p := &process{Factory: must(informer.NewFactory(r.kcp.Config(), shards.APIExport(r.export.Path(), "widgets"), append(opts, informer.WithLogr(klog.Logger{}))...))}
	p.widgets = must(informer.For[object](p.Factory, widgets.GVR))
	ctx, cancel := context.WithCancel(r.ctx)
	p.ctx, p.stop = ctx, sync.OnceFunc(func() {
		cancel()
		p.running.Wait()
		p.Shutdown()
		equal(r, "Close", saved.Close(), nil)
	})
	r.Cleanup(p.stop)
	return p
}

func (p *process) run(r *rig, c *controller.Controller) {
	p.Start(p.ctx)
	p.running.Go(func() { equal(r, "Run", c.Run(p.ctx), nil) })
	pass(time.Minute)
}

func TestAtAStopAReconcileInFlightCanWriteAndItsEventIsSent(t *testing.T) {
	events := corev1.SchemeGroupVersion.WithResource("events")
	for name, wait := range map[string]func(context.Context) context.Context{
		"with its own context": func(ctx context.Context) context.Context {
			time.Sleep(4 * time.Second)
			return ctx
		},
		"after that has ended": func(ctx context.Context) context.Context {
			<-ctx.Done()
			time.Sleep(time.Second)
			return context.WithoutCancel(ctx)
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.export.Claim(events)
				p := r.newProcess("")
				recorder, objects := must(controller.NewEventRecorder(p.ctx, p.Factory, nil, "widgets")), client.For(p.widgets)
				p.run(r, must(controller.New(p.Factory, "c", func(ctx context.Context, key string) error {
					ctx = wait(ctx)
					recorder.Event(must(objects.Get(ctx, key)), corev1.EventTypeNormal, "Made", "at last")
					return setMessage(ctx, objects, key, "made")
				}, controller.For(p.widgets))))
				r.alpha.Create(widgets.New("default", "x"))
				pass(0)
				p.stop()
				message, _, _ := unstructured.NestedString(r.alpha.Get(widgets.GVR, "default", "x").Object, "status", "message")
				equal(r, "the status", message, "made")
				equal(r, "Events", len(r.alpha.List(events)), 1)
			})
		})
	}
}

func TestAShutdownWaitsForWorkOnlyForABoundedTime(t *testing.T) {
	bubble(t, func(r *rig) {
		must(r.factory.BeginWork(r.alpha.Path()))
		began := time.Now()
		r.factory.Shutdown()
		equal(r, "its time", time.Since(began), 10*time.Second)
	})
}

func TestRunEndsWithItsFactory(t *testing.T) {
	bubble(t, func(r *rig) {
		c := must(controller.New(r.factory, "c", func(context.Context, string) error { return nil }, controller.For(r.widgets)))
		time.AfterFunc(time.Minute, r.factory.Shutdown)
		equal(r, "Run", c.Run(r.ctx), informer.ErrStopped)
	})
}

func TestNobodyElsesStopEndsAControllersInformer(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.newProcess("")
		ctx, cancel := context.WithCancel(p.ctx)
		defer cancel()
		c := must(controller.New(p.Factory, "c", r.note(nil), controller.For(p.widgets)))
		borrowed := must(informer.For[object](p.Factory, widgets.GVR))
		for range 3 {
			borrowed.Stop()
		}
		p.Start(p.ctx)
		p.running.Go(func() { equal(r, "Run", c.Run(ctx), nil) })
		r.alpha.Create(widgets.New("default", "x"))
		pass(time.Minute)
		equal(r, "keys", r.reconciled.take(), []string{"alpha|default/x"})
		cancel()
		pass(0)
		equal(r, "whether it has ended with the controller", borrowed.Informer().IsStopped(), true)
	})
}

// note returns a reconcile that only notes its key.
func (r *rig) note(result error) func(context.Context, string) error {
	return func(_ context.Context, key string) error {
		r.reconciled.add(key)
		return result
	}
}

func TestADeleteIsSavedAsDoneOnlyOnceItHasBeenReconciled(t *testing.T) {
	sources := map[string]func(*process) controller.Option{
		"For": func(p *process) controller.Option { return controller.For(p.widgets) },
		"Watches": func(p *process) controller.Option {
			return controller.Watches(p.widgets, func(_ context.Context, obj object) ([]string, error) {
				return []string{"alpha|default/" + obj.GetName()}, nil
			})
		},
	}
	for name, source := range sources {
		file := filepath.Join(t.TempDir(), "cache.db")
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				live := func(result error, meanwhile func()) []string {
					p := r.newProcess(file)
					p.run(r, must(controller.New(p.Factory, "c", r.note(result), source(p))))
					meanwhile()
					pass(time.Minute)
					p.stop()
					return r.reconciled.distinct()
				}
				away, x := errors.New("the backend is away"), []string{"alpha|default/x"}
				r.alpha.Create(widgets.New("default", "x"))
				live(away, func() { r.alpha.Delete(widgets.GVR, "default", "x") })
				equal(r, "the keys of the second process", live(away, func() {}), x)
				equal(r, "those of the third", live(nil, func() {}), x)
				equal(r, "those of the fourth", live(nil, func() {}), nil)
			})
		})
	}
}

func TestAControllerThatComesAfterTheSyncHearsWhatWasDeletedWhileItWasDown(t *testing.T) {
	file := filepath.Join(t.TempDir(), "cache.db")
	bubble(t, func(r *rig) {
		r.alpha.Create(widgets.New("default", "x"))
		for _, want := range []string{"the add", "the delete"} {
			p := r.newProcess(file)
			p.Start(p.ctx)
			pass(time.Minute)
			p.run(r, must(controller.New(p.Factory, "c", r.note(nil), controller.For(p.widgets))))
			equal(r, want, r.reconciled.take(), []string{"alpha|default/x"})
			p.stop()
			if len(r.alpha.List(widgets.GVR)) > 0 {
				r.alpha.Delete(widgets.GVR, "default", "x")
			}
		}
	})
}

func TestADeleteThatComesWhileTheFactoryShutsDownIsKeptForTheNextProcess(t *testing.T) {
	file := filepath.Join(t.TempDir(), "cache.db")
	bubble(t, func(r *rig) {
		r.alpha.Create(widgets.New("default", "x"))
		for _, isLast := range []bool{false, true} {
			p := r.newProcess(file)
			p.run(r, must(controller.New(p.Factory, "c", r.note(nil), controller.For(p.widgets))))
			equal(r, "keys", r.reconciled.take(), []string{"alpha|default/x"})
			if !isLast {
				time.AfterFunc(4*time.Second, must(p.BeginWork(r.beta.Path())).End)
				time.AfterFunc(time.Second, func() { r.alpha.Delete(widgets.GVR, "default", "x") })
			}
			p.stop()
		}
	})
}

func TestAnOwnerThatComesAtRegularTimesFinishesItsChildrensDeletes(t *testing.T) {
	file := filepath.Join(t.TempDir(), "cache.db")
	bubble(t, func(r *rig) {
		owner := r.alpha.Create(widgets.New("default", "x"))
		for range 2 {
			p := r.newProcess(file)
			children := must(informer.For[object](p.Factory, parts.GVR))
			var deletes journal
			must(children.AddHandler(p.ctx, informer.Handler[object]{OnDelete: func(obj object) { deletes.add(obj.GetName()) }}))
			p.run(r, must(controller.New(p.Factory, "c", r.note(controller.RequeueAfter(10*time.Second)), controller.For(p.widgets), controller.Owns(children))))
			equal(r, "deletes at the start", deletes.take(), nil)
			r.alpha.Create(ownedBy(owner, "part"))
			r.alpha.Delete(parts.GVR, "default", "part")
			pass(time.Minute)
			p.stop()
		}
	})
}

func TestAtAStopAReconcileCanWriteThroughASecondFactory(t *testing.T) {
	bubble(t, func(r *rig) {
		p, second := r.newProcess(""), must(informer.NewFactory(r.beta.Config(), shards.SingleCluster()))
		defer second.Shutdown()
		copies := must(informer.For[object](second, parts.GVR))
		second.Start(p.ctx)
		p.run(r, must(controller.New(p.Factory, "c", func(ctx context.Context, _ string) error {
			time.Sleep(time.Second)
			_, err := client.For(copies).Create(ctx, "", parts.New("default", "copy"))
			return err
		}, controller.For(p.widgets), controller.Owns(copies))))
		r.alpha.Create(widgets.New("default", "x"))
		pass(0)
		p.stop()
		equal(r, "copies", len(r.beta.List(parts.GVR)), 1)
	})
}
