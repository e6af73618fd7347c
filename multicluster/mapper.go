package multicluster

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// mapper answers from a catalog that may be shared, and refreshes that through its own
// workspace when something is missing.
type mapper struct {
	workspace *workspace
}

// load makes sure that there has been a discovery.
func (m mapper) load(ctx context.Context) error {
	catalog := m.workspace.catalog
	if seen := catalog.current.Load(); seen.mapper == nil {
		return catalog.refresh(ctx, seen, m.workspace)
	}
	return nil
}

func lookUp[T any](ctx context.Context, m mapper, ask func(meta.RESTMapper) (T, error)) (none T, err error) {
	catalog := m.workspace.catalog
	seen := catalog.current.Load()
	if seen.mapper != nil {
		if answer, err := ask(seen.mapper); !meta.IsNoMatchError(err) {
			return answer, err
		}
	}
	if err := m.workspace.left(); err != nil {
		return none, err
	}
	if err := catalog.refresh(ctx, seen, m.workspace); err != nil {
		return none, err
	}
	return ask(catalog.current.Load().mapper)
}

func (m mapper) mapping(ctx context.Context, kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	return lookUp(ctx, m, func(r meta.RESTMapper) (*meta.RESTMapping, error) { return r.RESTMapping(kind, versions...) })
}

func (m mapper) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	return m.mapping(m.workspace.ctx, kind, versions...)
}

func (m mapper) RESTMappings(kind schema.GroupKind, versions ...string) ([]*meta.RESTMapping, error) {
	return lookUp(m.workspace.ctx, m, func(r meta.RESTMapper) ([]*meta.RESTMapping, error) { return r.RESTMappings(kind, versions...) })
}

func (m mapper) KindFor(resource schema.GroupVersionResource) (schema.GroupVersionKind, error) {
	return lookUp(m.workspace.ctx, m, func(r meta.RESTMapper) (schema.GroupVersionKind, error) { return r.KindFor(resource) })
}

func (m mapper) KindsFor(resource schema.GroupVersionResource) ([]schema.GroupVersionKind, error) {
	return lookUp(m.workspace.ctx, m, func(r meta.RESTMapper) ([]schema.GroupVersionKind, error) { return r.KindsFor(resource) })
}

func (m mapper) ResourceFor(partial schema.GroupVersionResource) (schema.GroupVersionResource, error) {
	return lookUp(m.workspace.ctx, m, func(r meta.RESTMapper) (schema.GroupVersionResource, error) { return r.ResourceFor(partial) })
}

func (m mapper) ResourcesFor(partial schema.GroupVersionResource) ([]schema.GroupVersionResource, error) {
	return lookUp(m.workspace.ctx, m, func(r meta.RESTMapper) ([]schema.GroupVersionResource, error) { return r.ResourcesFor(partial) })
}

func (m mapper) ResourceSingularizer(resource string) (string, error) {
	return lookUp(m.workspace.ctx, m, func(r meta.RESTMapper) (string, error) { return r.ResourceSingularizer(resource) })
}
