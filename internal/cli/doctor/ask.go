package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/watchlist"
)

// question is a GET in a workspace.
type question struct {
	server    *rest.Config
	workspace logicalcluster.Path
	path      string
	query     url.Values
	patience  time.Duration // zero for the usual
}

func about(server *rest.Config, workspace logicalcluster.Path, resource schema.GroupVersionResource, name string) question {
	return question{server: server, workspace: workspace, path: path.Join("apis", resource.Group, resource.Version, resource.Resource, name)}
}

func (q question) with(query url.Values) question {
	q.query = query
	return q
}

func (q question) request() (*rest.Request, error) {
	config := dynamic.ConfigFor(q.server)
	var err error
	if config.Host, err = kcpurl.Normalize(config.Host); err != nil {
		return nil, err
	}
	config.WarningHandlerWithContext = rest.NoWarnings{}
	client, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, err
	}
	request := client.Get().AbsPath(q.workspace.RequestPath(), q.path).MaxRetries(2)
	for name := range q.query {
		request.Param(name, q.query.Get(name))
	}
	return request, nil
}

// ask decodes the answer. Its error is a stream's, so that the library gives the reason.
func ask[T any](ctx context.Context, q question) (answer *T, err error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(q.patience, target.Patience))
	defer cancel()
	request, err := q.request()
	if err != nil {
		return nil, &watchlist.Error{Phase: watchlist.PhaseConnect, Err: err}
	}
	body, err := request.Stream(ctx)
	if err != nil {
		return nil, &watchlist.Error{Phase: watchlist.PhaseProbe, Err: err}
	}
	defer body.Close()
	if answer = new(T); q.query.Has("watch") {
		return answer, nil // That it has begun is the answer.
	}
	if err := json.UnmarshalRead(body, answer); err != nil {
		return nil, fmt.Errorf("%w: %w", errNotKubernetes, err)
	}
	return answer, nil
}

var errNotKubernetes = errors.New("the answer is not from a Kubernetes API")

type list[T any] struct {
	Items []T `json:"items"`
}

func reasonOf(err error) informer.Reason {
	switch {
	case errors.Is(err, errNotKubernetes):
		return informer.ReasonBadAnswer
	case apierrors.IsNotFound(err):
		return informer.ReasonGatewayNotFound // Callers handle the 404s that kcp can give.
	}
	if reason := informer.ReasonOf(err); reason != "" {
		return reason
	}
	return informer.ReasonOf(&watchlist.Error{Err: err})
}

// cause leaves out what the checklist says already: the shard, the resource and the request.
func cause(err error) string {
	if failure, ok := errors.AsType[*watchlist.Error](err); ok {
		err = failure.Err
	}
	if errors.Is(err, context.DeadlineExceeded) && reasonOf(err) == informer.ReasonUnreachable {
		return "no answer in time"
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	return strings.Join(strings.Fields(err.Error()), " ")
}
