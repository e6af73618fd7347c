package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/leaf/keys"
	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/private"
)

// errLeft is the only way for the key of a workspace to be dropped.
var errLeft = errors.New("it is neither set up nor cleaned up")

// NewForWorkspaces returns a controller whose keys are the names of the factory's workspaces. Use it for what a provider keeps
// for each tenant, such as an account in a backend.
//
// setUp is called for each workspace that is bound, and again when its path, shard or permission claims change. cleanUp is
// called after the workspace has unbound or was deleted, so cleanUp cannot read or write in that workspace. A move does not
// call cleanUp, even a move to a shard outside the source. Both functions may return the same results as any reconcile, and
// must be safe to call again.
//
// To find the tenants that unbound while the process was down, use [ExternalKeys] with the names that your backend has, or
// informer.WithSavedCache. cleanUp is called for them 30 to 60 s after the start, when all shards have confirmed that they are
// gone.
//
// Some sources may lack shards: a Partition, shards.Static, or your own. With those, a workspace that the factory has never
// seen may be on another shard. So its key is dropped, and cleanUp is not called.
func NewForWorkspaces(f *informer.Factory, name string, setUp func(context.Context, informer.Workspace) error,
	cleanUp func(context.Context, logicalcluster.Name) error, opts ...Option,
) (*Controller, error) {
	if setUp == nil || cleanUp == nil {
		return nil, errors.New("a controller of workspaces needs the functions setUp and cleanUp")
	}
	reconcile := func(ctx context.Context, key string) error {
		cluster := logicalcluster.Name(cmp.Or(keys.Cluster(key), key))
		if !cluster.Path().IsValid() || strings.ContainsAny(cluster.String(), ":*") {
			return Terminal(fmt.Errorf("%q is not the name of a workspace's logical cluster, as in informer.Workspace.Name", key))
		}
		workspace, err := f.Workspaces().Wait(ctx, cluster.Path())
		if err == nil && sealed.Of(f).MayHaveUnbound(cluster.String()) { // setUp would finish a delete that is still to come.
			return fmt.Errorf("%w: workspace %q has unbound, and the watch of workspaces has not shown that yet", informer.ErrNotSynced, cluster)
		}
		if err == nil {
			return setUp(ctx, workspace)
		}
		switch err = cmp.Or(sealed.Of(f).WhyEnded(cluster.String()), err); {
		case errors.Is(err, informer.ErrWorkspaceGone):
			return cleanUp(ctx, cluster)
		case errors.Is(err, informer.ErrNotOwned):
			return fmt.Errorf("%w: %w", errLeft, err)
		}
		return err
	}
	return New(f, name, reconcile, append(slices.Clip(opts), func(s *settings) error {
		if sealed.Of(f).IsOneCluster() {
			return errors.New("the factory's source is one cluster, and so has no workspaces")
		}
		s.ofWorkspaces = true
		s.openers = append(s.openers, func(c *Controller) source {
			return sourceOf(c, sealed.Of(f).Workspaces(c.name), false, func(private.Change[informer.Workspace]) bool { return true })
		})
		return nil
	})...)
}
