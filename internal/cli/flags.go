package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/shardwatch/shardwatch/internal/cli/target"
)

// flags is the command line as it was typed. watch and doctor have the same.
type flags struct {
	target    target.Flags
	output    string
	moveGrace time.Duration
}

func (f *flags) addTo(cmd *cobra.Command) {
	set := cmd.Flags()
	set.SortFlags = false
	f.target.AddTo(set)
	set.DurationVar(&f.moveGrace, "move-grace", 30*time.Second, "wait this `DURATION` for a workspace that is on no shard; with 0, a move can look like a delete")
	set.StringVarP(&f.output, "output", "o", "text", "the `FORMAT`: text or json")

	cmd.Args, cmd.ValidArgsFunction = noArguments, cobra.NoFileCompletions
	cobra.CheckErr(errors.Join(
		cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp)),
		cmd.RegisterFlagCompletionFunc("context", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			return f.target.Contexts(), cobra.ShellCompDirectiveNoFileComp
		}),
	))
}

// check reports whether the output is to be JSON.
func (f *flags) check() (json bool, err error) {
	format := strings.ToLower(strings.TrimSpace(f.output))
	switch {
	case format != "text" && format != "json":
		return false, fmt.Errorf("-o %q: the formats are text and json", f.output)
	case f.moveGrace < 0:
		return false, fmt.Errorf("--move-grace %v is negative: give a time such as 30s", f.moveGrace)
	}
	return format == "json", nil
}
