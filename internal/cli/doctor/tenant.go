package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/internal/cli/tenants"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
)

const (
	workspaceCheck = "workspace"
	moveCheck      = "move"
)

var logicalClusters = corev1alpha1.SchemeGroupVersion.WithResource("logicalclusters")

const moveFix = "A move takes some seconds, and the controller then goes on. If this lasts, read the status of the workspace's LogicalClusterMigration."

// followTenant checks one workspace and its shard. It returns nil if no shard has it.
func (e *examination) followTenant(ctx context.Context, shards []*target.Shard) *tenants.Tenant {
	if slices.ContainsFunc(shards, func(s *target.Shard) bool { return s.Err == nil && s.Service.Kind != shardset.Export }) {
		e.add(failed(workspaceCheck, "only an export has tenants, and these endpoints are not an export's", "Give --export with --workspace."))
		return nil
	}
	survey := tenants.List(ctx, e.Connection, shards)
	found := survey.In(e.tenant)
	if len(found) == 0 {
		found = e.findThroughFrontProxy(ctx, survey, shards)
	}
	for _, shard := range shards {
		if err := survey.Failed[shard]; err != nil && len(found) > 0 {
			e.add(note("shards", fmt.Sprintf("shard %s does not work, but the workspace is on another: %s", shard.Name, target.Cause(err)), ""))
		} else if err != nil {
			e.checkMissingShard(ctx, shard, err)
		}
	}
	if len(found) == 0 {
		return nil
	}
	// kcp also stores a second binding to one export, which never becomes ready.
	slices.SortStableFunc(found, func(a, b tenants.Tenant) int {
		return cmp.Compare(len(b.Binding.Status.BoundResources), len(a.Binding.Status.BoundResources))
	})
	tenant := &found[0]
	e.add(passed(workspaceCheck, fmt.Sprintf("%s is the logical cluster %s, on shard %s", tenant.Path(), tenant.Cluster(), strings.Join(tenant.ShardNames(), " and "))))
	v := newVisit(e, tenant.Shards[0])
	v.tenants = found
	v.followTenant(ctx)
	e.checks = append(e.checks, v.checks...)
	return tenant
}

// checkMissingShard says why a shard that may have the workspace does not work.
func (e *examination) checkMissingShard(ctx context.Context, shard *target.Shard, listErr error) {
	v := newVisit(e, shard)
	if v.checkConnection(ctx) {
		v.add(trouble(bindingsCheck, listErr))
	}
	e.checks = append(e.checks, v.checks...)
}

func (v *visit) followTenant(ctx context.Context) {
	if !v.checkConnection(ctx) {
		return
	}
	state, _ := v.tenants[0].State()
	if state == tenants.Moving {
		v.add(failed(moveCheck, "the workspace is moving: shards "+strings.Join(v.tenants[0].ShardNames(), " and ")+" both have it, and neither takes its requests", moveFix).
			because(informer.ReasonMoving))
		return
	}
	v.checkNotDeleted(ctx)
	v.checkReady()
	v.checkClaims()
	if state != tenants.NotReady && v.checkTakesRequests(ctx) {
		v.checkObjects(ctx, v.chooseResources())
	}
}

// checkNotDeleted needs access to the tenant's workspace, as an export does not tell of its deletion before the unbind.
// It adds nothing if the user has none.
func (v *visit) checkNotDeleted(ctx context.Context) {
	request := target.NewRequest(v.e.Server(), v.tenants[0].Cluster().Path(), logicalClusters, corev1alpha1.LogicalClusterName)
	request.Timeout = 2 * time.Second // kcp keeps it waiting during a move.
	if cluster, err := target.Get[metav1.PartialObjectMetadata](ctx, request); err == nil && cluster.DeletionTimestamp != nil {
		v.add(failed(workspaceCheck, "the workspace is being deleted",
			"kcp deletes its objects and then its APIBindings. If this lasts, read the conditions of its LogicalCluster."))
	}
}

