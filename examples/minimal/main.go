// Minimal is the README's controller. It sets status.ready on each widget of the
// APIExport root:provider:widgets, with the kubeconfig that kubectl would use.
package main

import (
	"context"
	"log"

	kcpclient "github.com/kcp-dev/apimachinery/v2/pkg/client"
	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

func main() {
	config := must(clientcmd.BuildConfigFromKubeconfigGetter("", clientcmd.NewDefaultClientConfigLoadingRules().Load))
	f := must(informer.NewFactory(config, shards.APIExport(logicalcluster.NewPath("root:provider"), "widgets")))
	gvr := schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}
	widgets := must(informer.For[*unstructured.Unstructured](f, gvr)) // or your Go type; it needs no scheme

	reconcile := func(ctx context.Context, key string) error {
		widget, err := widgets.Lister().GetByKey(key)
		if apierrors.IsNotFound(err) {
			return nil // It is deleted.
		} else if err != nil {
			return err // Its shard has not answered. The key is tried again.
		}
		client := must(dynamic.NewForConfig(kcpclient.SetCluster(f.Config(), logicalcluster.From(widget).Path())))
		_, err = client.Resource(gvr).Namespace(widget.GetNamespace()).Patch(ctx, widget.GetName(),
			types.MergePatchType, []byte(`{"status":{"ready":true}}`), metav1.PatchOptions{}, "status")
		return err
	}
	c := must(controller.New(f, "widgets", reconcile, controller.For(widgets)))
	f.Start(context.Background())
	log.Fatal(c.Run(context.Background()))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
