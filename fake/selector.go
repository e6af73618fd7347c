package fake

import (
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
)

const (
	nameField      = "metadata.name"
	namespaceField = "metadata.namespace"
)

// narrow applies the query's selectors to a view, if its resource allows the query.
func (q *query) narrow(v *view) error {
	if !slices.Contains(v.api.servedVerbs(), q.verb) {
		return apierrors.NewMethodNotSupported(v.api.groupResource(), q.verb)
	}
	for _, term := range q.FieldSelector.Requirements() {
		if term.Field != nameField && term.Field != namespaceField && v.api.selectable[term.Field] == "" {
			return apierrors.NewBadRequest("field label not supported: " + term.Field)
		}
	}
	v.labels, v.fields = q.LabelSelector, q.FieldSelector
	// kcp turns the first part of an object's key into a storage prefix. On a
	// wildcard the cluster belongs there, so the prefix matches nothing.
	first := namespaceField
	if v.api.ClusterScoped {
		first = nameField
	}
	if _, exact := q.FieldSelector.RequiresExactMatch(first); exact && v.workspace == nil {
		v.empty = true
	}
	return nil
}

// fieldsOf returns what a field selector is matched against. A field that is absent is empty.
func (a *api) fieldsOf(o *object) fields.Set {
	set := fields.Set{nameField: o.Name, namespaceField: o.Namespace}
	if len(a.selectable) == 0 {
		return set
	}
	doc, _ := a.read(o.doc) // An object that cannot be read has no fields.
	for label, path := range a.selectable {
		if value, _, _ := unstructured.NestedFieldNoCopy(doc, splitPath(path)...); value != nil {
			set[label] = fmt.Sprint(value)
		}
	}
	return set
}
