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

// Two replicas divide the workspaces of one shard. Each would be a process of its own.
func Example() {
	err := fake.Run(func(t fake.TB) {
		k := fake.New(t)
		export := k.Export("root:provider", "widgets", widgets)
		k.Shard("root").Workspace("root:alpha").Bind(export)
		k.Shard("root").Workspace("root:gamma").Bind(export)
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

		var alpha, gamma informer.Assignment
		err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
			status := f.Status().Replicas
			alpha, gamma = status.AssignmentOf("alpha"), status.AssignmentOf("gamma")
			return len(alpha.Slots) == 128 && len(gamma.Slots) == 128 && alpha.Owner != "" && gamma.Owner != "", nil
		})
		fmt.Println("each replica owns half of the slots:", err == nil)
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: each replica owns half of the slots: true
}
