package kcp

import (
	"path/filepath"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/disk"
	"github.com/shardwatch/shardwatch/test/internal/realkcp"
)

func TestARestartResumesFromTheSavedCache(t *testing.T) {
	t.Parallel()
	k := realkcp.Connect(t)
	export := k.Workspace(t, "provider", 0).Export(t, widgets)
	alpha, beta := consumer(t, k, "alpha", 1, export), consumer(t, k, "beta", 2, export)
	alpha.Create(t, widget("x", 1))
	alpha.Create(t, widget("y", 1))
	beta.Create(t, widget("x", 1))
	path := filepath.Join(t.TempDir(), "widgets.db")

	run := func(resumed bool, want ...string) {
		saved, err := disk.Open(path)
		check(t, err)
		f := start(t, k.Config(), endpointsOf(export), informer.WithSavedCache(saved))
		whole, packed := observe[object](t, f, widgets.GVR), observe[object](t, f, widgets.GVR, informer.WithPacking())
		metadata := observe[*metav1.PartialObjectMetadata](t, f, widgets.GVR)
		whole.expect(t, want...)
		packed.expect(t, want...)
		metadata.expect(t, want...)
		status := f.Status()
		for _, resource := range append(status.Resources, status.Workspaces) {
			for _, shard := range resource.Shards {
				equal(t, "whether "+shard.Resource+" resumed on "+shard.Shard, shard.Resumed, resumed)
			}
		}
		f.Shutdown()
		check(t, saved.Close())
	}
	run(false, "add "+key(alpha, "x"), "add "+key(alpha, "y"), "add "+key(beta, "x"))
	check(t, alpha.Resource(widgets.GVR).Namespace("default").Delete(t.Context(), "y", metav1.DeleteOptions{}))
	alpha.Create(t, widget("z", 1))
	run(true, "add "+key(alpha, "x"), "delete "+key(alpha, "y"), "add "+key(alpha, "z"), "add "+key(beta, "x"))
}
