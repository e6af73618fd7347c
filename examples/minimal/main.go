// Minimal is the README's controller. It sets status.ready on each widget of the
// APIExport root:provider:widgets, with the kubeconfig that kubectl would use.
package main

import (
	"context"
	"log"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/shardwatch/shardwatch/client"
	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

func main() {
	config := must(clientcmd.BuildConfigFromKubeconfigGetter("", clientcmd.NewDefaultClientConfigLoadingRules().Load))
	f := must(informer.NewFactory(config, shards.APIExport(logicalcluster.NewPath("root:provider"), "widgets")))
	gvr := schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}
	cache := must(informer.For[*unstructured.Unstructured](f, gvr)) // or your Go type; it needs no scheme
	widgets := client.For(cache)

	reconcile := func(ctx context.Context, key string) error {
		widget, err := widgets.Get(ctx, key)
		if apierrors.IsNotFound(err) {
			return nil // It is deleted.
		} else if err != nil {
			return err // It may exist. The key is retried.
		}
		_, err = widgets.PatchStatus(ctx, widget, func(w *unstructured.Unstructured) {
			_ = unstructured.SetNestedField(w.Object, true, "status", "ready")
		})
		return err
	}
	c := must(controller.New(f, "widgets", reconcile, controller.For(cache)))
	f.Start(context.Background())
	log.Fatal(c.Run(context.Background()))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
