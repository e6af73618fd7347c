package informer

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/shardwatch/shardwatch/internal/leaf/keys"
)

// keyFilter is the part of an informer's options that leaves objects out. What it leaves out by their
// keys alone may well exist.
type keyFilter struct {
	namespaces sets.Set[string] // empty for all
	terms      fields.Requirements
	// labels is nil if the informer has no label selector.
	labels labels.Selector
}

func newKeyFilter(o options) (keyFilter, error) {
	f := keyFilter{namespaces: sets.New[string]()}
	for _, name := range o.namespaces {
		name = strings.TrimSpace(name)
		if name != "" && len(validation.IsDNS1123Label(name)) > 0 {
			return f, fmt.Errorf("%q is not the name of a namespace", name)
		}
		f.namespaces.Insert(name)
	}
	if f.namespaces.Has("") {
		f.namespaces.Clear()
	}
	if selector, err := labels.Parse(o.labels); err == nil && !selector.Empty() { // The stream reports one that does not parse.
		f.labels = selector
	}
	selector, err := fields.ParseSelector(strings.TrimSpace(o.fields))
	if err == nil {
		f.terms = selector.Requirements()
	}
	return f, err
}

// keeps tests a key's namespace. The stream applies the field selector.
func (f keyFilter) keeps(key string) bool {
	_, namespace, _ := keys.Split(key)
	return f.hasNamespace(namespace)
}

func (f keyFilter) hasNamespace(namespace string) bool {
	return namespace == "" || len(f.namespaces) == 0 || f.namespaces.Has(namespace)
}

// whyExcluded returns nil unless the filter leaves an object out. With no name, it
// is about a whole namespace.
func (f keyFilter) whyExcluded(namespace, name string) error {
	if !f.hasNamespace(namespace) {
		return fmt.Errorf("namespace %q is %w: the informer has only %q, by WithNamespaces", namespace, ErrNotCached, sets.List(f.namespaces))
	}
	for _, term := range f.terms {
		field, value := strings.TrimSpace(term.Field), ""
		switch field {
		case "metadata.name":
			value = name
		case "metadata.namespace":
			value = namespace
		}
		if value != "" && (value == strings.TrimSpace(term.Value)) == (term.Operator == selection.NotEquals) {
			return fmt.Errorf("%q is %w: the informer's field selector on %s leaves it out", value, ErrNotCached, field)
		}
	}
	return nil
}
