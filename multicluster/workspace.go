package multicluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	mc "sigs.k8s.io/multicluster-runtime/pkg/multicluster"
)

var _ cluster.Cluster = (*workspace)(nil)

// workspace is one binding of one workspace, as a controller-runtime cluster. It
// holds no goroutine, watch or connection until it records an Event.
type workspace struct {
	provider  *Provider
	name      logicalcluster.Name
	client    client.Client
	live      liveReader
	recorders recorders
	catalog   *catalog
	started   atomic.Bool
	// engagement is nil while it is another replica's. The provider's lock guards it.
	engagement *engagement

	ctx    context.Context // ends when it leaves or the provider stops
	cancel context.CancelCauseFunc
}

func newWorkspace(p *Provider, name logicalcluster.Name) (*workspace, error) {
	w := &workspace{provider: p, name: name, catalog: p.catalog}
	if !p.servesOneExport() {
		w.catalog = newCatalog()
	}
	var err error
	if w.client, err = w.newClient(&client.CacheOptions{Reader: clientReader{w}, Unstructured: true}); err != nil {
		return nil, err
	}
	w.live = newLiveReader(w)
	w.recorders.workspace = w
	w.ctx, w.cancel = context.WithCancelCause(p.ctx)
	return w, nil
}

func (w *workspace) newClient(cached *client.CacheOptions) (client.Client, error) {
	return client.New(w.GetConfig(), client.Options{
		HTTPClient: w.provider.httpClient, Scheme: w.provider.scheme, Mapper: w.mapper(), Cache: cached,
	})
}

// leave takes ErrWorkspaceGone or ErrNotOwned.
func (w *workspace) leave(why error) { w.cancel(notFoundAs(w.name, why)) }

// left returns an error once the binding is gone, or the workspace has moved out of the source.
func (w *workspace) left() error {
	if cause := context.Cause(w.ctx); errors.Is(cause, mc.ErrClusterNotFound) {
		return cause
	}
	return nil
}

// shard is empty once the workspace has left.
func (w *workspace) shard() string {
	ws, _ := w.provider.workspaces.Get(w.name.Path())
	return ws.Shard
}

// resource returns the shared informer of a type, and starts it if it is new.
func (w *workspace) resource(ctx context.Context, f form) (*resource, error) {
	if r := w.provider.resources.running(f); r != nil {
		return r, nil
	}
	if service := w.provider.serviceName(); f.gvk.Kind != "LogicalCluster" && (service == "initializingworkspaces" || service == "terminatingworkspaces") {
		return nil, fmt.Errorf("only LogicalClusters can be cached or watched in %s, and not a %s: read it with the client", service, f.gvk.Kind)
	}
	mapping, err := w.mapper().mapping(ctx, f.gvk.GroupKind(), f.gvk.Version)
	if meta.IsNoMatchError(err) {
		return nil, &notExportedError{f, err}
	}
	if err != nil {
		return nil, err
	}
	return w.provider.resources.start(f, mapping)
}

// notExportedError is a kind that the export's discovery lacks.
type notExportedError struct {
	form    form
	noMatch error
}

func (e *notExportedError) Error() string {
	return e.noMatch.Error() + ": the export neither has nor claims it"
}

func (e *notExportedError) Unwrap() error { return e.noMatch }

func (w *workspace) mapper() mapper { return mapper{w} }

func (w *workspace) GetConfig() *rest.Config {
	config := rest.CopyConfig(w.provider.config)
	config.Host += w.name.Path().RequestPath()
	return config
}

func (w *workspace) GetHTTPClient() *http.Client          { return w.provider.httpClient }
func (w *workspace) GetScheme() *runtime.Scheme           { return w.provider.scheme }
func (w *workspace) GetRESTMapper() meta.RESTMapper       { return w.mapper() }
func (w *workspace) GetCache() cache.Cache                { return workspaceCache{workspace: w, waits: true} }
func (w *workspace) GetFieldIndexer() client.FieldIndexer { return w.GetCache() }
func (w *workspace) GetClient() client.Client             { return w.client }
func (w *workspace) GetAPIReader() client.Reader          { return &w.live }

func (w *workspace) GetEventRecorder(name string) events.EventRecorder {
	return eventsRecorder{&w.recorders, name}
}

func (w *workspace) GetEventRecorderFor(name string) record.EventRecorder {
	return coreRecorder{&w.recorders, name}
}

// Start only waits, as the provider runs everything.
func (w *workspace) Start(ctx context.Context) error {
	if w.started.Swap(true) {
		return errors.New("informer already started") // These are controller-runtime's words.
	}
	select {
	case <-ctx.Done():
	case <-w.ctx.Done():
	}
	return nil
}
