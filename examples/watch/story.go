package main

import (
	"context"
	"log"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shardwatch/shardwatch/client"
	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

// beat is the time to read a line or two.
const beat = time.Second

var widgetAPI = fake.Resource{GVR: widgetResource, Kind: "Widget"}

// play makes things happen to a fake kcp while an informer watches it.
func play(ctx context.Context, t fake.TB, out *log.Logger) {
	check := func(err error) {
		if err != nil {
			t.Fatalf("%v", err)
		}
	}
	tell := func(text string) {
		time.Sleep(beat)
		out.Printf("\n# %s", text)
	}

	kcp := fake.New(t, fake.WithShards("a", "b", "c"))
	export := kcp.Export("root:provider", "widgets", widgetAPI)
	bind := func(shard, path string) *fake.Workspace {
		workspace := kcp.Shard(shard).Workspace(path)
		workspace.Bind(export)
		return workspace
	}
	alpha, beta := bind("a", "root:alpha"), bind("b", "root:beta")
	bind("a", "root:idle") // keeps shard a serving widgets after alpha has moved
	alpha.Create(newWidget("gear", 1))
	beta.Create(newWidget("gear", 1))
	beta.Create(newWidget("spring", 1))

	out.Print("# One informer watches widgets on three shards of a fake kcp.")
	out.Print("# Workspace alpha is on shard a, and beta on b. Shard c does not serve widgets yet.")
	factory, err := informer.NewFactory(kcp.Config(), shards.APIExport(export.Path(), export.Name()))
	check(err)
	defer factory.Shutdown()
	widgets, err := watchWidgets(ctx, factory, out)
	check(err)
	reader := client.For(widgets)
	time.Sleep(beat)
	printShards(widgets.Status(), out)

	tell("Workspace gamma, on shard c, binds the widget API and creates a widget.")
	lever := bind("c", "root:gamma").Create(newWidget("lever", 1))
	check(awaitCached(ctx, reader, lever))
	time.Sleep(beat)

	tell("Shard b goes down. Meanwhile beta deletes one widget and changes another.")
	kcp.Shard("b").Down()
	beta.Delete(widgetResource, "default", "spring")
	gear := beta.Update(newWidget("gear", 2))
	time.Sleep(beat)
	printShards(widgets.Status(), out)

	tell("Shard b is back, and both changes arrive.")
	kcp.Shard("b").Heal()
	check(awaitCached(ctx, reader, gear))

	tell("Workspace alpha moves from shard a to c. The informer follows its widget.")
	move := alpha.BeginMove(kcp.Shard("c"))
	move.Arrive()
	move.Leave()
	check(awaitCached(ctx, reader, alpha.Get(widgetResource, "default", "gear")))

	tell(`The end. To watch a real kcp, run "shardwatch watch --help".`)
}

// awaitCached keeps the story from going on before the cache has a tenant's change.
func awaitCached(ctx context.Context, widgets *client.Client[*unstructured.Unstructured], changed *unstructured.Unstructured) error {
	key := widgets.KeyOf(changed)
	return wait.PollUntilContextTimeout(ctx, beat/10, time.Minute, true, func(ctx context.Context) (bool, error) {
		cached, err := widgets.Get(ctx, key)
		return err == nil && cached.GetResourceVersion() == changed.GetResourceVersion(), nil
	})
}

func newWidget(name string, size int64) *unstructured.Unstructured {
	widget := widgetAPI.New("default", name)
	widget.Object["spec"] = map[string]any{"size": size}
	return widget
}
