package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/shardwatch/shardwatch/internal/cli/doctor"
	"github.com/shardwatch/shardwatch/internal/cli/terminal"
)

func newDoctorCommand() *cobra.Command {
	var f flags
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Find out why a controller sees nothing",
		Long: `Check each step between a controller and its objects, and say how to fix those that fail.

Give it the controller's own kubeconfig, or --as. Without --resource it checks all that the
export has and claims. It only reads, ends within 30 s, and exits with 0 only if nothing is wrong.`,
		Example: `  shardwatch doctor --export root:provider:widgets
  shardwatch doctor --export root:provider:widgets --resource secrets --as system:serviceaccount:default:widget-controller`,
		RunE: func(cmd *cobra.Command, _ []string) error { return runDoctor(cmd, &f) },
	}
	f.addTo(cmd)
	cmd.Flags().Lookup("move-grace").Usage = "ignored: a `DURATION` is accepted so that you can reuse the flags of watch"
	return cmd
}

func runDoctor(cmd *cobra.Command, f *flags) error {
	asJSON, err := f.check()
	if err != nil {
		return err
	}
	t, err := f.target.Parse()
	if err != nil {
		return err
	}
	stopClock := terminal.ShowClock(cmd.ErrOrStderr(), "Checking")
	report := doctor.Examine(cmd.Context(), t)
	stopClock()
	if cmd.Context().Err() != nil {
		return failure{errors.New("interrupted")}
	}
	if asJSON {
		err = terminal.WriteJSON(cmd.OutOrStdout(), report)
	} else {
		err = report.WriteText(cmd.OutOrStdout(), terminal.PaletteFor(cmd.OutOrStdout()))
	}
	switch {
	case err != nil:
		return failure{fmt.Errorf("writing the output: %w", err)}
	case !report.OK:
		return errReported
	}
	return nil
}
