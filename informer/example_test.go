package informer_test

import (
	"context"
	"fmt"
	"log"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/workqueue"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

// One informer sees the widgets of two workspaces on two shards, and feeds a
// workqueue.
func Example() {
	err := fake.Run(func(t fake.TB) {
		gvr := schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}
		resource := fake.Resource{GVR: gvr, Kind: "Widget"}
		k := fake.New(t, fake.WithShards("a", "b"))
		export := k.Export("root:provider", "widgets", resource)
		alpha, beta := k.Shard("a").Workspace("root:alpha"), k.Shard("b").Workspace("root:beta")
		alpha.Bind(export)
		beta.Bind(export)
		alpha.Create(resource.New("default", "x"))

		ctx := context.Background()
		f, err := informer.NewFactory(k.Config(), shards.APIExport(export.Path(), export.Name()))
		if err != nil {
			t.Fatalf("%v", err)
		}
		defer f.Shutdown()
		widgets, err := informer.For[*unstructured.Unstructured](f, gvr)
		if err != nil {
			t.Fatalf("%v", err)
		}
		f.Start(ctx)
		if err := f.WaitForSync(ctx); err != nil {
			t.Fatalf("%v", err)
		}

		queue := workqueue.NewTyped[string]()
		defer queue.ShutDown()
		if _, err := widgets.Enqueue(ctx, queue); err != nil {
			t.Fatalf("%v", err)
		}
		beta.Create(resource.New("default", "x"))
		for range 2 {
			key, _ := queue.Get()
			widget, err := widgets.Lister().GetByKey(key)
			if err != nil {
				t.Fatalf("%v", err)
			}
			fmt.Println(key, "is a", widget.GetKind())
			queue.Done(key)
		}
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// alpha|default/x is a Widget
	// beta|default/x is a Widget
}
