package shards

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/leaf/sealed"
	"github.com/shardwatch/shardwatch/internal/leaf/sourcectx"
	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
)

// SingleCluster returns a source for the one cluster that the factory's rest.Config names: a plain Kubernetes cluster, or the
// kcp workspace at the end of its Host. Use it for the other side of a controller that copies objects, or for a provider's own
// workspace. Pass it directly to informer.NewFactory. It cannot be wrapped in a [Func].
//
// Such a factory works as client-go does. Its keys are namespace/name, whatever annotations an object has. Where a call takes a
// workspace, leave that empty. Factory.Config needs no /clusters/… either.
//
// The factory cannot check deletes, so it delivers each one at once. If a kcp workspace moves to another shard, that looks like
// deletes and then adds.
func SingleCluster() Source { return SingleWorkspace(logicalcluster.None) }

// SingleWorkspace is like [SingleCluster], but for another workspace of the kcp that the factory's rest.Config names.
func SingleWorkspace(path logicalcluster.Path) Source {
	// kubectl ws writes an absolute path with a leading colon.
	source := &one{path: logicalcluster.NewPath(strings.TrimPrefix(strings.TrimSpace(path.String()), ":"))}
	source.locator = sealed.New(source.locate)
	return source
}

type one struct {
	locator
	path logicalcluster.Path
}

type locator = sealed.Value[func(*rest.Config) (*sourcectx.OneCluster, error)]

func (o *one) locate(base *rest.Config) (*sourcectx.OneCluster, error) {
	if base == nil {
		return nil, errNilConfig
	}
	_, path, err := kcpurl.Split(base.Host)
	if err != nil {
		return nil, fmt.Errorf("the rest.Config's host: %w", err)
	}
	if path = cmp.Or(o.path, path); path.Empty() {
		return new(sourcectx.OneCluster), nil
	}
	return &sourcectx.OneCluster{Path: path.RequestPath()}, kcpurl.CheckCluster(path)
}

func (o *one) Validate(base *rest.Config) error {
	_, err := o.locate(base)
	return err
}

// NameInSavedCache tells a saved cache which cluster the objects are from.
func (o *one) NameInSavedCache() string { return "only " + o.path.String() }

func (o *one) Run(ctx context.Context, base *rest.Config, report func([]Endpoint, error)) {
	if sourcectx.From(ctx).One == nil {
		// The factory would watch all workspaces of that server.
		report(nil, errors.New("shards.SingleCluster and shards.SingleWorkspace cannot be wrapped: give them to NewFactory itself"))
		return
	}
	url, err := kcpurl.Normalize(base.Host)
	report([]Endpoint{{URL: url}}, err)
}
