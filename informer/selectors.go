package informer

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/utils/ptr"
)

// This file has the options that leave objects out.

// selectors has nil for one that no option has set.
type selectors struct{ labels, fields *string }

func (s selectors) or(fallback selectors) selectors {
	return selectors{cmp.Or(s.labels, fallback.labels), cmp.Or(s.fields, fallback.fields)}
}

// texts returns them as they were given.
func (s selectors) texts() (labels, fields string) {
	return ptr.Deref(s.labels, ""), ptr.Deref(s.fields, "")
}

// WithLabelSelector caches only the objects that match, as in kubectl's -l. One
// that stops matching is deleted from the cache. The empty selector matches all.
func WithLabelSelector(selector string) Option {
	return func(o *options) { o.selectors.labels = &selector }
}

// WithFieldSelector caches only the objects that match. Reading a name or a namespace that it excludes returns [ErrNotCached].
// The empty selector matches all.
func WithFieldSelector(selector string) Option {
	return func(o *options) { o.selectors.fields = &selector }
}

// WithNamespaces caches only the objects in these namespaces, in every workspace, and the objects that have no namespace. A
// read in another namespace returns [ErrNotCached]. kcp cannot select namespaces across workspaces, so the other objects are
// still sent and decoded.
//
// As in client-go, the empty name means all namespaces. A call with no names also means all, unless another option names one.
func WithNamespaces(namespaces ...string) Option {
	return func(o *options) { o.addNamespaces(namespaces, selectors{}) }
}

// WithNamespaceSelectors is [WithNamespaces] for one namespace that has its own [WithLabelSelector] or [WithFieldSelector].
// Each replaces the informer's selector in that namespace. The empty name stands for all namespaces that no option names. Use
// it only for a resource that has namespaces.
//
// The server applies the terms that all namespaces have in common, and the informer applies the rest. So field selectors can
// differ only in metadata.name and metadata.namespace. If an object stops matching the terms that the informer applies,
// handlers receive an inferred delete with the last state that matched.
func WithNamespaceSelectors(namespace string, opts ...Option) Option {
	return func(o *options) {
		own := options{}.with(opts)
		if !reflect.DeepEqual(own, options{selectors: own.selectors}) {
			o.misuse = fmt.Errorf("WithNamespaceSelectors(%q) takes only WithLabelSelector and WithFieldSelector", namespace)
		}
		o.addNamespaces([]string{namespace}, own.selectors)
	}
}

func (o *options) addNamespaces(names []string, own selectors) {
	if o.byNamespace == nil {
		o.byNamespace = map[string]selectors{}
	}
	for _, name := range names {
		name = strings.TrimSpace(name)
		o.byNamespace[name] = own.or(o.byNamespace[name])
	}
}

// DescribeSelectors returns the selectors and namespaces that result from the options, as text to display or to compare. The
// text is empty if the options exclude no object. The error is the one that [For] would return for them.
func DescribeSelectors(opts ...Option) (string, error) {
	_, f, err := resolve(opts)
	if err != nil || f.selection == (selection{}) {
		return "", err
	}
	text := f.common.String()
	for _, name := range f.names() {
		text += fmt.Sprintf("; in namespace %q: %v", name, f.rules[name])
	}
	return text, nil
}
