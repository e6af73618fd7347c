// Watch shows one informer over three shards. It plays a ten-second story on a fake kcp, and
// prints each event. This file is the code to copy, and story.go stands in for a real kcp.
//
// To watch a real kcp without writing code, run "shardwatch watch".
package main

import (
	"context"
	"log"
	"os"

	"github.com/go-logr/logr"
	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
)

var widgetResource = schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}

func main() {
	log.SetFlags(0)
	if len(os.Args) > 1 {
		log.Fatal(`This example takes no arguments. To watch a real kcp, run "shardwatch watch".`)
	}
	// The factory logs to the context's logger. The story prints the shards' states instead.
	ctx := logr.NewContext(context.Background(), logr.Discard())
	out := log.New(os.Stdout, "", 0)
	if err := fake.Run(func(t fake.TB) { play(ctx, t, out) }); err != nil {
		log.Fatal(err)
	}
}

// watchWidgets starts the factory, and prints each change to a widget until ctx ends.
// It returns when the informer has synced.
func watchWidgets(ctx context.Context, factory *informer.Factory, out *log.Logger) (*informer.Informer[*unstructured.Unstructured], error) {
	widgets, err := informer.For[*unstructured.Unstructured](factory, widgetResource)
	if err != nil {
		return nil, err
	}
	show := func(event string, widget *unstructured.Unstructured) {
		size, _, _ := unstructured.NestedInt64(widget.Object, "spec", "size")
		out.Printf("%-8s %s in %s, size %d", event, widget.GetName(), logicalcluster.From(widget), size)
	}
	_, err = widgets.AddHandler(ctx, informer.Handler[*unstructured.Unstructured]{
		OnAdd:    func(widget *unstructured.Unstructured, _ bool) { show("ADDED", widget) },
		OnUpdate: func(_, widget *unstructured.Unstructured) { show("UPDATED", widget) },
		OnDelete: func(widget *unstructured.Unstructured) { show("DELETED", widget) },
	})
	if err != nil {
		return nil, err
	}
	factory.Start(ctx)
	return widgets, factory.WaitForSync(ctx)
}

// printShards prints the informer's state on each shard.
func printShards(status informer.ResourceStatus, out *log.Logger) {
	for _, shard := range status.Shards {
		out.Printf("%-8s %s is %s", "SHARD", shard.Shard, shard.State)
	}
}
