package kcp

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/test/internal/await"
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

func TestAControllerStartsBeforeTheFirstBinding(t *testing.T) {
	t.Parallel()
	k := realkcp.Connect(t)
	export, account := k.Workspace(t, "provider", 0).InstallExample(t)
	o := observe[object](t, start(t, account, endpointsOf(export)), widgets.GVR)
	equal(t, "source", o.factory.Status().Source, informer.SourceStatus{Answered: true})

	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]())
	_, err := o.Enqueue(t.Context(), queue)
	check(t, err)
	var worker sync.WaitGroup
	defer worker.Wait()
	defer queue.ShutDown()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	worker.Go(func() {
		for key, stop := queue.Get(); !stop; key, stop = queue.Get() {
			if err := reserve(ctx, t, o, key); err != nil && ctx.Err() == nil {
				t.Logf("retrying %s: %v", key, err)
				queue.AddRateLimited(key)
			}
			queue.Done(key)
		}
	})

	alpha := consumer(t, k, "alpha", 1, export)
	alpha.Create(t, widget("x", 3))
	awaitReserved(t, alpha, "x", 3)
	o.expect(t, "add "+key(alpha, "x"), "update "+key(alpha, "x"))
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
