package informer

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shardwatch/shardwatch/internal/core/place"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
)

// AcceptedClaims returns the resources whose permission claims a workspace has accepted, in the export's order. It returns the
// same errors as [Workspaces.Get].
//
// When the accepted claims change, the handlers of Workspaces receive an update, in which the old and new values may be equal.
// The handlers of each informer also receive an update for each of the workspace's objects, as in a resync. So work that waited
// for a permission claim is queued at once, unless a predicate drops such updates.
func (w *Workspaces) AcceptedClaims(path logicalcluster.Path) (accepted []schema.GroupResource, err error) {
	member, err := w.find(path)
	if err != nil {
		return nil, err
	}
	for claim := range member.Marker.Claims.All() {
		if claim.Access == place.Accepted {
			accepted = append(accepted, schema.ParseGroupResource(claim.Name))
		}
	}
	return accepted, nil
}

// watchLag is how long a caller waits for one watch to catch up with another.
const watchLag = 5 * time.Second

var errBindingLags = trouble.NotSynced(trouble.New(trouble.Waiting, "the latest state of the workspace's APIBinding is not cached yet"))

// Binding returns a workspace's APIBinding. It is at least as new as the last event that the handlers of Workspaces have
// received. It is shared, so copy it before you change it. Binding returns the same errors as [Workspaces.Wait].
//
// The factory itself keeps only a few fields of each binding. So the first call starts an informer of APIBindings, and waits
// for the workspace's shard. [For] returns that same informer.
func (w *Workspaces) Binding(ctx context.Context, path logicalcluster.Path) (binding *apisv1alpha2.APIBinding, err error) {
	get := func() (*apisv1alpha2.APIBinding, error) {
		ws, err := w.Wait(ctx, path)
		if err != nil {
			return nil, err
		}
		member, p := w.directory.FindMember(ws.Name.String())
		if member == nil {
			return nil, errBindingLags
		}
		if !p.Home.Link().Service.CanBeAsked() {
			return nil, errors.New("only a shard or an export's virtual workspace has APIBindings")
		}
		all, err := w.allBindings()
		if err != nil {
			return nil, err
		}
		lister := all.Lister().Cluster(ws.Name)
		if err := lister.Wait(ctx); err != nil {
			return nil, err
		}
		if p.Home.Link().Service.Kind == shardset.Direct {
			return firstReady(lister.List(nil))
		}
		known := member.Marker
		cached, err := lister.Get(known.Name)
		if apierrors.IsNotFound(err) || err == nil && (cached.UID != known.UID || shardset.ParseVersion(cached.ResourceVersion) < known.Version) {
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

// firstReady is for a shard itself, where a workspace can have bindings to many exports.
func firstReady(bindings []*apisv1alpha2.APIBinding, err error) (*apisv1alpha2.APIBinding, error) {
	bindings = slices.DeleteFunc(bindings, func(b *apisv1alpha2.APIBinding) bool { return !place.IsReady(b) })
	if err != nil || len(bindings) == 0 {
		return nil, cmp.Or(err, errBindingLags)
	}
	return slices.MinFunc(bindings, func(a, b *apisv1alpha2.APIBinding) int { return cmp.Compare(a.Name, b.Name) }), nil
}
