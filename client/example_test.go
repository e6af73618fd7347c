package client_test

import (
	"context"
	"fmt"

	"github.com/shardwatch/shardwatch/client"
	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

func Example() {
	err := fake.Run(func(t fake.TB) {
		kcp, ctx := fake.New(t), context.Background()
		export, tenant := kcp.Export("root:provider", "databases", databases), kcp.Workspace("root:team")
		tenant.Bind(export)
		f := must(informer.NewFactory(kcp.Config(), shards.APIExport(export.Path(), "databases")))
		defer f.Shutdown()
		dbs := client.For(must(informer.For[*Database](f, databases.GVR)))
		f.Start(ctx)

		db := must(dbs.Create(ctx, tenant.Cluster(), named("main")))
		must(dbs.PatchStatus(ctx, db, func(db *Database) { db.Status.Ready = true }))
		db = must(dbs.Get(ctx, client.Key(tenant.Cluster(), "default", "main")))
		fmt.Println(db.Name, db.Status.Ready)
	})
	fmt.Println(err)
	// Output:
	// main true
	// <nil>
}
