package target

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"github.com/kcp-dev/sdk/apis/core"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/roundtripper"
	"github.com/shardwatch/shardwatch/watchlist"
)

// Exports is kcp's resource of APIExports.
var Exports = apisv1alpha2.SchemeGroupVersion.WithResource("apiexports")

// ErrNoShards is for a source that names none.
var ErrNoShards = errors.New("there are no shards to ask; an export has none until a workspace binds it")

// pluginTimeout is for an exec plugin, which may ask a person to log in.
const pluginTimeout = 15 * time.Second

// Connection is a target with a server and a user. It is safe for concurrent use.
type Connection struct {
	*Target
	Config *rest.Config
	pool   *roundtripper.Pool
}

// Connect sends no request. Close the result.
func (t *Target) Connect(config *rest.Config) (*Connection, error) {
	pool, err := roundtripper.NewPool(config, t.Hosts)
	if err != nil {
		return nil, err
	}
	return &Connection{t, config, pool}, nil
}

// Close closes the connections to all servers.
func (c *Connection) Close() { c.pool.Close() }

// Server returns the config for the kubeconfig's own server.
func (c *Connection) Server() *rest.Config { return c.pool.Base() }

// SliceWorkspace returns the workspace of --export, or else that of the kubeconfig. It may be empty.
func (c *Connection) SliceWorkspace() logicalcluster.Path {
	return cmp.Or(c.Workspace, c.KubeconfigWorkspace())
}

// KubeconfigWorkspace returns the workspace at the end of the server's URL. It may be empty.
func (c *Connection) KubeconfigWorkspace() logicalcluster.Path {
	_, workspace, _ := kcpurl.Split(c.Config.Host) // The pool has checked it.
	return workspace
}

// AwaitPlugin runs the kubeconfig's exec plugin, if it has one, so that a slow login makes no other request time out.
// If the plugin fails, the next request reports that.
func (c *Connection) AwaitPlugin(ctx context.Context) {
	if c.Config.ExecProvider != nil && c.Config.Host != "" {
		_, _ = Get[struct{}](ctx, Request{Server: c.Server(), Workspace: core.RootCluster.Path(), Path: "api", Timeout: pluginTimeout})
	}
}

// UseOnlyExport is for a command line that names no source. It takes the APIExport of the kubeconfig's
// workspace, and returns an error unless there is exactly one.
func (t *Target) UseOnlyExport(ctx context.Context) error {
	names, err := t.exportsInKubeconfig(ctx)
	switch {
	case err != nil:
	case len(names) == 0:
		err = errors.New("the kubeconfig's workspace has no APIExport")
	case len(names) > 1:
		err = fmt.Errorf("the kubeconfig's workspace has several APIExports: %s", strings.Join(names, ", "))
	default:
		t.Export, t.Source = names[0], withKCPNames{shards.APIExport(logicalcluster.None, names[0])}
		return nil
	}
	return fmt.Errorf("say where to look, with --export root:provider:widgets, --shard NAME=URL or --all-shards (%w)", err)
}

func (t *Target) exportsInKubeconfig(ctx context.Context) (names []string, _ error) {
	login, err := t.Login()
	if err != nil {
		return nil, err
	}
	c, err := t.Connect(login.Config)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	if c.SliceWorkspace().Empty() {
		return nil, errors.New("the kubeconfig's server does not end in /clusters/WORKSPACE")
	}
	c.AwaitPlugin(ctx)
	if names, err = c.Names(ctx, c.SliceWorkspace(), Exports); err != nil {
		return nil, fmt.Errorf("the APIExports of the kubeconfig's workspace cannot be listed: %s", Cause(err))
	}
	return names, nil
}

// Names lists the objects of a cluster-scoped resource through the kubeconfig's server.
func (c *Connection) Names(ctx context.Context, workspace logicalcluster.Path, resource schema.GroupVersionResource) (names []string, _ error) {
	all, err := Get[Page[metav1.PartialObjectMetadata]](ctx, NewRequest(c.Server(), workspace, resource, ""))
	if err != nil {
		return nil, err
	}
	for _, item := range all.Items {
		names = append(names, item.Name)
	}
	return names, nil
}

// Shard is one endpoint of the source.
type Shard struct {
	Name, URL string
	Service   shardset.Service
	// Scope is the one workspace that the URL names, or the wildcard.
	Scope logicalcluster.Path
	// Err is why the URL cannot be used. Server is then nil.
	Err    error
	Server *rest.Config
}

// Request lists a resource in all workspaces that the endpoint is for.
func (s *Shard) Request(resource schema.GroupVersionResource) Request {
	return NewRequest(s.Server, s.Scope, resource, "")
}

// Shards runs the source until it names its endpoints or fails. They are sorted by name.
func (c *Connection) Shards(ctx context.Context) (all []*Shard, _ error) {
	endpoints, err := c.firstAnswer(ctx)
	for _, endpoint := range endpoints {
		s := &Shard{URL: kcpurl.NormalizeEndpoint(endpoint.URL)}
		if slices.ContainsFunc(all, func(other *Shard) bool { return other.URL == s.URL }) {
			continue
		}
		host, _, _ := strings.Cut(strings.TrimPrefix(kcpurl.Redact(s.URL), "https://"), "/services/")
		s.Name, s.Service = cmp.Or(endpoint.Name, host, "with no URL"), shardset.ServiceOf(s.URL)
		_, s.Scope, _ = kcpurl.Endpoint(s.URL) // The pool refuses a malformed one.
		if conn, err := c.pool.Open(s.URL); err != nil {
			s.Err = &watchlist.Error{Phase: watchlist.PhaseConnect, Err: err}
		} else {
			s.Server = conn.Config()
		}
		all = append(all, s)
	}
	slices.SortStableFunc(all, func(a, b *Shard) int { return cmp.Compare(a.Name, b.Name) })
	return all, err
}

func (c *Connection) firstAnswer(ctx context.Context) (endpoints []shards.Endpoint, err error) {
	ctx, cancel := context.WithTimeout(logr.NewContext(ctx, logr.Discard()), ShortTimeout)
	defer cancel()
	var first sync.Once
	err = fmt.Errorf("the list of shards: %w", context.DeadlineExceeded)
	c.Source.Run(ctx, c.Server(), func(named []shards.Endpoint, failure error) {
		first.Do(func() { endpoints, err = named, failure })
		cancel()
	})
	return endpoints, err
}

// OnEach calls do for all shards at once, and returns the results in their order. It skips a shard that has an Err, and returns that.
func OnEach[T any](all []*Shard, do func(*Shard) (T, error)) ([]T, []error) {
	results, errs := make([]T, len(all)), make([]error, len(all))
	var running sync.WaitGroup
	for n, shard := range all {
		if errs[n] = shard.Err; shard.Err == nil {
			running.Go(func() { results[n], errs[n] = do(shard) })
		}
	}
	running.Wait()
	return results, errs
}
