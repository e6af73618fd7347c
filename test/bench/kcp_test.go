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
	kcpObjects    = flag.Int("objects", 30_000, "objects on the real kcp")
	kcpWorkspaces = flag.Int("workspaces", 500, "workspaces of the whole provider")
	kcpRuns       = flag.Int("runs", 3, "runs of each client, of which the median counts")
	kcpProfile    = flag.String("profiles", "", "directory for profiles, which have a letter for each client")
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

// resetStatus writes one whose observedGeneration is behind.
func (k *onKCP) resetStatus(ctx context.Context, client dynamic.ResourceInterface, n int) error {
	status := k.widget(n).Object["status"].(map[string]any)
	status["observedGeneration"] = int64(0)
	patch := mustJSON(&unstructured.Unstructured{Object: map[string]any{"status": status}})
	_, err := client.Patch(ctx, nameOf(n), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "widgets"}, "status")
	return err
}

func (k *onKCP) resetStatuses() error { return k.each(1, k.resetStatus) }

// changeOnePercent uses a step that passes through every workspace.
func (k *onKCP) changeOnePercent() error {
	k.changes++
	return k.each(101, func(ctx context.Context, client dynamic.ResourceInterface, n int) error {
		_, err := client.Patch(ctx, nameOf(n), types.MergePatchType, fmt.Appendf(nil, `{"spec":{"size":%d}}`, -k.changes), metav1.PatchOptions{})
		return err
	})
}

// These benchmarks print their own tables. make bench-kcp runs them.

func BenchmarkInformerOnKCP(b *testing.B) {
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
			err = k.resetStatus(ctx, client, n)
		}
		return err
	}))

	server := address{Kubeconfig: os.Getenv("SHARDWATCH_KCP_KUBECONFIG"), Shards: endpointsOf(b, kcp, export)}
	versus := func(first client) []job {
		return []job{{Client: first, Work: untyped, Data: k.dataset, Server: server}, {Client: peer, Work: untyped, Data: k.dataset, Server: server}}
	}
	again := versus(packed)
	again[0].Saved, again[0].File = true, filepath.Join(b.TempDir(), "saved.db")
	check(b, command(again[0]).Run())

	printHeading(*kcpRuns, k.Objects)
	restart := []row{{metric: firstRead, ratio: 30}, {metric: wall}, {metric: received, ratio: 100.0 / 3}, {metric: cpu}}
	runOnKCP(b, comparison{"kcp", "First sync on kcp, unstructured", versus(ours), append(firstSync(4, 0), row{metric: received})}, nil)
	runOnKCP(b, comparison{"kcp-packed", "First sync on kcp, unstructured and packed", versus(packed), firstSync(8, 10)}, nil)
	runOnKCP(b, comparison{"kcp-restart", "A restart on kcp with nothing changed", again, restart}, nil)
	runOnKCP(b, comparison{"kcp-changed", "A restart on kcp after 1% has changed", again, restart}, k.changeOnePercent)
}

func BenchmarkProviderOnKCP(b *testing.B) {
	kcp := realkcp.Connect(b)
	export := kcp.Workspace(b, "provider", 0).Export(b, fake.Resource{GVR: widgets, Kind: "Widget"}, realkcp.Claim{Resource: secrets.GroupResource()})
	k := &onKCP{dataset: dataset{Shards: 3, Workspaces: *kcpWorkspaces, Objects: *kcpWorkspaces}}
	k.workspaces = kcp.Workspaces(b, k.Workspaces, func(ws *realkcp.Workspace, n int) {
		ws.Bind(b, export)
		owner := &Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: nameOf(n), UID: ws.Create(b, k.widget(n)).GetUID()}}
		secret, err := runtime.DefaultUnstructuredConverter.ToUnstructured(secretOf(owner))
		check(b, err)
		ws.Create(b, &unstructured.Unstructured{Object: secret})
	})
	sides := providerSides(provide, k.dataset)
	for n := range sides {
		sides[n].Server = address{Kubeconfig: os.Getenv("SHARDWATCH_KCP_KUBECONFIG"), Provider: export.Workspace.Config().Host}
	}
	printHeading(*kcpRuns, k.Objects)
	title := fmt.Sprintf("A provider of %d workspaces on kcp", k.Workspaces)
	runOnKCP(b, comparison{"kcp-provider", title, sides, providerRows([2]float64{}, [2]float64{})}, k.resetStatuses)
}

// runOnKCP calls prepare, unless that is nil, before each run of each client.
func runOnKCP(b *testing.B, c comparison, prepare func() error) {
	for n := range c.sides {
		c.sides[n].prepare = prepare
	}
	results, err := c.run(*kcpRuns, *kcpProfile)
	check(b, err)
	c.print(results, true)
}

func endpointsOf(b *testing.B, kcp *realkcp.KCP, export *realkcp.Export) (urls []string) {
	f, err := informer.NewFactory(kcp.Config(), shards.APIExport(export.Workspace.Path, export.Name))
	check(b, err)
	defer f.Shutdown()
	f.Workspaces()
	f.Start(b.Context())
	await.Equal(b, "the export's shards", 3, func() int { return len(f.Status().Workspaces.Shards) })
	for _, shard := range f.Status().Workspaces.Shards {
		urls = append(urls, shard.URL)
	}
	return urls
}