// checkTakesRequests sends the request with which an informer checks a delete. Requests for all workspaces have just worked.
func (v *visit) checkTakesRequests(ctx context.Context) bool {
	request := v.Request(shardset.Bindings).With("limit", "1")
	request.Workspace = v.tenants[0].Cluster().Path()
	if _, err := target.Get[struct{}](ctx, request); err != nil {
		return v.add(failed(moveCheck, "the shard stores the workspace, but refuses its requests, as it does during a move: "+target.Cause(err), moveFix).
			because(informer.ReasonMoving))
	}
	return v.add(passed(moveCheck, "the workspace is not moving"))
}

// findThroughFrontProxy is for a workspace that no shard has under that path. It adds a failed check,
// unless the binding only lacks its path. It can tell more if the user may read the workspace itself.
func (e *examination) findThroughFrontProxy(ctx context.Context, survey tenants.Survey, shards []*target.Shard) []tenants.Tenant {
	exportName, exportCluster := e.exportName, ""
	if len(shards) > 0 {
		exportName, exportCluster = shards[0].Service.ExportName, shards[0].Service.ExportCluster
	} else if e.export != nil {
		exportCluster = logicalcluster.From(e.export).String()
	}
	export := e.home.Join(exportName).String()
	all, err := target.Get[apisv1alpha2.APIBindingList](ctx, target.NewRequest(e.Server(), e.tenant, shardset.Bindings, ""))
	if err != nil {
		e.add(e.explainUnreadable(ctx, survey, export, err))
		return nil
	}
	c := failed(workspaceCheck, fmt.Sprintf("%s has no APIBinding to %s", e.tenant, export), "The workspace's owner must create one.").because(informer.ReasonNotBound)
	for _, b := range all.Items {
		reference := b.Spec.Reference.Export
		if reference == nil || reference.Name != exportName {
			c.Detail += describeBroken(&b)
			continue
		}
		if found := survey.In(logicalcluster.From(&b).Path()); len(found) > 0 {
			return found
		}
		switch state, why := (tenants.Tenant{Binding: &b}).State(); {
		case !slices.Contains([]string{"", exportCluster}, b.Status.APIExportClusterName) && exportCluster != "":
			c.Detail += fmt.Sprintf("; its APIBinding %s is to another export, %s:%s", b.Name, cmp.Or(reference.Path, e.tenant.String()), reference.Name)
		case state == tenants.NotReady:
			c = failed(bindingsCheck, fmt.Sprintf("not ready in %s: %s", e.tenant, why), "Read the APIBinding's conditions.").because(informer.ReasonNotServedYet)
		default:
			c = failed(workspaceCheck, fmt.Sprintf("%s binds %s, but no working shard of the slice has it", e.tenant, export),
				"If the slice names a Partition, the workspace is outside it, and belongs to another deployment. A new shard joins a slice within seconds.")
		}
	}
	e.add(c)
	return nil
}

// describeBroken returns a clause for a binding whose export is missing, as it may have been meant for ours. Otherwise it returns "".
func describeBroken(b *apisv1alpha2.APIBinding) string {
	if why := tenants.Describe(tenants.FalseCondition(b.Status.Conditions, apisv1alpha2.APIExportValid)); why != "" {
		return fmt.Sprintf("; for its APIBinding %s, %s", b.Name, why)
	}
	return ""
}

func (e *examination) explainUnreadable(ctx context.Context, survey tenants.Survey, export string, err error) Check {
	if missing, isMissing := e.checkPath(ctx, e.tenant); isMissing && apierrors.IsForbidden(err) {
		return missing
	}
	if len(survey.Failed) > 0 {
		return failed(workspaceCheck, fmt.Sprintf("no working shard has %s, so it may be on one of those below", e.tenant), "Repair those shards first."+survey.Suggest(e.tenant))
	}
	return failed(workspaceCheck, fmt.Sprintf("no shard of the slice has %s: it does not exist, does not bind %s, or is in another Partition", e.tenant, export),
		"Check the path. To tell these apart, run this as a user who may list the APIBindings in that workspace."+survey.Suggest(e.tenant)).because(informer.ReasonNotBound)
}
