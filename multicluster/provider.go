package multicluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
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

// Provider gives multicluster-runtime a cluster for each workspace that binds an APIExport, or for each workspace of another
// source. It is safe for concurrent use.
type Provider struct {
	factory    *informer.Factory
	scheme     *runtime.Scheme
	config     *rest.Config // routed, with no cluster in its Host
	httpClient *http.Client
	catalog    *catalog
	resources  *resources
	workspaces *informer.Workspaces
	starting   sync.Once
	replica    *replica // nil without replicas

	kinds        *kinds
	declaredOnly bool
	// service is what follows /services/ in the endpoints' URLs, once there are any.
	service atomic.Pointer[string]
	// eventsInFlight counts the Events of events.k8s.io that a stop waits for.
	eventsInFlight atomic.Int64

	ctx    context.Context // ends after the factory
	cancel context.CancelFunc

	mu       sync.RWMutex
	clusters map[logicalcluster.Name]*workspace
	engager  *engager // nil until Start
	awaited  map[form]*awaitedInformer
}

// New returns a provider for an APIExport. If config's Host ends in the export's workspace, export is the export's name.
// Otherwise it is the full path, such as root:provider:widgets. You can also name any other APIExportEndpointSlice, such as
// that of a Partition. The scheme needs only the types that the controllers use. A nil scheme means client-go's.
//
// New checks its arguments and sends no request.
func New(config *rest.Config, export string, scheme *runtime.Scheme, opts ...Option) (*Provider, error) {
	// kubectl ws writes an absolute path with a leading colon.
	path := logicalcluster.NewPath(strings.TrimPrefix(strings.TrimSpace(export), ":"))
	p, err := NewForSource(config, shards.APIExport(path.Split()), scheme, opts...)
	if err == nil {
		p.service.Store(new(exportService))
	}
	return p, err
}

