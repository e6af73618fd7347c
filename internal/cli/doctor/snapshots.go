package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/watchlist"
)

func (v *visit) newFactory(opts ...informer.FactoryOption) (*informer.Factory, error) {
	return informer.NewFactory(v.e.Config, shards.Static(shards.Endpoint{Name: v.Name, URL: v.URL}),
		append(opts, informer.WithLimits(watchlist.Limits{MaxRetry: time.Second}))...)
}

// checkResources runs informers, as a controller would.
func (v *visit) checkResources(ctx context.Context, resources []schema.GroupVersionResource) {
	if len(resources) == 0 {
		return
	}
	resolver, err := v.e.Resolver(v.e.Config, resources...)
	if err != nil {
		v.add(failed(identityCheck, err.Error(), identityFix))
		return
	}
	f, err := v.newFactory(informer.WithIdentities(resolver))
	if err != nil {
		v.add(failed(resourceCheck, err.Error(), ""))
		return
	}
	defer f.Shutdown()
	names := map[string]schema.GroupVersionResource{}
	for _, r := range resources {
		objects, err := informer.For[*unstructured.Unstructured](f, r, informer.WithPacking())
		if err != nil {
			v.add(failed(resourceCheck, err.Error(), "").of(target.FullName(r)))
			continue
		}
		names[objects.Status().Resource] = r
	}
	f.Start(context.WithoutCancel(ctx))
	for _, status := range settle(ctx, f, func(name string) bool { return !names[name].Empty() }) {
		r := names[status.Resource]
		v.add(v.judge(r, status).of(target.FullName(r)))
	}
}

// settle waits until each wanted resource of the factory's status has a snapshot, or a trouble that
// has lasted. A first watch can get 429, and a new binding takes some seconds to be served.
func settle(ctx context.Context, f *informer.Factory, wanted func(name string) bool) (statuses []informer.ShardStatus) {
	_ = wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(context.Context) (bool, error) {
		statuses = nil
		settled := true
		status := f.Status()
		for _, resource := range append(status.Resources, status.Workspaces) {
			if !wanted(resource.Resource) {
				continue
			}
			s := informer.ShardStatus{Resource: resource.Resource}
			if len(resource.Shards) > 0 {
				s = resource.Shards[0]
			}
			statuses = append(statuses, s)
			switch s.Reason {
			case "", informer.ReasonWaiting:
				settled = settled && s.State == watchlist.Synced
			case informer.ReasonNotServedYet, informer.ReasonThrottled:
				settled = settled && time.Since(s.Since) > 8*time.Second
			default:
				settled = settled && (s.State != watchlist.Failing && s.State != watchlist.Stale || s.Retries >= 4)
			}
		}
		return settled, nil
	})
	return statuses
}

func unsynced(name string, s informer.ShardStatus) Check {
	if s.Err == nil {
		return failed(name, "the first snapshot did not end in time",
			"There may be very many objects, or a proxy may hold the response back. shardwatch watch waits for it.").because(informer.ReasonWaiting)
	}
	return failed(name, strings.TrimPrefix(target.Cause(s.Err), watchlist.ErrUnserved.Error()+": "), s.Reason.Advice()).because(s.Reason)
}

const identityFix = "Give --identity GROUP=HASH, or GROUP=WORKSPACE:EXPORT if the kubeconfig's server can read that export.\n" +
	"Give the controller's factory the same by WithIdentities."

func (v *visit) judge(r schema.GroupVersionResource, s informer.ShardStatus) Check {
	owner := v.boundExport(r.GroupResource())
	switch {
	case len(s.Skipped) > 0:
		keys := slices.Sorted(maps.Keys(s.Skipped))
		return failed(snapshotCheck, fmt.Sprintf("cannot read %s: %s", some(keys), target.Cause(s.Skipped[keys[0]])), informer.ReasonUndecodable.Advice()).because(informer.ReasonUndecodable)
	case s.State == watchlist.Synced:
		v.served[target.FullName(r)] = true
		return passed(snapshotCheck, count(s.Objects, "object"))
	case apierrors.IsMethodNotSupported(s.Err) && len(v.e.Resources) == 0:
		return skipped(snapshotCheck, "it cannot be listed")
	case s.Reason == informer.ReasonMissingIdentity:
		c := unsynced(identityCheck, s)
		c.Fix = identityFix + owner
		return c
	case s.Reason == informer.ReasonNotBound:
		v.served[target.FullName(r)] = false
		if owner != "" && !v.isExport() {
			return passed(identityCheck, "no workspace on this shard binds it with this identity."+owner).because(s.Reason)
		}
		return passed(resourceCheck, "no workspace on this shard binds it").because(s.Reason)
	case s.State == watchlist.Unserved:
		return unsynced(resourceCheck, s)
	}
	return unsynced(snapshotCheck, s)
}

// boundExport is a sentence about the export that a resource is bound from, or empty.
func (v *visit) boundExport(resource schema.GroupResource) string {
	for _, t := range v.tenants {
		for _, r := range t.Binding.Status.BoundResources {
			if export := t.Binding.Spec.Reference.Export; export != nil && r.Group == resource.Group && r.Resource == resource.Resource {
				return fmt.Sprintf(" Here it is bound from %s:%s, whose hash is %s.", cmp.Or(export.Path, t.Path()), export.Name, r.Schema.IdentityHash)
			}
		}
	}
	return ""
}

// checkServedSomewhere fails for a resource that no shard has. On some shards that is normal.
func (e *examination) checkServedSomewhere(visits []*visit) {
	if len(visits) == 0 {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(visits[0].served)) {
		if slices.ContainsFunc(visits, func(v *visit) bool { served, checked := v.served[name]; return served || !checked }) {
			continue
		}
		c := failed(resourceCheck, "no shard serves it", "Check its name, and bind the export that has it.")
		if slices.ContainsFunc(e.checks, func(c Check) bool { return c.Name == identityCheck && c.Resource == name }) {
			c = failed(identityCheck, "it is bound, but nowhere with this identity", identityFix)
		}
		e.add(c.of(name).because(informer.ReasonNotBound))
	}
}
