package metrics_test

import (
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/metrics"
	"github.com/shardwatch/shardwatch/informer/shards"
)

func Example() {
	f, err := informer.NewFactory(&rest.Config{Host: "https://kcp.example"}, shards.All())
	if err != nil {
		log.Fatal(err)
	}
	defer f.Shutdown()

	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(f))

	// The factory has not been started, so its source has not answered.
	families, _ := registry.Gather()
	for _, family := range families {
		fmt.Println(family.GetName(), family.GetMetric()[0].GetGauge().GetValue())
	}
	// Output:
	// shardwatch_source_endpoints 0
	// shardwatch_source_up 0
}
