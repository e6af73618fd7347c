package disk_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/disk"
	"github.com/shardwatch/shardwatch/informer/shards"
)

func Example() {
	dir := must(os.MkdirTemp("", "cache"))
	defer func() { check(os.RemoveAll(dir)) }()
	check(fake.Run(func(t fake.TB) {
		kcp := fake.New(t)
		export, tenant := kcp.Export("root:provider", "widgets", widgets), kcp.Workspace("root:tenant")
		tenant.Bind(export)
		tenant.Create(widgets.New("default", "x"))

		run := func(ctx context.Context) {
			saved := must(disk.Open(filepath.Join(dir, "widgets.db")))
			defer func() { check(saved.Close()) }()
			f := must(informer.NewFactory(kcp.Config(), shards.APIExport(export.Path(), export.Name()), informer.WithSavedCache(saved)))
			defer f.Shutdown()
			all := must(informer.For[*unstructured.Unstructured](f, widgets.GVR))
			f.Start(ctx)
			check(f.WaitForSync(ctx))
			fmt.Println("objects:", len(must(all.Lister().List(nil))), "resumed:", all.Status().Shards[0].Resumed)
		}
		run(context.Background())
		tenant.Create(widgets.New("default", "y"))
		run(context.Background())
	}))
	// Output:
	// objects: 1 resumed: false
	// objects: 2 resumed: true
}
