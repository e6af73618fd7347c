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

const partitionTimeout = 10 * time.Second

// partitionFilter leaves out the shards that a slice lists although they are outside its Partition.
// kcp keeps a shard in a slice while it has a binding, and another deployment reconciles those.
type partitionFilter struct {
	// shards is the last list that could be read, for the selector and the URLs in listedFor.
	shards    partition.Shards
	listedFor []string
	logged    []string
}

func (f *partitionFilter) narrow(ctx context.Context, base *rest.Config, objects map[string]record[*unstructured.Unstructured], all []Endpoint) (_ []Endpoint, partial bool) {
	var selector, name string
	for _, r := range objects { // There is one.
		selector, _, _ = unstructured.NestedString(r.object.Object, "status", "shardSelector")
		name, _, _ = unstructured.NestedString(r.object.Object, "spec", "partition")
	}
	if selector == "" || len(all) == 0 {
		return all, selector != "" || name != ""
	}
	log := klog.FromContext(ctx).WithValues("partition", printable.String(name), "selector", printable.String(selector))
	question := []string{selector}
	for _, endpoint := range all {
		question = append(question, endpoint.URL)
	}
	if !slices.Equal(question, f.listedFor) {
		limited, cancel := context.WithTimeout(ctx, partitionTimeout)
		defer cancel()
		if shards, err := partition.List(limited, base); err != nil {
			log.V(2).Info("Cannot tell whether the endpoint slice keeps to its partition", "cause", printable.Error(err))
		} else {
			f.shards, f.listedFor = shards, question
		}
	}

	var outside []string
	inside := slices.DeleteFunc(slices.Clone(all), func(endpoint Endpoint) bool {
		names, _ := f.shards.Outside(selector, []string{endpoint.URL}) // kcp writes only selectors that parse.
		outside = append(outside, names...)
		return len(names) > 0
	})
	if len(outside) > 0 && !slices.Equal(outside, f.logged) {
		log.Info("The endpoint slice lists shards outside its partition; they are left out", "shards", outside)
	}
	f.logged = outside
	return inside, true
}
