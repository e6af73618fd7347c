package multicluster_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

// A reconcile.Request has no room for a workspace, so its Name holds kcp's key.
func TestPlainControllerTakesTheInformerAsASource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := fake.New(t, fake.WithShards("a", "b"))
		export := k.Export("root:provider", "widgets", widgets)
		alpha, beta := k.Shard("a").Workspace("root:alpha"), k.Shard("b").Workspace("root:beta")
		for ws, color := range map[*fake.Workspace]string{alpha: "red", beta: "blue"} {
			ws.Bind(export)
			ws.Create(widget("x", color))
		}

		factory, err := informer.NewFactory(k.Config(), shards.APIExport(export.Path(), export.Name()))
		must(t, err)
		defer factory.Shutdown()
		all, err := informer.For[*Widget](factory, widgets.GVR)
		must(t, err)
		factory.Start(t.Context())

		mgr, err := manager.New(k.Config(), managerOptions(newScheme(t)))
		must(t, err)
		var heard journal
		c, err := controller.New("widgets", mgr, controller.Options{
			SkipNameValidation: new(true),
			Reconciler: reconcile.Func(func(_ context.Context, req reconcile.Request) (reconcile.Result, error) {
				switch x, err := all.Lister().GetByKey(req.Name); {
				case apierrors.IsNotFound(err):
					heard.add("%s is gone", req.Name)
				case err != nil:
					return reconcile.Result{}, err
				default:
					heard.add("%s is %s", req.Name, x.Spec.Color)
				}
				return reconcile.Result{}, nil
			}),
		})
		must(t, err)
		must(t, c.Watch(&source.Informer{
			Informer: all.Informer(),
			Handler: handler.EnqueueRequestsFromMapFunc(func(_ context.Context, obj client.Object) []reconcile.Request {
				key, _ := kcpcache.MetaClusterNamespaceKeyFunc(obj)
				return []reconcile.Request{{NamespacedName: client.ObjectKey{Name: key}}}
			}),
		}))

		// A view of one workspace needs no such handler.
		one, err := controller.New("beta", mgr, controller.Options{
			SkipNameValidation: new(true),
			Reconciler: reconcile.Func(func(_ context.Context, req reconcile.Request) (reconcile.Result, error) {
				heard.add("beta's controller has %s", req)
				return reconcile.Result{}, nil
			}),
		})
		must(t, err)
		must(t, one.Watch(&source.Informer{Informer: all.Informer().Cluster(beta.Cluster()), Handler: &handler.EnqueueRequestForObject{}}))

		run(t, mgr)
		pass(time.Second)
		heard.expect(t, "alpha|default/x is red", "beta|default/x is blue", "beta's controller has default/x")

		alpha.Update(widget("x", "green"))
		pass(time.Second)
		heard.expect(t, "alpha|default/x is green")

		// Only a snapshot shows this delete, so it comes as a tombstone.
		k.Shard("b").Down()
		beta.Delete(widgets.GVR, "default", "x")
		k.Shard("b").Compact()
		k.Shard("b").Heal()
		pass(time.Minute)
		heard.expect(t, "beta|default/x is gone", "beta's controller has default/x")
	})
}
