package informer

import (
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
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/watchlist"
)

// generatedFactory is the part of a factory from kcp's code generator that needs no types of its own.
type generatedFactory interface {
	Start(stop <-chan struct{})
	WaitForCacheSync(stop <-chan struct{}) map[reflect.Type]bool
}

// Register makes a generated factory, such as that of kcp-dev/client-go, use this factory's
// informer of a resource. Give only T:
//
//	err := informer.Register[*corev1.Secret](f, generated, secrets)
//
// Call it for each type before anything asks the generated factory for that type. For one
// that is forgotten, [Factory.WaitForSync] and [Factory.Ready] fail and name it. Only f needs
// to be started.
func Register[T watchlist.Object, Client any, New ~func(Client, time.Duration) kcpcache.ScopeableSharedIndexInformer](f *Factory, generated interface {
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
	example := i.cache.NewObject()
	inUse := generated.InformerFor(example, func(Client, time.Duration) kcpcache.ScopeableSharedIndexInformer { return i.Informer() })
	if v, ours := inUse.(*view[T]); !ours || v.informer != i {
		return fmt.Errorf("the generated factory has an informer of %T already: call Register once, before anything asks for that type", example)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.generated == nil {
		f.generated = map[generatedFactory]sets.Set[reflect.Type]{}
	}
	f.generated[generated] = f.generated[generated].Union(sets.New(reflect.TypeOf(example)))
	return nil
}

// whyUnregistered names the types that a generated factory was asked for, and has made an
// informer of its own for.
func (f *Factory) whyUnregistered() error {
	f.mu.Lock()
	all, started := maps.Clone(f.generated), f.started
	f.mu.Unlock()
	if !started {
		return nil
	}
	closed := make(chan struct{})
	close(closed)
	var names []string
	for generated, registered := range all {
		// It names only the informers that it has started. Ours run regardless.
		generated.Start(closed)
		for objectType := range generated.WaitForCacheSync(closed) {
			if !registered.Has(objectType) {
				names = append(names, objectType.String())
			}
		}
	}
	if len(names) == 0 {
		return nil
	}
	slices.Sort(names)
	return fmt.Errorf("the generated factory was asked for %s, whose lister would stay empty: call informer.Register for each type first", strings.Join(names, " and "))
}
