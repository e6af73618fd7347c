package multicluster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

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
		if err := cmp.Or(err, checkSpelling(scheme, f.gvk)); err != nil {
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
	return k, k.check()
}

// unset stands in for the defaults, so that an option which lifts a default differs from no option.
var unset = informer.WithDefaults(nil, informer.WithLabelSelector("unset"), informer.WithFieldSelector("unset=unset"), informer.WithNamespaces("unset"))

// check finds options that are malformed, and each type whose selectors or namespaces another type of its kind would change.
func (k *kinds) check() error {
	if _, err := informer.DescribeSelectors(k.defaults...); err != nil {
		return fmt.Errorf("WithInformerOptions: %w", err)
	}
	describe := func(opts []informer.Option) (string, error) {
		return informer.DescribeSelectors(append(slices.Clip(opts), unset)...)
	}
	nothing, _ := describe(nil)
	for f, opts := range k.declared {
		given, givenErr := describe(opts)
		joined, joinedErr := describe(k.own[f.kind()])
		switch err := cmp.Or(givenErr, joinedErr); {
		case err != nil:
			return fmt.Errorf("WithDeclaredType: the kind %s: %w", f.kind(), err)
		case given != nothing && given != joined:
			given, _ = informer.DescribeSelectors(opts...)
			joined, _ = informer.DescribeSelectors(k.own[f.kind()]...)
			return fmt.Errorf("WithDeclaredType: a %v has %s, but with the other types of the kind %s it would have %s: give a kind's options once",
				f.goType, cmp.Or(given, "all objects"), f.kind(), cmp.Or(joined, "all objects"))
		}
	}
	return nil
}

// checkSpelling refuses a kind that the scheme has in other capitals. Its options would hold for nothing.
func checkSpelling(scheme *runtime.Scheme, kind schema.GroupVersionKind) error {
	for known := range scheme.KnownTypes(kind.GroupVersion()) {
		if !scheme.Recognizes(kind) && strings.EqualFold(known, kind.Kind) {
			return fmt.Errorf("the kind %q is spelt %q", kind.Kind, known)
		}
	}
	return nil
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
