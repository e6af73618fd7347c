package shards_test

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer/shards"
)

// A factory runs its source by itself. This is what it hears.
func ExampleAPIExport() {
	err := fake.Run(func(t fake.TB) {
		kcp := fake.New(t, fake.WithShards("a", "b", "c"))
		export := kcp.Export("root:provider", "widgets", fake.Resource{
			GVR:  schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"},
			Kind: "Widget",
		})
		kcp.Shard("b").Workspace("root:team").Bind(export)

		ctx, stop := context.WithCancel(context.Background())
		defer stop()
		shards.APIExport(export.Path(), "widgets").Run(ctx, kcp.Config(), func(endpoints []shards.Endpoint, err error) {
			fmt.Printf("%+v %v\n", endpoints, err)
			stop()
		})
	})
	if err != nil {
		panic(err)
	}
	// Output: [{Name: URL:https://b.kcp.test/services/apiexport/provider/widgets Priority:0}] <nil>
}

func ExampleStatic() {
	source := shards.Static(
		shards.Endpoint{Name: "local", URL: "https://shard-1:6443", Priority: 1},
		shards.Endpoint{Name: "root", URL: "http://root:8080"},
	)
	fmt.Println(source.Validate(&rest.Config{Host: "https://kcp.example"}))
	// Output: endpoint "root": http://root:8080 is not https, as https://kcp.example is: credentials would travel in the clear
}

func ExampleFunc() {
	source := shards.Func(func(_ context.Context, _ *rest.Config, report func([]shards.Endpoint, error)) {
		var endpoints []shards.Endpoint
		for url := range strings.SplitSeq("https://shard-1:6443,https://shard-2:6443", ",") {
			endpoints = append(endpoints, shards.Endpoint{URL: url})
		}
		report(endpoints, nil)
	})

	source.Run(context.Background(), &rest.Config{}, func(endpoints []shards.Endpoint, _ error) {
		fmt.Println(len(endpoints), "endpoints")
	})
	// Output: 2 endpoints
}
