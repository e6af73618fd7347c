package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/internal/cli/terminal"
)

type watchFlags struct {
	flags
	selection selection
	moveGrace time.Duration
	demo      bool
}

func newWatchCommand() *cobra.Command {
	var f watchFlags
	cmd := &cobra.Command{
		Use:   "watch RESOURCE",
		Short: "Print the changes to one resource on every shard",
		Long:  "Print the changes to one resource on every shard of a kcp, and the state of each shard.",
		Example: `  shardwatch watch widgets --export root:provider:widgets
  shardwatch watch widgets.v1.demo.example --all-shards --identity demo.example=root:provider:widgets -o json`,
		RunE: f.run,
	}
	f.selection.addTo(cmd, "all")
	cmd.Flags().DurationVar(&f.moveGrace, "move-grace", 30*time.Second, "wait this `DURATION` for a workspace that is on no shard; with 0, a move can look like a delete")
	cmd.Flags().BoolVar(&f.demo, "demo", false, "play a short story on a fake kcp")
	f.addTo(cmd, "text", "yaml", "json")
	return cmd
}

func (f *watchFlags) run(cmd *cobra.Command, args []string) error {
	format, _, err := f.format()
	if err != nil {
		return err
	}
	// The text output says all that the factory would log.
	var out output = textOutput{w: cmd.OutOrStdout(), brief: f.demo, colours: terminal.PaletteFor(cmd.OutOrStdout())}
	log := zap.NewNop()
	if format != "text" {
		log = newLogger(cmd.ErrOrStderr())
		out = dataOutput{cmd.OutOrStdout(), format, log}
	}
	if f.demo {
		cmd.Flags().Visit(func(flag *pflag.Flag) {
			if flag.Name != "output" && flag.Name != "demo" {
				args = append(args, "--"+flag.Name)
			}
		})
		if len(args) > 0 {
			return fmt.Errorf("--demo uses a fake kcp, so it does not go with %s", strings.Join(args, ", "))
		}
		return asFailure(playStory(cmd.Context(), out, log))
	}
	if f.moveGrace < 0 {
		return fmt.Errorf("--move-grace %v is negative: give a time such as 30s", f.moveGrace)
	}
	if f.selection, err = f.selection.parse(); err != nil {
		return err
	}
	t, err := f.parse(cmd, args, oneResource)
	if err != nil {
		return err
	}
	return asFailure(f.watch(cmd.Context(), t, out, log))
}

func (f *watchFlags) watch(ctx context.Context, t *target.Target, out output, log *zap.Logger) error {
	login, err := t.Login()
	if err == nil && login.Lacks != nil {
		err = out.note(note{text: fmt.Sprintf("going on with no CA and no credentials: %v", login.Lacks)})
	}
	if err != nil {
		return err
	}
	c, err := t.Connect(login.Config)
	if err != nil {
		return err
	}
	resource, err := findResource(ctx, c, out)
	c.Close()
	if ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	resolver, err := t.Resolver(login.Config, resource)
	if err != nil {
		return err
	}
	factory, err := informer.NewFactory(login.Config, t.Source,
		informer.WithPoolOptions(t.Hosts), informer.WithIdentities(resolver), informer.WithMoveGrace(f.moveGrace), informer.WithLogger(log))
	if err != nil {
		return err
	}
	defer factory.Shutdown()
	w, err := newWatcher(factory, resource, out,
		informer.WithNamespaces(f.selection.namespace), informer.WithLabelSelector(f.selection.labels), informer.WithFieldSelector(f.selection.fields))
	if err != nil {
		return err
	}
	return w.run(ctx)
}

// findResource checks --identity, and asks the shards what a short name stands for. It waits until one can say.
func findResource(ctx context.Context, c *target.Connection, out output) (none schema.GroupVersionResource, _ error) {
	c.AwaitPlugin(ctx)
	if err := c.LookUpIdentities(ctx); err != nil {
		return none, err
	}
	name, said := c.Resources[0], sets.New[string]()
	if name.IsComplete() {
		return name.AsTyped(), nil
	}
	for {
		shards, sourceErr := c.Shards(ctx)
		resource, err := target.FindResource(ctx, name, shards, func(s *target.Shard) []*apisv1alpha2.APIBinding {
			all, _ := c.Bindings(ctx, s) // Without them, a whole name still works.
			return all
		})
		if !errors.Is(err, target.ErrNotYet) || ctx.Err() != nil {
			return resource, err
		}
		text := fmt.Sprintf("for %v", err)
		if sourceErr != nil {
			text = fmt.Sprintf("for the list of shards: %s", target.Cause(sourceErr))
		}
		if !said.Has(text) {
			said.Insert(text)
			if err := out.note(note{waiting: true, text: text}); err != nil {
				return none, err
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(2 * time.Second):
		}
	}
}
