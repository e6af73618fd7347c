package informer

import (
	"cmp"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
)

// WithDefaults supplies the settings that the other options leave unset. Use it for options that many resources share. If the
// other options give namespaces or transforms, those replace the default ones. They are not added to them.
//
// In each namespace, the informer uses the first of these selectors that is set: the namespace's own, the informer's own, the
// namespace's default, the informer's default. Label and field selectors are chosen separately.
//
// scope is the scope of the resource. With [meta.RESTScopeRoot], the default selectors of namespaces are ignored.
func WithDefaults(scope meta.RESTScope, defaults ...Option) Option {
	return func(o *options) { o.scope, o.defaults = scope, append(o.defaults, defaults...) }
}

// resolve applies options over their defaults.
func resolve(opts []Option) (options, filter, error) {
	defaults := options{}.with(options{}.with(opts).defaults)
	o := options{sharing: defaults.sharing, example: defaults.example}.with(opts)
	if defaults.defaults != nil {
		return o, filter{}, errors.New("WithDefaults cannot be among the defaults")
	}
	if o.transforms == nil {
		o.transforms = defaults.transforms
	}
	if o.byNamespace == nil {
		for name := range defaults.byNamespace {
			o.addNamespaces([]string{name}, selectors{})
		}
	}
	isClusterScoped := o.scope != nil && o.scope.Name() == meta.RESTScopeNameRoot
	for name, own := range o.byNamespace {
		if !isClusterScoped {
			inherited, isNamed := defaults.byNamespace[name]
			if !isNamed {
				inherited = defaults.byNamespace[""]
			}
			o.byNamespace[name] = own.or(o.selectors).or(inherited)
		} else if own != (selectors{}) {
			return o, filter{}, fmt.Errorf("namespace %q has a selector, but the resource has no namespaces", name)
		}
	}
	o.selectors = o.selectors.or(defaults.selectors)
	f, err := newFilter(o)
	o.selection = f.selection
	return o, f, cmp.Or(o.misuse, defaults.misuse, err)
}
