package main

import (
	"context"
	"io"
	"log"
	"net/http"

	kcpcache "github.com/kcp-dev/apimachinery/v2/pkg/cache"
	kcpinformers "github.com/kcp-dev/apimachinery/v2/third_party/informers"
	"github.com/kcp-dev/logicalcluster/v3"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/watchlist"
)

// client is who is measured.
type client string

const (
	ours   client = "shardwatch"
	packed client = "shardwatch, packed"
	peer   client = "kcp's informer"
	floor  client = "the bytes alone"
)

// subject is a client's cache of every shard.
type subject struct {
	// informers has one for each shard, or one for all.
	informers []kcpcache.ScopeableSharedIndexInformer
	// factory and enqueue are nil for the peer.
	factory *informer.Factory
	enqueue func(addFunc) error
	// get and list are told the shard, which a real user of the peer has to find.
	get  func(shard int, cluster logicalcluster.Name, name string) (found bool)
	list func(shard int, cluster logicalcluster.Name) (objects int)
}

func (a address) config(host string) *rest.Config {
	config := &rest.Config{Host: host, TLSClientConfig: rest.TLSClientConfig{CAData: a.CA}}
	if a.Kubeconfig != "" {
		var err error
		if config, err = clientcmd.BuildConfigFromFlags(host, a.Kubeconfig); err != nil {
			log.Fatal(err)
		}
	}
	config.Dial = network.dial
	return config
}

func (r *run) newSubject() (subject, error) {
	build := func(asOurs func(job, *informer.Factory) (subject, error), asPeer func(job) (subject, error)) (subject, error) {
		if r.Client == peer {
			return asPeer(r.job)
		}
		if err := r.makeFactory(); err != nil {
			return subject{}, err
		}
		return asOurs(r.job, r.factory)
	}
	switch {
	case r.Data.BuiltIn:
		return build(newOurs[*corev1.ConfigMap], newPeer[corev1.ConfigMap])
	case r.Work == untyped:
		return build(newOurs[*unstructured.Unstructured], newPeer[unstructured.Unstructured])
	}
	return build(newOurs[*Widget], newPeer[Widget])
}

func (a address) source() shards.Source {
	var endpoints []shards.Endpoint
	for _, url := range a.Shards {
		endpoints = append(endpoints, shards.Endpoint{URL: url})
	}
	return shards.Static(endpoints...)
}

func (r *run) makeFactory() (err error) {
	var opts []informer.FactoryOption
	if r.file != nil {
		opts = append(opts, informer.WithSavedCache(r.file))
	}
	if r.Believes {
		opts = append(opts, informer.WithMoveGrace(0))
	}
	r.factory, err = informer.NewFactory(r.Server.config(""), r.Server.source(), opts...)
	return err
}

func newOurs[T watchlist.Object](j job, f *informer.Factory) (subject, error) {
	var opts []informer.Option
	if j.Work == compacted {
		opts = append(opts, informer.WithCompaction())
	}
	if j.Client == packed {
		opts = append(opts, informer.WithPacking())
	}
	all, err := informer.For[T](f, j.Data.resource(), opts...)
	if err != nil {
		return subject{}, err
	}
	return subject{
		informers: []kcpcache.ScopeableSharedIndexInformer{all.Informer()},
		factory:   f,
		enqueue: func(add addFunc) error {
			_, err := all.Enqueue(context.Background(), add)
			return err
		},
		get: func(_ int, cluster logicalcluster.Name, name string) bool {
			_, err := all.Lister().Cluster(cluster).Namespace("default").Get(name)
			return err == nil
		},
		list: func(_ int, cluster logicalcluster.Name) int {
			list, _ := all.Lister().Cluster(cluster).List(labels.Everything()) // The caller counts them.
			return len(list)
		},
	}, nil
}

// newPeer makes one of kcp's informers for each shard, and reads them as the
// listers of kcp-dev/client-go do.
func newPeer[S any, T interface {
	*S
	runtime.Object
}](j job) (s subject, err error) {
	for _, url := range j.Server.Shards {
		lw, err := listWatch(j, url, T(new(S)))
		if err != nil {
			return s, err
		}
		s.informers = append(s.informers, kcpinformers.NewSharedIndexInformer(lw, T(new(S)), 0, cache.Indexers{
			kcpcache.ClusterIndexName:             kcpcache.ClusterIndexFunc,
			kcpcache.ClusterAndNamespaceIndexName: kcpcache.ClusterAndNamespaceIndexFunc,
		}))
	}
	s.get = func(shard int, cluster logicalcluster.Name, name string) bool {
		obj, _, _ := s.informers[shard].GetIndexer().GetByKey(kcpcache.ToClusterAwareKey(cluster.String(), "default", name))
		_, found := obj.(T)
		return found
	}
	s.list = func(shard int, cluster logicalcluster.Name) int {
		var list []T
		_ = kcpcache.ListAllByCluster(s.informers[shard].GetIndexer(), cluster, labels.Everything(), func(obj any) {
			typed, _ := obj.(T)
			list = append(list, typed)
		})
		return len(list)
	}
	return s, nil
}

// listWatch is what a generated clientset, or the dynamic client, would make.
func listWatch(j job, url string, example runtime.Object) (cache.ListerWatcher, error) {
	config, resource := j.Server.config(url+"/clusters/*"), j.Data.resource()
	if j.Work == untyped {
		client, err := dynamic.NewForConfig(config)
		return &cache.ListWatch{
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				return client.Resource(resource).Watch(ctx, options)
			},
		}, err
	}
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(resource.GroupVersion(), example)
	metav1.AddToGroupVersion(scheme, resource.GroupVersion())
	config.GroupVersion, config.APIPath = new(resource.GroupVersion()), "/apis"
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	if j.Data.BuiltIn {
		config.APIPath, config.ContentType = "/api", runtime.ContentTypeProtobuf
	}
	client, err := rest.RESTClientFor(config)
	return cache.NewListWatchFromClient(client, resource.Resource, metav1.NamespaceAll, fields.Everything()), err
}

// drain reads each shard's snapshot and drops it, and after it returns what follows.
func drain(server address) error {
	var reading errgroup.Group
	for n, url := range server.Shards {
		reading.Go(func() error {
			client, err := rest.HTTPClientFor(server.config(url))
			if err != nil {
				return err
			}
			req, err := http.NewRequest(http.MethodGet, url+"/clusters/*/widgets?watch=true&sendInitialEvents=true", nil)
			if err != nil {
				return err
			}
			req.Header.Set("Accept", runtime.ContentTypeJSON)
			resp, err := client.Do(req) //nolint:bodyclose // The goroutine below closes it.
			if err != nil {
				return err
			}
			_, err = io.CopyN(io.Discard, resp.Body, int64(server.Bytes[n]))
			go func() {
				_, _ = io.Copy(io.Discard, resp.Body) // It ends with the process.
				_ = resp.Body.Close()
			}()
			return err
		})
	}
	return reading.Wait()
}
