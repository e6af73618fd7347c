// Package snippet has what the snippets in the docs use without declaring it. Each is compiled at the end of this file.
package snippet

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"time"

	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	kcpclient "github.com/kcp-dev/apimachinery/v2/pkg/client"
	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	mcbuilder "sigs.k8s.io/multicluster-runtime/pkg/builder"
	mccontroller "sigs.k8s.io/multicluster-runtime/pkg/controller"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/shardwatch/shardwatch/client"
	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/identity"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/disk"
	"github.com/shardwatch/shardwatch/informer/metrics"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/multicluster"
	"github.com/shardwatch/shardwatch/replicas"
	"github.com/shardwatch/shardwatch/roundtripper"
	"github.com/shardwatch/shardwatch/watchlist"
)

type Widget struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	Spec struct {
		Size   int64
		Colour string
	}
	Status struct{ Reserved int64 }
}

func (w *Widget) DeepCopyObject() runtime.Object { return w }

var (
	t   *testing.T
	ctx context.Context
	err error

	config, serviceConfig, cacheConfig                              *rest.Config
	virtualWorkspaceCAFile, rootCAFile, shardCertFile, shardKeyFile string
	source                                                          shards.Source
	f, gadgetFactory                                                *informer.Factory

	gvr, widgetResource, secretResource schema.GroupVersionResource
	widgetInformer                      *informer.Informer[*Widget]
	secretInformer                      *informer.Informer[*corev1.Secret]
	widgets                             *client.Client[*Widget]
	secrets                             *client.Client[*corev1.Secret]
	widget                              *Widget
	secret                              *corev1.Secret
	key                                 string
	cluster                             logicalcluster.Name

	reconcile                func(context.Context, string) error
	apply, cleanUp           func(context.Context, *Widget) error
	remember, forget         func(*Widget)
	tellTenant, createSecret func(*Widget) error
	backend                  interface {
		Open(context.Context, logicalcluster.Name) error
		Close(context.Context, logicalcluster.Name) error
		ListTenants(context.Context) ([]string, error)
	}

	mux      *http.ServeMux
	registry *prometheus.Registry

	k         *fake.KCP
	workspace *fake.Workspace

	scheme     *runtime.Scheme
	provider   *multicluster.Provider
	mgr        mcmanager.Manager
	reconciler mcreconcile.Reconciler

	// generatedFactory has the methods of a factory from kcp's code generator. Its module cannot be imported.
	generatedFactory interface {
		InformerFor(runtime.Object, newInformerFunc) kcpcache.ScopeableSharedIndexInformer
		Start(<-chan struct{})
		WaitForCacheSync(<-chan struct{}) map[reflect.Type]bool
	}
)

type newInformerFunc func(rest.Interface, time.Duration) kcpcache.ScopeableSharedIndexInformer
