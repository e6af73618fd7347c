package multicluster_test

import (
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	mc "sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/multicluster"
)

func TestExportIsNamedByPathOrWithinTheConfigsWorkspace(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "beta", &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "x"}})
		for export, config := range map[string]*rest.Config{
			"widgets":                 w.kcp.Workspace("root:provider").Config(),
			"root:provider:widgets":   w.kcp.Workspace("root").Config(),
			" root:provider:widgets ": w.kcp.Config(),
			":root:provider:widgets":  w.kcp.Config(),
		} {
			p, err := multicluster.New(config, export, nil)
			must(t, err)
			var list corev1.ConfigMapList
			must(t, p.List(t.Context(), &list))
			equal(t, names(t, &list), []string{"beta|x"})
			p.Factory().Shutdown()
		}
	})
}

func TestNewRefusesWhatCannotWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := fake.New(t)
		for export, cause := range map[string]string{"": "name", "root:provider:": "name", "widgets": "workspace", "root/provider:widgets": "root/provider"} {
			_, err := multicluster.New(k.Config(), export, nil)
			failsWith(t, err, cause)
		}
		_, err := multicluster.New(nil, "root:widgets", nil)
		failsWith(t, err, "nil")
		equal(t, len(k.Requests()), 0)
	})
}

func TestClusterIsFoundByNameOrPath(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "org:team")
		w.start()
		equal(t, w.cluster("org-team") == w.cluster("root:org:team"), true)
	})
}

func TestGetTellsGoneFromUnknownFromUnanswered(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("a", "alpha")
		beta := w.bind("a", "beta")
		w.bind("c", "gamma")
		w.kcp.Shard("c").Down()
		w.start()
		w.cluster("beta")
		beta.Unbind(w.export)
		pass(time.Second)

		for _, name := range []mc.ClusterName{"beta", "root:beta"} {
			_, err := w.provider.Get(t.Context(), name)
			is(t, err, mc.ErrClusterNotFound, true)
			is(t, err, informer.ErrWorkspaceGone, true)
		}
		_, err := w.provider.Get(t.Context(), "gamma")
		is(t, err, mc.ErrClusterNotFound, false)
		is(t, err, informer.ErrNotSynced, true)
		failsWith(t, err, "c.kcp.test")

		w.kcp.Shard("c").Heal()
		pass(time.Minute)
		w.cluster("gamma")
		for _, name := range []mc.ClusterName{"nobody", "", "*", "../alpha"} {
			_, err = w.provider.Get(t.Context(), name)
			is(t, err, mc.ErrClusterNotFound, true)
			is(t, err, informer.ErrWorkspaceUnknown, true)
		}
	})
}

func TestListIsEmptyUntilSomethingIsBound(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.watchWidgets()
		w.start()
		list := WidgetList{Items: []Widget{*widget("left-over", "red")}}
		must(t, w.provider.List(t.Context(), &list))
		equal(t, names(t, &list), nil)

		w.bind("c", "gamma", widget("x", "red"))
		pass(time.Second)
		must(t, w.provider.List(t.Context(), &list))
		equal(t, names(t, &list), []string{"gamma|x"})
	})
}

func TestListIsNotEmptyForWantOfAnAnswer(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("c", "gamma", widget("x", "red"))
		w.kcp.Shard("c").Down()
		err := w.provider.List(t.Context(), &WidgetList{})
		is(t, err, informer.ErrNotSynced, true)
		failsWith(t, err, "c.kcp.test")

		absent, err := multicluster.New(w.kcp.Config(), "root:provider:gadgets", newScheme(t))
		must(t, err)
		defer absent.Factory().Shutdown()
		err = absent.List(t.Context(), &WidgetList{})
		is(t, err, informer.ErrNotSynced, true)
		failsWith(t, err, "gadgets")
	})
}

func TestPartialSyncListsWithoutAShardThatIsDown(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("a", "alpha", widget("x", "red"))
		w.bind("c", "gamma", widget("x", "red"))
		w.kcp.Shard("c").Down()
		w.watchWidgets()
		w.start()
		pass(6 * time.Second)
		var list WidgetList
		must(t, w.provider.List(t.Context(), &list))
		equal(t, names(t, &list), []string{"alpha|x"})
	}, multicluster.WithFactoryOptions(informer.WithPartialSync(5*time.Second)))
}

func TestFollowerReadsAndThenLeadsFromTheWarmCache(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "beta", widget("x", "red"))
		w.watchWidgets()
		c := w.cluster("beta").GetClient()
		must(t, c.Get(t.Context(), key("x"), &Widget{}))
		must(t, c.List(t.Context(), &corev1.ConfigMapList{}))
		pass(time.Second)
		w.heard.expect(t)

		w.kcp.ForgetRequests()
		w.start()
		pass(time.Second)
		w.heard.expect(t, `beta: x is "red" among [beta|x]`)
		equal(t, len(w.kcp.Requests()), 0)
	})
}

func TestProviderStartsOnceAndStopsWithItsManager(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.bind("b", "beta")
		w.watchWidgets()
		stop := w.start()
		pass(time.Second)
		failsWith(t, w.provider.Start(t.Context(), w.manager), "already")
		failsWith(t, w.provider.Start(t.Context(), nil), "nil")

		stop()
		pass(time.Second)
		equal(t, w.watches(), 0)
		equal(t, w.kcp.Shard("b").Connections(), 0)
	})
}
