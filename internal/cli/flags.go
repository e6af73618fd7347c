package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/spf13/cobra"

	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/internal/cli/tenants"
	"github.com/shardwatch/shardwatch/internal/cli/terminal"
)

// flags is the part of the command line that all commands for a kcp have.
type flags struct {
	target target.Flags
	// output is one of formats. The first is the default.
	output  string
	formats []string
}

func (f *flags) addTo(cmd *cobra.Command, formats ...string) {
	set := cmd.Flags()
	set.SortFlags, f.formats = false, formats
	set.StringVarP(&f.output, "output", "o", formats[0], "the `FORMAT`: "+strings.Join(formats, ", "))
	f.target.AddTo(set)
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cobra.CheckErr(errors.Join(
		cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp)),
		cmd.RegisterFlagCompletionFunc("context", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			return f.target.Contexts(), cobra.ShellCompDirectiveNoFileComp
		}),
	))
}

// format returns the value of -o. Only some formats of kubectl take an argument after "=".
func (f *flags) format() (name, argument string, _ error) {
	name, argument, _ = strings.Cut(strings.TrimLeft(f.output, " "), "=")
	name = cmp.Or(strings.ToLower(strings.TrimSpace(name)), f.formats[0])
	if name == "yml" {
		name = "yaml"
	}
	if !slices.Contains(f.formats, name) {
		return "", "", fmt.Errorf("-o %q: the formats are %s", f.output, strings.Join(f.formats, ", "))
	}
	return name, argument, nil
}

// parse takes the resources among the arguments. If no flag names a source, it asks the kubeconfig's server for one.
func (f *flags) parse(cmd *cobra.Command, resources []string, checkResources func([]target.ResourceName) error) (*target.Target, error) {
	for _, arg := range resources {
		if strings.ContainsAny(arg, "=:") {
			examples := "--export root:provider:widgets"
			if cmd.Flag("workspace") != nil {
				examples += ", --workspace root:team"
			}
			return nil, fmt.Errorf("unexpected argument %q: each value needs its own flag, as in %s or --shard a=URL --shard b=URL", arg, examples)
		}
	}
	t, err := f.target.Parse(resources...)
	if err == nil {
		err = checkResources(t.Resources)
	}
	if err == nil && t.Source == nil {
		err = t.UseOnlyExport(cmd.Context())
	}
	return t, err
}

func oneResource(names []target.ResourceName) error {
	if len(names) != 1 {
		return errors.New("name exactly one resource, as in: widgets --export root:provider:widgets")
	}
	return nil
}

func anyResources([]target.ResourceName) error { return nil }

// writeData writes a value in the format json or yaml.
func writeData[T any](w io.Writer, format string, value T) error {
	if format == "yaml" {
		return terminal.WriteYAML(w, value)
	}
	return terminal.WriteJSON(w, value)
}

// workspaceFlag is the values of --workspace.
type workspaceFlag []string

func (w *workspaceFlag) addTo(cmd *cobra.Command, what string) {
	cmd.Flags().StringArrayVar((*[]string)(w), "workspace", nil, what+" with this `PATH`, or with this logical cluster")
}

// parse returns the empty path if the flag is not given.
func (w *workspaceFlag) parse() (logicalcluster.Path, error) {
	switch len(*w) {
	case 0:
		return logicalcluster.None, nil
	case 1:
		return target.ParseWorkspace((*w)[0])
	}
	return logicalcluster.None, errors.New("--workspace is given more than once: give one, or leave it out for all workspaces")
}

// groupFlags names a controller's group of replicas.
type groupFlags struct{ name, kubeconfig string }

func (g *groupFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVar(&g.name, "group", "", "the controller's group of replicas, as `[NAMESPACE/]NAME`")
	cmd.Flags().StringVar(&g.kubeconfig, "group-kubeconfig", "", "the `FILE` for the cluster that has the group's Leases, if that is not the export's workspace")
}

// parse returns the zero group if none is named.
func (g *groupFlags) parse() (group tenants.GroupSpec, err error) {
	if g.name != "" {
		group.Name, err = tenants.ParseGroup(g.name)
	}
	if err != nil || g.kubeconfig == "" {
		return group, err
	}
	group.Server, err = target.ReadKubeconfig(g.kubeconfig)
	if err != nil {
		return group, fmt.Errorf("--group-kubeconfig: %w", err)
	}
	return group, nil
}
