package main

import (
	"context"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
)

var secrets = corev1.SchemeGroupVersion.WithResource("secrets")

func newFactory(t *testing.T, k *fake.KCP) *SharedInformerFactory {
	t.Helper()
	shardwatch, err := informer.NewFactory(k.Config(), settingsExport, informer.WithLogger(zap.NewNop()))
	if err != nil {
		t.Fatal(err)
	}
	factory := NewSharedInformerFactory(shardwatch)
	t.Cleanup(factory.Shutdown)
	return factory
}

func TestProgramReadsBothShards(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		if err := readSettings(newKCP(t).Config(), &out); err != nil {
			t.Fatal(err)
		}
		want := `2 ConfigMaps on 2 shards
default/settings in alpha has the colour red
default/settings in beta has the colour blue
`
		if diff := cmp.Diff(want, out.String()); diff != "" {
			t.Error(diff)
		}
	})
}

func TestScopedInformerSeesOneWorkspace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newKCP(t)
		factory := newFactory(t, k)
		// These are the methods of client-go's ConfigMapInformer.
		var beta interface {
			Informer() cache.SharedIndexInformer
			Lister() corev1listers.ConfigMapLister
		} = factory.Core().V1().ConfigMaps().Cluster("beta")
		var events fake.Recorder
		if _, err := beta.Informer().AddEventHandler(&events); err != nil {
			t.Fatal(err)
		}
		factory.Start(t.Context().Done())
		synctest.Wait()
		k.Workspace("root:alpha").Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "private"}})
		k.Workspace("root:beta").Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "other", Name: "more"}})
		synctest.Wait()

		if diff := cmp.Diff([]string{"add beta|default/settings", "add beta|other/more"}, events.Take()); diff != "" {
			t.Error(diff)
		}
		namespace := beta.Lister().ConfigMaps("default")
		if list, err := namespace.List(labels.Everything()); err != nil || len(list) != 1 || list[0].Data["colour"] != "blue" {
			t.Errorf("beta's namespace has %v, %v", list, err)
		}
		if _, err := namespace.Get("private"); !apierrors.IsNotFound(err) {
			t.Errorf("alpha's ConfigMap gives %v in beta", err)
		}
	})
}

func TestTypeIsWatchedOnceAndOnlyWhenAskedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newKCP(t)
		factory := newFactory(t, k)
		factory.Start(t.Context().Done())
		for n, ask := range []func(){
			func() { factory.Core().V1().Secrets() },
			func() { factory.Core().V1().Secrets().Lister(); factory.Core().V1().Secrets().Cluster("beta") },
			func() { factory.Core().V1().ConfigMaps().Informer() },
		} {
			ask()
			synctest.Wait()
			// One of them is the factory's watch of the bindings.
			if got, want := k.Shard("b").Watches(), []int{1, 2, 3}[n]; got != want {
				t.Errorf("%d watches, want %d", got, want)
			}
		}
	})
}

func TestWaitsSayWhatIsMissing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newKCP(t)
		k.Shard("b").Fail(http.StatusForbidden, fake.Only(secrets))
		factory := newFactory(t, k)
		factory.Core().V1().ConfigMaps().Informer()
		factory.Core().V1().Secrets().Informer()
		factory.Start(t.Context().Done())

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := factory.WaitForSync(ctx); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "b.kcp.test") {
			t.Errorf("got %v", err)
		}
		want := map[reflect.Type]bool{reflect.TypeFor[*corev1.ConfigMap](): true, reflect.TypeFor[*corev1.Secret](): false}
		if diff := cmp.Diff(want, factory.WaitForCacheSync(ctx.Done())); diff != "" {
			t.Error(diff)
		}
	})
}

func TestClosingTheChannelStopsItAndLateCallersGetNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newKCP(t)
		factory := newFactory(t, k)
		factory.Core().V1().Secrets().Informer()
		stop := make(chan struct{})
		factory.Start(stop)
		factory.WaitForCacheSync(stop)
		close(stop)
		synctest.Wait()

		late := factory.Core().V1().ConfigMaps()
		list, err := late.Lister().List(labels.Everything())
		if len(list) > 0 || err != nil || late.Informer().HasSynced() || k.Shard("b").Watches() > 0 {
			t.Errorf("got %v, %v; synced: %v; watches: %d", list, err, late.Informer().HasSynced(), k.Shard("b").Watches())
		}
	})
}
