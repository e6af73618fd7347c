package main

import (
	"context"
	"errors"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/kcp-dev/multicluster-provider/apiexport"
	kcpprovider "github.com/kcp-dev/multicluster-provider/pkg/provider"
	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"go.uber.org/zap/zapcore"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	crclient "sigs.k8s.io/controller-runtime/pkg/client"
	crlog "sigs.k8s.io/controller-runtime/pkg/log"
	crzap "sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcbuilder "sigs.k8s.io/multicluster-runtime/pkg/builder"
	mccontroller "sigs.k8s.io/multicluster-runtime/pkg/controller"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	mc "sigs.k8s.io/multicluster-runtime/pkg/multicluster"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	objectclient "github.com/shardwatch/shardwatch/client"
	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/multicluster"
)

// This file has one provider, written in three ways. Each has its library's defaults, but for
// the number of workers and the client's rate limit.

const (
	ourController client = "controller"
	ourProvider   client = "multicluster"
	peerProvider  client = "multicluster-provider"
)

const providerWorkers = 8

var secrets = corev1.SchemeGroupVersion.WithResource("secrets")

// runProvider returns only after a failure.
func (j job) runProvider(ctx context.Context, done *progress) error {
	config := j.Server.config(j.Server.Provider)
	config.QPS, config.Dial = -1, nil // With a dialer, client-go would share no connection between the peer's clients.
	if j.Client == ourController {
		return runController(ctx, config, done)
	}
	return j.runManager(ctx, config, done)
}

func runController(ctx context.Context, config *rest.Config, done *progress) error {
	f, err := informer.NewFactory(config, shards.APIExport(logicalcluster.None, exportName))
	if err != nil {
		return err
	}
	widgetCache, widgetErr := informer.For[*Widget](f, widgets)
	secretCache, secretErr := informer.For[*corev1.Secret](f, secrets)
	if err := errors.Join(widgetErr, secretErr); err != nil {
		return err
	}
	widgetClient, secretClient := objectclient.For(widgetCache), objectclient.For(secretCache)
	c, err := controller.New(f, exportName, func(ctx context.Context, key string) error {
		w, err := widgetClient.Get(ctx, key)
		if err == nil {
			_, err = secretClient.Get(ctx, key)
		}
		if err == nil && !done.isDone(w) {
			_, err = widgetClient.PatchStatus(ctx, w, markDone)
		}
		return err
	}, controller.For(widgetCache), controller.Owns(secretCache), controller.WithWorkers(providerWorkers))
	if err != nil {
		return err
	}
	f.Start(ctx)
	return c.Run(ctx)
}

func (j job) runManager(ctx context.Context, config *rest.Config, done *progress) error {
	crlog.SetLogger(crzap.New(crzap.Level(zapcore.ErrorLevel)).WithName(string(j.Client)))
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(widgets.GroupVersion(), &Widget{}, &WidgetList{})
	metav1.AddToGroupVersion(scheme, widgets.GroupVersion())
	if err := errors.Join(corev1.AddToScheme(scheme), apisv1alpha1.AddToScheme(scheme), apisv1alpha2.AddToScheme(scheme)); err != nil {
		return err
	}
	provider, err := j.newProvider(config, scheme)
	if err != nil {
		return err
	}
	mgr, err := mcmanager.New(config, provider, manager.Options{Scheme: scheme, Metrics: metricsserver.Options{BindAddress: "0"}})
	if err != nil {
		return err
	}
	err = mcbuilder.ControllerManagedBy(mgr).For(&Widget{}).Owns(&corev1.Secret{}).
		WithOptions(mccontroller.Options{MaxConcurrentReconciles: providerWorkers}).
		Complete(mcreconcile.Func(func(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
			cluster, err := mgr.GetCluster(ctx, req.ClusterName)
			if err == nil {
				err = j.reconcile(ctx, cluster.GetClient(), req.NamespacedName, done)
			}
			return reconcile.Result{}, err
		}))
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func (j job) newProvider(config *rest.Config, scheme *runtime.Scheme) (mc.Provider, error) {
	if j.Client == ourProvider {
		return multicluster.New(config, exportName, scheme)
	}
	// These are its defaults, but for the version of the bindings. So all three read the same bytes.
	ready := kcpprovider.ConditionReadyFunc("Ready")
	return apiexport.New(config, exportName, apiexport.Options{Scheme: scheme, ObjectToWatch: &apisv1alpha2.APIBinding{}, AddFilter: ready, UpdateFilter: ready})
}

func (j job) reconcile(ctx context.Context, c crclient.Client, key crclient.ObjectKey, done *progress) error {
	w := new(Widget)
	if err := errors.Join(c.Get(ctx, key, w), c.Get(ctx, key, new(corev1.Secret))); err != nil || done.isDone(w) {
		return err
	}
	if j.Updates {
		markDone(w)
		return c.Status().Update(ctx, w)
	}
	patch := crclient.MergeFromWithOptions(w.DeepCopyObject().(*Widget), crclient.MergeFromWithOptimisticLock{})
	markDone(w)
	return c.Status().Patch(ctx, w, patch)
}

// WidgetList is for controller-runtime's scheme.
type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Widget `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (l *WidgetList) DeepCopyObject() runtime.Object {
	c := *l
	c.Items = slices.Clone(l.Items)
	for n := range c.Items {
		c.Items[n] = *l.Items[n].DeepCopyObject().(*Widget)
	}
	return &c
}
