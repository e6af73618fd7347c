package shards

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/net/partition"
)

const partitionTimeout = 30 * time.Second

// checkPartition logs the shards that a slice should not list, each time they change.
func checkPartition(ctx context.Context, base *rest.Config, states <-chan *unstructured.Unstructured) {
	var checked, logged []string
	for state := range states {
		selector, _, _ := unstructured.NestedString(state.Object, "status", "shardSelector")
		urls, _ := sliceURLs(state) // The source reports the error.
		question := append([]string{selector}, urls...)
		if selector == "" || len(urls) == 0 || slices.Equal(question, checked) {
			continue
		}
		checked = question
		limited, cancel := context.WithTimeout(ctx, partitionTimeout)
		all, err := partition.List(limited, base)
		cancel()
		var outside []string
		if err == nil {
			outside, err = all.Outside(selector, urls)
		}
		log := klog.FromContext(ctx).WithValues("slice", printable.String(state.GetName()), "selector", printable.String(selector))
		switch {
		case err != nil:
			log.V(2).Info("Cannot tell whether the endpoint slice keeps to its partition", "cause", printable.Error(err))
		case len(outside) > 0 && !slices.Equal(outside, logged):
			log.Error(nil, "The endpoint slice lists shards outside its partition", "shards", outside,
				"advice", "kcp keeps a shard in a slice while it has a binding, so another deployment may reconcile it too. To divide the work, use package replicas.")
			fallthrough
		default:
			logged = outside
		}
	}
}
