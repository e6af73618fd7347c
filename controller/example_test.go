package controller_test

import (
	"context"
	"fmt"
	"log"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardwatch/shardwatch/controller"
	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

func Example() {
	err := fake.Run(func(t fake.TB) {
		k := fake.New(t)
		export, team := k.Export("root:provider", "widgets", widgets), k.Workspace("root:team")
		team.Bind(export)
		team.Create(widgets.New("default", "gear"))

		f, err := informer.NewFactory(k.Config(), shards.APIExport(export.Path(), export.Name()))
		if err != nil {
			t.Fatalf("%v", err)
		}
		defer f.Shutdown()
		objects, err := informer.For[*unstructured.Unstructured](f, widgets.GVR)
		if err != nil {
			t.Fatalf("%v", err)
		}

		ctx, stop := context.WithCancel(context.Background())
		defer stop()
		c, err := controller.New(f, "widgets", func(_ context.Context, key string) error {
			widget, err := objects.Lister().GetByKey(key)
			if err != nil {
				return err
			}
			fmt.Println(key, "is a", widget.GetKind())
			stop()
			return nil
		}, controller.For(objects))
		if err != nil {
			t.Fatalf("%v", err)
		}
		f.Start(ctx)
		if err := c.Run(ctx); err != nil {
			t.Fatalf("%v", err)
		}
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: team|default/gear is a Widget
}
