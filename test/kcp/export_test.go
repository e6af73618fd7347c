package kcp

import (
	"context"
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/test/internal/await"
	"github.com/shardwatch/shardwatch/test/internal/realkcp"
	"github.com/shardwatch/shardwatch/watchlist"
)

func TestAClaimedResourceIsUnservedAndThenServed(t *testing.T) {
	t.Parallel()
	k := realkcp.Connect(t)
	provider := k.Workspace(t, "provider", 0)
	other := provider.Export(t, gadgets)
	export := provider.Export(t, widgets,
		realkcp.Claim{Resource: gadgets.GVR.GroupResource(), Identity: other.Identity},
		realkcp.Claim{Resource: configMaps.GVR.GroupResource()})
	alpha := consumer(t, k, "alpha", 1, export)
	alpha.Create(t, widget("x", 1))
	alpha.Create(t, configMaps.New("default", "settings"))

	f := start(t, k.Config(), endpointsOf(export))
	observe[object](t, f, widgets.GVR).expect(t, "add "+key(alpha, "x"))
	observe[*corev1.ConfigMap](t, f, configMaps.GVR, informer.WithFieldSelector("metadata.name=settings")).expect(t, "add "+key(alpha, "settings"))
	claimed := observe[object](t, f, gadgets.GVR)
	claimed.awaitStates(t, watchlist.Unserved)

	alpha.Bind(t, other)
	alpha.Create(t, gadgets.New("default", "g"))
	claimed.expect(t, "add "+key(alpha, "g"))
	claimed.awaitStates(t, watchlist.Synced)
}

func TestShardsJoinAndLeaveTheSlice(t *testing.T) {
	t.Parallel()
	k := realkcp.Connect(t)
	export := k.Workspace(t, "provider", 0).Export(t, widgets)
	alpha := consumer(t, k, "alpha", 1, export)
	alpha.Create(t, widget("x", 1))
	f := start(t, k.Config(), endpointsOf(export))
	workspaces := f.Workspaces()
	o := observe[object](t, f, widgets.GVR)
	o.expect(t, "add "+key(alpha, "x"))

	beta := k.Workspace(t, "beta", 2)
	for range 2 {
		beta.Bind(t, export)
		beta.Create(t, widget("y", 1))
		o.expect(t, "add "+key(beta, "y"))
		o.awaitStates(t, watchlist.Synced, watchlist.Synced)
		await.Success(t, "beta to be known by its path", func(context.Context) error {
			_, err := workspaces.Get(beta.Path)
			return err
		})

		beta.Unbind(t, export)
		o.expect(t, "delete "+key(beta, "y"))
		o.awaitStates(t, watchlist.Synced)
		await.Equal(t, "beta to be gone", true, func() bool {
			_, err := workspaces.Get(beta.Cluster.Path())
			return errors.Is(err, informer.ErrWorkspaceGone)
		})
	}

	alpha.Unbind(t, export)
	o.expect(t, "delete "+key(alpha, "x"))
	o.awaitStates(t)
	check(t, f.Ready())
	equal(t, "further events", o.events.Take(), nil)
}

func TestSameNamedObjectsStayApart(t *testing.T) {
	t.Parallel()
	k := realkcp.Connect(t)
	export := k.Workspace(t, "provider", 0).Export(t, widgets)
	// Two share a shard, where a stock informer would keep only one of them.
	all := []*realkcp.Workspace{consumer(t, k, "alpha", 1, export), consumer(t, k, "beta", 1, export), consumer(t, k, "gamma", 2, export)}
	var adds []string
	for size, ws := range all {
		ws.Create(t, widget("same", int64(size)))
		adds = append(adds, "add "+key(ws, "same"))
	}

	f := start(t, k.Config(), endpointsOf(export))
	whole := observe[object](t, f, widgets.GVR)
	// kcp answers this selector with nothing, so the client has to apply it.
	metadata := observe[*metav1.PartialObjectMetadata](t, f, widgets.GVR, informer.WithFieldSelector("metadata.namespace=default"))
	whole.expect(t, adds...)
	metadata.expect(t, adds...)
	for size, ws := range all {
		got, err := whole.Lister().Cluster(ws.Cluster).Namespace("default").Get("same")
		check(t, err)
		equal(t, "size in "+ws.Path.String(), number(got, "spec", "size"), int64(size))
	}

	check(t, all[0].Resource(widgets.GVR).Namespace("default").Delete(t.Context(), "same", metav1.DeleteOptions{}))
	whole.expect(t, "delete "+key(all[0], "same"))
	metadata.expect(t, "delete "+key(all[0], "same"))
	if _, err := whole.Lister().GetByKey(key(all[0], "same")); !apierrors.IsNotFound(err) {
		t.Errorf("got %v for the deleted object, want NotFound", err)
	}
	rest, err := whole.Lister().List(nil)
	check(t, err)
	equal(t, "objects left", len(rest), 2)
}

// kcp sends the objects of both exports' tenants on the endpoints of each.
func TestTwoExportsWithOneIdentityKeepTheirTenantsApart(t *testing.T) {
	t.Parallel()
	k := realkcp.Connect(t)
	export := k.Workspace(t, "provider", 0).Export(t, widgets)
	twin := export.Twin(t, "twin")
	equal(t, "the twin's identity", twin.Identity, export.Identity)
	ours, theirs := consumer(t, k, "ours", 1, export), consumer(t, k, "theirs", 1, twin)
	ours.Create(t, widget("x", 1))
	theirs.Create(t, widget("x", 1))

	o := observe[object](t, start(t, k.Config(), endpointsOf(export)), widgets.GVR)
	o.expect(t, "add "+key(ours, "x"))
	theirs.Create(t, widget("y", 1))
	ours.Create(t, widget("y", 1))
	o.expect(t, "add "+key(ours, "y"))
	await.Success(t, "a whole list of our two objects", func(context.Context) error {
		list, err := o.Lister().List(nil)
		equal(t, "objects", len(list), 2)
		return err
	})
	if _, err := o.Lister().GetByKey(key(theirs, "x")); err == nil {
		t.Error("the other export's object can be read")
	}
	equal(t, "further events", o.events.Take(), nil)
}
