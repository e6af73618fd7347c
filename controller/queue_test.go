package controller_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/shardwatch/shardwatch/controller"
)

func TestAQuietTenantWaitsForOneReconcileAtMost(t *testing.T) {
	const reconcileTime = 100 * time.Millisecond
	for _, workers := range []int{2, 4, 7} {
		for _, shard := range []string{"a", "c"} {
			t.Run(fmt.Sprint(workers, " workers, on shard ", shard), func(t *testing.T) {
				bubble(t, func(r *rig) {
					quiet, began := r.bind(shard, "quiet"), make(chan time.Time)
					c := r.run(func(ctx context.Context, key string) error {
						switch {
						case strings.HasPrefix(key, "beta|"):
							<-ctx.Done()
							return ctx.Err()
						case strings.HasPrefix(key, "quiet|"):
							began <- time.Now()
						}
						time.Sleep(reconcileTime)
						return nil
					}, controller.WithWorkers(workers), controller.WithReconcileTimeout(3*time.Second))
					for n := range 10_000 {
						c.Queue().Add(fmt.Sprint("alpha|default/", n))
						c.Queue().Add(fmt.Sprint("beta|default/", n%50))
					}
					for n := range 60 {
						pass(reconcileTime + time.Duration(n)*7*time.Millisecond)
						changed := time.Now()
						quiet.Create(widgets.New("default", fmt.Sprint("x", n)))
						if waited := (<-began).Sub(changed); waited > reconcileTime {
							r.Errorf("change %d waited %v", n, waited)
						}
					}
					equal(r, "whether the busy tenant still waits", c.Queue().Len() > 9000, true)
				})
			})
		}
	}
}

func (r *rig) queue() *controller.Queue[string] {
	q := must(controller.NewQueue(r.factory, controller.QueueConfig[string]{Name: r.Name()}))
	r.Cleanup(q.ShutDown)
	return q
}

func take(q *controller.Queue[string], n int) (keys []string) {
	for range n {
		key, _ := q.Get()
		q.Done(key)
		keys = append(keys, key)
	}
	return keys
}

func TestWorkspacesTakeTurnsAndChangesComeFirst(t *testing.T) {
	bubble(t, func(r *rig) {
		q := r.queue()
		for _, key := range []string{"gamma|old", "gamma|older", "beta|1"} {
			q.AddReplay(key)
		}
		for _, key := range []string{"alpha|1", "alpha|2", "alpha|3", "alpha|1", "beta|1", "beta|2"} {
			q.Add(key)
		}
		q.AddReplay("alpha|1")
		equal(r, "the order", take(q, q.Len()), []string{"alpha|1", "beta|1", "alpha|2", "beta|2", "alpha|3", "gamma|old", "gamma|older"})
	})
}

func TestNoKindOfTurnWaitsForEver(t *testing.T) {
	bubble(t, func(r *rig) {
		q := r.queue()
		q.AddReplay("gamma|replay")
		for n := range 1000 {
			q.Add(fmt.Sprint("alpha|", n))
			q.Add(fmt.Sprint("w", n, "|x"))
		}
		first := take(q, 120)
		equal(r, "whether they had a turn", []bool{slices.Contains(first, "gamma|replay"), slices.Contains(first, "alpha|9")}, []bool{true, true})
	})
}

func TestOneTenantsRetriesStarveNoReplay(t *testing.T) {
	bubble(t, func(r *rig) {
		gamma := r.bind("a", "neighbour")
		for n := range 100 {
			r.alpha.Create(widgets.New("default", fmt.Sprint(n)))
			gamma.Create(widgets.New("default", fmt.Sprint(n)))
		}
		pass(time.Second)
		r.run(func(_ context.Context, key string) error {
			if time.Sleep(time.Second); strings.HasPrefix(key, "alpha|") {
				return controller.RequeueAfter(time.Second)
			}
			return nil
		})
		pass(10 * time.Minute)
		equal(r, "keys that have had a turn", len(r.reconciled.distinct()), 200)
	})
}

