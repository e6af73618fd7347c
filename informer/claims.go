package informer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/endpoints"
	"github.com/shardwatch/shardwatch/internal/store"
	"github.com/shardwatch/shardwatch/internal/syncstate"
)

// AcceptedClaims returns the resources whose permission claims a workspace has accepted, in
// the export's order. Its errors are those of [Workspaces.Get].
//
// When they change, the handlers of Workspaces get an update whose two values may be equal.
// The handlers of each informer get one for each of the workspace's objects, as in a resync,
// so work that waited for a claim is queued at once.
func (w *Workspaces) AcceptedClaims(path logicalcluster.Path) (accepted []schema.GroupResource, err error) {
	bound, err := w.find(path)
	if err != nil {
		return nil, err
	}
	bound.Claims.Each(func(resource schema.GroupResource, state directory.ClaimState) {
		if state == directory.Accepted {
			accepted = append(accepted, resource)
		}
	})
	return accepted, nil
}

// bindingLag is how long a second watch of the bindings may be behind the first.
const bindingLag = 2 * time.Second

// Binding returns a workspace's APIBinding, which is shared: copy it before changing it. Its
// errors are those of [Workspaces.Wait].
//
// The factory keeps only a few fields of each binding. So the first call starts an informer
// of them all, and waits for the workspace's shard. [For] returns the same one.
func (w *Workspaces) Binding(ctx context.Context, path logicalcluster.Path) (binding *apisv1alpha2.APIBinding, err error) {
	all, err := For[*apisv1alpha2.APIBinding](w.factory, endpoints.Bindings)
	if err != nil {
		return nil, err
	}
	get := func() (*apisv1alpha2.APIBinding, error) {
		if _, err := w.Wait(ctx, path); err != nil {
			return nil, err
		}
		bound, err := w.find(path)
		if err != nil {
			return nil, err
		}
		lister := all.Lister().Cluster(logicalcluster.Name(bound.Name))
		if err := lister.Wait(ctx); err != nil {
			return nil, err
		}
		return lister.Get(bound.Binding)
	}
	_ = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, bindingLag, true, func(context.Context) (bool, error) {
		binding, err = get()
		return !apierrors.IsNotFound(err), nil
	})
	if apierrors.IsNotFound(err) {
		err = fmt.Errorf("%w: %w", ErrNotSynced, &syncstate.Error{Reason: syncstate.Waiting, Err: fmt.Errorf("the APIBinding of workspace %q is not cached yet", path)})
	}
	return binding, err
}

// isAlwaysClaimed reports whether an export can have a resource only by a claim.
func isAlwaysClaimed(resource schema.GroupResource) bool {
	return resource != endpoints.Bindings.GroupResource() && (resource.Group == "" || strings.HasSuffix(resource.Group, ".k8s.io") ||
		slices.Contains([]string{"apis.kcp.io", "core.kcp.io"}, resource.Group))
}

// watchClaims needs f.mu. It starts the watch of bindings if an informer's reads depend on them.
func (f *Factory) watchClaims() {
	if f.claims.Load() == nil && !f.stopped &&
		slices.ContainsFunc(f.shards.Shards, func(s *endpoints.Shard) bool { return s.Link().Service.Kind == endpoints.Export }) &&
		slices.ContainsFunc(f.members(), func(m member) bool { return isAlwaysClaimed(m.tracker().Resource.GroupResource()) }) {
		b := f.watchBindings()
		b.lasting = true
		f.claims.Store(b.Tracker)
	}
}

// whyUnclaimed returns an error if a workspace may hide objects of the informer's resource.
func (i *Informer[T]) whyUnclaimed(cluster string) error {
	f, resource := i.factory, i.tracker().Resource.GroupResource()
	if resource == endpoints.Bindings.GroupResource() {
		return nil // An export always sees the bindings to itself.
	}
	state, known := f.directory.ClaimOn(cluster, resource)
	switch bindings := f.claims.Load(); {
	case !known && bindings != nil && isAlwaysClaimed(resource):
		return bindings.WhyShardsUnknown(cluster)
	case state == "" || state == directory.Accepted:
		return nil
	}
	return fmt.Errorf("%w: %w", ErrClaimNotAccepted, &syncstate.Error{
		Reason: syncstate.ClaimNotAccepted, Err: fmt.Errorf("workspace %q %s the permission claim on %s", cluster, state, resource),
	})
}

// awaitClaims waits for the first attempts to read the bindings that reads depend on.
func (f *Factory) awaitClaims(ctx context.Context, scope store.Scope) error {
	bindings := f.claims.Load()
	if bindings == nil {
		return nil
	}
	cluster, _ := scope.Cluster()
	if err := bindings.Retry(ctx, scope, func() error { return bindings.WhyShardsUnknown(cluster) }); ctx.Err() != nil && !errors.Is(err, ErrStopped) {
		return err
	}
	return nil
}
