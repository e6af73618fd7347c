package informer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shardwatch/shardwatch/watchlist"
)

// generatedFactory is the part of a factory from kcp's code generator that needs no types of its own.
type generatedFactory interface {
	Start(stop <-chan struct{})
	WaitForCacheSync(stop <-chan struct{}) map[reflect.Type]bool
}

// RegisterGenerated makes a generated factory, such as that of kcp-dev/client-go, use this factory's informer of a resource.
// Give only T:
//
//	err := informer.RegisterGenerated[*corev1.Secret](f, generated, corev1.SchemeGroupVersion.WithResource("secrets"))
//
// Call it for each type before anything asks the generated factory for that type. If you forget a type, [Factory.WaitForSync]
// and [Factory.Ready] fail with an error that names it, and the error is logged. Only f needs to be started.
func RegisterGenerated[T watchlist.Object, Client any, New ~func(Client, time.Duration) kcpcache.ScopeableSharedIndexInformer](f *Factory, generated interface {
	InformerFor(runtime.Object, New) kcpcache.ScopeableSharedIndexInformer
	Start(stop <-chan struct{})
	WaitForCacheSync(stop <-chan struct{}) map[reflect.Type]bool
}, resource schema.GroupVersionResource, opts ...Option) error {
	if isNil(generated) || !reflect.TypeOf(generated).Comparable() {
		return errors.New("the generated factory is nil, or not a pointer")
	}
	i, err := For[T](f, resource, opts...)
	if err != nil {
		return err
	}
	example := i.codec.New()
	inUse := generated.InformerFor(example, func(Client, time.Duration) kcpcache.ScopeableSharedIndexInformer { return i.Informer() })
	v, ours := inUse.(*view[T])
	switch {
	case !ours || v.informer != i:
		return fmt.Errorf("the generated factory has an informer of %T already: call RegisterGenerated once, before anything asks for that type", example)
	case v.refusedTransform.Load():
		i.Stop()
		return fmt.Errorf("the generated factory's transform cannot apply to %T: call RegisterGenerated before Start, or use informer.WithTransform", example)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.generated == nil {
		f.generated = map[generatedFactory]func(reflect.Type) bool{}
		if f.started && !f.stopped {
			f.running.Go(f.logUnregistered)
		}
	}
	f.generated[generated] = func(objectType reflect.Type) bool {
		example, _ := reflect.Zero(objectType).Interface().(runtime.Object)
		_, ours := generated.InformerFor(example, nil).(interface{ isView() })
		return ours
	}
	return nil
}

func (*view[T]) isView() {}

// logUnregistered is for a type that is first asked for after the sync, as by a reconciler.
func (f *Factory) logUnregistered() {
	var logged string
	wait.UntilWithContext(f.ctx, func(context.Context) {
		if err := f.whyUnregistered(); err != nil && err.Error() != logged {
			logged = err.Error()
			f.log.Error(err, "A type is not registered")
		}
	}, 10*time.Second)
}

// probe is a closed stop channel, with which a generated factory lists its informers. Our own ignore it.
var probe = func() <-chan struct{} {
	closed := make(chan struct{})
	close(closed)
	return closed
}()

// whyUnregistered names the types that a generated factory was asked for, and has made an
// informer of its own for.
func (f *Factory) whyUnregistered() error {
	f.mu.Lock()
	all, started := maps.Clone(f.generated), f.started
	f.mu.Unlock()
	if !started {
		return nil
	}
	var names []string
	for generated, isRegistered := range all {
		// It names only the informers that it has started.
		generated.Start(probe)
		for objectType := range generated.WaitForCacheSync(probe) {
			if !isRegistered(objectType) {
				names = append(names, objectType.String())
			}
		}
	}
	if len(names) == 0 {
		return nil
	}
	slices.Sort(names)
	return fmt.Errorf("the generated factory was asked for %s, whose lister would stay empty: call informer.RegisterGenerated for each type first", strings.Join(names, " and "))
}
