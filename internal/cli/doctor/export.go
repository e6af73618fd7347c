package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/internal/cli/tenants"
	"github.com/shardwatch/shardwatch/internal/net/partition"
)

var (
	endpointSlices = apisv1alpha1.SchemeGroupVersion.WithResource("apiexportendpointslices")
	schemas        = apisv1alpha1.SchemeGroupVersion.WithResource("apiresourceschemas")
	workspaces     = tenancyv1alpha1.SchemeGroupVersion.WithResource("workspaces")
)

// followExport reads the slice first, as it may have another name than its export.
func (e *examination) followExport(ctx context.Context) []*target.Shard {
	e.workspace = e.SliceWorkspace()
	e.home, e.exportName = e.workspace, e.Export

	request := target.NewRequest(e.Server(), e.workspace, endpointSlices, "").With("fieldSelector", "metadata.name="+e.Export)
	found, err := target.Get[target.Page[apisv1alpha1.APIExportEndpointSlice]](ctx, request)
	if err == nil {
		_, err = target.Get[struct{}](ctx, request.With("watch", "true"))
	}
	switch {
	case apierrors.IsForbidden(err):
		e.add(e.explainRefusal(ctx, err))
		return nil
	case err != nil:
		e.add(serverTrouble(err))
		return nil
	case len(found.Items) == 1:
		e.slice = &found.Items[0]
		e.home, e.exportName = cmp.Or(logicalcluster.NewPath(e.slice.Spec.APIExport.Path), e.home), cmp.Or(e.slice.Spec.APIExport.Name, e.exportName)
	}
	e.checkOwnWorkspace(ctx)
	if !e.checkExport(ctx) {
		return nil
	}
	return e.checkSlice(ctx)
}

// checkOwnWorkspace is for a kubeconfig whose workspace is not the one in --export. No other check uses that workspace.
func (e *examination) checkOwnWorkspace(ctx context.Context) {
	if own := e.KubeconfigWorkspace(); !own.Empty() && own != e.workspace && e.isRefusedIn(ctx, own) {
		e.add(note("kubeconfig", fmt.Sprintf("its own workspace %s does not exist, or the user has no access to it", own),
			"Check the end of the server's URL. A controller fails if it looks for its export or its Leases in that workspace."))
	}
}

// isRefusedIn reports whether a workspace refuses discovery, which it allows to everyone who has access.
func (e *examination) isRefusedIn(ctx context.Context, workspace logicalcluster.Path) bool {
	_, err := target.Get[struct{}](ctx, target.Request{Server: e.Server(), Workspace: workspace, Path: "api"})
	return apierrors.IsForbidden(err)
}

// explainRefusal is for a 403 on the slice. kcp also gives that for a workspace that does not exist.
func (e *examination) explainRefusal(ctx context.Context, refusal error) Check {
	if e.Config.Impersonate.UserName != "" && strings.Contains(target.Cause(refusal), "cannot impersonate") {
		return failed(credentialsCheck, target.Cause(refusal), "Leave out --as, or use a kubeconfig whose user has the verb impersonate.").because(informer.ReasonForbidden)
	}
	needed := rule{endpointSlices.Group, endpointSlices.Resource, e.Export, []string{"list", "watch"}}
	c := forbidden("slice", refusal, e.workspace.String(), needed)
	if !e.isRefusedIn(ctx, e.workspace) {
		c.Fix = "Check the export's name, which comes after the last colon. " + c.Fix
		return c
	}
	if missing, isMissing := e.checkPath(ctx, e.workspace); isMissing {
		return missing
	}
	c.Name, c.Detail = workspaceCheck, fmt.Sprintf("%s does not exist, or the user has no access to it", e.workspace)
	c.Fix = "Check the path, which usually begins with root. " + c.Fix + "\n" + accessRule
	return c
}

// checkPath finds the first part of a path that does not exist, if the user may list the workspaces beside it.
func (e *examination) checkPath(ctx context.Context, path logicalcluster.Path) (_ Check, isMissing bool) {
	for parent, name := path.Split(); !parent.Empty(); parent, name = parent.Split() {
		if siblings, err := e.Names(ctx, parent, workspaces); err == nil {
			c := failed(workspaceCheck, fmt.Sprintf("%s has no workspace %q", parent, name), "Check the path."+suggest(parent, name, siblings))
			return c, len(siblings) > 0 && !slices.Contains(siblings, name)
		}
	}
	return Check{}, false
}

