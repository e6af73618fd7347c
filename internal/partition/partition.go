// Package partition matches the URLs of an endpoint slice with kcp's Shard objects. kcp never
// removes a shard from a slice while that shard has a consumer, whatever its Partition says.
package partition

import (
	"context"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/kcp-dev/sdk/apis/core"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/kcpurl"
)

// Outside returns the names of the shards that have one of a slice's URLs and do not match
// its status.shardSelector. It needs the right to list the Shards in the root workspace.
func Outside(ctx context.Context, base *rest.Config, shardSelector string, urls []string) (names []string, err error) {
	selector, err := labels.Parse(shardSelector)
	if err != nil {
		return nil, err
	}
	shards, err := listShards(ctx, base)
	if err != nil {
		return nil, err
	}
	for _, url := range urls {
		// Shards can share a server for their virtual workspaces.
		var inside bool
		var outside []string
		for _, shard := range shards {
			switch {
			case !serves(shard, url):
			case selector.Matches(labels.Set(shard.Labels)):
				inside = true
			default:
				outside = append(outside, shard.Name)
			}
		}
		if !inside {
			names = append(names, outside...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func serves(shard corev1alpha1.Shard, url string) bool {
	prefix, err := kcpurl.Normalize(shard.Spec.VirtualWorkspaceURL)
	clean, urlErr := kcpurl.Normalize(url)
	return err == nil && urlErr == nil && strings.HasPrefix(clean, prefix+"/services/")
}

// ShardNames returns, for each URL of a virtual workspace that belongs to one shard alone,
// that shard's name. It needs the same right as [Outside].
func ShardNames(ctx context.Context, base *rest.Config, urls []string) (map[string]string, error) {
	shards, err := listShards(ctx, base)
	names := map[string]string{}
	for _, url := range urls {
		if own := slices.DeleteFunc(slices.Clone(shards), func(s corev1alpha1.Shard) bool { return !serves(s, url) }); len(own) == 1 {
			names[url] = own[0].Name
		}
	}
	return names, err
}

func listShards(ctx context.Context, base *rest.Config) (_ []corev1alpha1.Shard, err error) {
	config := dynamic.ConfigFor(base)
	if config.Host, err = kcpurl.Workspace(base.Host, core.RootCluster.Path()); err != nil {
		return nil, err
	}
	client, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, err
	}
	body, err := client.Get().AbsPath("apis", corev1alpha1.SchemeGroupVersion.String(), "shards").DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	var list corev1alpha1.ShardList
	err = json.Unmarshal(body, &list)
	return list.Items, err
}
