package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/replicas"
)

// sharing runs a group of replicas, each a process with a controller.
const sharing work = "replicas"

const (
	// reconcileWait stands for a reconcile's I/O.
	reconcileWait = 20 * time.Millisecond
	countFor      = 5 * time.Second
)

func replicasComparison(objects int) comparison {
	group := func(name client, size int) job {
		return job{Client: name, Work: sharing, Replicas: size, Data: dataset{Shards: 1, Workspaces: 5000, Objects: objects, Bulk: true}}
	}
	return comparison{string(sharing), "Replicas that divide 5,000 workspaces on one shard, unstructured", []job{group("8 replicas", 8), group("1 replica", 1)},
		[]row{{metric: replicaHeap, ratio: 1 / 0.3}, {metric: replicaBytes}, {metric: unevenness, most: new(15.0)}, {metric: perReconcile, ratio: 7}}}
}

// share starts the replicas, with their Leases on a fake kcp. Once all have settled, they
// count their reconciles at the same time.
func (r *run) share() error {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	return fake.Run(func(t fake.TB) {
		check := func(err error) {
			if err != nil {
				t.Fatalf("a replica: %v", err)
			}
		}
		j := r.job
		j.Leases = filepath.Join(dir, "kubeconfig")
		fake.New(t, fake.WithLoopback()).WriteKubeconfig(j.Leases)
		var group []*child
		for range r.Replicas {
			c, err := startChild(j)
			check(err)
			t.Cleanup(c.stop)
			group = append(group, c)
		}
		var each figures
		for _, c := range group {
			check(c.out.Decode(&each))
		}
		for _, c := range group {
			_, err := fmt.Fprintln(c.in)
			check(err)
		}
		var perSecond float64
		for _, c := range group {
			check(c.out.Decode(&each))
			r.figures[unevenness] = max(r.figures[unevenness], each[unevenness])
			perSecond += 1000 / each[perReconcile]
			r.figures[replicaHeap], r.figures[replicaBytes] = max(r.figures[replicaHeap], each[replicaHeap]), max(r.figures[replicaBytes], each[replicaBytes])
		}
		r.figures[perReconcile] = 1000 / perSecond
	})
}

// runReplica writes empty figures when it has settled, and real ones after a line of input.
func runReplica(j job) error {
	before, out := liveHeap(), json.NewEncoder(os.Stdout)
	var reconciles atomic.Int64
	leases, err := clientcmd.BuildConfigFromFlags("", j.Leases)
	if err != nil {
		return err
	}
	config := j.Server.config("")
	leases.Dial = network.dial
	group, err := replicas.New(leases, "default", "bench")
	if err != nil {
		return err
	}
	f, err := informer.NewFactory(config, j.Server.source(), informer.WithReplicas(group))
	if err != nil {
		return err
	}
	defer f.Shutdown()
	all, err := informer.For[*unstructured.Unstructured](f, widgets)
	if err != nil {
		return err
	}
	c, err := controller.New(f, "bench", func(_ context.Context, key string) error {
		if _, err := all.Lister().GetByKey(key); err != nil {
			return err
		}
		time.Sleep(reconcileWait)
		reconciles.Add(1)
		return controller.RequeueAfter(time.Millisecond)
	}, controller.For(all), controller.WithWorkers(8))
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(klog.NewContext(context.Background(), klog.Logger{}))
	defer stop()
	f.Start(ctx)
	go func() { _ = c.Run(ctx) }() // It fails only if it has run before.

	err = errors.Join(f.WaitForSync(ctx), until(func() bool { return hasSettled(f, j.Replicas) && reconciles.Load() > 0 }))
	// In time, a replica has read all its objects, and so keeps them decoded.
	owned := 0
	for _, ws := range f.Workspaces().List() {
		if !ws.Standby {
			_, listErr := all.Lister().Cluster(ws.Name).List(nil)
			owned, err = owned+1, errors.Join(err, listErr)
		}
	}
	if err := errors.Join(err, out.Encode(figures{})); err != nil {
		return err
	}
	if _, err := os.Stdin.Read(make([]byte, 1)); err != nil {
		return err
	}
	first, began := reconciles.Load(), time.Now()
	time.Sleep(countFor)
	result := figures{perReconcile: micros(time.Since(began)) / 1000 / float64(reconciles.Load()-first)}
	result[unevenness] = 100 * math.Abs(float64(owned*j.Replicas)/float64(j.Data.Workspaces)-1)
	result[replicaHeap], result[replicaBytes] = (liveHeap()-before)/(1<<20), float64(network.received.Load())/(1<<20)
	err = out.Encode(result)
	_, _ = io.Copy(io.Discard, os.Stdin) // The others must not lose it while they count.
	return err
}

// hasSettled reports whether so many replicas have equal shares, and this one works in its own.
func hasSettled(f *informer.Factory, replicas int) bool {
	status := f.Status().Replicas
	isChanging := func(s informer.Assignment) bool { return s.Owner == "" || s.NextOwner != "" }
	return len(status.Assignments) == replicas && !slices.ContainsFunc(status.Assignments, isChanging) && len(status.PendingShards) == 0
}
