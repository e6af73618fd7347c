package replicas_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/replicas"
)

// Two replicas divide two shards. Each would be a process of its own.
func Example() {
	err := fake.Run(func(t fake.TB) {
		k := fake.New(t, fake.WithShards("a", "b"))
		export := k.Export("root:provider", "widgets", widgets)
		k.Shard("a").Workspace("root:alpha").Bind(export)
		k.Shard("b").Workspace("root:beta").Bind(export)
		config, ctx := k.Workspace("root:provider").Config(), context.Background()

		var f *informer.Factory
		for _, pod := range []string{"pod-1", "pod-2"} {
			group, err := replicas.New(config, "default", "widget-controller", replicas.WithIdentity(pod))
			if err != nil {
				t.Fatalf("%v", err)
			}
			if f, err = informer.NewFactory(config, shards.APIExport(logicalcluster.None, "widgets"), informer.WithReplicas(group)); err != nil {
				t.Fatalf("%v", err)
			}
			f.Start(ctx)
			defer f.Shutdown()
		}

		var all []informer.ShardOwnership
		err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
			all = f.Status().Replicas.Shards
			return len(all) == 2 && all[0].Owner != "" && all[1].Owner != "" && all[0].Owner != all[1].Owner, nil
		})
		fmt.Println("each of", len(all), "shards has its own owner:", err == nil)
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: each of 2 shards has its own owner: true
}
