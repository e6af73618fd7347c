package kcp

import (
	"testing"

	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardwatch/shardwatch/identity"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/roundtripper"
	"github.com/shardwatch/shardwatch/test/internal/await"
	"github.com/shardwatch/shardwatch/test/internal/realkcp"
	"github.com/shardwatch/shardwatch/watchlist"
)

func TestWildcardsGoStraightToTheShards(t *testing.T) {
	t.Parallel()
	k := realkcp.Connect(t)
	master := k.Master(t)
	export := k.Workspace(t, "provider", 0).Export(t, widgets)
	// Another export has the same resource, and only the identity tells them apart.
	rival := k.Workspace(t, "rival", 0).Export(t, widgets)
	alpha, beta, gamma := consumer(t, k, "alpha", 0, export), consumer(t, k, "beta", 1, export), consumer(t, k, "gamma", 1, rival)
	for _, ws := range []*realkcp.Workspace{alpha, beta, gamma} {
		ws.Create(t, widget("x", 1))
	}

	// The admin finds the shards and the hashes through the front-proxy.
	var asMaster []roundtripper.Option
	for _, shard := range k.Shards {
		asMaster = append(asMaster, roundtripper.WithOverride(shard.URL, roundtripper.Override{Credentials: master}))
	}
	startWith := func(t *testing.T, rules ...identity.Rule) *informer.Factory {
		resolver, err := identity.NewResolver(k.Config(), rules...)
		check(t, err)
		return start(t, k.Config(), shards.All(), informer.WithIdentities(resolver), informer.WithPoolOptions(asMaster...))
	}
	synced := func(n int) []watchlist.State {
		states := make([]watchlist.State, len(k.Shards))
		for i := range states {
			if states[i] = watchlist.Unserved; i < n {
				states[i] = watchlist.Synced
			}
		}
		return states
	}

	for name, source := range map[string]identity.Source{
		"from the export": identity.FromExport(export.Workspace.Path, export.Name),
		"from a binding":  identity.FromBinding(beta.Path, export.Name),
		"as given":        identity.FromHash(export.Identity),
	} {
		t.Run("identity "+name, func(t *testing.T) {
			o := observe[object](t, startWith(t, identity.Group(widgets.GVR.Group, source)), widgets.GVR)
			o.expect(t, "add "+key(alpha, "x"), "add "+key(beta, "x"))
			o.awaitStates(t, synced(2)...)
			equal(t, "further events", o.events.Take(), nil)
		})
	}

	t.Run("no identity", func(t *testing.T) {
		observe[object](t, startWith(t), widgets.GVR).awaitStates(t, synced(0)...)
	})

	t.Run("one of root's exports", func(t *testing.T) {
		o := observe[*tenancyv1alpha1.Workspace](t, startWith(t, identity.RootExports(nil)), tenancyv1alpha1.SchemeGroupVersion.WithResource("workspaces"),
			informer.WithFieldSelector("metadata.name="+beta.Path.Base()))
		o.expect(t, "add root|"+beta.Path.Base())
		got, err := o.Lister().Cluster("root").Get(beta.Path.Base())
		check(t, err)
		equal(t, "cluster", got.Spec.Cluster, beta.Cluster.String())
	})

	t.Run("a shard's copy of root's identities", func(t *testing.T) {
		resource := tenancyv1alpha1.Resource("workspaces")
		local := k.Master(t)
		local.Host = k.Shards[1].URL
		fromCopy, err := identity.NewResolver(local, identity.Resource(resource, identity.FromConfigMap("tenancy.kcp.io")))
		check(t, err)
		fromRoot, err := identity.NewResolver(k.Config(), identity.RootExports(nil))
		check(t, err)
		got, err := fromCopy.Hash(await.Context(t), resource)
		check(t, err)
		want, err := fromRoot.Hash(await.Context(t), resource)
		check(t, err)
		equal(t, "hash", got, want)
	})

	t.Run("a built-in type", func(t *testing.T) {
		settings := configMaps.New("default", "settings")
		settings.SetLabels(map[string]string{"test": alpha.Cluster.String()})
		settings.Object["data"] = map[string]any{"color": "red"}
		alpha.Create(t, settings)
		o := observe[*corev1.ConfigMap](t, startWith(t), configMaps.GVR, informer.WithLabelSelector("test="+alpha.Cluster.String()))
		gamma.Create(t, settings)
		o.expect(t, "add "+key(alpha, "settings"), "add "+key(gamma, "settings"))
		got, err := o.Lister().GetByKey(key(gamma, "settings"))
		check(t, err)
		equal(t, "data", got.Data, map[string]string{"color": "red"})
	})

	t.Run("without system:masters", func(t *testing.T) {
		f := start(t, k.Config(), shards.All())
		_, err := informer.For[*corev1.ConfigMap](f, configMaps.GVR)
		check(t, err)
		await.Equal(t, "every shard to say Forbidden", len(k.Shards), func() (forbidden int) {
			for _, shard := range f.Status().Resources[0].Shards {
				if shard.State == watchlist.Failing && apierrors.IsForbidden(shard.Err) {
					forbidden++
				}
			}
			return forbidden
		})
		if f.Ready() == nil {
			t.Error("the factory is ready")
		}
	})
}
