package main

import (
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/metrics"
)

type controllerMetrics struct {
	registry   *prometheus.Registry
	reconciles *prometheus.CounterVec
	queue      atomic.Pointer[keyQueue] // nil between terms
}

func newMetrics(factory *informer.Factory) *controllerMetrics {
	m := &controllerMetrics{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(metrics.NewCollector(factory), collectors.NewGoCollector())

	registered := promauto.With(m.registry)
	m.reconciles = registered.NewCounterVec(prometheus.CounterOpts{
		Name: "widget_controller_reconciles_total", Help: "Reconciles, by result: done, postponed or failed.",
	}, []string{"result"})
	registered.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "widget_controller_leader", Help: "Whether this replica leads.",
	}, func() float64 {
		if m.queue.Load() != nil {
			return 1
		}
		return 0
	})
	registered.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "widget_controller_queue_depth", Help: "Keys that wait for a worker.",
	}, func() float64 {
		if queue := m.queue.Load(); queue != nil {
			return float64((*queue).Len())
		}
		return 0
	})
	return m
}

// handler serves probes, metrics and the shards' states. It checks no credentials.
func (c *controller) handler() http.Handler {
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
