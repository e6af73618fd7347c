package roundtripper_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/identity"
	"github.com/shardwatch/shardwatch/roundtripper"
)

func countAll(t *testing.T, conn *roundtripper.Conn, resource schema.GroupVersionResource) (int, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	list, err := dynamic.NewForConfigOrDie(in(conn.Config(), "*")).Resource(resource).List(ctx, metav1.ListOptions{})
	if err != nil {
		return 0, err
	}
	return len(list.Items), nil
}

func TestAnExportIsListedBeforeAndAfterItIsMadeAnew(t *testing.T) {
	for name, source := range map[string]func(*fake.Export, *fake.Workspace) identity.Source{
		"export": func(e *fake.Export, _ *fake.Workspace) identity.Source {
			return identity.FromExport(e.Path(), e.Name())
		},
		"binding": func(e *fake.Export, ws *fake.Workspace) identity.Source {
			return identity.FromBinding(ws.Path(), e.Name())
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				k := fake.New(t, fake.WithShards("a", "b"))
				resource := fake.Resource{GVR: widgets, Kind: "Widget"}
				export, b := k.Export("root:provider", "widgets", resource), k.Shard("b")
				ws := b.Workspace("root:team")
				ws.Bind(export)
				ws.Create(resource.New("default", "old"))

				resolver, err := identity.NewResolver(k.Config(), identity.Group(widgets.Group, source(export, ws)))
				check(t, err)
				pool := newPool(t, k.Config(), roundtripper.WithIdentities(resolver))
				shard, virtual := open(t, pool, b.URL()), open(t, pool, export.URL(b))
				want := func(count int) {
					t.Helper()
					for _, conn := range []*roundtripper.Conn{shard, virtual} {
						if got, err := countAll(t, conn, widgets); got != count || err != nil {
							t.Errorf("%s has %d widgets, %v; want %d", conn.Config().Host, got, err, count)
						}
					}
				}
				want(1)

				time.Sleep(time.Minute)
				export.Recreate()
				if _, err := countAll(t, shard, widgets); !apierrors.IsNotFound(err) {
					t.Errorf("the old hash got %v", err)
				}
				want(0)
			})
		})
	}
}

func TestAShardReadsRootsAPIsWhileTheRootShardIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := fake.New(t, fake.WithShards("root", "b"))
		root, b := k.Shard("root"), k.Shard("b")
		types := fake.Resource{GVR: schema.GroupVersionResource{Group: "tenancy.kcp.io", Version: "v1alpha1", Resource: "workspacetypes"}, Kind: "WorkspaceType"}
		b.Workspace("root:team").Create(types.New("", "t"))
		root.Down()

		resolver, err := identity.NewResolver(root.Config(), identity.RootExports(b.Config()))
		check(t, err)
		conn := open(t, newPool(t, b.Config(), roundtripper.WithIdentities(resolver)), b.URL())
		if got, err := countAll(t, conn, types.GVR); got != 1 || err != nil {
			t.Errorf("got %d workspace types, %v", got, err)
		}
		conn.Close()
		synctest.Wait()
		if open := b.Connections(); open != 0 {
			t.Errorf("%d connections are left", open)
		}
	})
}
