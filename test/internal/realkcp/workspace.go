package realkcp

import (
	"cmp"
	"context"
	"fmt"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/test/internal/await"
)

var workspaces = tenancyv1alpha1.SchemeGroupVersion.WithResource("workspaces")

// Workspace is a workspace, and the admin's client for it.
type Workspace struct {
	dynamic.Interface
	Path    logicalcluster.Path
	Cluster logicalcluster.Name

	k        *KCP
	provider bool
}

// Workspace makes a workspace below root on one of [KCP.Shards], and waits until it is ready.
func (k *KCP) Workspace(t testing.TB, name string, shard int) *Workspace {
	t.Helper()
	return k.beginWorkspace(t, name, shard)()
}

// Workspaces makes many, on all shards in turn, and calls fill with each and its number.
func (k *KCP) Workspaces(t testing.TB, count int, fill func(ws *Workspace, n int)) (all []*Workspace) {
	t.Helper()
	const ahead = 8
	var begun []func() *Workspace
	for n := range count {
		for next := len(begun); next < min(n+ahead, count); next++ {
			begun = append(begun, k.beginWorkspace(t, fmt.Sprint("w", next), next%len(k.Shards)))
		}
		all = append(all, begun[n]())
		fill(all[n], n)
	}
	return all
}

func (k *KCP) beginWorkspace(t testing.TB, name string, shard int) (awaitReady func() *Workspace) {
	t.Helper()
	name = k.prefix + name
	ws := k.workspace(t, "root:"+name, "")
	k.made = append(k.made, ws)
	created := k.root.Create(t, object(t, workspaces.GroupVersion().WithKind("Workspace"), &tenancyv1alpha1.Workspace{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: tenancyv1alpha1.WorkspaceSpec{Location: &tenancyv1alpha1.WorkspaceLocation{
			Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"name": k.Shards[shard].Name}},
		}},
	}))
	return func() *Workspace {
		ws.Cluster = logicalcluster.Name(text(k.root.awaitPhase(t, created, "Ready"), "spec", "cluster"))
		return ws
	}
}

func (k *KCP) workspace(t testing.TB, path string, cluster logicalcluster.Name) *Workspace {
	t.Helper()
	ws := &Workspace{Path: logicalcluster.NewPath(path), Cluster: cluster, k: k}
	var err error
	if ws.Interface, err = dynamic.NewForConfig(ws.Config()); err != nil {
		t.Fatal(err)
	}
	return ws
}

// Config returns the admin's config for this workspace, through the front-proxy.
func (ws *Workspace) Config() *rest.Config {
	config := ws.k.Config()
	config.Host += ws.Path.RequestPath()
	return config
}

func (ws *Workspace) clientFor(obj *unstructured.Unstructured) dynamic.ResourceInterface {
	resource, _ := meta.UnsafeGuessKindToResource(obj.GroupVersionKind())
	return ws.Resource(resource).Namespace(obj.GetNamespace())
}

// Create creates an object. It tries until that works, as a workspace's
// namespace, permissions and bound resources come a little after it is ready.
func (ws *Workspace) Create(t testing.TB, obj *unstructured.Unstructured) (created *unstructured.Unstructured) {
	t.Helper()
	await.Success(t, fmt.Sprintf("the creation of %s %s in %s", obj.GetKind(), obj.GetName(), ws.Path), func(ctx context.Context) (err error) {
		// An attempt that timed out may have worked.
		if created, err = ws.clientFor(obj).Create(ctx, obj, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
			created, err = ws.clientFor(obj).Get(ctx, obj.GetName(), metav1.GetOptions{})
		}
		return err
	})
	return created
}

// await returns the first state of an object that check accepts.
func (ws *Workspace) await(t testing.TB, obj *unstructured.Unstructured, check func(*unstructured.Unstructured) bool) (now *unstructured.Unstructured) {
	t.Helper()
	await.Success(t, fmt.Sprintf("%s %s in %s", obj.GetKind(), obj.GetName(), ws.Path), func(ctx context.Context) (err error) {
		if now, err = ws.clientFor(obj).Get(ctx, obj.GetName(), metav1.GetOptions{}); err == nil && !check(now) {
			err = fmt.Errorf("its status is %v", now.Object["status"])
		}
		return err
	})
	return now
}

func (ws *Workspace) awaitPhase(t testing.TB, obj *unstructured.Unstructured, phase string) *unstructured.Unstructured {
	t.Helper()
	return ws.await(t, obj, func(now *unstructured.Unstructured) bool { return text(now, "status", "phase") == phase })
}

// remove deletes objects and waits until they are gone. A busy kcp can put one off for minutes, so the time limit is only for
// the next one to go. kcp works on all deletes at once, so with too many of them none would end in time.
func (ws *Workspace) remove(t testing.TB, resource schema.GroupVersionResource, names ...string) {
	t.Helper()
	const mostAtOnce = 30
	client := ws.Resource(resource)
	var going []string
	for len(names)+len(going) > 0 {
		await.Success(t, fmt.Sprintf("deletes of %s in %s", resource.Resource, ws.Path), func(ctx context.Context) error {
			for len(names) > 0 && len(going) < mostAtOnce {
				if err := client.Delete(ctx, names[0], metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
					return err
				}
				going, names = append(going, names[0]), names[1:]
			}
			// Each try looks at one object, and they take turns.
			name := going[0]
			going = going[1:]
			_, err := client.Get(ctx, name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				return nil
			}
			going = append(going, name)
			return cmp.Or(err, fmt.Errorf("%q are still there", going))
		})
	}
}

// removeWorkspaces takes the providers last, as a binding needs its export to go.
func (k *KCP) removeWorkspaces(t testing.TB) {
	names := map[bool][]string{}
	for _, ws := range k.made {
		names[ws.provider] = append(names[ws.provider], ws.Path.Base())
	}
	k.root.remove(t, workspaces, names[false]...)
	k.root.remove(t, workspaces, names[true]...)
}

func object(t testing.TB, kind schema.GroupVersionKind, typed runtime.Object) *unstructured.Unstructured {
	t.Helper()
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	if err != nil {
		t.Fatal(err)
	}
	obj := &unstructured.Unstructured{Object: content}
	obj.SetGroupVersionKind(kind)
	return obj
}

func text(obj *unstructured.Unstructured, path ...string) string {
	value, _, _ := unstructured.NestedString(obj.Object, path...)
	return value
}
