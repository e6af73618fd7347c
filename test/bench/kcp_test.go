package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/test/internal/await"
	"github.com/shardwatch/shardwatch/test/internal/realkcp"
)

var (
	kcpObjects = flag.Int("objects", 30_000, "objects on the real kcp")
	kcpRuns    = flag.Int("runs", 3, "runs of each client, of which the median counts")
	kcpProfile = flag.String("profiles", "", "directory for CPU profiles of shardwatch")
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "-child" {
		flag.CommandLine = flag.NewFlagSet("", flag.ExitOnError)
		main()
		return
	}
	os.Exit(m.Run())
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// onKCP is a dataset on a real kcp.
type onKCP struct {
	dataset
	workspaces []*realkcp.Workspace
	changes    int
}

func (k *onKCP) each(step int, do func(ctx context.Context, client dynamic.ResourceInterface, n int) error) error {
	var writers errgroup.Group
	writers.SetLimit(16)
	for n := 0; n < k.Objects; n += step {
		writers.Go(func() error {
			return do(context.Background(), k.workspaces[n%k.Workspaces].Resource(widgets).Namespace("default"), n)
		})
	}
	return writers.Wait()
}

// widget leaves it to the server to add managedFields.
func (k *onKCP) widget(n int) *unstructured.Unstructured {
	typed := k.object(n, 1, 0).(*Widget)
	typed.ObjectMeta = metav1.ObjectMeta{Namespace: typed.Namespace, Name: typed.Name, Labels: typed.Labels}
	content, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(typed) // It is plain data.
	// With no schema a list is one managed field, and the object would be smaller than a real one.
	content["spec"].(map[string]any)["wanted"] = content["status"]
	return &unstructured.Unstructured{Object: content}
}

// changeOnePercent uses a step that passes through every workspace.
func (k *onKCP) changeOnePercent() error {
	k.changes++
	return k.each(101, func(ctx context.Context, client dynamic.ResourceInterface, n int) error {
		_, err := client.Patch(ctx, nameOf(n), types.MergePatchType, fmt.Appendf(nil, `{"spec":{"size":%d}}`, -k.changes), metav1.PatchOptions{})
		return err
	})
}

// BenchmarkOnKCP prints its own table. make bench-kcp runs it.
func BenchmarkOnKCP(b *testing.B) {
	kcp := realkcp.Connect(b)
	export := kcp.Workspace(b, "provider", 0).Export(b, fake.Resource{GVR: widgets, Kind: "Widget"})
	k := &onKCP{dataset: dataset{Shards: 3, Workspaces: 12, Objects: *kcpObjects}}
	for n := range k.Workspaces {
		k.workspaces = append(k.workspaces, kcp.Workspace(b, fmt.Sprint("w", n), n%k.Shards))
		k.workspaces[n].Bind(b, export)
		k.workspaces[n].Create(b, k.widget(n))
	}
	// Deleting a workspace would take longer than its clean-up waits.
	b.Cleanup(func() {
		check(b, k.each(1, func(ctx context.Context, client dynamic.ResourceInterface, n int) error {
			return client.Delete(ctx, nameOf(n), metav1.DeleteOptions{})
		}))
	})
	check(b, k.each(1, func(ctx context.Context, client dynamic.ResourceInterface, n int) (err error) {
		if n >= k.Workspaces {
			_, err = client.Create(ctx, k.widget(n), metav1.CreateOptions{FieldManager: "kubectl"})
		}
		if err == nil {
			status := mustJSON(&unstructured.Unstructured{Object: map[string]any{"status": k.widget(n).Object["status"]}})
			_, err = client.Patch(ctx, nameOf(n), types.MergePatchType, status, metav1.PatchOptions{FieldManager: "widgets"}, "status")
		}
		return err
	}))

	server := address{Kubeconfig: os.Getenv("SHARDWATCH_KCP_KUBECONFIG"), Shards: endpointsOf(b, kcp, export)}
	versus := func(first client) [2]job {
		return [2]job{{Client: first, Work: untyped, Data: k.dataset, Server: server}, {Client: peer, Work: untyped, Data: k.dataset, Server: server}}
	}
	again := versus(packed)
	again[0].Saved, again[0].File = true, filepath.Join(b.TempDir(), "saved.db")
	check(b, command(again[0]).Run())

	printHeading(*kcpRuns, k.Objects)
	for _, c := range []comparison{
		{"kcp", "First sync on kcp, unstructured", versus(ours), append(firstSync(3, 0), row{metric: received})},
		{"kcp-packed", "First sync on kcp, unstructured and packed", versus(packed), firstSync(6, 10)},
		{"kcp-restart", "A restart on kcp after 1% has changed", again, []row{{metric: wall, ratio: 5}, {metric: received, ratio: 100.0 / 3}, {metric: cpu}}},
	} {
		var results [2][]figures
		for range *kcpRuns {
			if c.sides[0].Saved {
				check(b, k.changeOnePercent())
			}
			once, err := c.run(1, *kcpProfile)
			check(b, err)
			results[0], results[1] = append(results[0], once[0]...), append(results[1], once[1]...)
		}
		c.print(results)
	}
}

func endpointsOf(b *testing.B, kcp *realkcp.KCP, export *realkcp.Export) (urls []string) {
	f, err := informer.NewFactory(kcp.Config(), shards.APIExport(export.Workspace.Path, export.Name))
	check(b, err)
	defer f.Shutdown()
	f.Workspaces()
	f.Start(b.Context())
	await.Equal(b, "the export's shards", 3, func() int { return len(f.Status().Resources[0].Shards) })
	for _, shard := range f.Status().Resources[0].Shards {
		urls = append(urls, shard.URL)
	}
	return urls
}
