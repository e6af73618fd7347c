package informer

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/version"

	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/leaf/wakeup"
)

// checkResourcesEvery is how often a shard is asked whether the export still has each resource. kcp
// never takes one out of a binding.
const checkResourcesEvery = 30 * time.Second

// WatchResources reads the export's resources from the workspaces' APIBindings, so it needs no more rights.
func (f privateFactory) WatchResources(ctx context.Context, handler func([]schema.GroupVersionResource)) error {
	changed, check := wakeup.NewSignal(), time.NewTicker(checkResourcesEvery)
	defer f.directory.NotifyResources(changed)()
	defer check.Stop()
	f.logUnlessStarted(ctx)
	var bound sets.Set[schema.GroupVersionResource]
	var reported []schema.GroupVersionResource
	// misses counts the consecutive checks that found that a version is not offered. One miss is not enough, because a check
	// can run just after the version was added.
	misses := map[schema.GroupVersionResource]int{}
	for {
		if slices.ContainsFunc(f.state().Shards, func(s *shardset.Shard) bool {
			return s.Link().Service.Kind != shardset.Export && s.Link().Refused == nil
		}) {
			return errors.New("only an APIExport has resources, and the factory's source is something else")
		}
		if now := f.directory.Resources(); len(now) > 0 {
			bound = now
		}
		offered := maps.Clone(bound)
		maps.DeleteFunc(offered, func(r schema.GroupVersionResource, _ sets.Empty) bool { return misses[r] >= 2 })
		if now := newestVersions(offered); !slices.Equal(now, reported) {
			reported = now
			handler(slices.Clone(now))
		}
		select {
		case <-changed:
		case <-check.C:
			misses = f.checkResources(ctx, bound, misses)
		case <-ctx.Done():
			return nil
		case <-f.ctx.Done():
			if ctx.Err() != nil {
				return nil
			}
			return errFactoryStopped
		}
	}
}

// newestVersions returns one version of each resource, by group and name.
func newestVersions(all sets.Set[schema.GroupVersionResource]) []schema.GroupVersionResource {
	sorted := slices.SortedFunc(maps.Keys(all), func(a, b schema.GroupVersionResource) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Resource, b.Resource), version.CompareKubeAwareVersionStrings(b.Version, a.Version))
	})
	return slices.CompactFunc(sorted, func(a, b schema.GroupVersionResource) bool { return a.GroupResource() == b.GroupResource() })
}

// checkResources asks one shard that works, as all serve the same export. A request that fails changes nothing.
func (f *Factory) checkResources(ctx context.Context, bound sets.Set[schema.GroupVersionResource], before map[schema.GroupVersionResource]int) map[schema.GroupVersionResource]int {
	streams := f.directory.Markers.All()
	at := slices.IndexFunc(streams, func(p *progress.Progress) bool { return p.Standing().IsCurrent() && f.directory.CountOn(p.Shard) > 0 })
	if at < 0 {
		return before
	}
	link, misses := streams[at].Shard.Link(), map[schema.GroupVersionResource]int{}
	for resource := range bound {
		_, err := link.Version(ctx, resource)
		if err != nil {
			misses[resource] = before[resource]
		}
		if apierrors.IsNotFound(err) {
			if reason := progress.Diagnose(ctx, link, shardset.Export, resource, err).Reason; reason == trouble.WrongVersion || reason == trouble.NotInExport {
				misses[resource]++
			}
		}
	}
	return misses
}
