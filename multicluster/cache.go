package multicluster

import (
	"cmp"
	"context"
	"errors"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/shardwatch/shardwatch/informer"
)

// workspaceCache is one workspace's part of the shared informers.
type workspaceCache struct {
	workspace *workspace
	// waits is false in the cache of an [engagedCluster].
	waits bool
}

func (c workspaceCache) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	f, err := formOf(c.workspace.provider.scheme, obj)
	if err != nil {
		return err
	}
	shared := c.workspace.provider.kinds.skipsCopy(f, new(client.GetOptions).ApplyOptions(opts).UnsafeDisableDeepCopy)
	return c.read(ctx, f, func(r *resource) error {
		lister := r.informer.Lister().WithContext(ctx).Cluster(c.workspace.name)
		if r.namespaced {
			lister = lister.Namespace(key.Namespace)
		}
		cached, err := lister.Get(key.Name)
		if err != nil {
			return err
		}
		reflect.ValueOf(obj).Elem().Set(reflect.ValueOf(f.handOut(cached, shared)).Elem())
		return nil
	})
}

func (c workspaceCache) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	q, err := c.workspace.provider.newQuery(list, opts)
	if err != nil {
		return err
	}
	return c.read(ctx, q.form, func(r *resource) error { return q.run(ctx, r, c.workspace.name, list) })
}

// read calls try with the informer of a form.
func (c workspaceCache) read(ctx context.Context, f form, try func(*resource) error) error {
	w := c.workspace
	if err := cmp.Or(w.left(), w.provider.whyNotDeclared(f)); err != nil {
		return err
	}
	r, err := w.resource(ctx, f)
	if err != nil {
		return asTimeout(ctx, err)
	}
	err = try(r)
	if errors.Is(err, informer.ErrWorkspaceGone) || errors.Is(err, informer.ErrNotOwned) {
		err = clusterNotFound(err) // The cache can learn of it before the provider does.
	}
	return cmp.Or(w.left(), asTimeout(ctx, err))
}

func (c workspaceCache) GetInformer(ctx context.Context, obj client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	f, err := formOf(c.workspace.provider.scheme, obj)
	if err != nil {
		return nil, err
	}
	return c.informer(ctx, f, opts)
}

func (c workspaceCache) GetInformerForKind(ctx context.Context, gvk schema.GroupVersionKind, opts ...cache.InformerGetOption) (cache.Informer, error) {
	f, err := typedForm(c.workspace.provider.scheme, gvk)
	if err != nil {
		return nil, err
	}
	return c.informer(ctx, f, opts)
}

// informer also succeeds for a workspace that has left: a controller that is starting may
// still have its source queued, and an error there would end the manager.
func (c workspaceCache) informer(ctx context.Context, f form, opts []cache.InformerGetOption) (cache.Informer, error) {
	w := c.workspace
	r, err := w.resource(ctx, f)
	if err != nil {
		return nil, asTimeout(ctx, err)
	}
	var o cache.InformerGetOptions
	for _, opt := range opts {
		opt(&o)
	}
	if ptr.Deref(o.BlockUntilSynced, c.waits) {
		// Other errors, such as that of a rejected claim, are for reads to report.
		if err := r.informer.Lister().Cluster(w.name).Wait(ctx); errors.Is(err, informer.ErrNotSynced) && !r.informer.Informer().Cluster(w.name).HasSynced() {
			return nil, asTimeout(ctx, err)
		}
	}
	scoped := r.informer.Informer().ClusterWithContext(w.ctx, w.name)
	if replica := w.provider.replica; replica != nil {
		return replicaInformer{scoped, replica}, nil
	}
	return scoped, nil
}

// WaitForCacheSync waits for the workspace's part of each informer that runs.
func (c workspaceCache) WaitForCacheSync(ctx context.Context) bool {
	if !c.waits {
		return true
	}
	w := c.workspace
	for _, r := range w.provider.resources.all() {
		synced := r.informer.Informer().Cluster(w.name).HasSyncedChecker()
		select {
		case <-synced.Done():
		case <-ctx.Done():
		case <-w.ctx.Done():
		}
		if !toolscache.IsDone(synced) {
			return false
		}
	}
	return true
}

func (c workspaceCache) IndexField(ctx context.Context, obj client.Object, field string, extract client.IndexerFunc) error {
	return c.workspace.provider.IndexField(ctx, obj, field, extract)
}

func (c workspaceCache) RemoveInformer(context.Context, client.Object) error {
	return errors.New("a workspace cannot remove an informer, as all workspaces share it")
}

func (c workspaceCache) Start(ctx context.Context) error { return c.workspace.Start(ctx) }
