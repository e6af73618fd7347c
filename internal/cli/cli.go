// Package cli is the command shardwatch. It holds the command line, and the subcommands that have no package of their own.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"github.com/go-logr/zapr"
	"github.com/spf13/cobra"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // for kubeconfigs with that auth-provider
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/leaf/secret"
)

// Program is a name under which the command runs.
type Program string

// The programs.
const (
	Shardwatch Program = "shardwatch"
	Plugin     Program = "kubectl-shardwatch"
	// pluginCompletion is what kubectl runs to complete the plugin's arguments.
	pluginCompletion Program = "kubectl_complete-shardwatch"
)

// ProgramOf tells from the path of the executable, which may be a link, how it was called.
func ProgramOf(path string) Program {
	if name := Program(strings.TrimSuffix(filepath.Base(path), ".exe")); name == Plugin || name == pluginCompletion {
		return name
	}
	return Shardwatch
}

// Main is [Run] with the process's signals and output.
func Main(program Program, args []string) (exitCode int) {
	klog.SetLogger(zapr.NewLogger(newLogger(os.Stderr)))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal kills, in case the first finds the output blocked.
	context.AfterFunc(ctx, stop)
	return Run(ctx, program, args, os.Stdout, os.Stderr)
}

// failure is an error that is not the command line's fault.
type failure struct{ error }

func asFailure(err error) error {
	if err == nil {
		return nil
	}
	return failure{err}
}

// errReported is a failure that the output has explained already.
var errReported = errors.New("reported")

var errInterrupted = errors.New("interrupted")

// Run is the whole program. The exit code is 2 for a bad command line, and 1 for any other failure.
func Run(ctx context.Context, program Program, args []string, stdout, stderr io.Writer) (exitCode int) {
	root := newCommand(program)
	if program == pluginCompletion {
		args = slices.Concat([]string{cobra.ShellCompRequestCmd}, args)
	}
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	command, err := root.ExecuteContextC(ctx)
	_, failed := errors.AsType[failure](err)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errReported):
		return 1
	}
	text := secret.Hide(err.Error(), typedTokens(args)...)
	if failed {
		fmt.Fprintf(stderr, "%s: %s\n", root.DisplayName(), printable.String(text))
		return 1
	}
	fmt.Fprintf(stderr, "%s: %s\nRun %s --help for the flags.\n", root.DisplayName(), printable.String(strings.Join(strings.Fields(text), " ")), command.CommandPath())
	return 2
}

// typedTokens returns what may have been meant as the value of --token or --password. After a slip such as
// "--token= X", "-token=X" or "--resource --token=X", an error quotes it as something else.
func typedTokens(args []string) (tokens []string) {
	afterFlag := false
	for _, arg := range args {
		if strings.HasPrefix(arg, "-") {
			afterFlag = false
		}
		if match := tokenFlag.FindStringSubmatch(arg); match != nil {
			arg, afterFlag = match[1], true
		}
		if afterFlag && len(arg) >= secret.Shortest {
			tokens = append(tokens, arg)
		}
	}
	return tokens
}

// tokenFlag also matches the flag with the dashes of a word processor, or with none.
var tokenFlag = regexp.MustCompile(`(?is)^[-–—]*(?:token|password)\b[=: ]*(.*)`)

func newCommand(program Program) *cobra.Command {
	root := &cobra.Command{
		Use:     string(Shardwatch),
		Short:   "Show what a kcp controller sees on every shard, and find out why a tenant is not reconciled",
		Version: version(),
	}
	root.AddCommand(newDoctorCommand(), newGetCommand(), newWorkspacesCommand(), newWatchCommand(), newFakeCommand(), &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) { cmd.Printf("%s %s\n", Shardwatch, version()) },
	})
	root.SetVersionTemplate(string(Shardwatch) + " {{.Version}}\n")
	if program == Plugin || program == pluginCompletion {
		root.Use, root.Annotations = string(Plugin), map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl shardwatch"}
	}
	root.SilenceErrors, root.SilenceUsage = true, true
	return root
}

func version() string {
	version := "(unknown)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		version = info.Main.Version
	}
	return fmt.Sprintf("%s, built with %s", version, runtime.Version())
}
