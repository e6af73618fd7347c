package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"github.com/kcp-dev/sdk/apis/core"
	conditionsv1alpha1 "github.com/kcp-dev/sdk/apis/third_party/conditions/apis/conditions/v1alpha1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/watchlist"
)

const (
	bindingsCheck = "bindings"
	// workspacesCheck has the name of the factory's own watch in its status.
	workspacesCheck = "workspaces"
)

// checkBindings asks the library which workspaces are ready, and which claims they have accepted.
func (v *visit) checkBindings(ctx context.Context) bool {
	f, err := v.newFactory()
	if err != nil {
		return v.add(failed(bindingsCheck, err.Error(), ""))
	}
	defer f.Shutdown()
	all, err := informer.For[*apisv1alpha2.APIBinding](f, bindings)
	if err != nil {
		return v.add(failed(bindingsCheck, err.Error(), ""))
	}
	bound := f.Workspaces()
	f.Start(context.WithoutCancel(ctx))
	for _, status := range settle(ctx, f, func(string) bool { return true }) {
		switch {
		case status.State == watchlist.Synced:
		case status.Resource == workspacesCheck:
			c := unsynced(workspacesCheck, status)
			c.Detail = "cannot watch which workspaces the shard has: " + c.Detail
			return v.add(c)
		default:
			return v.add(unsynced(bindingsCheck, status))
		}
	}
	if err := all.Lister().Wait(ctx); err != nil {
		return v.add(trouble(bindingsCheck, err))
	}
	if v.bindings, err = all.Lister().List(labels.Everything()); err != nil {
		return v.add(trouble(bindingsCheck, err))
	}
	if v.exportName == "" {
		return v.add(passed(bindingsCheck, count(len(v.bindings), "binding")+", to any export"))
	}
	// An export that claims APIBindings also sees those to other exports.
	v.bindings = slices.DeleteFunc(v.bindings, func(b *apisv1alpha2.APIBinding) bool {
		export := b.Spec.Reference.Export
		return export == nil || export.Name != v.exportName || !slices.Contains([]string{"", v.exportCluster}, b.Status.APIExportClusterName)
	})
	slices.SortFunc(v.bindings, func(a, b *apisv1alpha2.APIBinding) int { return cmp.Compare(workspaceOf(a), workspaceOf(b)) })
	v.checkReady(bound)
	v.checkClaims(bound)
	return true
}

func workspaceOf(b *apisv1alpha2.APIBinding) string {
	return cmp.Or(b.Annotations[core.LogicalClusterPathAnnotationKey], logicalcluster.From(b).String())
}

// concerning is a failed check for each cause, with its workspaces.
func concerning(byCause map[string][]string, check func(cause, workspaces string) Check) (checks []Check) {
	for _, cause := range slices.Sorted(maps.Keys(byCause)) {
		c := check(cause, some(byCause[cause]))
		c.Workspaces = byCause[cause]
		checks = append(checks, c)
	}
	return checks
}

func (v *visit) checkReady(bound *informer.Workspaces) {
	unready := map[string][]string{}
	for _, b := range v.bindings {
		why := whyNot(b.Status.Conditions, apisv1alpha2.APIExportValid, apisv1alpha2.BindingUpToDate, apisv1alpha2.InitialBindingCompleted, conditionsv1alpha1.ReadyCondition)
		if _, err := bound.Get(logicalcluster.From(b).Path()); err != nil || why != "" && b.DeletionTimestamp == nil {
			why = cmp.Or(why, fmt.Sprintf("its phase is %q", b.Status.Phase))
			unready[why] = append(unready[why], workspaceOf(b))
		}
	}
	if len(unready) == 0 {
		v.add(passed(bindingsCheck, count(len(v.bindings), "workspace")))
	}
	for _, c := range concerning(unready, func(why, workspaces string) Check {
		return failed(bindingsCheck, "not ready in "+workspaces+": "+why, "A new APIBinding takes some seconds. If this lasts, read its conditions, and check that the export's schemas exist.").because(informer.ReasonNotServedYet)
	}) {
		v.add(c)
	}
}

// checkClaims leaves out the claims on resources that were not asked about.
func (v *visit) checkClaims(bound *informer.Workspaces) {
	const name = "claims"
	missing, limited, claimed := map[schema.GroupResource]map[string][]string{}, 0, false
	for _, b := range v.bindings {
		accepted, err := bound.AcceptedClaims(logicalcluster.From(b).Path())
		if err != nil {
			continue // It is not ready, as has been said.
		}
		for _, claim := range b.Status.ExportPermissionClaims {
			resource := schema.GroupResource(claim.GroupResource)
			if !v.isAskedAbout(resource) {
				continue
			}
			claimed = true
			var answer apisv1alpha2.AcceptablePermissionClaim
			if at := slices.IndexFunc(b.Spec.PermissionClaims, func(a apisv1alpha2.AcceptablePermissionClaim) bool { return a.EqualGRI(claim) }); at >= 0 {
				answer = b.Spec.PermissionClaims[at]
			}
			if slices.Contains(accepted, resource) {
				if !answer.Selector.MatchAll {
					limited++
				}
				continue
			}
			if missing[resource] == nil {
				missing[resource] = map[string][]string{}
			}
			how := cmp.Or(map[apisv1alpha2.AcceptablePermissionClaimState]string{
				apisv1alpha2.ClaimRejected: "rejected", apisv1alpha2.ClaimAccepted: "accepted, but not yet applied by kcp,",
			}[answer.State], "not accepted")
			if why := whyNot(b.Status.Conditions, apisv1alpha2.PermissionClaimsValid); why != "" && answer.State == "" {
				how += " (" + why + ")" // It may be mistyped.
			}
			missing[resource][how] = append(missing[resource][how], workspaceOf(b))
		}
	}
	for _, resource := range slices.SortedFunc(maps.Keys(missing), func(a, b schema.GroupResource) int { return cmp.Compare(a.String(), b.String()) }) {
		for _, c := range concerning(missing[resource], func(how, workspaces string) Check {
			return failed(name, how+" in "+workspaces, informer.ReasonClaimNotAccepted.Advice()).because(informer.ReasonClaimNotAccepted).of(resource.String())
		}) {
			v.add(c)
		}
	}
	switch {
	case len(missing) > 0 || !claimed:
	case limited > 0:
		v.add(passed(name, fmt.Sprintf("all accepted, %d of them only for objects with certain labels", limited)))
	default:
		v.add(passed(name, "all accepted"))
	}
}

func (v *visit) isAskedAbout(resource schema.GroupResource) bool {
	return len(v.e.target.Resources) == 0 || slices.ContainsFunc(v.e.target.Resources, func(name target.ResourceName) bool {
		found, err := v.find(name)
		// A claim on either group of events covers both.
		return err == nil && (found.GroupResource() == resource || found.Resource == "events" && resource.Resource == "events")
	})
}
