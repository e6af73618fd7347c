package kcp

import (
	"context"
	"errors"
	"os"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/test/internal/await"
	"github.com/shardwatch/shardwatch/test/internal/example"
	"github.com/shardwatch/shardwatch/test/internal/realkcp"
)

// reserve writes a widget's size to its status, on the shard that holds it.
func reserve(ctx context.Context, t *testing.T, o *observer[object], key string) error {
	obj, err := o.Lister().GetByKey(key)
	if err != nil || number(obj, "status", "reserved") == number(obj, "spec", "size") {
		return err
	}
	obj = obj.DeepCopy()
	obj.Object["status"] = map[string]any{"reserved": number(obj, "spec", "size")}
	written, err := routed(t, o.factory, logicalcluster.From(obj).String()).UpdateStatus(ctx, obj, metav1.UpdateOptions{})
	if err != nil {
		return err
	}
	return o.WaitForWrite(ctx, written)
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
		check(t, reserve(await.Context(t), t, o, key(ws, "x")))
		cached, err := o.Lister().GetByKey(key(ws, "x"))
		check(t, err)
		equal(t, "cached status after the wait", number(cached, "status", "reserved"), 7)
		awaitReserved(t, ws, "x", 7)

		await.Success(t, "the workspace's path", func(context.Context) error {
			_, err := workspaces.Get(ws.Path)
			return err
		})
		byPath := routed(t, f, ws.Path.String())
		labelled := cached.DeepCopy()
		labelled.SetLabels(map[string]string{"seen": "true"})
		_, err = byPath.Update(t.Context(), labelled, metav1.UpdateOptions{})
		check(t, err)
		o.expect(t, "update "+key(ws, "x"), "update "+key(ws, "x"))

		if err := byPath.Delete(t.Context(), "x", metav1.DeleteOptions{}); !apierrors.IsForbidden(err) {
			t.Errorf("got %v for a verb that the RBAC leaves out, want Forbidden", err)
		}
	}

	_, err := routed(t, f, export.Workspace.Cluster.String()).Update(t.Context(), widget("x", 1), metav1.UpdateOptions{})
	if !errors.Is(err, informer.ErrWorkspaceUnknown) {
		t.Errorf("got %v for a workspace with no binding, want ErrWorkspaceUnknown", err)
	}
}
