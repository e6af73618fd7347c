package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	objectclient "github.com/shardwatch/shardwatch/client"
	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

// ownWrites reads each write back at once. It runs on the fake, as the benchmark's server stores no writes.
const ownWrites work = "own-writes"

const (
	// watchLag makes each read begin before its write's event has come.
	watchLag     = time.Millisecond
	readsOfWrite = 1000
)

func ownWritesComparison() comparison {
	side := func(hidden int) job {
		return job{Client: client(fmt.Sprint(hidden, " hidden")), Work: ownWrites, Data: dataset{Shards: 1, Workspaces: 1, Objects: 1000}, Hidden: hidden}
	}
	return comparison{"own-writes", "A read after a write, while so many others that a selector hides are pending", []job{side(20_000), side(2000)}, []row{
		{metric: lateP50, most: new(1000.0)}, {metric: lateP99, most: new(1000.0)}, {metric: hiddenCPU, ratio: 1 / 1.3},
	}}
}

type laggingWriter struct{ http.ResponseWriter }

func (w laggingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w laggingWriter) Write(p []byte) (int, error) {
	time.Sleep(watchLag)
	return w.ResponseWriter.Write(p)
}

func (r *run) readOwnWrites() (err error) {
	fakeErr := fake.Run(func(t fake.TB) {
		kcp, resource := fake.New(t), fake.Resource{GVR: widgets, Kind: "Widget"}
		export, tenant := kcp.Export("root:provider", "widgets", resource), kcp.Workspace("root:tenant")
		tenant.Bind(export)
		tenant.Shard().Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			next.ServeHTTP(laggingWriter{w}, req)
		}, fake.Only(widgets), fake.Verbs("watch"))
		if r.factory, err = informer.NewFactory(kcp.Config(), shards.APIExport(export.Path(), export.Name()), informer.WithLogr(logr.Discard())); err != nil {
			return
		}
		defer r.factory.Shutdown()
		err = r.writeAndRead(tenant, resource)
	})
	return errors.Join(fakeErr, err)
}

func (r *run) writeAndRead(tenant *fake.Workspace, resource fake.Resource) error {
	type object = *unstructured.Unstructured
	var arrived atomic.Pointer[time.Time]
	all, err := informer.For[object](r.factory, widgets, informer.WithLabelSelector("!hidden"), informer.WithTransform(func(obj object) (object, error) {
		arrived.Store(new(time.Now()))
		return obj, nil
	}))
	if err != nil {
		return err
	}
	ctx, objects := context.Background(), objectclient.For(all)
	r.factory.Start(ctx)
	if err := r.factory.WaitForSync(ctx); err != nil {
		return err
	}
	err = r.timed(r.Hidden, hiddenCPU, "", func() (err error) {
		for n := 0; n < r.Hidden && err == nil; n++ {
			obj := resource.New("default", fmt.Sprint("hidden-", n))
			obj.SetLabels(map[string]string{"hidden": "yes"})
			_, err = objects.Create(ctx, tenant.Cluster(), obj)
		}
		return err
	})
	var late []time.Duration
	for n := 0; n < readsOfWrite && err == nil; n++ {
		if _, err = objects.Create(ctx, tenant.Cluster(), resource.New("default", nameOf(n))); err != nil {
			break
		}
		began := time.Now()
		if _, err = objects.Get(ctx, objectclient.Key(tenant.Cluster(), "default", nameOf(n))); err == nil {
			late = append(late, min(time.Since(*arrived.Load()), time.Since(began)))
		}
	}
	if err == nil {
		slices.Sort(late)
		r.figures[lateP50], r.figures[lateP99] = percentiles(late)
	}
	return err
}
