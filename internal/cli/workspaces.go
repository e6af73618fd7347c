package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/internal/cli/tenants"
	"github.com/shardwatch/shardwatch/internal/cli/terminal"
)

type workspacesFlags struct {
	flags
	group     groupFlags
	noHeaders bool
}

func newWorkspacesCommand() *cobra.Command {
	var f workspacesFlags
	cmd := &cobra.Command{
		Use:     "workspaces",
		Aliases: []string{"workspace", "ws"},
		Short:   "List the tenants of an export",
		Long: `List the workspaces that bind an export, with each one's shard, APIBinding and permission claims.
With --group, it adds the replica that owns each. If a shard is missing, it prints the rest,
names that shard, and exits with 1.`,
		Example: `  shardwatch workspaces --export root:provider:widgets
  shardwatch workspaces --export root:provider:widgets --group default/widget-controller -o wide`,
		RunE: f.run,
	}
	f.group.addTo(cmd)
	cmd.Flags().BoolVar(&f.noHeaders, "no-headers", false, "leave out the table's first line")
	f.addTo(cmd, "table", "wide", "yaml", "json")
	cobra.CheckErr(errors.Join(cmd.Flags().MarkHidden("resource"), cmd.Flags().MarkHidden("identity")))
	return cmd
}

// workspaceRow is one tenant in the output.
type workspaceRow struct {
	Path    string `json:"path"`
	Cluster string `json:"cluster"`
	// Shards has two names during a move.
	Shards  []string        `json:"shards"`
	Binding string          `json:"binding"`
	State   tenants.State   `json:"state"`
	Message string          `json:"message,omitempty"`
	Claims  []tenants.Claim `json:"claims"`
	// Replica is nil without a group, and empty if no running replica owns the workspace.
	Replica *string `json:"replica,omitempty"`
}

func (f *workspacesFlags) run(cmd *cobra.Command, args []string) error {
	format, _, err := f.format()
	if err != nil {
		return err
	}
	spec, err := f.group.parse()
	if err != nil {
		return err
	}
	if len(args) > 0 {
		return fmt.Errorf("unexpected argument %q: this lists all workspaces. For one, run doctor --workspace", args[0])
	}
	t, err := f.parse(cmd, nil, anyResources)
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
	if slices.ContainsFunc(l.shards, func(s *target.Shard) bool { return !s.Service.CanBeAsked() }) {
		return failure{errors.New("only an export's endpoints and the shards themselves list the APIBindings of all workspaces")}
	}
	group, groupErr := l.readGroup(cmd, spec)
	stopClock()
	if cmd.Context().Err() != nil {
		return failure{errInterrupted}
	}

	rows := workspaceRows(l.survey.Tenants, group)
	if format == "yaml" || format == "json" {
		err = writeData(cmd.OutOrStdout(), format, map[string][]workspaceRow{"workspaces": rows})
	} else {
		err = terminal.WriteTable(cmd.OutOrStdout(), workspaceTable(rows, group != nil), format == "wide", f.noHeaders)
	}
	if err != nil {
		return failure{fmt.Errorf("writing the output: %w", err)}
	}
	if len(rows)+len(l.survey.Failed) == 0 {
		l.warn("No workspace binds the export.")
	}
	missing := l.reportMissing(nil)
	if groupErr != nil {
		return failure{groupErr}
	}
	return missing
}

// readGroup returns nil if the command line names none, and after an error.
func (l *listing) readGroup(cmd *cobra.Command, spec tenants.GroupSpec) (*tenants.Group, error) {
	if spec.Name.Name == "" {
		return nil, nil
	}
	leases := spec.Leases(l.Connection)
	group, err := leases.Read(cmd.Context(), spec.Name)
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot read the Leases of %s in %s: %s", spec.Name, leases, target.Cause(err))
	case !group.Exists:
		return nil, fmt.Errorf("%s has no Lease %s: check the group's name, or no replica has ever run.%s", leases, spec.Name, leases.Suggest(cmd.Context(), spec.Name))
	}
	return &group, nil
}

func workspaceRows(all []tenants.Tenant, group *tenants.Group) []workspaceRow {
	rows := []workspaceRow{}
	for _, t := range all {
		row := workspaceRow{Path: t.Path(), Cluster: t.Cluster().String(), Shards: t.ShardNames(), Binding: t.Binding.Name, Claims: t.Claims()}
		row.State, row.Message = t.State()
		if group != nil {
			row.Replica = new("")
			if owner := group.OwnerOf(t.Cluster()); owner != nil && owner.IsLive {
				row.Replica = &owner.Name
			}
		}
		rows = append(rows, row)
	}
	return rows
}

func workspaceTable(rows []workspaceRow, withReplica bool) *metav1.Table {
	const none = "<none>"
	table := &metav1.Table{ColumnDefinitions: []metav1.TableColumnDefinition{
		{Name: "Workspace"}, {Name: "Cluster", Priority: 1}, {Name: "Shard"}, {Name: "Binding"}, {Name: "State"}, {Name: "Claims"},
	}}
	if withReplica {
		table.ColumnDefinitions = append(table.ColumnDefinitions, metav1.TableColumnDefinition{Name: "Replica"})
	}
	table.ColumnDefinitions = append(table.ColumnDefinitions, metav1.TableColumnDefinition{Name: "Message", Priority: 1})
	for _, row := range rows {
		var claims []string
		for _, c := range row.Claims {
			text := c.Resource + "=" + string(c.State)
			if c.State == tenants.Accepted && (c.Selector != "" || len(c.MissingVerbs) > 0) {
				text += "InPart"
			}
			claims = append(claims, text)
		}
		cells := []any{row.Path, row.Cluster, strings.Join(row.Shards, ","), row.Binding, row.State, cmp.Or(strings.Join(claims, ","), none)}
		if withReplica {
			cells = append(cells, cmp.Or(*row.Replica, none))
		}
		table.Rows = append(table.Rows, metav1.TableRow{Cells: append(cells, cmp.Or(row.Message, none))})
	}
	return table
}
