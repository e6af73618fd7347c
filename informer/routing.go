package informer

import (
	"context"
	"fmt"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/keys"
	"github.com/shardwatch/shardwatch/internal/store"
	"github.com/shardwatch/shardwatch/roundtripper"
)

// Config returns a config that sends /clusters/<name or path>/… to the shard
// that holds that workspace now. Its Host has no /clusters/…, as kcp's cluster
// clientsets expect; for a plain client, add one with kcp's client.SetCluster.
//
// A request for a workspace that no shard holds fails with [ErrWorkspaceUnknown]
// or [ErrWorkspaceGone], and is not sent. A workspace is found by its cached
// objects; the first that has none makes the factory watch APIBindings. So
// straight on shards, a workspace with no binding is gone with its last object.
func (f *Factory) Config() *rest.Config { return f.pool.Routed(f.locate) }

func (f *Factory) locate(ctx context.Context, path logicalcluster.Path) (logicalcluster.Name, *roundtripper.Conn, error) {
	name := path.String()
	home, present := f.holder(name)
	for !present {
		// Wait for the bindings on their way, but not for a shard that is failing.
		bindings := f.watchBindings()
		changed, settled := bindings.tracker.changes(), bindings.tracker.settled(store.Scope{})
		name = nameOf(bindings, path)
		if home, present = f.holder(name); present {
			break
		}
		if settled {
			return "", nil, f.whyNowhere(path, name, home)
		}
		select {
		case <-changed:
		case <-f.ctx.Done():
		case <-ctx.Done():
			return "", nil, fmt.Errorf("%w: %w: %v", workspaceError(path, false), ctx.Err(), bindings.tracker.whyPending())
		}
	}
	l := home.link.Load()
	return logicalcluster.Name(name), l.conn, l.refused
}

// holder is the home of a cluster that takes requests. An export's virtual
// workspace goes on showing the claimed objects of one that has unbound.
func (f *Factory) holder(cluster string) (home *shard, present bool) {
	home, present = f.locations.home(cluster)
	if from, _ := f.locations.unbound.Get(cluster); present && from == home && strings.Contains(home.link.Load().URL, "/services/apiexport/") {
		present = len(f.watchBindings().store.List(store.InCluster(cluster))) > 0
	}
	return home, present
}

// nameOf returns the cluster that has a path, or last had it, or else the path itself.
func nameOf(bindings *Informer[*apisv1alpha2.APIBinding], path logicalcluster.Path) string {
	if found, _ := bindings.store.ByIndex(store.Scope{}, pathIndex, path.String()); len(found) > 0 {
		return keys.Cluster(found[0].Key)
	}
	former, _ := bindings.factory.locations.formerPaths.Get(path.String())
	if name, ok := former.(string); ok && !path.Empty() {
		return name
	}
	return path.String()
}

// whyNowhere explains a workspace that no shard holds. last is where it was.
func (f *Factory) whyNowhere(path logicalcluster.Path, name string, last *shard) error {
	f.mu.Lock()
	stopped, answered := f.stopped, f.answered
	f.mu.Unlock()
	switch {
	case stopped:
		return fmt.Errorf("the factory has %w", ErrStopped)
	case !answered:
		return fmt.Errorf("%w: %s", workspaceError(path, false), f.sourcePending().Error())
	}
	// Only the bindings can tell a workspace that has left from one with no objects.
	if last == nil || !last.left.Load() {
		if doubt := f.watchBindings().tracker.whyUnknown(name, ""); doubt != nil {
			return fmt.Errorf("%w: %w", workspaceError(path, false), doubt)
		}
	}
	if last != nil {
		return workspaceError(path, f.moves == nil || !f.moves.mayBeMoving(name, last))
	}
	return workspaceError(path, false)
}
