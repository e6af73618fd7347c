package kcp

import (
	"context"
	"errors"
	"os"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardwatch/shardwatch/client"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/test/internal/await"
	"github.com/shardwatch/shardwatch/test/internal/example"
	"github.com/shardwatch/shardwatch/test/internal/realkcp"
	"github.com/shardwatch/shardwatch/watchlist"
)

// reserve writes a widget's size to its status, on the shard that holds it.
func reserve(ctx context.Context, o *observer[object], key string) error {
	c := client.For(o.Informer)
	obj, err := c.Get(ctx, key)
	if err != nil {
		return err
	}
	_, err = c.PatchStatus(ctx, obj, func(obj object) { obj.Object["status"] = map[string]any{"reserved": number(obj, "spec", "size")} })
	return err
}

func awaitReserved(t *testing.T, ws *realkcp.Workspace, name string, want int64) {
	t.Helper()
	await.Equal(t, "the status of "+key(ws, name), want, func() int64 {
		obj, err := ws.Resource(widgets.GVR).Namespace("default").Get(t.Context(), name, metav1.GetOptions{})
		if err != nil {
			return -1
		}
		return number(obj, "status", "reserved")
	})
}

func TestTheExampleControllerStartsBeforeTheFirstBinding(t *testing.T) {
	t.Parallel()
	k := realkcp.Connect(t)
	provider := k.Workspace(t, "provider", 0)
	export, account := provider.InstallExample(t)
	o := observe[object](t, start(t, account, endpointsOf(export)), widgets.GVR)
	equal(t, "source", o.factory.Status().Source, informer.SourceStatus{Answered: true})

	controller := example.Command(t, "controller", account, "--workspace", provider.Path.String(), "--listen", "127.0.0.1:0")
	check(t, controller.Start())
	t.Cleanup(func() { _ = controller.Wait() }) // Only a test that failed leaves it to be killed.
	leases := provider.Resource(coordinationv1.SchemeGroupVersion.WithResource("leases")).Namespace("default")
	await.Success(t, "the controller to lead", func(ctx context.Context) error {
		_, err := leases.Get(ctx, "widget-controller", metav1.GetOptions{})
		return err
	})

	alpha := consumer(t, k, "alpha", 1, export)
	// A watch that began after the controller's writes would show them as one add.
	await.Equal(t, "the observer's watch", true, func() bool {
		shards := o.factory.Status().Resources[0].Shards
		return len(shards) == 1 && shards[0].State == watchlist.Synced
	})
	alpha.Create(t, widget("x", 3))
	awaitReserved(t, alpha, "x", 3)
	// One update is for the finalizer, and one for the status.
	o.expect(t, "add "+key(alpha, "x"), "update "+key(alpha, "x"), "update "+key(alpha, "x"))

	// An unbind ends only if the controller can still take its finalizer off.
	alpha.Unbind(t, export)
	o.expect(t, "update "+key(alpha, "x"), "delete "+key(alpha, "x"))
	check(t, controller.Process.Signal(os.Interrupt))
	check(t, controller.Wait())
}

func TestTheExamplesServiceAccountWritesToEveryShard(t *testing.T) {
	t.Parallel()
	k := realkcp.Connect(t)
	export, account := k.Workspace(t, "provider", 0).InstallExample(t)
	f := start(t, account, endpointsOf(export))
	workspaces := f.Workspaces()
	o := observe[object](t, f, widgets.GVR)

	for shard, name := range []string{"alpha", "beta", "gamma"} {
		ws := consumer(t, k, name, shard, export)
		ws.Create(t, widget("x", 7))
		o.expect(t, "add "+key(ws, "x"))
		check(t, reserve(await.Context(t), o, key(ws, "x")))
		cached, err := o.Lister().GetByKey(key(ws, "x"))
		check(t, err)
		equal(t, "cached status after the write", number(cached, "status", "reserved"), 7)
		awaitReserved(t, ws, "x", 7)

		await.Success(t, "the workspace's path", func(context.Context) error {
			_, err := workspaces.Get(ws.Path)
			return err
		})
		byPath := routed(t, f, ws.Path.String())
		_, err = byPath.Patch(t.Context(), "x", types.MergePatchType, []byte(`{"metadata":{"labels":{"seen":"true"}}}`), metav1.PatchOptions{})
		check(t, err)
		o.expect(t, "update "+key(ws, "x"), "update "+key(ws, "x"))

		if err := byPath.Delete(t.Context(), "x", metav1.DeleteOptions{}); !apierrors.IsForbidden(err) {
			t.Errorf("got %v for a verb that the RBAC leaves out, want Forbidden", err)
		}
	}

	_, err := routed(t, f, export.Workspace.Cluster.String()).Create(t.Context(), widget("x", 1), metav1.CreateOptions{})
	if !errors.Is(err, informer.ErrWorkspaceUnknown) {
		t.Errorf("got %v for a workspace with no binding, want ErrWorkspaceUnknown", err)
	}
}