func TestOneCallerCanTakeItemsForItsWorkers(t *testing.T) {
	bubble(t, func(r *rig) {
		q := must(controller.NewQueue(r.factory, controller.QueueConfig[string]{Workers: 8}))
		for n := range 6 {
			q.Add(fmt.Sprint("alpha|", n))
		}
		time.AfterFunc(time.Second, q.ShutDown)
		began := time.Now()
		var waits []time.Duration
		for _, shut := q.Get(); !shut; _, shut = q.Get() {
			waits = append(waits, time.Since(began))
		}
		equal(r, "waits", waits, []time.Duration{0, 0, 0, 0, time.Second, time.Second})
	})
}

func TestALoneShardGetsEveryWorker(t *testing.T) {
	bubble(t, func(r *rig) {
		var running atomic.Int64
		c := r.run(func(ctx context.Context, _ string) error {
			running.Add(1)
			defer running.Add(-1)
			time.Sleep(time.Second)
			return nil
		}, controller.WithWorkers(8))
		busy := func() int64 {
			for n := range 20 {
				c.Queue().Add(fmt.Sprint("alpha|", n))
			}
			defer pass(time.Minute)
			pass(time.Second / 2)
			return running.Load()
		}
		equal(r, "workers, beside other shards", busy(), 4)
		r.beta.Unbind(r.export)
		r.gamma.Unbind(r.export)
		pass(time.Minute)
		equal(r, "workers, alone", busy(), 8)
	})
}

func TestItKeepsClientGosContract(t *testing.T) {
	bubble(t, func(r *rig) {
		q := r.queue()
		q.Add("alpha|x")
		key, _ := q.Get()
		q.Add(key)
		q.Add(key)
		equal(r, "the length while the key runs", q.Len(), 0)
		q.Done(key)
		equal(r, "the length after", q.Len(), 1)
		key, _ = q.Get()
		q.Add("beta|x")
		q.Add(key)
		time.AfterFunc(time.Second, func() { q.Done(key) })
		began := time.Now()
		q.ShutDownWithDrain()
		equal(r, "the drain's time", time.Since(began), time.Second)
		q.Add("gamma|x")
		equal(r, "what is left", take(q, 3), []string{"beta|x", "alpha|x", ""})
	})
}

// figures is a workqueue.MetricsProvider that keeps the sum of each metric.
type figures struct {
	mu   sync.Mutex
	sums map[string]float64
}

type figure struct {
	*figures
	name string
}

func (f figure) Observe(n float64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sums[f.name] += n
}

func (f figure) Inc()        { f.Observe(1) }
func (f figure) Dec()        { f.Observe(-1) }
func (f figure) Set(float64) {}

func (f *figures) NewDepthMetric(q string) workqueue.GaugeMetric  { return figure{f, q + " depth"} }
func (f *figures) NewAddsMetric(q string) workqueue.CounterMetric { return figure{f, q + " adds"} }
func (f *figures) NewRetriesMetric(q string) workqueue.CounterMetric {
	return figure{f, q + " retries"}
}

func (f *figures) NewLatencyMetric(q string) workqueue.HistogramMetric {
	return figure{f, q + " waited"}
}

func (f *figures) NewWorkDurationMetric(q string) workqueue.HistogramMetric {
	return figure{f, q + " worked"}
}

func (f *figures) NewUnfinishedWorkSecondsMetric(string) workqueue.SettableGaugeMetric {
	return figure{}
}

func (f *figures) NewLongestRunningProcessorSecondsMetric(string) workqueue.SettableGaugeMetric {
	return figure{}
}

func (f *figures) take(queue string, metrics ...string) (sums []float64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, metric := range metrics {
		sums = append(sums, f.sums[queue+" "+metric])
		delete(f.sums, queue+" "+metric)
	}
	return sums
}

var metrics = &figures{sums: map[string]float64{}}

func TestMain(m *testing.M) {
	workqueue.SetProvider(metrics)
	os.Exit(m.Run())
}

func TestItHasClientGosMetrics(t *testing.T) {
	bubble(t, func(r *rig) {
		q := r.queue()
		q.Add("alpha|x")
		q.Add("beta|x")
		pass(2 * time.Second)
		key, _ := q.Get()
		pass(3 * time.Second)
		q.AddRateLimited(key)
		q.Done(key)
		equal(r, "metrics", metrics.take(r.Name(), "adds", "depth", "waited", "worked", "retries"), []float64{2, 1, 2, 3, 1})
	})
}
