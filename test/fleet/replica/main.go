// Command replica is one process of the fleet's tests. It prints what its reconciles do, as lines of JSON.
// A line of input with a host and port freezes its connections to there, and an empty line ends that.
//
// It is also built with the released commit, so it must use nothing newer.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"log"
	"net"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/replicas"
)

var widgets = schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}

func main() {
	kubeconfig, export := flag.String("kubeconfig", "", ""), flag.String("export", "", "")
	leader, duration := flag.Bool("single-leader", false, ""), flag.Duration("lease", 0, "")
	flag.Parse()
	var opts []replicas.Option
	if *leader {
		opts = append(opts, replicas.WithSingleLeader())
	}
	if *duration != 0 {
		opts = append(opts, replicas.WithLeaseDuration(*duration))
	}
	config := must(clientcmd.BuildConfigFromFlags("", *kubeconfig))
	config.QPS, config.Dial = -1, dial
	go readFreezes()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	f := must(informer.NewFactory(config, shards.APIExport(logicalcluster.None, *export), informer.WithReplicas(must(replicas.New(config, "default", "fleet", opts...)))))
	defer f.Shutdown()
	all := must(informer.For[*unstructured.Unstructured](f, widgets))
	c := must(controller.New(f, "widgets", func(ctx context.Context, key string) error { return reconcile(ctx, f, all, key) }, controller.For(all)))
	f.Start(ctx)
	go func() {
		for f.Ready() != nil {
			time.Sleep(100 * time.Millisecond)
		}
		tell("ready", "", 0)
	}()
	if err := c.Run(ctx); err != nil {
		log.Print(err)
	}
}

// reconcile counts its writes in the status, and keeps each key at work most of the time.
func reconcile(ctx context.Context, f *informer.Factory, all *informer.Informer[*unstructured.Unstructured], key string) error {
	tell("begin", key, 0)
	defer tell("end", key, 0)
	obj, err := all.Lister().GetByKey(key)
	if apierrors.IsNotFound(err) {
		tell("gone", key, 0)
		return nil
	} else if err != nil {
		return err
	}
	writes, _, _ := unstructured.NestedInt64(obj.Object, "status", "writes")
	tell("read", key, writes)
	time.Sleep(100 * time.Millisecond)
	if observed, _, _ := unstructured.NestedInt64(obj.Object, "status", "observed"); observed != obj.GetGeneration() {
		obj = obj.DeepCopy()
		obj.Object["status"] = map[string]any{"observed": obj.GetGeneration(), "writes": writes + 1}
		config := f.Config()
		config.Host += logicalcluster.From(obj).Path().RequestPath()
		if _, err := must(dynamic.NewForConfig(config)).Resource(widgets).Namespace(obj.GetNamespace()).UpdateStatus(ctx, obj, metav1.UpdateOptions{}); err != nil {
			return err
		}
		tell("wrote", key, writes+1)
	}
	return controller.RequeueAfter(100 * time.Millisecond)
}

var output sync.Mutex

func tell(kind, key string, writes int64) {
	output.Lock()
	defer output.Unlock()
	must(0, json.NewEncoder(os.Stdout).Encode(map[string]any{"At": time.Now(), "Kind": kind, "Key": key, "Writes": writes}))
}

var frozen atomic.Value

func readFreezes() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		frozen.Store(lines.Text())
	}
}

type conn struct {
	net.Conn
	address string
	closed  atomic.Bool
}

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	inner, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &conn{Conn: inner, address: address}, nil
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	for frozen.Load() == c.address && !c.closed.Load() {
		time.Sleep(50 * time.Millisecond)
	}
	return n, err
}

func (c *conn) Close() error {
	c.closed.Store(true)
	return c.Conn.Close()
}

func must[V any](value V, err error) V {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
