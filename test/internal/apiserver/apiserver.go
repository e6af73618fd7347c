// Package apiserver runs real Kubernetes API servers in the test's process, and
// lets each stand in for a shard.
package apiserver

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset"
	"k8s.io/apiextensions-apiserver/test/integration/fixtures"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/storage/etcd3/testserver"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/test/internal/await"
)

// Server is an API server for custom resources, on an etcd of its own.
type Server struct {
	// Config reaches the server itself, whatever happens to its proxy.
	Config *rest.Config
	// Shard is a TLS proxy that serves it under /clusters/*.
	Shard *httptest.Server

	down atomic.Bool
}

// Start starts a server, which stops when the test ends.
func Start(t *testing.T) *Server {
	t.Helper()
	etcd := testserver.RunEtcd(t, nil)
	t.Cleanup(func() { _ = etcd.Close() })
	t.Setenv("KUBE_INTEGRATION_ETCD_URL", etcd.Endpoints()[0])
	stop, config, _, err := fixtures.StartDefaultServer(t)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)

	s := &Server{Config: rest.CopyConfig(config)}
	s.Config.ContentType, s.Config.QPS = "", -1
	s.Shard = httptest.NewUnstartedServer(s.proxy(t))
	s.Shard.EnableHTTP2 = true
	s.Shard.StartTLS()
	t.Cleanup(func() {
		s.Cut()
		s.Shard.Close()
	})
	return s
}

func (s *Server) proxy(t *testing.T) http.Handler {
	t.Helper()
	target, err := url.Parse(s.Config.Host)
	if err != nil {
		t.Fatal(err)
	}
	transport, err := rest.TransportFor(s.Config)
	if err != nil {
		t.Fatal(err)
	}
	proxy := &httputil.ReverseProxy{
		Transport:     transport,
		FlushInterval: -1,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Path, r.Out.URL.RawPath = strings.TrimPrefix(r.In.URL.Path, "/clusters/*"), ""
			r.SetURL(target)
		},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case s.down.Load():
			panic(http.ErrAbortHandler)
		case !strings.HasPrefix(r.URL.Path, "/clusters/*/"):
			http.Error(w, "only /clusters/* is served", http.StatusForbidden)
		default:
			proxy.ServeHTTP(w, r)
		}
	})
}

// Cut breaks the proxy's connections.
func (s *Server) Cut() { s.Shard.CloseClientConnections() }

// Down is Cut, and then breaks every request until Heal.
func (s *Server) Down() {
	s.down.Store(true)
	s.Cut()
}

// Heal ends Down.
func (s *Server) Heal() { s.down.Store(false) }

// Define creates the CRD of a namespaced resource that accepts any content, and
// returns a client once it is served.
func (s *Server) Define(t *testing.T, r fake.Resource) dynamic.NamespaceableResourceInterface {
	t.Helper()
	_, err := clientset.NewForConfigOrDie(s.Config).ApiextensionsV1().CustomResourceDefinitions().Create(t.Context(), &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: r.GVR.GroupResource().String()},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: r.GVR.Group,
			Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: r.GVR.Resource, Kind: r.Kind},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: r.GVR.Version, Served: true, Storage: true,
				Schema:       fixtures.AllowAllSchema(),
				Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
			}},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	client := dynamic.NewForConfigOrDie(s.Config).Resource(r.GVR)
	await.Success(t, fmt.Sprintf("%s to be served", r.GVR.Resource), func(ctx context.Context) error {
		_, err := client.List(ctx, metav1.ListOptions{})
		return err
	})
	return client
}
