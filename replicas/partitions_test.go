package replicas_test

import (
	"context"
	"testing"
	"time"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer/shards"
)

// usePartition makes a partition of one shard, for the replicas that start next.
func (w *world) usePartition(region string, shard *fake.Shard) {
	shard.SetLabels(map[string]string{"region": region})
	w.provider.Create(&unstructured.Unstructured{Object: map[string]any{
		"apiVersion": apisv1alpha1.SchemeGroupVersion.String(), "kind": "APIExportEndpointSlice", "metadata": map[string]any{"name": region},
		"spec":   map[string]any{"export": map[string]any{"name": "widgets"}, "partition": region},
		"status": map[string]any{"shardSelector": "region=" + region, "endpoints": []any{map[string]any{"url": w.export.URL(shard)}}},
	}})
	w.group, w.source = "widgets-"+region, shards.Slice(apisv1alpha1.SchemeGroupVersion.WithResource("apiexportendpointslices"), w.provider.Path(), region)
}

func TestAGroupForEachPartitionDividesTheWatches(t *testing.T) {
	bubble(t, 2, func(w *world) {
		groups := map[string][]*replica{}
		for n, region := range []string{"europe", "asia"} {
			shard := w.workspaces[n].Shard()
			w.addWorkspace(shard)
			w.usePartition(region, shard)
			groups[region] = []*replica{w.start(region + "0"), w.start(region + "1")}
			pass(10 * time.Second)
			equal(w, "loads", loads(groups[region]...), []int{128, 128})
			equal(w, "the watches of widgets and bindings", shard.Watches(), 4)
		}

		ws := w.workspaces[0]
		from, to := ownerOf(ws, groups["europe"]...), ownerOf(ws, groups["asia"]...)
		w.reconcile = func(_ context.Context, r *replica, key string) error {
			err := errorOf(r.widgets.Lister().GetByKey(key))
			w.logf("%s reads %s: %v", r.name, key, err)
			return err
		}
		move(ws, w.workspaces[1].Shard())
		pass(2 * time.Minute)
		equal(w, "releases and deletes", []int{w.count("hears the release"), w.count("hears the delete")}, []int{2, 0})
		equal(w, "reconciles", []int{w.count(" reads "), w.count(to.name + " reads w0|default/x: <nil>")}, []int{1, 1})
		equal(w, "who can write", []bool{from.write(ws) == nil, to.write(ws) == nil}, []bool{false, true})
	})
}
