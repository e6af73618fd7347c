package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/internal/cli/tenants"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
)

// visit is the checks of one shard.
type visit struct {
	checklist
	*target.Shard
	e *examination

	// catalog and catalogErr are the results of discovery.
	catalog    target.Catalog
	catalogErr error
	tenants    []tenants.Tenant
	// served says of each resource that was checked to the end whether the shard has it.
	served map[string]bool
}

func newVisit(e *examination, shard *target.Shard) *visit {
	return &visit{checklist: checklist{shard: shard.Name}, Shard: shard, e: e, served: map[string]bool{}}
}

func (v *visit) isExport() bool    { return v.Service.Kind == shardset.Export }
func (v *visit) hasBindings() bool { return v.Service.CanBeAsked() }

func (v *visit) run(ctx context.Context) {
	if !v.checkConnection(ctx) {
		return
	}
	if v.hasBindings() && (!v.checkWorkspacesWatch(ctx) || !v.checkBindings(ctx)) {
		return
	}
	resources := v.chooseResources()
	v.checkResources(ctx, resources)
	if v.isExport() {
		v.checkObjects(ctx, slices.DeleteFunc(resources, func(r schema.GroupVersionResource) bool { return !v.served[target.FullName(r)] }))
	}
}

// checkConnection lists the bindings, which kcp serves wherever it has any.
func (v *visit) checkConnection(ctx context.Context) bool {
	if v.Err != nil {
		return v.add(trouble(addressCheck, v.Err))
	}
	all := v.Request(shardset.Bindings)
	_, listErr := target.Get[struct{}](ctx, all.With("limit", "1"))
	if !v.hasBindings() && apierrors.IsNotFound(listErr) {
		listErr = nil
	}

	failing := ""
	if listErr != nil && !apierrors.IsForbidden(listErr) {
		failing = cmp.Or(map[informer.Reason]string{
			informer.ReasonBadCertificate: tlsCheck, informer.ReasonUnauthorized: credentialsCheck, informer.ReasonNoCredentials: credentialsCheck,
		}[target.ReasonOf(listErr)], addressCheck)
	}
	for _, name := range []string{addressCheck, tlsCheck, credentialsCheck} {
		switch {
		case name == failing:
			return v.add(v.connectionTrouble(name, listErr))
		case name == addressCheck:
			v.add(passed(name, v.URL))
		case name == tlsCheck && (v.e.Config.Insecure || strings.HasPrefix(v.URL, "http:")):
			v.add(skipped(name, "no certificate is checked"))
		default:
			v.add(passed(name, ""))
		}
	}
	_, watchErr := target.Get[struct{}](ctx, all.With("watch", "true"))
	v.catalog, v.catalogErr = v.Discover(ctx)
	return v.checkRights(listErr, watchErr)
}

func (v *visit) connectionTrouble(name string, err error) Check {
	c := trouble(name, err)
	if name == addressCheck {
		c.Detail = v.URL + ": " + c.Detail
	}
	if name != addressCheck || v.e.slice == nil {
		return c
	}
	edit := fmt.Sprintf("in %s:\nkubectl edit apiexportendpointslice %s --subresource=status", v.e.workspace, v.e.Export)
	switch {
	case len(v.e.known) > 0 && len(v.e.known.Serving(v.URL)) == 0:
		c.Detail += "; no Shard has this URL"
		c.Fix = "kcp leaves a deleted shard in the slice, where it holds up every first sync. Remove its URL, " + edit
	case len(v.e.known) > 0 && c.Reason == informer.ReasonUnreachable:
		c.Fix = "Check that the shard runs, and that its spec.virtualWorkspaceURL can be reached from here."
	}
	return c
}

func (v *visit) checkRights(listErr, watchErr error) bool {
	const name = "rights"
	var missing []string
	for verb, err := range map[string]error{"list": listErr, "watch": watchErr} {
		if apierrors.IsForbidden(err) {
			missing = append(missing, verb)
		}
	}
	if slices.Sort(missing); len(missing) == 0 {
		if watchErr != nil && v.hasBindings() {
			c := trouble(name, watchErr)
			c.Detail, c.Fix = "a list works, but a watch does not: "+c.Detail, "Check that no proxy on the way buffers or refuses long requests."
			return v.add(c)
		}
		return v.add(passed(name, ""))
	}
	c := failed(name, "this user may not "+strings.Join(missing, " or ")+" across workspaces", informer.ReasonForbidden.Advice()).because(informer.ReasonForbidden)
	switch {
	case v.isExport():
		c.Fix = addRule(cmp.Or(v.e.home.String(), "the export's workspace"), rule{target.Exports.Group, "apiexports/content", v.Service.ExportName, missing})
		if v.e.slice == nil || v.e.home != v.e.workspace {
			c.Fix += "\n" + accessRule // Otherwise the user has read the slice there.
		}
	case v.Service.Kind == shardset.Direct:
		c.Fix = "A shard itself needs a user in the group system:masters, and the front-proxy allows this to nobody.\n" +
			"A controller of an APIExport should use --export instead."
	}
	return v.add(c)
}
