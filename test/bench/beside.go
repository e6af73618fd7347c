package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/shardwatch/shardwatch/informer"
)

// beside measures what shares a connection with a busy stream: a quiet stream of the last
// shard, and routed requests.
const beside work = "beside"

func besideComparison(data dataset) comparison {
	return comparison{string(beside), "Beside 5,000 updates a second, and beside none",
		[]job{{Client: ours, Work: beside, Data: data, Busy: true}, {Client: ours, Work: beside, Data: data}},
		[]row{{metric: quietP50}, {metric: quietP99}, {metric: writeP50}, {metric: writeP99}}}
}

func (r *run) beside() error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	quiet, err := informer.For[*Widget](r.factory, widgets.GroupVersion().WithResource(quietResource))
	if err != nil {
		return err
	}
	var mu sync.Mutex
	var delays []time.Duration
	_, err = quiet.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, obj any) {
		mu.Lock()
		defer mu.Unlock()
		delays = append(delays, time.Since(time.Unix(0, obj.(*Widget).Spec.Sent)))
	}})
	if err := errors.Join(err, r.factory.WaitForSync(ctx)); err != nil {
		return err
	}
	mu.Lock()
	delays = nil
	mu.Unlock()
	if r.Busy {
		go func() { _ = r.control(ctx, fmt.Sprintf("update?to=%d&rate=%d", updates, rate)) }() // It ends with an error when ctx does.
	}
	time.Sleep(6 * time.Second)
	mu.Lock()
	defer mu.Unlock()
	if len(delays) == 0 {
		return errors.New("the quiet stream had no event")
	}
	r.figures[quietP50], r.figures[quietP99] = percentiles(delays)
	delays, err = r.routedWrites(ctx)
	r.figures[writeP50], r.figures[writeP99] = percentiles(delays)
	return err
}

func (r *run) routedWrites(ctx context.Context) (times []time.Duration, err error) {
	config := r.factory.Config()
	client, err := rest.HTTPClientFor(config)
	for range 200 {
		var req *http.Request
		if err == nil {
			req, err = http.NewRequestWithContext(ctx, http.MethodPut, config.Host+r.Data.clusterOf(0).Path().RequestPath()+"/apis/demo.example/v1/widgets/x", nil)
		}
		if err != nil {
			return []time.Duration{0}, err
		}
		time.Sleep(50 * time.Millisecond)
		began := time.Now()
		var resp *http.Response
		if resp, err = client.Do(req); err == nil {
			err = resp.Body.Close()
		}
		times = append(times, time.Since(began))
	}
	return times, err
}

func percentiles(times []time.Duration) (p50, p99 float64) {
	slices.Sort(times)
	return micros(times[len(times)/2]), micros(times[len(times)*99/100])
}
