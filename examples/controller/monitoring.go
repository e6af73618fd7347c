package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/metrics"
)

type controllerMetrics struct {
	registry   *prometheus.Registry
	reconciles *prometheus.CounterVec
}

func newMetrics(factory *informer.Factory, queueDepth func() int) *controllerMetrics {
	m := &controllerMetrics{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(metrics.NewCollector(factory), collectors.NewGoCollector())

	registered := promauto.With(m.registry)
	m.reconciles = registered.NewCounterVec(prometheus.CounterOpts{
		Name: "widget_controller_reconciles_total", Help: "Reconciles, by result: done, postponed or failed.",
	}, []string{"result"})
	registered.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "widget_controller_leader", Help: "Whether this replica leads or, with --share, owns a shard.",
	}, func() float64 {
		if leads(factory) {
			return 1
		}
		return 0
	})
	registered.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "widget_controller_queue_depth", Help: "Keys that wait for a worker.",
	}, func() float64 { return float64(queueDepth()) })
	return m
}

func leads(factory *informer.Factory) bool {
	status := factory.Status().Replicas
	return status.Leader == status.Identity ||
		slices.ContainsFunc(status.Shards, func(s informer.ShardOwnership) bool { return s.Owner == status.Identity })
}

type reconcileFunc = func(ctx context.Context, key string) error

// counted counts the results of a reconcile function.
func (m *controllerMetrics) counted(reconcile reconcileFunc) reconcileFunc {
	return func(ctx context.Context, key string) error {
		err, result := reconcile(ctx, key), "failed"
		switch {
		case errors.Is(ctx.Err(), context.Canceled), errors.Is(err, informer.ErrNotOwned):
			return err // The key is another replica's now.
		case err == nil, controller.IsRequeue(err), errors.Is(err, informer.ErrWorkspaceGone):
			result = "done"
		case apierrors.IsConflict(err), errors.Is(err, informer.ErrNotSynced), errors.Is(err, informer.ErrWorkspaceUnknown):
			result = "postponed"
		}
		m.reconciles.WithLabelValues(result).Inc()
		return err
	}
}

// handler serves probes, metrics and the shards' states. It checks no credentials.
func (c *widgetController) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	// A follower is ready too, or a rolling update would wait for it for ever.
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := c.factory.Ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	mux.Handle("GET /metrics", promhttp.HandlerFor(c.metrics.registry, promhttp.HandlerOpts{}))
	mux.Handle("GET /status", c.factory.StatusHandler())
	return mux
}
