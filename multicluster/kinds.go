package multicluster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/shardwatch/shardwatch/informer"
)

// kinds has the provider's options by kind, so that they hold for every Go type and version. It does not change.
type kinds struct {
	defaults []informer.Option
	own      map[schema.GroupKind][]informer.Option
	live     sets.Set[schema.GroupKind]
	// disableCopy has its default under the zero kind.
	disableCopy map[schema.GroupKind]*bool
	// declared has the options that were given with each type of WithDeclaredType.
	declared map[form][]informer.Option
}

func newKinds(scheme *runtime.Scheme, o options) (*kinds, error) {
	k := &kinds{
		defaults: o.informer, own: map[schema.GroupKind][]informer.Option{}, live: sets.New[schema.GroupKind](),
		disableCopy: map[schema.GroupKind]*bool{}, declared: map[form][]informer.Option{},
	}
	for _, t := range o.types {
		f, err := formOf(scheme, t.example)
		if err != nil {
			return nil, fmt.Errorf("WithDeclaredType: %w", err)
		}
		k.own[f.kind()] = append(k.own[f.kind()], t.options...)
		k.declared[f] = append(k.declared[f], t.options...)
	}
	for _, example := range o.live {
		f, err := formOf(scheme, example)
		if err != nil {
			return nil, fmt.Errorf("WithLiveReads: %w", err)
		}
		k.live.Insert(f.kind())
	}
	for _, c := range o.copies {
		if len(c.examples) == 0 {
			k.disableCopy[schema.GroupKind{}] = &c.disable
		}
		for _, example := range c.examples {
			f, err := formOf(scheme, example)
			if err != nil {
				return nil, fmt.Errorf("WithUnsafeDisableDeepCopy: %w", err)
			}
			k.disableCopy[f.kind()] = &c.disable
		}
	}
	return k, k.conflicts()
}

// conflicts finds each type whose selectors or namespaces another type of its kind would change.
func (k *kinds) conflicts() (err error) {
	for f, opts := range k.declared {
		given, joined := informer.DescribeFilter(opts...), informer.DescribeFilter(k.own[f.kind()]...)
		if given != "" && given != joined {
			err = errors.Join(err, fmt.Errorf("WithDeclaredType: a %v has %s, but with the other types of the kind %s it would have %s: give a kind's options once",
				f.goType, given, f.kind(), joined))
		}
	}
	return err
}

func (k *kinds) informerOptions(f form, scope meta.RESTScope) []informer.Option {
	return slices.Concat(k.own[f.kind()], []informer.Option{
		informer.WithDefaults(scope, k.defaults...), informer.WithType(f.example()), informer.WithKind(f.gvk.Kind),
	})
}

func (k *kinds) isDeclared(kind schema.GroupKind) bool {
	_, found := k.own[kind]
	return found
}

// skipsCopy takes the option of a read, which may be nil.
func (k *kinds) skipsCopy(f form, read *bool) bool {
	return ptr.Deref(cmp.Or(read, k.disableCopy[f.kind()], k.disableCopy[schema.GroupKind{}]), false)
}
