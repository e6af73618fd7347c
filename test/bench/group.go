package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/replicas"
)

// These run a group of replicas in one process, on the fake.
const (
	leaseTraffic work = "lease-traffic"
	handover     work = "handover"
)

func groupComparisons() []comparison {
	group := func(w work, name string, size, workspaces int) job {
		return job{Client: client(name), Work: w, Replicas: size, Data: dataset{Shards: 1, Workspaces: 1, Objects: 1000}, Tenants: workspaces}
	}
	busy := group(handover, "busy", 3, 30)
	busy.Busy = true
	return []comparison{
		{"leases-workspaces", "Lease traffic of 8 replicas", []job{group(leaseTraffic, "5,000 workspaces", 8, 5000), group(leaseTraffic, "50", 8, 50)},
			[]row{{metric: leaseRequests, ratio: 0.9}, {metric: leaseBytes, ratio: 0.9}}},
		{"leases-replicas", "Lease traffic for 50 workspaces", []job{group(leaseTraffic, "32 replicas", 32, 50), group(leaseTraffic, "8", 8, 50)},
			[]row{{metric: leaseRequests, ratio: 1.0 / 16}, {metric: leaseBytes, ratio: 1.0 / 16}}},
		{"handover-busy", "The longest time that a key has no owner", []job{busy, group(handover, "quiet", 3, 30)},
			[]row{{metric: stopGap, most: new(1.0)}, {metric: crashGap, most: new(20.0)}}},
		{"handover-quiet", "The same, with the quiet shard's targets", []job{group(handover, "quiet", 3, 30), busy},
			[]row{{metric: stopGap, most: new(4.0)}, {metric: crashGap, most: new(20.0)}}},
	}
}

// localGroup is replicas on one shard.
type localGroup struct {
	fake.TB
	kcp             *fake.KCP
	requests, bytes atomic.Int64
	// reconciled has the time of each key's last reconcile.
	reconciled sync.Map
}

type localReplica struct {
	*informer.Factory
	isCutOff atomic.Bool
	stop     context.CancelFunc
}

func (g *localGroup) check(err error) {
	if err != nil {
		g.Fatalf("a replica: %v", err)
	}
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

type countedBody struct {
	io.ReadCloser
	bytes *atomic.Int64
}

func (b countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.bytes.Add(int64(n))
	return n, err
}

func (g *localGroup) start() *localReplica {
	r, config := new(localReplica), g.kcp.Workspace("root:provider").Config()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transportFunc(func(req *http.Request) (*http.Response, error) {
			if r.isCutOff.Load() {
				return nil, errors.New("cut off")
			}
			resp, err := next.RoundTrip(req)
			if err == nil && strings.Contains(req.URL.Path, "/leases") {
				g.requests.Add(1)
				resp.Body = countedBody{resp.Body, &g.bytes}
			}
			return resp, err
		})
	})
	group, err := replicas.New(config, "default", "bench")
	g.check(err)
	r.Factory, err = informer.NewFactory(config, shards.APIExport(logicalcluster.None, "widgets"), informer.WithReplicas(group))
	g.check(err)
	all, err := informer.For[*unstructured.Unstructured](r.Factory, widgets)
	g.check(err)
	c, err := controller.New(r.Factory, "bench", func(_ context.Context, key string) error {
		_, err := all.Lister().GetByKey(key)
		if err == nil {
			g.reconciled.Store(key, time.Now())
		}
		return err
	}, controller.For(all))
	g.check(err)
	var ctx context.Context
	ctx, r.stop = context.WithCancel(klog.NewContext(context.Background(), logr.Discard()))
	r.Start(ctx)
	go func() { _ = c.Run(ctx) }() // It ends with the factory.
	g.Cleanup(r.Shutdown)
	return r
}

func (r *run) runGroup() error {
	return fake.Run(func(t fake.TB) {
		g, resource := &localGroup{TB: t, kcp: fake.New(t)}, fake.Resource{GVR: widgets, Kind: "Widget"}
		export := g.kcp.Export("root:provider", "widgets", resource)
		var last *fake.Workspace
		for n := range r.Tenants {
			last = g.kcp.Workspace(fmt.Sprint("root:w", n))
			last.Bind(export)
			last.Create(resource.New("default", "x"))
		}
		var all []*localReplica
		for range r.Replicas {
			all = append(all, g.start())
		}
		for _, replica := range all {
			g.check(until(func() bool { return hasSettled(replica.Factory, r.Replicas) }))
		}
		time.Sleep(10 * time.Second) // Until then, replicas report that they are new.
		if r.Work == leaseTraffic {
			requests, bytes := g.requests.Load(), g.bytes.Load()
			time.Sleep(countFor * 2)
			r.figures[leaseRequests] = float64(g.requests.Load()-requests) / (countFor * 2).Seconds()
			r.figures[leaseBytes] = float64(g.bytes.Load()-bytes) / 1024 / (countFor * 2).Seconds()
			return
		}
		ctx, stop := context.WithCancel(context.Background())
		var writing sync.WaitGroup
		defer writing.Wait()
		defer stop()
		writing.Go(func() {
			for n := 0; r.Busy && ctx.Err() == nil; n++ {
				last.Create(resource.New("default", fmt.Sprint("y", n)))
				time.Sleep(50 * time.Millisecond)
			}
		})
		r.figures[stopGap] = g.gapAfter(all[0], all[0].stop)
		r.figures[crashGap] = g.gapAfter(all[1], func() {
			all[1].isCutOff.Store(true)
			all[1].stop()
		})
	})
}

// gapAfter returns the seconds until others have reconciled a widget in each workspace of a replica that ends.
func (g *localGroup) gapAfter(r *localReplica, end func()) float64 {
	status, began := r.Status().Replicas, time.Now()
	end()
	var longest time.Duration
	for _, share := range status.Assignments {
		for _, name := range share.Workspaces {
			g.check(until(func() bool {
				at, _ := g.reconciled.Load(name.String() + "|default/x")
				longest = max(longest, at.(time.Time).Sub(began))
				return share.Owner != status.Identity || at.(time.Time).After(began)
			}))
		}
	}
	return longest.Seconds()
}
