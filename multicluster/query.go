package multicluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/shardwatch/shardwatch/informer"
)

// truncated is the continue token of a list that its limit cut short. A caller
// that pages gets an error for it, rather than take a part for the whole.
const truncated = "continue-not-supported"

// query is a List call whose options have been checked.
type query struct {
	form      form
	options   client.ListOptions
	fields    []fieldMatch
	skipsCopy bool
}

type fieldMatch struct {
	field, value string
	extract      client.IndexerFunc
}

func (p *Provider) newQuery(list client.ObjectList, opts []client.ListOption) (*query, error) {
	f, err := formOfItems(p.scheme, list)
	if err != nil {
		return nil, err
	}
	q := &query{form: f}
	if err := adoptRaw(q.options.ApplyOptions(opts)); err != nil {
		return nil, err
	}
	if q.options.Continue != "" {
		return nil, errors.New("the cache cannot continue a list: drop the limit, or use the API reader")
	}
	q.skipsCopy = p.kinds.skipsCopy(f, q.options.UnsafeDisableDeepCopy)
	if q.options.FieldSelector == nil {
		return q, nil
	}
	for _, term := range q.options.FieldSelector.Requirements() {
		extract := p.resources.field(f, term.Field)
		switch {
		case term.Operator != selection.Equals && term.Operator != selection.DoubleEquals:
			return nil, fmt.Errorf("the cache matches the field %q only by equality, not by %s", term.Field, term.Operator)
		case extract == nil:
			return nil, fmt.Errorf("the field %q of %s has no index: call IndexField with a %v", term.Field, f.gvk.Kind, f.goType)
		}
		q.fields = append(q.fields, fieldMatch{term.Field, term.Value, extract})
	}
	return q, nil
}

// adoptRaw takes from the raw options what a server would use of them.
func adoptRaw(o *client.ListOptions) (err error) {
	if o.Raw == nil {
		return nil
	}
	if o.LabelSelector == nil {
		o.LabelSelector, err = labels.Parse(o.Raw.LabelSelector)
	}
	if o.FieldSelector == nil && err == nil {
		o.FieldSelector, err = fields.ParseSelector(o.Raw.FieldSelector)
	}
	return err
}

// run fills list from one workspace, or from everywhere. With [informer.ErrIncomplete], it has what is known.
func (q *query) run(ctx context.Context, r *resource, cluster logicalcluster.Name, list client.ObjectList) error {
	found, err := q.candidates(ctx, r, cluster)
	if err != nil && !errors.Is(err, informer.ErrIncomplete) {
		return err
	}
	found = slices.DeleteFunc(found, func(obj client.Object) bool { return !q.matches(obj) })
	list.SetContinue("")
	if limit := q.options.Limit; limit > 0 && int64(len(found)) > limit {
		found = found[:limit]
		list.SetContinue(truncated)
	}
	items := make([]runtime.Object, len(found))
	for n, obj := range found {
		items[n] = q.form.handOut(obj, q.skipsCopy)
	}
	return cmp.Or(meta.SetList(list, items), err)
}

// candidates narrows by workspace and by the first field.
func (q *query) candidates(ctx context.Context, r *resource, cluster logicalcluster.Name) ([]client.Object, error) {
	all := r.informer.Lister().WithContext(ctx)
	var lister interface {
		List(labels.Selector) ([]client.Object, error)
		ByIndex(index, value string) ([]client.Object, error)
	} = all
	if cluster != everywhere {
		lister = all.Cluster(cluster).Namespace(q.options.Namespace)
	} else if _, err := r.informer.Lister().Cluster("system:none").Namespace(q.options.Namespace).List(nil); errors.Is(err, informer.ErrNotCached) {
		// Namespaces are left out alike in every cluster, so an empty one can tell. A list of all
		// workspaces has no namespace, and would be empty with no error.
		return nil, err
	}
	if len(q.fields) == 0 {
		return lister.List(nil)
	}
	first := q.fields[0]
	index, err := r.index(first.field, first.extract)
	if err != nil {
		return nil, err
	}
	return lister.ByIndex(index, indexKey(cluster, first.value))
}

// matches checks what candidates has not.
func (q *query) matches(obj client.Object) bool {
	if namespace := q.options.Namespace; namespace != "" && namespace != obj.GetNamespace() {
		return false
	}
	if selector := q.options.LabelSelector; selector != nil && !selector.Matches(labels.Set(obj.GetLabels())) {
		return false
	}
	for n, match := range q.fields {
		if n > 0 && !slices.Contains(match.extract(obj), match.value) {
			return false
		}
	}
	return true
}
