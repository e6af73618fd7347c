package informer

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	operators "k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/shardwatch/shardwatch/internal/leaf/keys"
)

// filter is the part of an informer's options that leaves objects out. Its zero value leaves out none.
//
// One stream carries all namespaces, so it asks for the terms that they have in common.
type filter struct {
	selection
	// common is also the rule for objects that have no namespace.
	common rule
	// rules is empty if common holds in all namespaces. The empty name stands for those that have no entry.
	rules map[string]rule
}

// selection is a filter as text. labels and fields are the streams' selectors, and namespaces describes the rest.
type selection struct{ labels, fields, namespaces string }

// rule is a label selector and a field selector. The texts are the same for all their spellings.
type rule struct {
	labelText, fieldText string
	labels               labels.Requirements
	fields               fields.Requirements
}

func newFilter(o options) (f filter, err error) {
	if f.common, err = newRule(o.selectors); err != nil {
		return f, err
	}
	f.rules = map[string]rule{}
	for name, own := range o.byNamespace {
		if name != "" && len(validation.IsDNS1123Label(name)) > 0 {
			return f, fmt.Errorf("%q is not the name of a namespace", name)
		}
		if f.rules[name], err = newRule(own.or(o.selectors)); err != nil {
			return f, fmt.Errorf("namespace %q: %w", name, err)
		}
	}
	for n, name := range f.names() {
		if n == 0 {
			f.common = f.rules[name]
		}
		f.common = f.common.intersect(f.rules[name])
	}
	if others, hasAll := f.rules[""]; hasAll && !slices.ContainsFunc(slices.Collect(maps.Values(f.rules)), others.differs) {
		clear(f.rules)
	}
	f.selection = selection{f.common.labelText, f.common.fieldText, f.describeNamespaces()}
	return f, f.whyCannotApply()
}

func (f filter) names() []string { return slices.Sorted(maps.Keys(f.rules)) }

func (f filter) describeNamespaces() string {
	names := f.names()
	for n, name := range names {
		if r := f.rules[name]; r.differs(f.common) {
			names[n] = fmt.Sprintf("%s(%q,%q)", name, r.labelText, r.fieldText)
		}
	}
	return strings.Join(names, " ")
}

// whyCannotApply finds a field that the informer would have to test. Only the server knows what it means.
func (f filter) whyCannotApply() error {
	for _, name := range f.names() {
		for _, term := range f.rules[name].fields {
			if term.Field != nameField && term.Field != namespaceField && !slices.Contains(f.common.fields, term) {
				return fmt.Errorf("namespace %q cannot have its own selector on the field %s: one watch carries all namespaces, so they can differ only in labels, %s and %s",
					name, term.Field, nameField, namespaceField)
			}
		}
	}
	return nil
}

func (f filter) ruleIn(namespace string) (r rule, isCached bool) {
	if namespace == "" || len(f.rules) == 0 {
		return f.common, true
	}
	if r, isCached = f.rules[namespace]; !isCached {
		r, isCached = f.rules[""]
	}
	return r, isCached
}

// keeps tests an object's namespace and name.
func (f filter) keeps(key string) bool {
	_, namespace, name := keys.Split(key)
	r, isCached := f.ruleIn(namespace)
	return isCached && r.excludingField(namespace, name) == ""
}

// matches tests an object's labels.
func (f filter) matches(key string, set labels.Labels) bool {
	_, namespace, _ := keys.Split(key)
	r, _ := f.ruleIn(namespace)
	return !slices.ContainsFunc(r.labels, func(term labels.Requirement) bool { return !term.Matches(set) })
}

// localSelector is [filter.matches], or nil if the server tests every label.
func (f filter) localSelector() func(string, labels.Labels) bool {
	for _, r := range f.rules {
		if r.labelText != f.common.labelText {
			return f.matches
		}
	}
	return nil
}

// whyExcluded returns nil unless the filter leaves an object out by its key alone. Such an object may
// well exist. With no name, it is about a whole namespace.
func (f filter) whyExcluded(namespace, name string) error {
	r, isCached := f.ruleIn(namespace)
	if !isCached {
		return fmt.Errorf("namespace %q is %w: the informer has only %q, by WithNamespaces or WithNamespaceSelectors", namespace, ErrNotCached, f.names())
	}
	if field := r.excludingField(namespace, name); field != "" {
		return fmt.Errorf("%q is %w: the informer's field selector on %s leaves it out", keyField(field, namespace, name), ErrNotCached, field)
	}
	return nil
}

const nameField, namespaceField = "metadata.name", "metadata.namespace"

// keyField is empty for a field that is not part of a key.
func keyField(field, namespace, name string) string {
	switch field {
	case nameField:
		return name
	case namespaceField:
		return namespace
	}
	return ""
}

func newRule(s selectors) (rule, error) {
	labelText, fieldText := s.texts()
	byLabel, err := labels.ParseToRequirements(labelText)
	if err != nil {
		return rule{}, fmt.Errorf("label selector %q: %w", labelText, err)
	}
	selector, err := fields.ParseSelector(strings.TrimSpace(fieldText))
	if err != nil {
		return rule{}, fmt.Errorf("field selector %q: %w", fieldText, err)
	}
	return ruleOf(byLabel, convert(selector.Requirements(), func(term fields.Requirement) fields.Requirement {
		term.Field, term.Value = strings.TrimSpace(term.Field), strings.TrimSpace(term.Value)
		return term
	})), nil
}

func ruleOf(byLabel labels.Requirements, byField fields.Requirements) rule {
	join := func(terms []string) string {
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(terms))), ",")
	}
	return rule{labelText: join(convert(byLabel, labelTerm)), fieldText: join(convert(byField, fieldTerm)), labels: byLabel, fields: byField}
}

func labelTerm(term labels.Requirement) string { return strings.Replace(term.String(), "==", "=", 1) }

// fieldTerm never has "==", which the parser turns into "=".
func fieldTerm(term fields.Requirement) string {
	return term.Field + string(term.Operator) + fields.EscapeValue(term.Value)
}

func (r rule) String() string { return fmt.Sprintf("labels %q, fields %q", r.labelText, r.fieldText) }

func (r rule) differs(other rule) bool {
	return r.labelText != other.labelText || r.fieldText != other.fieldText
}

// intersect returns the terms that both rules have.
func (r rule) intersect(other rule) rule {
	otherLabels := convert(other.labels, labelTerm)
	return ruleOf(
		slices.DeleteFunc(slices.Clone(r.labels), func(term labels.Requirement) bool { return !slices.Contains(otherLabels, labelTerm(term)) }),
		slices.DeleteFunc(slices.Clone(r.fields), func(term fields.Requirement) bool { return !slices.Contains(other.fields, term) }),
	)
}

// excludingField returns the field whose term leaves out a key, or "". It does not test an empty part of the key.
func (r rule) excludingField(namespace, name string) string {
	for _, term := range r.fields {
		value := keyField(term.Field, namespace, name)
		if value != "" && (value == term.Value) == (term.Operator == operators.NotEquals) {
			return term.Field
		}
	}
	return ""
}