func (e *examination) checkExport(ctx context.Context) bool {
	const name = "export"
	path := e.home.Join(e.exportName).String()
	export, err := target.Get[apisv1alpha2.APIExport](ctx, target.NewRequest(e.Server(), e.home, target.Exports, e.exportName))
	switch {
	case apierrors.IsForbidden(err):
		return e.add(skipped(name, "this user may not read "+path+", which a controller does not need"))
	case apierrors.IsNotFound(err):
		return e.add(failed(name, "there is no APIExport "+path, "Check its name and its workspace."+e.meantExport(ctx)))
	case err != nil:
		return e.add(serverTrouble(err))
	}
	if why := tenants.Describe(tenants.FalseCondition(export.Status.Conditions, apisv1alpha2.APIExportIdentityValid)); why != "" || export.Status.IdentityHash == "" {
		return e.add(failed(name, cmp.Or(why, path+" has no identity hash yet"), "Check the Secret that the export's spec.identity names."))
	}
	var has, claims []string
	for _, r := range export.Spec.Resources {
		resource := schema.GroupResource{Group: r.Group, Resource: r.Name}.String()
		if _, err := target.Get[struct{}](ctx, target.NewRequest(e.Server(), e.home, schemas, r.Schema)); apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) {
			e.noSchema = append(e.noSchema, failed("schema", fmt.Sprintf("the export names the APIResourceSchema %q, which does not exist", r.Schema),
				"Create it, or correct the export's spec.resources."+e.nearest(ctx, e.home, schemas, r.Schema)).of(resource))
		}
		has = append(has, resource)
	}
	for _, claim := range export.Spec.PermissionClaims {
		claims = append(claims, schema.GroupResource(claim.GroupResource).String())
	}
	e.export = export
	return e.add(passed(name, fmt.Sprintf("%s has %s, and claims %s", path, cmp.Or(some(has), "nothing"), cmp.Or(some(claims), "nothing"))))
}

// checkSchemas blames a missing schema for a resource that no shard offers.
func (e *examination) checkSchemas(visits []*visit) {
	offered := sets.New[string]()
	for _, v := range visits {
		for _, r := range v.catalog.Resources() {
			offered.Insert(r.GroupResource().String())
		}
	}
	for _, c := range e.noSchema {
		if !offered.Has(c.Resource) {
			e.add(c)
		}
	}
}

func (e *examination) checkSlice(ctx context.Context) []*target.Shard {
	const name = "slice"
	path := e.workspace.Join(e.Export).String()
	if e.slice == nil {
		fix := "Check the export's name and its workspace." + e.nearest(ctx, e.workspace, endpointSlices, e.Export)
		if e.export != nil {
			fix = "Create one with that name, and with spec.export.name set to the export's."
		}
		e.add(failed(name, "there is no APIExportEndpointSlice "+path, fix).because(informer.ReasonSourcePending))
		return nil
	}
	endpoints, err := e.Shards(ctx)
	switch {
	case err != nil && (informer.ReasonOf(err) != "" || errors.Is(err, context.DeadlineExceeded)):
		e.add(serverTrouble(err))
	case err != nil:
		e.add(failed(name, err.Error(), "Check the slice's spec.export and spec.partition.").because(informer.ReasonSourcePending))
	case len(endpoints) == 0 && len(e.slice.Status.APIExportEndpoints) == 0:
		e.add(failed(name, path+" has no endpoints, as no workspace binds the export",
			"Create an APIBinding to "+e.home.Join(e.exportName).String()+". If there is one, read its conditions, and check the slice's partition.").because(informer.ReasonNotBound))
	default:
		e.add(passed(name, path+" has "+count(len(endpoints), "endpoint")))
		e.checkPartition(ctx)
	}
	return endpoints
}

// checkPartition reads the slice itself, as the source leaves out the shards that are outside.
func (e *examination) checkPartition(ctx context.Context) {
	const name = "partition"
	ctx, cancel := context.WithTimeout(ctx, target.ShortTimeout)
	defer cancel()
	var err error
	e.known, err = partition.List(ctx, e.Server())
	selector := e.slice.Status.ShardSelector
	if selector == "" {
		return
	}
	var urls, outside []string
	for _, endpoint := range e.slice.Status.APIExportEndpoints {
		urls = append(urls, endpoint.URL)
	}
	if err == nil {
		outside, err = e.known.Outside(selector, urls)
	}
	switch {
	case err != nil:
		e.add(skipped(name, "it takes the list of Shards in root: "+target.Cause(err)))
	case len(outside) > 0:
		e.add(failed(name, fmt.Sprintf("the slice lists shards that do not match %s: %s", selector, some(outside)),
			"kcp keeps a shard in a slice while it has a binding. A factory leaves it out only if it may list the Shards in root.\n"+
				"Otherwise two deployments may reconcile the same objects.\n"+
				"To divide the work, use one slice and package replicas."))
	default:
		e.add(passed(name, "each shard matches "+selector))
	}
}
