package metrics_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/disk"
	"github.com/shardwatch/shardwatch/informer/metrics"
	"github.com/shardwatch/shardwatch/informer/shards"
)

var widgets = fake.Resource{GVR: schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}, Kind: "Widget"}

// scrape names each series by its metric and the values of its labels. It leaves out the
// resource, unless that is the watch of workspaces.
func scrape(t *testing.T, registry *prometheus.Registry) map[string]float64 {
	t.Helper()
	synctest.Wait()
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	series := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			name := family.GetName()
			for _, label := range metric.GetLabel() {
				if label.GetName() != "resource" || label.GetValue() == "workspaces" {
					name += " " + label.GetValue()
				}
			}
			series[name] = metric.GetGauge().GetValue() + metric.GetCounter().GetValue()
		}
	}
	return series
}

func TestSeriesFollowShardsAndNotWorkspaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := fake.New(t, fake.WithShards("a", "b"))
		export := k.Export("root:provider", "widgets", widgets)
		alpha, beta := k.Shard("a").Workspace("root:alpha"), k.Shard("b").Workspace("root:beta")
		alpha.Bind(export)
		beta.Bind(export)
		k.Shard("b").Fail(http.StatusForbidden, fake.RetryAfter(time.Hour))
		f, err := informer.NewFactory(k.Config(), shards.APIExport(export.Path(), export.Name()), informer.WithLogger(zap.NewNop()))
		if err != nil {
			t.Fatal(err)
		}
		defer f.Shutdown()
		all, err := informer.For[*unstructured.Unstructured](f, widgets.GVR)
		if err != nil {
			t.Fatal(err)
		}
		stuck := make(chan struct{})
		defer close(stuck)
		if _, err := all.AddHandler(t.Context(), informer.Handler[*unstructured.Unstructured]{OnAdd: func(*unstructured.Unstructured, bool) { <-stuck }}); err != nil {
			t.Fatal(err)
		}
		registry := prometheus.NewPedanticRegistry()
		registry.MustRegister(metrics.NewCollector(f))
		f.Start(t.Context())
		scrape(t, registry) // The first scrape asks for kcp's names of the shards.
		before := len(scrape(t, registry))

		for n := range 3 {
			ws := k.Shard("a").Workspace(fmt.Sprint("root:w", n))
			ws.Bind(export)
			ws.Create(widgets.New("ns", "x"))
		}
		time.Sleep(5 * time.Second)
		got := scrape(t, registry)
		for name, want := range map[string]float64{
			"source_up": 1, "source_endpoints": 2, "synced": 0, "handlers": 1, "handler_backlog": 2,
			"shard_state a.kcp.test Synced": 1, "shard_state b.kcp.test Synced": 0, "shard_state b.kcp.test Failing": 1,
			"objects a.kcp.test": 3, "events_total a.kcp.test": 3, "snapshots_total a.kcp.test": 1, "skipped_objects a.kcp.test": 0,
			"shard_info a a.kcp.test": 1, "retries_total b.kcp.test": 1, "held_deletes": 0,
			"objects workspaces a.kcp.test": 4, "shard_state workspaces b.kcp.test Failing": 1,
			"last_progress_timestamp_seconds a.kcp.test": float64(time.Now().Unix() - 5),
		} {
			if value, found := got["shardwatch_"+name]; !found || value != want {
				t.Errorf("%s is %v (found: %t), want %v", name, value, found, want)
			}
		}
		if len(got) != before {
			t.Errorf("more workspaces took the series from %d to %d", before, len(got))
		}

		if _, found := got["shardwatch_handlers workspaces"]; found {
			t.Error("the watch of workspaces has the series of an informer")
		}

		beta.Unbind(export)
		time.Sleep(11 * time.Minute) // A shard that does not respond is kept for ten.
		if _, found := scrape(t, registry)["shardwatch_objects b.kcp.test"]; found {
			t.Error("a shard that left still has series")
		}
	})
}

func TestANilFactoryFailsTheScrape(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(nil))
	if _, err := registry.Gather(); err == nil {
		t.Error("the scrape succeeded")
	}
}

