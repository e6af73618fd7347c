package multicluster

import (
	"context"
	"errors"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/shardwatch/shardwatch/informer"
)

// clientReader is what a workspace's client reads with. It chooses between the cache and the shard.
type clientReader struct {
	workspace *workspace
}

func (r clientReader) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	w := r.workspace
	if f, err := formOf(w.provider.scheme, obj); err == nil && w.provider.readsLive(f) {
		return w.live.Get(ctx, key, obj, opts...)
	}
	return w.GetCache().Get(ctx, key, obj, opts...)
}

func (r clientReader) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	w := r.workspace
	if f, err := formOfItems(w.provider.scheme, list); err == nil && (w.provider.readsLive(f) || w.provider.onlyServerCan(f, opts) && !w.isFiltered(ctx, f)) {
		return w.live.List(ctx, list, opts...)
	}
	return w.GetCache().List(ctx, list, opts...)
}

func (p *Provider) readsLive(f form) bool {
	kind := f.kind()
	return p.kinds.live.Has(kind) || !p.servesOneExport() && !p.kinds.isDeclared(kind) && !p.resources.hasKind(kind)
}

// isFiltered reports whether a kind's options leave objects out. A list from the server would have those objects.
func (w *workspace) isFiltered(ctx context.Context, f form) bool {
	mapping, err := w.mapper().mapping(ctx, f.kind(), f.gvk.Version)
	if err != nil {
		return true // The read from the cache reports it.
	}
	opts := w.provider.kinds.informerOptions(f, mapping.Scope)
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		opts = append(opts, informer.WithNamespaces(metav1.NamespaceAll))
	}
	filter, err := informer.DescribeSelectors(opts...)
	return filter != "" || err != nil
}

// onlyServerCan reports whether a list is one that controller-runtime's client would send
// to the server, and that the cache cannot answer.
func (p *Provider) onlyServerCan(f form, opts []client.ListOption) bool {
	if f.goType != unstructuredType {
		return false
	}
	o := new(client.ListOptions).ApplyOptions(opts)
	indexed, unindexed := false, false
	if o.FieldSelector != nil {
		for _, term := range o.FieldSelector.Requirements() {
			hasIndex := p.resources.field(f, term.Field) != nil
			indexed, unindexed = indexed || hasIndex, unindexed || !hasIndex || term.Operator == selection.NotEquals
		}
	}
	// The server does not know the fields of our indexes.
	return unindexed || o.Continue != "" || !indexed && (o.Limit > 0 || o.Raw != nil)
}

// liveReader reads from the shard. Few reconcilers do, so its client is made on
// first use.
type liveReader struct {
	client func() (client.Client, error)
}

func newLiveReader(w *workspace) liveReader {
	return liveReader{sync.OnceValues(func() (client.Client, error) { return w.newClient(nil) })}
}

func (r *liveReader) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	c, err := r.client()
	if err != nil {
		return err
	}
	return c.Get(ctx, key, obj, opts...)
}

func (r *liveReader) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	c, err := r.client()
	if err != nil {
		return err
	}
	return c.List(ctx, list, opts...)
}

// asTimeout makes the error of a wait that was cancelled satisfy apierrors.IsTimeout, as
// that of controller-runtime's cache does.
func asTimeout(ctx context.Context, err error) error {
	if ctx.Err() == nil || !errors.Is(err, ctx.Err()) {
		return err
	}
	return fmt.Errorf("%w: %w", apierrors.NewTimeoutError("waiting for the cache", 0), err)
}
