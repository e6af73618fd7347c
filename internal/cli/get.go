package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/cli/objects"
	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/internal/cli/tenants"
	"github.com/shardwatch/shardwatch/internal/cli/terminal"
	"github.com/shardwatch/shardwatch/internal/core/place"
)

type getFlags struct {
	flags
	selection selection
	print     objects.PrintFlags
	workspace workspaceFlag
	watch     bool
}

func newGetCommand() *cobra.Command {
	var f getFlags
	cmd := &cobra.Command{
		Use:   "get RESOURCE [NAME...]",
		Short: "List a resource in every workspace",
		Long: `List a resource in every workspace on every shard, as kubectl get does in one.
If a shard is missing, it prints the rest, names that shard, and exits with 1.`,
		Example: `  shardwatch get widgets -A --export root:provider:widgets
  shardwatch get widget gear --workspace root:team -o yaml --export root:provider:widgets`,
		RunE: f.run,
	}
	f.workspace.addTo(cmd, "only the workspace")
	f.selection.addTo(cmd, "the kubeconfig's")
	f.print.AddTo(cmd)
	f.addTo(cmd, objects.Formats...)
	cmd.Flags().BoolVarP(&f.watch, "watch", "w", false, "kubectl's flag, which gets an error that names shardwatch watch")
	cobra.CheckErr(cmd.Flags().MarkHidden("watch"))
	return cmd
}

// splitArguments reads RESOURCE NAME... and RESOURCE/NAME.
func splitArguments(args []string) (resources, names []string) {
	for n, arg := range args {
		switch resource, name, both := strings.Cut(strings.TrimSpace(arg), "/"); {
		case both:
			resources, names = append(resources, resource), append(names, name)
		case n == 0:
			resources = append(resources, resource)
		default:
			names = append(names, resource)
		}
	}
	return slices.Compact(resources), names
}

func (f *getFlags) run(cmd *cobra.Command, args []string) error {
	if f.watch {
		return errors.New("get lists only once. To follow changes, run shardwatch watch")
	}
	format, argument, err := f.format()
	if err != nil {
		return err
	}
	printer, err := f.print.Printer(format, argument)
	if err != nil {
		return err
	}
	chosen, err := f.selection.parse()
	if err != nil {
		return err
	}
	workspace, err := f.workspace.parse()
	if err != nil {
		return err
	}
	resources, names := splitArguments(args)
	if slices.Contains(names, "") {
		return errors.New("a name is empty: give RESOURCE alone, RESOURCE NAME or RESOURCE/NAME")
	}
	t, err := f.parse(cmd, resources, oneResource)
	if err != nil {
		return err
	}
	stopClock := terminal.ShowClock(cmd.ErrOrStderr(), "Listing")
	defer stopClock()
	l, err := beginListing(cmd, t)
	if err != nil {
		return failure{err}
	}
	defer l.Close()

	query := objects.Query{Names: names, Labels: chosen.labels, Fields: fields.ParseSelectorOrDie(chosen.fields), AsTable: printer.NeedsTable()}
	if !chosen.allNamespaces {
		query.Namespace = cmp.Or(chosen.namespace, l.namespace)
	}
	result, err := l.list(cmd.Context(), &query, workspace)
	stopClock()
	if err != nil {
		_ = l.reportMissing(nil) // The exit code is 1 anyway.
		return failure{err}
	}
	if err := printer.Print(cmd.OutOrStdout(), result, query); errors.Is(err, objects.ErrNotForList) {
		l.warn("The template printed nothing. It gets a List here, whose objects are in .items.")
	} else if err != nil {
		return failure{fmt.Errorf("writing the output: %w", err)}
	}
	return l.explain(result, query, workspace, chosen.namespace == "")
}

