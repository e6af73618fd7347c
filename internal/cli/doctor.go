package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/shardwatch/shardwatch/internal/cli/doctor"
	"github.com/shardwatch/shardwatch/internal/cli/terminal"
)

type doctorFlags struct {
	flags
	group     groupFlags
	workspace workspaceFlag
}

func newDoctorCommand() *cobra.Command {
	var f doctorFlags
	cmd := &cobra.Command{
		Use:   "doctor [RESOURCE...]",
		Short: "Find out why a controller sees nothing, or why one tenant is not reconciled",
		Long: `Check each step between a controller and its objects, and say how to fix those that fail.
Give it the controller's own kubeconfig, or --as. With no resource, it checks all that the
export has and claims. It only reads, ends within 30 s, and exits with 1 if a check fails.

What only one tenant can change, such as a rejected permission claim, is a note and no failure.
With --workspace, it follows that tenant alone, and each of its problems is a failure.`,
		Example: `  shardwatch doctor --export root:provider:widgets
  shardwatch doctor --export root:provider:widgets --workspace root:team
  shardwatch doctor secrets --export root:provider:widgets --as system:serviceaccount:default:widget-controller`,
		RunE: f.run,
	}
	f.workspace.addTo(cmd, "follow the tenant")
	f.group.addTo(cmd)
	f.addTo(cmd, "text", "yaml", "json")
	return cmd
}

func (f *doctorFlags) run(cmd *cobra.Command, args []string) error {
	format, _, err := f.format()
	if err != nil {
		return err
	}
	var subject doctor.Subject
	if subject.Group, err = f.group.parse(); err != nil {
		return err
	}
	if subject.Workspace, err = f.workspace.parse(); err != nil {
		return err
	}
	if subject.Target, err = f.parse(cmd, args, anyResources); err != nil {
		return err
	}
	stopClock := terminal.ShowClock(cmd.ErrOrStderr(), "Checking")
	report := doctor.Examine(cmd.Context(), subject)
	stopClock()
	if cmd.Context().Err() != nil {
		return failure{errInterrupted}
	}
	if format == "text" {
		err = report.WriteText(cmd.OutOrStdout(), terminal.PaletteFor(cmd.OutOrStdout()))
	} else {
		err = writeData(cmd.OutOrStdout(), format, report)
	}
	switch {
	case err != nil:
		return failure{fmt.Errorf("writing the output: %w", err)}
	case !report.OK:
		return errReported
	}
	return nil
}
