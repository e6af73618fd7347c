package kcp

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/go-logr/logr"
	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	crclient "sigs.k8s.io/controller-runtime/pkg/client"
	crlog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcbuilder "sigs.k8s.io/multicluster-runtime/pkg/builder"
	mccontroller "sigs.k8s.io/multicluster-runtime/pkg/controller"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/shardwatch/shardwatch/client"
	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/multicluster"
	"github.com/shardwatch/shardwatch/test/internal/await"
	"github.com/shardwatch/shardwatch/test/internal/realkcp"
)

// Both controllers here create a child if the cache has none. They write the owner's status first, so
// its event queues the owner again before the watch has brought the child.

// parents notes the owners whose reconcile has read a child. Those make no more.
type parents struct {
	seen  sync.Map
	count atomic.Int64
}

func (p *parents) add(owner object) {
	if _, known := p.seen.LoadOrStore(owner.GetUID(), nil); !known {
		p.count.Add(1)
	}
}

func childLabels(owner object) labels.Set { return labels.Set{"owner": owner.GetName()} }

func childOf(owner object) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: owner.GetNamespace(), GenerateName: owner.GetName() + "-", Labels: childLabels(owner),
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GroupVersionKind())},
	}}
}

func markCreating(owner object) { owner.Object["status"] = map[string]any{"phase": "Creating"} }

func parentingController(t *testing.T, config *rest.Config, export *realkcp.Export, done *parents) func(context.Context) error {
	f := start(t, config, endpointsOf(export))
	ownerInformer, err := informer.For[object](f, widgets.GVR)
	check(t, err)
	childInformer, err := informer.For[*corev1.ConfigMap](f, configMaps.GVR)
	check(t, err)
	owners, children := client.For(ownerInformer), client.For(childInformer)
	c, err := controller.New(f, "owners", func(ctx context.Context, key string) error {
		owner, err := owners.Get(ctx, key)
		if err != nil {
			return err
		}
		found, err := children.List(ctx, logicalcluster.From(owner), childLabels(owner).AsSelector())
		if err != nil {
			return err
		}
		if len(found) > 0 {
			done.add(owner)
			return nil
		}
		if _, err = owners.PatchStatus(ctx, owner, markCreating); err == nil {
			_, err = children.Create(ctx, logicalcluster.From(owner), childOf(owner))
		}
		return err
	}, controller.For(ownerInformer), controller.Owns(childInformer))
	check(t, err)
	return c.Run
}

func parentingManager(t *testing.T, config *rest.Config, export *realkcp.Export, done *parents) func(context.Context) error {
	crlog.SetLogger(logr.Discard()) // Its logger is global, and would outlive the test.
	provider, err := multicluster.New(config, export.Workspace.Path.Join(export.Name).String(), scheme.Scheme)
	check(t, err)
	mgr, err := mcmanager.New(export.Workspace.Config(), provider, manager.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
	check(t, err)
	reconcileOwner := func(ctx context.Context, req mcreconcile.Request) error {
		cluster, err := mgr.GetCluster(ctx, req.ClusterName)
		if err != nil {
			return err
		}
		c, owner := cluster.GetClient(), widgets.New("", "")
		if err := c.Get(ctx, req.NamespacedName, owner); err != nil {
			return err
		}
		var found corev1.ConfigMapList
		if err := c.List(ctx, &found, crclient.MatchingLabels(childLabels(owner))); err != nil {
			return err
		}
		if len(found.Items) > 0 {
			done.add(owner)
			return nil
		}
		before := crclient.MergeFrom(owner.DeepCopy())
		markCreating(owner)
		if err := c.Status().Patch(ctx, owner, before); err != nil {
			return err
		}
		return c.Create(ctx, childOf(owner))
	}
	check(t, mcbuilder.ControllerManagedBy(mgr).For(widgets.New("", "")).Owns(&corev1.ConfigMap{}).
		WithOptions(mccontroller.Options{SkipNameValidation: new(true)}). // The test may run several times in one process.
		Complete(mcreconcile.Func(func(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
			return reconcile.Result{}, reconcileOwner(ctx, req)
		})))
	return mgr.Start
}

func TestAThousandOwnersGetAThousandChildren(t *testing.T) {
	t.Run("controller", func(t *testing.T) { testChildren(t, parentingController) })
	t.Run("multicluster", func(t *testing.T) { testChildren(t, parentingManager) })
}

func testChildren(t *testing.T, build func(*testing.T, *rest.Config, *realkcp.Export, *parents) func(context.Context) error) {
	const owners = 1000
	k := realkcp.Connect(t)
	export := k.Workspace(t, "provider", 0).Export(t, widgets, realkcp.Claim{Resource: configMaps.GVR.GroupResource()})
	var tenants []*realkcp.Workspace
	for shard, name := range []string{"alpha", "beta", "gamma"} {
		tenants = append(tenants, consumer(t, k, name, shard, export))
	}
	want := map[string]int{}
	for n := range owners {
		want[tenants[n%3].Create(t, widget(fmt.Sprint("w", n), 1)).GetName()] = 1
	}

	var done parents
	run := build(t, k.Config(), export, &done)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	stop := func() { cancel(); running.Wait() }
	defer stop()
	running.Go(func() {
		if err := run(ctx); err != nil {
			t.Error(err)
		}
	})
	await.Equal(t, "the owners that have read a child", owners, done.count.Load)
	stop()

	got := map[string]int{}
	for _, ws := range tenants {
		list, err := ws.Resource(configMaps.GVR).List(t.Context(), metav1.ListOptions{LabelSelector: "owner"})
		check(t, err)
		for _, child := range list.Items {
			got[child.GetLabels()["owner"]]++
		}
	}
	equal(t, "the children of each owner", got, want)
}
