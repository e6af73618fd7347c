package multicluster

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/log"
	mc "sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

var (
	_ mc.Provider         = (*Provider)(nil)
	_ mc.ProviderRunnable = (*Provider)(nil)
)

// Provider gives multicluster-runtime a cluster for each workspace that binds an
// APIExport. It is safe for concurrent use.
type Provider struct {
	factory    *informer.Factory
	scheme     *runtime.Scheme
	config     *rest.Config // routed, with no cluster in its Host
	httpClient *http.Client
	catalog    *catalog
	resources  *resources
	patience   *patience
	// following is the handler that keeps clusters in step with the bindings.
	following *informer.Registration

	ctx    context.Context // ends when Start returns
	cancel context.CancelFunc

	mu       sync.RWMutex
	clusters map[logicalcluster.Name]*workspace
	engager  *engager // nil until Start
}

// New returns a provider for an APIExport. export is its name, if config's Host
// ends in the export's workspace, or else its path, as in root:provider:widgets.
// The name of any other APIExportEndpointSlice, such as a partitioned one, will do
// as well. The scheme needs only the types that the controllers use.
//
// New checks its arguments and sends no request.
func New(config *rest.Config, export string, scheme *runtime.Scheme, opts ...Option) (*Provider, error) {
	if scheme == nil {
		return nil, errors.New("the scheme is nil")
	}
	o := options{factory: []informer.FactoryOption{informer.WithMoveGrace(defaultMoveGrace)}}
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	factory, err := informer.NewFactory(config, shards.APIExport(logicalcluster.NewPath(export).Split()), o.factory...)
	if err != nil {
		return nil, err
	}

	p := &Provider{
		factory: factory, scheme: scheme, config: routedConfig(factory), patience: newPatience(),
		catalog: newCatalog(), resources: newResources(factory, o.informer),
		clusters: map[logicalcluster.Name]*workspace{},
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	if p.httpClient, err = rest.HTTPClientFor(p.config); err == nil {
		p.following, err = factory.Workspaces().AddHandler(p.ctx, informer.Handler[informer.Workspace]{OnAdd: p.add, OnDelete: p.remove})
	}
	if err != nil {
		p.cancel()
		factory.Shutdown()
		return nil, err
	}
	return p, nil
}

// Factory returns the factory behind the provider, for its status, its readiness
// check, its metrics and informers of your own.
//
// A manager starts its provider only once it leads. To have [Provider.Get] and
// [Provider.List] work on every replica, start the factory yourself beforehand.
func (p *Provider) Factory() *informer.Factory { return p.factory }

// Start runs the factory and engages workspaces until ctx ends. It then shuts the
// factory down, and returns once every call of Engage has. A multicluster-runtime
// manager calls it; a second call is an error.
func (p *Provider) Start(ctx context.Context, aware mc.Aware) error {
	if aware == nil {
		return errors.New("there is nothing to engage workspaces with: aware is nil")
	}
	// A manager's context has no logger, and the factory would fall back to klog.
	ctx = log.IntoContext(ctx, log.FromContext(ctx))
	engager := newEngager(ctx, aware)

	p.mu.Lock()
	if p.engager != nil {
		p.mu.Unlock()
		return errors.New("the provider has already been started")
	}
	p.engager = engager
	for _, w := range p.clusters {
		engager.engage(w)
	}
	p.mu.Unlock()

	p.factory.Start(ctx)
	<-ctx.Done()
	p.cancel()
	// This waits for add and remove, so the clusters no longer change.
	p.factory.Shutdown()
	engager.wait()
	for _, w := range p.clusters {
		w.recorders.stop()
	}
	return nil
}

func (p *Provider) add(ws informer.Workspace, _ bool) {
	w, err := newWorkspace(p, ws.Name)
	if err != nil {
		log.Log.WithName("shardwatch").Error(err, "Cannot make a client for a workspace", "cluster", ws.Name)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clusters[ws.Name] = w
	if p.engager != nil {
		p.engager.engage(w)
	}
}

func (p *Provider) remove(ws informer.Workspace) {
	p.mu.Lock()
	w := p.clusters[ws.Name]
	delete(p.clusters, ws.Name)
	p.mu.Unlock()
	if w != nil {
		w.leave()
	}
}

// Get returns a workspace's cluster, by its logical cluster name or by its path.
// It is the same value for as long as the workspace stays bound. The error is:
//
//   - ErrClusterNotFound and [informer.ErrWorkspaceGone], if it has left.
//   - ErrClusterNotFound and [informer.ErrWorkspaceUnknown], if no shard has it.
//   - [informer.ErrNotSynced], after waiting as a read does, if a shard that has
//     yet to answer may have it. This is not ErrClusterNotFound, on which
//     multicluster-runtime drops the request.
func (p *Provider) Get(ctx context.Context, name mc.ClusterName) (cluster.Cluster, error) {
	var w *workspace
	err := p.patience.wait(ctx, func() trouble { return trouble{} }, func() (err error) {
		w, err = p.find(logicalcluster.NewPath(name.String()))
		return err
	})
	if err != nil {
		return nil, err
	}
	return w, nil
}

func (p *Provider) find(path logicalcluster.Path) (*workspace, error) {
	synced := p.following.HasSynced()
	ws, err := p.factory.Workspaces().Get(path)
	switch {
	case errors.Is(err, informer.ErrNotSynced):
		return nil, err
	case errors.Is(err, informer.ErrWorkspaceUnknown) && !synced:
		return nil, fmt.Errorf("%w: %w", err, p.whyNotSynced())
	case err != nil:
		return nil, clusterNotFound(err)
	}
	p.mu.RLock()
	defer p.mu.RUnlock()
	if w := p.clusters[ws.Name]; w != nil {
		return w, nil
	}
	return nil, fmt.Errorf("%w: workspace %q has only just been bound", informer.ErrNotSynced, path)
}

// whyNotSynced keeps only the text of the causes, so that a shard's 404 cannot
// pass for an object's.
func (p *Provider) whyNotSynced() error {
	switch err := p.factory.Ready(); {
	case err == nil:
		return informer.ErrNotSynced
	case errors.Is(err, informer.ErrStopped):
		return err
	default:
		return fmt.Errorf("the workspaces are %w (%s)", informer.ErrNotSynced, err.Error())
	}
}

func clusterNotFound(cause error) error {
	return fmt.Errorf("%w: %w", mc.ErrClusterNotFound, cause)
}

// IndexField makes a field usable with client.MatchingFields, in every workspace,
// present and future, and in [Provider.List]. It can be called at any time and
// sends no request: the index is built by the first list that uses it.
//
// Typed, unstructured and metadata-only objects are indexed apart. If the field
// already has an index, that one stays.
func (p *Provider) IndexField(_ context.Context, obj client.Object, field string, extract client.IndexerFunc) error {
	if field == "" || extract == nil {
		return errors.New("a field index needs a name and a function")
	}
	form, err := formOf(p.scheme, obj)
	if err != nil {
		return err
	}
	p.resources.addField(form, field, extract)
	return nil
}

// List lists a type across all workspaces, from the cache and with the options
// that a workspace's cache takes. logicalcluster.From tells each item's workspace.
//
// It needs the first answer of every shard, unless [informer.WithPartialSync] is
// given. While no workspace is bound, the list is empty.
func (p *Provider) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	q, err := p.newQuery(list, opts)
	if err != nil {
		return err
	}
	return p.patience.wait(ctx, func() trouble { return trouble{form: q.form} }, func() error {
		r := p.resources.running(q.form)
		if r == nil {
			synced := p.following.HasSynced()
			switch w := p.anyWorkspace(); {
			case w != nil:
				if r, err = w.resource(ctx, q.form); err != nil {
					return err
				}
			case synced:
				return meta.SetList(list, nil)
			default:
				return p.whyNotSynced()
			}
		}
		return q.run(r, everywhere, list)
	})
}

// anyWorkspace picks at random, so that a caller who retries gets past a shard
// that is down. It returns nil if there is none.
func (p *Provider) anyWorkspace() *workspace {
	p.mu.RLock()
	defer p.mu.RUnlock()
	skip := rand.IntN(max(len(p.clusters), 1))
	for _, w := range p.clusters {
		if skip--; skip < 0 {
			return w
		}
	}
	return nil
}
