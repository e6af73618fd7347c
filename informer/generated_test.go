package informer_test

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"testing"
	"time"

	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	kcpinformers "github.com/kcp-dev/apimachinery/v2/third_party/informers"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/shardwatch/shardwatch/informer"
)

// generated has the shape of a factory from kcp's code generator.
type generated struct {
	mu        sync.Mutex
	informers map[reflect.Type]kcpcache.ScopeableSharedIndexInformer
	started   map[reflect.Type]bool
	transform cache.TransformFunc
}

type (
	clientset       interface{ Discovery() }
	newInformerFunc func(clientset, time.Duration) kcpcache.ScopeableSharedIndexInformer
)

func newGenerated() *generated {
	return &generated{informers: map[reflect.Type]kcpcache.ScopeableSharedIndexInformer{}, started: map[reflect.Type]bool{}}
}

func (g *generated) InformerFor(obj runtime.Object, create newInformerFunc) kcpcache.ScopeableSharedIndexInformer {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.informers[reflect.TypeOf(obj)] == nil {
		g.informers[reflect.TypeOf(obj)] = create(nil, 0)
		_ = g.informers[reflect.TypeOf(obj)].SetTransform(g.transform)
	}
	return g.informers[reflect.TypeOf(obj)]
}

func (g *generated) Start(stop <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for objectType, i := range g.informers {
		if !g.started[objectType] {
			g.started[objectType] = true
			go i.Run(stop)
		}
	}
}

func (g *generated) WaitForCacheSync(stop <-chan struct{}) map[reflect.Type]bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	synced := map[reflect.Type]bool{}
	for objectType := range g.started {
		synced[objectType] = cache.WaitForCacheSync(stop, g.informers[objectType].HasSynced)
	}
	return synced
}

// ask is what a generated accessor does.
func (g *generated) ask(obj runtime.Object) kcpcache.ScopeableSharedIndexInformer {
	return g.InformerFor(obj, func(clientset, time.Duration) kcpcache.ScopeableSharedIndexInformer {
		refused := errors.New("cannot route a wildcard request")
		return kcpinformers.NewSharedIndexInformer(&cache.ListWatch{
			ListWithContextFunc:  func(context.Context, metav1.ListOptions) (runtime.Object, error) { return nil, refused },
			WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) { return nil, refused },
		}, obj, 0, nil)
	})
}

func TestRegisterFillsAGeneratedFactory(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed()
		r.build()
		g := newGenerated()
		must(0, informer.RegisterGenerated[*Widget](r.factory, g, gvr))
		r.factory.Start(r.Context())
		must(0, r.factory.WaitForSync(r.within(time.Minute)))
		must(0, r.factory.Ready())
		equal(r, "cached", len(g.ask(&Widget{}).GetStore().List()), 3)
		r.wa.Create(widgets.New("ns", "later"))
		pass(time.Second)
		equal(r, "cached later", len(g.ask(&Widget{}).GetStore().List()), 4)
	})
}

func TestAForgottenTypeFailsTheSync(t *testing.T) {
	bubble(t, func(r *rig) {
		r.build()
		g := newGenerated()
		must(0, informer.RegisterGenerated[*Widget](r.factory, g, gvr))
		g.ask(&corev1.Secret{})
		r.factory.Start(r.Context())
		mentions(r, r.factory.WaitForSync(r.within(time.Minute)), "*v1.Secret", "informer.RegisterGenerated")
		mentions(r, r.factory.Ready(), "*v1.Secret")
		mentions(r, informer.RegisterGenerated[*corev1.Secret](r.factory, g, secretsGVR), "before anything asks")
		mentions(r, informer.RegisterGenerated[*Widget](r.factory, (*generated)(nil), gvr), "nil")
	})
}

func TestAGeneratedFactorysTransformIsNeverDroppedInSilence(t *testing.T) {
	bubble(t, func(r *rig) {
		r.export.Claim(secretsGVR)
		r.build()
		g := newGenerated()
		g.transform = func(obj any) (any, error) { return obj, nil }
		equal(r, "before the start", informer.RegisterGenerated[*Widget](r.factory, g, gvr), nil)
		r.factory.Start(r.Context())
		mentions(r, informer.RegisterGenerated[*corev1.Secret](r.factory, g, secretsGVR), "before Start", "informer.WithTransform")
	})
}

func TestTwoFactoriesShareAGeneratedOne(t *testing.T) {
	bubble(t, func(r *rig) {
		r.export.Claim(secretsGVR)
		r.build()
		other := must(informer.NewFactory(r.config, r.source))
		r.Cleanup(other.Shutdown)
		g := newGenerated()
		must(0, informer.RegisterGenerated[*Widget](r.factory, g, gvr))
		must(0, informer.RegisterGenerated[*corev1.Secret](other, g, secretsGVR))
		r.factory.Start(r.Context())
		if err := r.factory.WaitForSync(r.within(time.Minute)); err != nil {
			r.Errorf("the first: %v", err)
		}
		pass(time.Second)
		other.Start(r.Context())
		if pass(time.Minute); errors.Is(other.Ready(), informer.ErrStopped) {
			r.Errorf("the second: %v", other.Ready())
		}
	})
}

// A reconciler that calls generated.Core().V1().Secrets().Lister() asks only after the sync.
func TestAForgottenTypeIsNamedWhenItIsAskedForLate(t *testing.T) {
	bubble(t, func(r *rig) {
		r.build()
		g := newGenerated()
		must(0, informer.RegisterGenerated[*Widget](r.factory, g, gvr))
		r.factory.Start(r.Context())
		must(0, r.factory.WaitForSync(r.within(time.Minute)))
		must(0, r.factory.Ready())
		g.ask(&corev1.Secret{})
		pass(time.Hour)
		logged := false
		for _, entry := range r.log().All() {
			logged = logged || entry.Message == "A type is not registered"
		}
		if r.factory.Ready() == nil || !logged {
			r.Error("Ready passes or nothing is logged, while the lister of Secrets says NotFound")
		}
	})
}
