package watch

import (
	"encoding/pem"
	"fmt"
	"maps"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/test/internal/apiserver"
	"github.com/shardwatch/shardwatch/test/internal/await"
	"github.com/shardwatch/shardwatch/test/internal/example"
)

// command is relative to the examples.
const command = "../cmd/shardwatch"

var widgets = fake.Resource{GVR: schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}, Kind: "Widget"}

// workspace is a server's widgets. It sets the annotation that kcp would.
type workspace struct {
	t      *testing.T
	name   string
	client dynamic.ResourceInterface
}

func define(t *testing.T, server *apiserver.Server, name string) workspace {
	return workspace{t, name, server.Define(t, widgets).Namespace("default")}
}

func (ws workspace) create(names ...string) {
	for _, name := range names {
		obj := widgets.New("default", name)
		obj.SetAnnotations(map[string]string{"kcp.io/cluster": ws.name})
		_, err := ws.client.Create(ws.t.Context(), obj, metav1.CreateOptions{})
		check(ws.t, err)
	}
}

func (ws workspace) resize(name string, size int) {
	_, err := ws.client.Patch(ws.t.Context(), name, types.MergePatchType, fmt.Appendf(nil, `{"spec":{"size":%d}}`, size), metav1.PatchOptions{})
	check(ws.t, err)
}

func (ws workspace) delete(name string) {
	check(ws.t, ws.client.Delete(ws.t.Context(), name, metav1.DeleteOptions{}))
}

func held(workspaces ...workspace) map[string]*unstructured.Unstructured {
	objects := map[string]*unstructured.Unstructured{}
	for _, ws := range workspaces {
		list, err := ws.client.List(ws.t.Context(), metav1.ListOptions{})
		check(ws.t, err)
		for _, obj := range list.Items {
			objects[ws.name+"|default/"+obj.GetName()] = &obj
		}
	}
	return objects
}

func TestThePrintedEventsAddUpToWhatTheServersHold(t *testing.T) {
	steady, shaky, late := apiserver.Start(t), apiserver.Start(t), apiserver.Start(t)
	alpha, beta := define(t, steady, "alpha"), define(t, shaky, "beta")
	alpha.create("same", "doomed")
	beta.create("same", "doomed", "reborn", "untouched")

	// The proxies all have httptest's certificate.
	config := &rest.Config{Host: steady.Shard.URL}
	config.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: steady.Shard.Certificate().Raw})
	// These servers are not kcp, and cannot confirm a delete.
	p := run(t, example.Command(t, command, config, "watch", "--move-grace", "0", "--resource", "widgets.v1.demo.example", "-o", "json",
		"--shard", "steady="+steady.Shard.URL, "--shard", "shaky="+shaky.Shard.URL, "--shard", "late="+late.Shard.URL))
	await.Equal(t, "the first states", map[string]string{"steady": "Synced", "shaky": "Synced", "late": "Unserved"}, p.shards)
	await.Equal(t, "the first objects", held(alpha, beta), p.view)

	// Connections break between writes, with events on their way.
	const rounds = 10
	for i := range rounds {
		beta.create(fmt.Sprint("new-", i))
		beta.resize("same", i)
		shaky.Cut()
		if i%2 == 1 {
			beta.delete(fmt.Sprint("new-", i-1))
		}
		if i%5 == 4 {
			await.Equal(t, "the objects after cuts", held(alpha, beta), p.view)
		}
	}

	// While one shard is away, it keeps its objects and the others go on.
	away := held(beta)
	shaky.Down()
	await.Equal(t, "the states in the outage", map[string]string{"steady": "Synced", "shaky": "Stale", "late": "Unserved"}, p.shards)
	beta.delete("doomed")
	beta.delete("reborn")
	beta.create("reborn")
	beta.resize("same", 100)
	alpha.delete("doomed")
	alpha.resize("same", 200)
	gamma := define(t, late, "gamma")
	gamma.create("same")
	want := held(alpha, gamma)
	maps.Copy(want, away)
	await.Equal(t, "the objects in the outage", want, p.view)

	shaky.Heal()
	want = held(alpha, beta, gamma)
	await.Equal(t, "the last objects", want, p.view)
	await.Equal(t, "the last states", map[string]string{"steady": "Synced", "shaky": "Synced", "late": "Synced"}, p.shards)

	p.interrupt(t)
	if diff := cmp.Diff(want, p.objects); diff != "" {
		t.Errorf("objects at the exit (-want +got):\n%s", diff)
	}
	if p.atSync != 6 {
		t.Errorf("SYNCED came after %d objects, want 6", p.atSync)
	}
	// Each write is one line: a resumed watch repeats nothing and skips nothing.
	delete(p.counts, "SHARD")
	if diff := cmp.Diff(map[string]int{"SYNCED": 1, "ADDED": 6 + rounds + 2, "MODIFIED": rounds + 2, "DELETED": rounds/2 + 3}, p.counts); diff != "" {
		t.Errorf("lines (-want +got):\n%s", diff)
	}
}