// NewForSource is like [New], but for the workspaces of any source. With [shards.Initializing] or [shards.Terminating], those
// are the workspaces that wait for that WorkspaceType's controller. For another virtual workspace, pass
// [informer.WithWorkspaceMarker] to [WithFactoryOptions].
//
// Only an export's endpoints serve the same resources in all workspaces, and let each of them be watched across workspaces. On
// other endpoints, each workspace has its own discovery. Its client then reads from the cache only the kinds that are watched
// or given to [WithDeclaredType].
func NewForSource(config *rest.Config, source shards.Source, scheme *runtime.Scheme, opts ...Option) (*Provider, error) {
	var o options
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	scheme = cmp.Or(scheme, clientscheme.Scheme)
	kinds, err := newKinds(scheme, o)
	if err != nil {
		return nil, err
	}
	factory, err := informer.NewFactory(config, source, o.factory...)
	if err != nil {
		return nil, err
	}

	replicated := factory.Status().Replicas != nil
	p := &Provider{
		factory: factory, workspaces: factory.Workspaces(), config: routedConfig(factory, replicated),
		scheme: scheme, catalog: newCatalog(), kinds: kinds, resources: newResources(factory, kinds), declaredOnly: o.declaredOnly,
		clusters: map[logicalcluster.Name]*workspace{}, awaited: map[form]*awaitedInformer{},
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.httpClient, err = rest.HTTPClientFor(p.config)
	handler, handlerErr := p.workspaces.AddHandler(p.ctx, p.workspaceHandler())
	if replicated && handlerErr == nil {
		p.replica = newReplica(p, handler.ShutdownChan())
		p.resources.onStart = p.replica.followDeletes
	}
	if err := errors.Join(err, handlerErr, p.startDeclared()); err != nil {
		p.cancel()
		factory.Shutdown()
		return nil, err
	}
	return p, nil
}

// Factory returns the factory behind the provider, for its status, its readiness check, its metrics, its workspaces and
// informers of your own.
//
// A manager starts its provider only once it is the leader. The factory starts earlier if you call [Provider.Get] or
// [Provider.List], or start it yourself. If the provider is never started, you must shut the factory down.
func (p *Provider) Factory() *informer.Factory { return p.factory }

const exportService = "apiexport"

// serviceName is such as "apiexport" or "initializingworkspaces". It is empty for a shard
// itself, and until the source has named an endpoint.
func (p *Provider) serviceName() (name string) {
	if known := p.service.Load(); known != nil {
		return *known
	}
	status := p.factory.Status()
	for _, resource := range append(status.Resources, status.Workspaces) {
		if len(resource.Shards) > 0 {
			url := resource.Shards[0].URL
			if at := strings.LastIndex(url, "/services/"); at >= 0 {
				name, _, _ = strings.Cut(url[at+len("/services/"):], "/")
			}
			p.service.Store(new(name))
			return name
		}
	}
	return ""
}

func (p *Provider) servesOneExport() bool { return p.serviceName() == exportService }

// startFactory takes only the logger from ctx. Left alone, the factory would log
// to klog and not where the rest of the manager does.
func (p *Provider) startFactory(ctx context.Context) {
	p.starting.Do(func() { p.factory.Start(log.IntoContext(p.ctx, log.FromContext(ctx))) })
}

// Start runs the factory and engages workspaces until ctx ends. It returns after every call of Engage has returned. A
// multicluster-runtime manager calls it. A second call is an error. With replicas, it also fails as soon as it finds a
// controller that lacks [Provider.NewQueue] or [Provider.Guard].
//
// If aware is that manager, the factory is shut down after the manager's controllers have stopped, and before the manager's
// Start returns. Otherwise it is shut down before this Start returns.
func (p *Provider) Start(ctx context.Context, aware mc.Aware) error {
	if aware == nil {
		return errors.New("there is nothing to engage workspaces with: aware is nil")
	}
	ctx, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	engager := newEngager(ctx, aware)

	p.mu.Lock()
	if p.engager != nil {
		p.mu.Unlock()
		return errors.New("the provider has already been started")
	}
	p.engager = engager
	if _, isManager := aware.(localManager); isManager && p.replica != nil {
		p.replica.refuse = refuse
	}
	for _, w := range p.clusters {
		if w.engagement != nil {
			engager.engage(w.engagement)
		}
	}
	p.mu.Unlock()

	p.startFactory(ctx)
	managed := p.stopWithCaches(aware)
	if p.replica != nil {
		p.replica.passDeletes(ctx)
	}
	if _, err := p.workspaces.Wait(ctx, logicalcluster.Wildcard); informer.ReasonOf(err) == informer.ReasonBadURL {
		log.FromContext(ctx).Error(err, "Some workspaces cannot be engaged")
	}
	<-ctx.Done()
	if managed {
		time.AfterFunc(2*stopGrace, p.shutDown) // A reconcile may never return.
	} else {
		p.shutDown()
	}
	engager.wait()
	if errors.Is(context.Cause(ctx), errUnsafe) {
		return errUnsafe
	}
	return nil
}

// Get returns a workspace's cluster, by its logical cluster name or by its path. It returns the same value for as long as the
// workspace stays bound, whichever replica owns it. The error is:
//
//   - ErrClusterNotFound and [informer.ErrWorkspaceGone], if it has unbound or was deleted.
//   - ErrClusterNotFound and [informer.ErrWorkspaceUnknown], if no shard has a ready binding for it.
//   - ErrClusterNotFound and [informer.ErrNotOwned], if it has moved to a shard outside the source.
//   - [informer.ErrNotSynced], if it may be on a shard that does not respond. Get first waits, as a read does. This error is
//     not ErrClusterNotFound, because multicluster-runtime would then drop the request.
func (p *Provider) Get(ctx context.Context, name mc.ClusterName) (cluster.Cluster, error) {
	if p.replica != nil && isReconcile(ctx) && !isGuarded(ctx) {
		p.replica.stopManager()
		return nil, errUnsafe
	}
	p.startFactory(p.ctx)
	path := logicalcluster.NewPath(name.String())
	ws, err := p.workspaces.Wait(ctx, path)
	if errors.Is(err, informer.ErrNotSynced) {
		return nil, fmt.Errorf("finding workspace %q: %w", path, err)
	}
	if err != nil {
		return nil, clusterNotFound(err)
	}
	w, err := p.cluster(ws.Name)
	if err != nil {
		return nil, err
	}
	return w, nil
}

func clusterNotFound(cause error) error {
	return fmt.Errorf("%w: %w", mc.ErrClusterNotFound, cause)
}

// IndexField makes a field usable with client.MatchingFields, in every workspace, present and future, and in [Provider.List].
// It can be called at any time and sends no request: the index is built by the first list that uses it.
//
// Typed, unstructured and metadata-only objects are indexed separately. You can index a field again with the same function, for
// example at each engagement. The first index then stays. A different function for that field is an error.
func (p *Provider) IndexField(_ context.Context, obj client.Object, field string, extract client.IndexerFunc) error {
	if field == "" || extract == nil {
		return errors.New("a field index needs a name and a function")
	}
	form, err := formOf(p.scheme, obj)
	if err != nil {
		return err
	}
	return p.resources.addField(form, field, extract)
}

// List lists a type across all bound workspaces, from the cache. It takes the same options as a workspace's cache.
// logicalcluster.From returns each item's workspace.
//
// It waits for the first response of every shard. If the list may lack objects, for example because a shard is down, it is
// filled with the known objects. The error is then [informer.ErrIncomplete], unless [informer.WithPartialSync] is given. The
// list has no objects from a workspace that has not accepted the permission claim on the resource. While no workspace is bound,
// the list is empty.
func (p *Provider) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	return asTimeout(ctx, p.list(ctx, list, opts))
}

func (p *Provider) list(ctx context.Context, list client.ObjectList, opts []client.ListOption) error {
	q, err := p.newQuery(list, opts)
	if err == nil {
		err = p.whyNotDeclared(q.form)
	}
	if err != nil {
		return err
	}
	p.startFactory(p.ctx)
	r, err := p.resource(ctx, q.form)
	switch {
	case err != nil:
		return err
	case r == nil:
		list.SetContinue("")
		return meta.SetList(list, nil)
	}
	return q.run(ctx, r, everywhere, list)
}

// resource returns a form's informer. Starting one takes a workspace to ask for
// discovery, so while none is bound the informer may be nil.
func (p *Provider) resource(ctx context.Context, f form) (*resource, error) {
	if r := p.resources.running(f); r != nil {
		return r, nil
	}
	// No workspace has this path, so this waits for every shard.
	_, unknown := p.workspaces.Wait(ctx, logicalcluster.Wildcard)
	bound := p.workspaces.List()
	// At random, so that a caller who retries gets past a shard that is down.
	for _, n := range rand.Perm(len(bound)) {
		r, err := p.resourceVia(ctx, bound[n].Name, f)
		if !errors.Is(err, mc.ErrClusterNotFound) {
			return r, err
		}
	}
	if errors.Is(unknown, informer.ErrNotSynced) {
		return nil, unknown
	}
	return nil, nil
}