// list completes the query, and runs it. An empty workspace means all.
func (l *listing) list(ctx context.Context, query *objects.Query, workspace logicalcluster.Path) (none objects.Result, err error) {
	shards, found := l.workingShards(), l.survey.In(workspace)
	if !workspace.Empty() {
		if len(found) == 0 {
			return none, fmt.Errorf("%s is not among the tenants on these shards.%s %s", workspace, l.survey.Suggest(workspace), askDoctor)
		}
		query.Cluster, shards = found[0].Cluster(), found[0].Shards
		l.survey.Failed = map[*target.Shard]error{} // Other shards do not matter.
	}
	if len(l.shards) == 0 {
		return none, nil
	}
	if query.Resource, err = target.FindResource(ctx, l.Resources[0], shards, l.survey.BindingsOn); err != nil {
		return none, err
	}
	if query.Identities, err = l.Resolver(l.Config, query.Resource); err != nil {
		return none, err
	}
	query.PageTimeout = l.PageTimeout
	result := objects.List(ctx, *query, shards, l.survey)
	if ctx.Err() != nil {
		return none, errInterrupted
	}
	for _, shard := range shards {
		switch err := result.Failed[shard]; {
		case apierrors.IsBadRequest(err): // The command line is to blame, and not the shard.
			return none, fmt.Errorf("kcp refuses the request: %s", target.Cause(err))
		case err != nil && !workspace.Empty():
			return none, fmt.Errorf("cannot list %s in %s, on shard %s: %s. %s",
				target.FullName(query.Resource), workspace, shard.Name, whyUnlisted(found[0], query.Resource.GroupResource(), err), askDoctor)
		}
	}
	return result, nil
}

// whyUnlisted prefers what the tenant's binding says to the error, as kcp gives the same 403 for many causes.
func whyUnlisted(t tenants.Tenant, resource schema.GroupResource, err error) string {
	if state, why := t.State(); state != tenants.Ready {
		return strings.TrimSuffix(fmt.Sprintf("its state is %s: %s", state, why), ": ")
	}
	if claim, isClaimed := claimOn(t, resource); isClaimed && claim.State != tenants.Accepted {
		return "the permission claim is " + string(claim.State)
	}
	return target.Cause(err)
}

func claimOn(t tenants.Tenant, resource schema.GroupResource) (_ tenants.Claim, isClaimed bool) {
	for _, claim := range t.Claims() {
		if claim.Resource == place.ClaimName(resource) {
			return claim, t.Shards[0].Service.ExportName != "" // Claims hide nothing directly on a shard.
		}
	}
	return tenants.Claim{}, false
}

// explain says on standard error what the output lacks. It returns errReported if that is a failure.
func (l *listing) explain(result objects.Result, query objects.Query, workspace logicalcluster.Path, isDefaultNamespace bool) error {
	err := l.reportMissing(result.Failed)
	if result.NotServed && err == nil {
		l.warn("error: no shard serves %s. Check its name and version. shardwatch doctor says more.", target.FullName(result.Resource))
		return errReported
	}
	if hiding := l.hiding(result.Resource.GroupResource(), workspace); hiding > 0 {
		l.warn("Workspaces whose permission claim hides some or all %s: %d. shardwatch workspaces names them.", result.Resource.Resource, hiding)
	}
	for _, name := range query.Names {
		if err == nil && !slices.ContainsFunc(result.Items, func(item objects.Item) bool { return item.Object.GetName() == name }) {
			l.warn("error: %s %q not found%s", l.Resources[0], name, whereElse(result, query))
			return errReported
		}
	}
	switch {
	case len(l.shards) == 0:
		l.warn("No resources found, as no workspace binds the export.")
	case len(result.Items) == 0 && err == nil:
		l.warn("No resources found%s.", whereElse(result, query))
	case result.InOtherNamespaces > 0 && isDefaultNamespace:
		l.warn("Other namespaces have %d more; -A lists them.", result.InOtherNamespaces)
	}
	return err
}

func whereElse(result objects.Result, query objects.Query) string {
	if result.InOtherNamespaces == 0 {
		return ""
	}
	return fmt.Sprintf(" in the namespace %s. Other namespaces have %d; -A lists them", query.Namespace, result.InOtherNamespaces)
}

// hiding counts the tenants of an export that have not accepted its claim on all objects of a resource.
func (l *listing) hiding(resource schema.GroupResource, workspace logicalcluster.Path) (count int) {
	all := l.survey.Tenants
	if !workspace.Empty() {
		all = l.survey.In(workspace)
	}
	for _, t := range all {
		if claim, isClaimed := claimOn(t, resource); isClaimed && (claim.State != tenants.Accepted || claim.Selector != "") {
			count++
		}
	}
	return count
}