func TestSeriesSayWhetherAStartResumed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := fake.New(t)
		export, ws := k.Export("root:provider", "widgets", widgets), k.Workspace("root:alpha")
		ws.Bind(export)
		ws.Create(widgets.New("ns", "x"))
		saved, err := disk.Open(filepath.Join(t.TempDir(), "widgets.db"))
		if err != nil {
			t.Fatal(err)
		}
		for _, want := range []float64{0, 1} {
			f, err := informer.NewFactory(k.Config(), shards.APIExport(export.Path(), export.Name()), informer.WithSavedCache(saved))
			if err != nil {
				t.Fatal(err)
			}
			if _, err := informer.For[*unstructured.Unstructured](f, widgets.GVR); err != nil {
				t.Fatal(err)
			}
			registry := prometheus.NewPedanticRegistry()
			registry.MustRegister(metrics.NewCollector(f))
			f.Start(t.Context())
			time.Sleep(5 * time.Second)
			got := scrape(t, registry)
			if got["shardwatch_shard_resumed root.kcp.test"] != want || got["shardwatch_saved_cache_up"] != 1 || got["shardwatch_cache_bytes"] == 0 {
				t.Errorf("want shard_resumed to be %v in %v", want, got)
			}
			f.Shutdown()
		}
		if err := saved.Close(); err != nil {
			t.Error(err)
		}
	})
}

func TestOneCollectorServesSeveralFactories(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, all := fake.New(t), informer.Factories{}
		k.Export("root:provider", "widgets", widgets)
		for _, name := range []string{"widgets", "absent"} {
			f, err := informer.NewFactory(k.Config(), shards.APIExport(k.Workspace("root:provider").Path(), name), informer.WithLogger(zap.NewNop()))
			if err != nil {
				t.Fatal(err)
			}
			defer f.Shutdown()
			f.Start(t.Context())
			all[name] = f
		}
		registry := prometheus.NewPedanticRegistry()
		registry.MustRegister(metrics.NewCollectorForFactories(all))
		got := scrape(t, registry)
		if down, found := got["shardwatch_source_up absent"]; !found || down != 0 || got["shardwatch_source_up widgets"] != 1 {
			t.Errorf("got %v", got)
		}
	})
}

func TestARunningControllerHasSeriesWithNoCodeOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kcp := fake.New(t)
		export := kcp.Export("root:provider", "widgets", widgets)
		f, err := informer.NewFactory(kcp.Config(), shards.APIExport(export.Path(), export.Name()), informer.WithLogger(zap.NewNop()))
		if err != nil {
			t.Fatal(err)
		}
		defer f.Shutdown()
		registry := prometheus.NewPedanticRegistry()
		registry.MustRegister(metrics.NewCollector(f))
		c, err := controller.New(f, "orders", func(_ context.Context, key string) error {
			if time.Sleep(2 * time.Second); key == "a|bad" {
				return informer.ErrNotSynced
			}
			return nil
		}, controller.WithWorkers(1))
		if err != nil {
			t.Fatal(err)
		}
		for _, key := range []string{"a|good", "a|bad", "a|running", "a|queued"} {
			c.Queue().Add(key)
		}
		ctx, cancel := context.WithCancel(t.Context())
		f.Start(t.Context())
		var running sync.WaitGroup
		running.Go(func() { _ = c.Run(ctx) })
		failedAt := float64(time.Now().Unix() + 4)
		time.Sleep(5 * time.Second)
		series := scrape(t, registry)
		for name, want := range map[string]float64{
			"reconciles_total orders success": 1, "reconciles_total orders postponed": 1, "reconciles_total orders error": 0,
			"queue_depth orders": 2, "busy_workers orders": 1, "failing_keys orders": 1, "oldest_failing_key_timestamp_seconds orders": failedAt,
		} {
			if got, found := series["shardwatch_"+name]; !found || got != want {
				t.Errorf("%s is %v (found: %t), want %v", name, got, found, want)
			}
		}
		families, _ := registry.Gather()
		var count, sum float64
		for _, family := range families {
			if h := family.GetMetric()[0].GetHistogram(); h != nil {
				count, sum = float64(h.GetSampleCount()), h.GetSampleSum()
			}
		}
		if count != 2 || sum != 4 {
			t.Errorf("%v reconciles took %v s, want 2 and 4", count, sum)
		}
		cancel()
		running.Wait()
		if _, found := scrape(t, registry)["shardwatch_queue_depth orders"]; found {
			t.Error("a series has outlived its controller")
		}
	})
}

func TestTheAlertsUseOnlyMetricsThatExist(t *testing.T) {
	rules, err := os.ReadFile("../../examples/deploy/alerts.yaml")
	if err != nil {
		t.Fatal(err)
	}
	descriptions := make(chan *prometheus.Desc, 100)
	metrics.NewCollector(nil).Describe(descriptions)
	close(descriptions)
	var known string
	for description := range descriptions {
		known += description.String()
	}
	used := regexp.MustCompile(`shardwatch_\w+`).FindAllString(string(rules), -1)
	for _, name := range used {
		if !strings.Contains(known, strconv.Quote(name)) {
			t.Errorf("there is no metric %s", name)
		}
	}
	if len(used) == 0 {
		t.Error("the rules use no metric")
	}
}
