package target

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/watchlist"
)

// ShortTimeout is the limit for a request whose response is small.
const ShortTimeout = 6 * time.Second

// Request is a GET in a workspace. If Workspace is empty, the server's Host is used as it is.
type Request struct {
	Server    *rest.Config
	Workspace logicalcluster.Path
	Path      string
	Query     url.Values
	// Accept defaults to JSON, and Timeout to [ShortTimeout].
	Accept  string
	Timeout time.Duration
}

// NewRequest is for one object of a resource, or for all if name is empty.
func NewRequest(server *rest.Config, workspace logicalcluster.Path, resource schema.GroupVersionResource, name string) Request {
	prefix := "apis"
	if resource.Group == "" {
		prefix = "api"
	}
	return Request{Server: server, Workspace: workspace, Path: path.Join(prefix, resource.Group, resource.Version, resource.Resource, name)}
}

// With returns the request with one more query parameter. An empty value is left out.
func (r Request) With(name, value string) Request {
	query := url.Values{}
	maps.Copy(query, r.Query)
	if value != "" {
		query.Set(name, value)
	}
	r.Query = query
	return r
}

// InNamespace narrows a list to one namespace. The empty name means all.
func (r Request) InNamespace(namespace string) Request {
	if namespace != "" {
		r.Path = path.Join(path.Dir(r.Path), "namespaces", namespace, path.Base(r.Path))
	}
	return r
}

func (r Request) build() (*rest.Request, error) {
	config := dynamic.ConfigFor(r.Server)
	config.WarningHandlerWithContext = rest.NoWarnings{}
	config.Host = kcpurl.NormalizeEndpoint(config.Host)
	if !r.Workspace.Empty() {
		base, err := kcpurl.Normalize(config.Host)
		if err != nil {
			return nil, err
		}
		config.Host = base + r.Workspace.RequestPath()
	}
	client, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, err
	}
	request := client.Get().AbsPath(r.Path).SetHeader("Accept", cmp.Or(r.Accept, runtime.ContentTypeJSON)).MaxRetries(2)
	for name := range r.Query {
		request.Param(name, r.Query.Get(name))
	}
	return request, nil
}

var errNotKubernetes = errors.New("the response is not from a Kubernetes API")

// Get sends a request and decodes the response. Of a watch it reads only the headers. [ReasonOf] explains its errors.
func Get[T any](ctx context.Context, r Request) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(r.Timeout, ShortTimeout))
	defer cancel()
	request, err := r.build()
	if err != nil {
		return nil, &watchlist.Error{Phase: watchlist.PhaseConnect, Err: err}
	}
	body, err := request.Stream(ctx)
	if err != nil {
		return nil, &watchlist.Error{Phase: watchlist.PhaseProbe, Err: err}
	}
	defer body.Close()
	value := new(T)
	if r.Query.Has("watch") {
		return value, nil
	}
	content, err := io.ReadAll(body)
	if err != nil {
		return nil, &watchlist.Error{Phase: watchlist.PhaseProbe, Err: err}
	}
	if err := json.Unmarshal(content, value); err != nil {
		return nil, fmt.Errorf("%w: %w", errNotKubernetes, err)
	}
	return value, nil
}

// Page is one page of a list, or of a Table.
type Page[T any] struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ListMeta                `json:"metadata"`
	Items           []T                            `json:"items"`
	Columns         []metav1.TableColumnDefinition `json:"columnDefinitions"`
	Rows            []T                            `json:"rows"`
}

// Pages lists in pages of 500 objects, and ends after an error. The timeout is for each page.
// A list with no resource version is an error for which [IsUnserved] is true.
func Pages[T any](ctx context.Context, r Request) iter.Seq2[*Page[T], error] {
	return func(yield func(*Page[T], error) bool) {
		for token := ""; ; {
			page, err := Get[Page[T]](ctx, r.With("limit", "500").With("continue", token))
			switch {
			case err != nil:
			case page.Metadata.ResourceVersion == "" && len(page.Items)+len(page.Rows) == 0:
				err = watchlist.ErrUnserved
			case token != "" && page.Metadata.Continue == token:
				err = fmt.Errorf("%w: a page continues with itself", errNotKubernetes)
			}
			if !yield(page, err) || err != nil || page.Metadata.Continue == "" {
				return
			}
			token = page.Metadata.Continue
		}
	}
}

// IsUnserved reports whether a list failed in one of the two ways in which kcp says that it does not serve a resource.
func IsUnserved(err error) bool {
	return errors.Is(err, watchlist.ErrUnserved) || apierrors.IsNotFound(err)
}

// ReasonOf returns the library's reason for a failed request.
func ReasonOf(err error) informer.Reason {
	switch {
	case errors.Is(err, errNotKubernetes):
		return informer.ReasonBadAnswer
	case apierrors.IsNotFound(err):
		return informer.ReasonGatewayNotFound // Callers handle the 404s that kcp can give.
	}
	return cmp.Or(informer.ReasonOf(err), informer.ReasonOf(&watchlist.Error{Err: err}))
}

// Cause returns an error's text in one line, without the shard, the resource and the request.
func Cause(err error) string {
	if failure, ok := errors.AsType[*watchlist.Error](err); ok {
		err = failure.Err
	}
	if errors.Is(err, context.DeadlineExceeded) && ReasonOf(err) == informer.ReasonUnreachable {
		return "no response in time"
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	return strings.Join(strings.Fields(fmt.Sprint(err)), " ")
}
