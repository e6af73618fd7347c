package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"k8s.io/client-go/rest"
)

// These works show what it costs to ask a shard before a delete is shown.
const (
	// oneDelete deletes objects one at a time, each in another workspace.
	oneDelete work = "delete"
	// manyDeletes deletes all objects of one workspace.
	manyDeletes work = "deletes"
)

// singleDeletes is how many oneDelete times.
const singleDeletes = 300

func deleteComparisons() []comparison {
	single := job{Client: ours, Work: oneDelete, Data: dataset{Shards: 4, Workspaces: 1000, Objects: 10_000, Bulk: true}, Rate: 50}
	believed := single
	believed.Client, believed.Believes = "WithMoveGrace(0)", true
	many := func(rate int) (sides []job) {
		for _, objects := range []int{10_000, 100_000} {
			sides = append(sides, job{Client: client(fmt.Sprint(objects)), Work: manyDeletes, Data: dataset{Shards: 1, Workspaces: 1, Objects: objects, Bulk: true}, Rate: rate})
		}
		return sides
	}
	few := []row{{metric: requests, most: new(10.0)}, {metric: unitCPU}}
	return []comparison{
		{"delete", "From a delete on the wire to the handler", []job{single, believed}, []row{
			{metric: deleteP50}, {metric: deleteP99}, {metric: roundTrip}, {metric: inRoundTrips, most: new(1.2)}, {metric: asksPerDelete, most: new(1.0)},
		}},
		{"deletes", "Deletes in one workspace, all at once", many(0), few},
		{"deletes-paced", "Deletes in one workspace, at 5,000 a second", many(rate), append([]row{{metric: deleteP99}}, few...)},
	}
}

func (r *run) deleteSingly() error {
	if err := r.countRequests(); err != nil {
		return err
	}
	latencies, err := r.change(singleDeletes, "delete?to=%d&rate=%d", singleDeletes, r.Rate)
	if err := errors.Join(err, r.countRequests()); err != nil {
		return err
	}
	roundTrips, err := r.timeRoundTrips()
	if err != nil {
		return err
	}
	r.figures[deleteP50], r.figures[deleteP99] = percentiles(latencies)
	r.figures[roundTrip], _ = percentiles(roundTrips)
	r.figures[inRoundTrips], r.figures[asksPerDelete] = r.figures[deleteP50]/r.figures[roundTrip], r.figures[asks]/singleDeletes
	return nil
}

// timeRoundTrips lists one workspace's bindings with a plain HTTP client.
func (r *run) timeRoundTrips() (times []time.Duration, err error) {
	client, err := rest.HTTPClientFor(r.Server.config(r.Server.Shards[0]))
	if err != nil {
		return nil, err
	}
	url := r.Server.Shards[0] + r.Data.clusterOf(0).Path().RequestPath() + "/apis/" + bindingType.APIVersion + "/apibindings?limit=1"
	req, err := http.NewRequestWithContext(context.Background(), http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	for range 100 {
		began := time.Now()
		resp, err := client.Do(req)
		if err != nil {
			return nil, err
		}
		_, err = io.Copy(io.Discard, resp.Body)
		if err := errors.Join(err, resp.Body.Close()); err != nil {
			return nil, err
		}
		times = append(times, time.Since(began))
	}
	return times, nil
}

func (r *run) deleteMany() error {
	all := r.Data.Objects
	return errors.Join(r.countRequests(), r.timed(all, unitCPU, "", func() error {
		latencies, err := r.change(all, "delete?to=%d&rate=%d", all, r.Rate)
		if err == nil && r.Rate > 0 {
			_, r.figures[deleteP99] = percentiles(latencies)
		}
		return err
	}), r.countRequests())
}
