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

	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
)

// Shards is kcp's Shard objects.
type Shards []corev1alpha1.Shard

// Serving returns the shards that have a URL, as their own or as that of a virtual workspace. Several can share a server.
func (all Shards) Serving(url string) Shards {
	return slices.DeleteFunc(slices.Clone(all), func(s corev1alpha1.Shard) bool { return !serves(s, url) })
}

// NameOf returns "" unless a URL belongs to one shard alone.
func (all Shards) NameOf(url string) string {
	if own := all.Serving(url); len(own) == 1 {
		return own[0].Name
	}
	return ""
}

// Outside returns the names of the shards that have one of a slice's URLs and do not match
// its status.shardSelector.
func (all Shards) Outside(shardSelector string, urls []string) (names []string, err error) {
	selector, err := labels.Parse(shardSelector)
	if err != nil {
		return nil, err
	}
	for _, url := range urls {
		if own := all.Serving(url); !slices.ContainsFunc(own, func(s corev1alpha1.Shard) bool { return selector.Matches(labels.Set(s.Labels)) }) {
			for _, shard := range own {
				names = append(names, shard.Name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func serves(shard corev1alpha1.Shard, url string) bool {
	clean, err := kcpurl.Normalize(url)
	if err != nil {
		return false
	}
	// Each is empty if the Shard's URL is malformed.
	base, _ := kcpurl.Normalize(shard.Spec.BaseURL)
	virtual, _ := kcpurl.Normalize(shard.Spec.VirtualWorkspaceURL)
	return clean == base || virtual != "" && strings.HasPrefix(clean, virtual+"/services/")
}

// List needs the right to list the Shards in the root workspace.
func List(ctx context.Context, base *rest.Config) (_ Shards, err error) {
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
