package informer

import (
	"cmp"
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

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/core/store"
	"github.com/shardwatch/shardwatch/internal/directory"
	"github.com/shardwatch/shardwatch/internal/syncstate"
)

// AcceptedClaims returns the resources whose permission claims a workspace has accepted, in
// the export's order. Its errors are those of [Workspaces.Get].
//
// When they change, the handlers of Workspaces get an update whose two values may be equal.
// The handlers of each informer get one for each of the workspace's objects, as in a resync,
// so work that waited for a claim is queued at once, unless a predicate drops such updates.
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

// watchLag is how long a caller waits for one watch to catch up with another.
const watchLag = 5 * time.Second

var errBindingLags = waiting(errors.New("the latest state of the workspace's APIBinding is not cached yet"))

func waiting(cause error) error {
	return fmt.Errorf("%w: %w", ErrNotSynced, &syncstate.Error{Reason: syncstate.Waiting, Err: cause})
}

// Binding returns a workspace's APIBinding, no older than the handlers of Workspaces have heard.
// It is shared: copy it before changing it. Its errors are those of [Workspaces.Wait].
//
// The factory keeps only a few fields of each binding. So the first call starts an informer
// of them all, and waits for the workspace's shard. [For] returns the same one.
func (w *Workspaces) Binding(ctx context.Context, path logicalcluster.Path) (binding *apisv1alpha2.APIBinding, err error) {
	get := func() (*apisv1alpha2.APIBinding, error) {
		ws, err := w.Wait(ctx, path)
		if err != nil {
			return nil, err
		}
		if shard := w.directory.Locate(ws.Name.String()).Shard; shard != nil && !shard.Link().Service.SeesMoves() {
			return nil, errors.New("only a shard or an export's virtual workspace has APIBindings")
		}
		all, err := For[*apisv1alpha2.APIBinding](w.factory, shardset.Bindings)
		if err != nil {
			return nil, err
		}
		lister := all.Lister().Cluster(ws.Name)
		if err := lister.Wait(ctx); err != nil {
			return nil, err
		}
		known := w.directory.BindingOf(ws.Name.String())
		if known == nil {
			return nil, errBindingLags
		}
		cached, err := lister.Get(known.Name)
		if apierrors.IsNotFound(err) || err == nil && (cached.UID != known.UID || !directory.AtLeast(cached.ResourceVersion, known.Version)) {
			return nil, errBindingLags
		}
		return cached, err
	}
	_ = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, watchLag, true, func(context.Context) (bool, error) {
		binding, err = get()
		return !errors.Is(err, errBindingLags), nil
	})
	return binding, err
}

// isAlwaysClaimed reports whether an export can have a resource only by a claim.
func isAlwaysClaimed(resource schema.GroupResource) bool {
	return resource != shardset.Bindings.GroupResource() && (resource.Group == "" || strings.HasSuffix(resource.Group, ".k8s.io") ||
		slices.Contains([]string{"apis.kcp.io", "core.kcp.io"}, resource.Group))
}

// watchClaims needs f.mu. It starts the watch of bindings if an informer's reads depend on them.
func (f *Factory) watchClaims() {
	if f.claims.Load() == nil && !f.stopped &&
		slices.ContainsFunc(f.shards.Shards, func(s *shardset.Shard) bool { return s.Link().Service.Kind == shardset.Export }) &&
		(f.workspaces != nil || slices.ContainsFunc(f.members(), func(m member) bool { return isAlwaysClaimed(m.tracker().Resource.GroupResource()) })) {
		b := f.watchBindings()
		b.lasting = true
		f.claims.Store(b.Tracker)
	}
}

// claimOn returns the empty state for a resource that needs no claim.
func (i *Informer[T]) claimOn(cluster string) directory.ClaimState {
	resource := i.tracker().Resource.GroupResource()
	if resource == shardset.Bindings.GroupResource() {
		return "" // An export always sees the bindings to itself.
	}
	state, _ := i.factory.directory.ClaimOn(cluster, resource)
	return state
}

// whyUnclaimed returns an error if a workspace may hide objects of the informer's resource. For
// a list, the last state seen is enough. To call an object absent, it must be current.
func (i *Informer[T]) whyUnclaimed(cluster string, forList bool) error {
	state, resource := i.claimOn(cluster), i.tracker().Resource.GroupResource()
	describe := func() error {
		return fmt.Errorf("workspace %q %s the permission claim on %s", cluster, state, resource)
	}
	switch bindings := i.factory.claims.Load(); {
	case state == "":
		return nil
	case state == directory.Rejected, state == directory.Unanswered:
		return fmt.Errorf("%w: %w", ErrClaimNotAccepted, &syncstate.Error{Reason: syncstate.ClaimNotAccepted, Err: describe()})
	case state == directory.Unapplied:
		return waiting(describe())
	case i.tracker().LagsAClaim(cluster):
		return waiting(fmt.Errorf("%w just now, and its objects may be on their way", describe()))
	case bindings == nil, forList && (state == directory.Accepted || i.cache.Store.HasCluster(cluster)):
		return nil
	default:
		return bindings.WhyShardsUnknown(cluster)
	}
}

// awaitClaim waits for the first attempt to read a workspace's binding, and for the objects of
// a claim that it has just accepted. It returns List's error if that is not yet known.
func (i *Informer[T]) awaitClaim(ctx context.Context, cluster string) error {
	if bindings := i.factory.claims.Load(); bindings != nil && i.claimOn(cluster) == directory.Unread {
		if err := bindings.Retry(ctx, store.InCluster(cluster), func() error {
			if i.claimOn(cluster) != directory.Unread {
				return nil
			}
			return i.whyUnclaimed(cluster, true)
		}); err != nil {
			return err
		}
	}
	if i.claimOn(cluster) != directory.Accepted {
		return nil
	}
	if wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, watchLag, true, func(context.Context) (bool, error) {
		return !i.tracker().LagsAClaim(cluster), nil
	}) != nil {
		why := i.whyUnclaimed(cluster, true)
		if ctx.Err() != nil && why != nil {
			return fmt.Errorf("%w: %w", ctx.Err(), why)
		}
		return cmp.Or(why, ctx.Err())
	}
	return nil
}

// awaitBindings waits for the first attempts to read the bindings that reads depend on, or for
// the end of a partial sync.
func (f *Factory) awaitBindings(ctx context.Context) error {
	bindings := f.claims.Load()
	if bindings == nil {
		return nil
	}
	err := bindings.Retry(ctx, store.Scope{}, func() error { return pending([]*syncstate.Tracker{bindings}) })
	if ctx.Err() != nil && !errors.Is(err, ErrStopped) {
		return err
	}
	return nil
}
