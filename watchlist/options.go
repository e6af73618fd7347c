package watchlist

import (
	"fmt"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
)

// Option configures a [Stream].
type Option func(*options)

type options struct {
	limits               Limits
	labels, fields, kind string
	namespace            string
	example              Object
}

// WithLimits replaces the default timeouts and sizes.
func WithLimits(limits Limits) Option {
	return func(o *options) { o.limits = limits }
}

// WithLabelSelector follows only the objects that match, as in kubectl's -l.
func WithLabelSelector(selector string) Option {
	return func(o *options) { o.labels = selector }
}

// WithFieldSelector follows only the objects that match. Across workspaces kcp
// wrongly matches no object for terms on metadata.name and metadata.namespace,
// so there the stream applies those two itself.
func WithFieldSelector(selector string) Option {
	return func(o *options) { o.fields = selector }
}

// WithNamespace follows one namespace, for a user who may read no other. The empty
// name means all. kcp cannot do this across workspaces, so there it is an error.
func WithNamespace(namespace string) Option {
	return func(o *options) { o.namespace = strings.TrimSpace(namespace) }
}

// WithKind names the kind that the Go type is meant for. Without it the type's
// name must contain the resource's kind, as Widget and slimWidget do for Widget.
// That catches a type paired with the wrong resource, which would otherwise
// decode into empty objects.
func WithKind(kind string) Option {
	return func(o *options) { o.kind = strings.TrimSpace(kind) }
}

// WithType makes objects of the example's Go type, for a type that is known only
// at run time. The stream's T is then an interface, such as [Object].
func WithType(example Object) Option {
	return func(o *options) { o.example = example }
}

// selectors returns the query for the server, and the terms to apply here.
func (o *options) selectors(wildcard bool) (url.Values, fields.Selector, error) {
	byLabel, err := labels.Parse(o.labels)
	if err != nil {
		return nil, nil, fmt.Errorf("label selector %q: %w", o.labels, err)
	}
	byField, err := fields.ParseSelector(strings.TrimSpace(o.fields))
	if err != nil {
		return nil, nil, fmt.Errorf("field selector %q: %w", o.fields, err)
	}
	// Transform drops a term that comes back empty. It cannot fail here.
	terms := func(local bool) fields.Selector {
		kept, _ := byField.Transform(func(field, value string) (string, string, error) {
			field = strings.TrimSpace(field)
			if local != (wildcard && (field == "metadata.name" || field == "metadata.namespace")) {
				return "", "", nil
			}
			return field, strings.TrimSpace(value), nil
		})
		return kept
	}
	query := url.Values{}
	if !byLabel.Empty() {
		query.Set("labelSelector", byLabel.String())
	}
	if remote := terms(false); !remote.Empty() {
		query.Set("fieldSelector", remote.String())
	}
	return query, terms(true), nil
}
