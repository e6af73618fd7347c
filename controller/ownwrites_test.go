package controller_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	kcpclient "github.com/kcp-dev/apimachinery/v2/pkg/client"
	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/workqueue"

	"github.com/shardwatch/shardwatch/client"
	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/fake"
)

type lateWriter struct {
	http.ResponseWriter
	by time.Duration
}

func (w lateWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w lateWriter) Write(p []byte) (int, error) {
	time.Sleep(w.by)
	return w.ResponseWriter.Write(p)
}

// delayWatches has alpha's shard send each event of a resource late.
func (r *rig) delayWatches(resource fake.Resource, by time.Duration) {
	r.alpha.Shard().Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		next.ServeHTTP(lateWriter{w, by}, req)
	}, fake.Only(resource.GVR), fake.Verbs("watch"))
	r.alpha.Shard().CloseWatches()
	pass(time.Minute)
}

func ownedBy(owner object, name string) object {
	part := parts.New("default", name)
	part.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GroupVersionKind())})
	return part
}

func setMessage(ctx context.Context, objects *client.Client[object], key, message string) error {
	obj, err := objects.Get(ctx, key)
	if err == nil {
		_, err = objects.PatchStatus(ctx, obj, func(obj object) { obj.Object["status"] = map[string]any{"message": message} })
	}
	return err
}

func TestEachOwnerGetsOneChildAndNoWorkerWaitsForIt(t *testing.T) {
	bubble(t, func(r *rig) {
		r.delayWatches(parts, 20*time.Millisecond)
		owners, children := client.For(r.widgets), client.For(r.parts)
		r.run(func(ctx context.Context, key string) error {
			owner := must(owners.Get(ctx, key))
			mine, began := labels.Set{"owner": owner.GetName()}, time.Now()
			found, err := children.List(ctx, logicalcluster.From(owner), mine.AsSelector())
			if len(found) > 0 && owner.GetName() == "alone" {
				equal(r, "the wait", time.Since(began), 0)
			}
			if err != nil || len(found) > 0 {
				return err
			}
			child := ownedBy(owner, "")
			child.SetGenerateName("part-")
			child.SetLabels(mine)
			must(children.Create(ctx, logicalcluster.From(owner), child))
			return setMessage(ctx, owners, key, "made") // This brings the key back before the child is cached.
		}, controller.Owns(r.parts))
		r.alpha.Create(widgets.New("default", "alone"))
		pass(time.Minute)
		for n := range 99 {
			r.alpha.Create(widgets.New("default", fmt.Sprint("w", n)))
		}
		pass(time.Minute)
		equal(r, "children", len(r.alpha.List(parts.GVR)), 100)
		equal(r, "logs", r.logs.take(), nil)
	})
}

// failInStatus writes an error that is new each time.
func failInStatus(r *rig, calls *atomic.Int64) func(context.Context, string) error {
	objects := client.For(r.widgets)
	return func(ctx context.Context, key string) error {
		time.Sleep(10 * time.Millisecond)
		failure := fmt.Errorf("denied, request %d", calls.Add(1))
		return errors.Join(failure, setMessage(ctx, objects, key, failure.Error()))
	}
}

func (r *rig) resize(name string) {
	obj := r.alpha.Get(widgets.GVR, "default", name)
	obj.Object["spec"] = map[string]any{"size": obj.GetGeneration() + 1}
	r.alpha.Update(obj)
}

func TestAFailuresOwnWriteDoesNotCutItsBackoffShort(t *testing.T) {
	runners := map[string]func(*rig, func(context.Context, string) error){
		"a controller": func(r *rig, reconcile func(context.Context, string) error) { r.run(reconcile) },
		"a queue of one's own": func(r *rig, reconcile func(context.Context, string) error) {
			q := must(controller.NewQueue(r.factory, controller.QueueConfig[string]{}))
			r.Cleanup(q.ShutDown)
			must(r.widgets.Enqueue(r.ctx, q))
			go func() {
				for key, shut := q.Get(); !shut; key, shut = q.Get() {
					if reconcile(r.ctx, key) != nil {
						q.AddRateLimited(key)
					}
					q.Done(key)
				}
			}()
		},
	}
	for name, run := range runners {
		for _, lag := range []time.Duration{0, 30 * time.Millisecond} {
			t.Run(fmt.Sprint(name, ", late by ", lag), func(t *testing.T) {
				bubble(t, func(r *rig) {
					r.delayWatches(widgets, lag)
					var calls atomic.Int64
					run(r, failInStatus(r, &calls))
					r.alpha.Create(widgets.New("default", "x"))
					pass(time.Minute)
					equal(r, "reconciles in a minute", calls.Load(), 11)
					r.resize("x")
					pass(time.Second)
					equal(r, "after someone else's change", calls.Load(), 12)
				})
			})
		}
	}
}

func TestATerminalKeyWaitsForSomeoneElsesChange(t *testing.T) {
	bubble(t, func(r *rig) {
		var calls atomic.Int64
		fail := failInStatus(r, &calls)
		r.run(func(ctx context.Context, key string) error {
			err := fail(ctx, key)
			if calls.Load() == 2 {
				r.resize("x")
				time.Sleep(time.Second)
			}
			return controller.Terminal(err)
		})
		r.alpha.Create(widgets.New("default", "x"))
		pass(time.Hour)
		equal(r, "reconciles", calls.Load(), 1)
		r.resize("x")
		pass(time.Hour)
		equal(r, "after a change, and another during that reconcile", calls.Load(), 3)
	})
}

func TestAWriteThatChangesNothingDoesNotHideATenantsFixFromATerminalKey(t *testing.T) {
	bubble(t, func(r *rig) {
		plain := must(dynamic.NewForConfig(kcpclient.SetCluster(r.factory.Config(), r.alpha.Path()))).Resource(widgets.GVR).Namespace("default")
		var seen atomic.Int64
		r.run(func(ctx context.Context, key string) error {
			seen.Store(must(r.widgets.Lister().GetByKey(key)).GetGeneration())
			time.Sleep(time.Second)
			must(plain.Patch(ctx, "x", types.MergePatchType, []byte(`{"status":{"message":"not valid"}}`), metav1.PatchOptions{}, "status"))
			return controller.Terminal(errors.New("not valid"))
		})
		r.alpha.Create(widgets.New("default", "x"))
		pass(time.Minute)
		r.resize("x")
		pass(time.Second / 2)
		r.resize("x")
		pass(time.Minute)
		equal(r, "the last generation that was reconciled", seen.Load(), 3)
		r.reconciled.take()
		pass(time.Hour)
		equal(r, "later reconciles", r.reconciled.take(), nil)
	})
}

func TestAnAddThatAQueueTakesForAnOwnWritesWaitsHalfAMinuteAtMost(t *testing.T) {
	for adds, want := range map[int]time.Duration{1: 30 * time.Second, 2: 0} {
		bubble(t, func(r *rig) {
			r.alpha.Create(widgets.New("default", "x"))
			pass(0)
			q := must(controller.NewQueue(r.factory, controller.QueueConfig[string]{RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[string](time.Hour, time.Hour)}))
			defer q.ShutDown()
			q.Add("alpha|default/x")
			key, _ := q.Get()
			equal(r, "the write", setMessage(r.ctx, client.For(r.widgets), key, "failed"), nil)
			for range adds {
				q.Add(key)
			}
			q.AddRateLimited(key)
			q.Done(key)
			began := time.Now()
			key, _ = q.Get()
			q.Done(key)
			equal(r, "the wait", time.Since(began).Truncate(time.Second), want)
		})
	}
}
