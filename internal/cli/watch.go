package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/internal/cli/terminal"
)

func newWatchCommand() *cobra.Command {
	var (
		f    flags
		demo bool
	)
	cmd := &cobra.Command{
		Use:   "watch",
		Short: "Print the changes to one resource on every shard",
		Long:  "Print the changes to one resource on every shard of a kcp, and the state of each shard.",
		Example: `  shardwatch watch --export root:provider:widgets --resource widgets
  shardwatch watch --all-shards --resource widgets.v1.demo.example --identity demo.example=root:provider:widgets -o json`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var others []string
			cmd.Flags().Visit(func(flag *pflag.Flag) {
				if flag.Name != "output" && flag.Name != "demo" {
					others = append(others, "--"+flag.Name)
				}
			})
			if demo && len(others) > 0 {
				return fmt.Errorf("--demo uses a fake kcp, so it does not go with %s", strings.Join(others, ", "))
			}
			return runWatch(cmd, &f, demo)
		},
	}
	f.addTo(cmd)
	cmd.Flags().BoolVar(&demo, "demo", false, "play a short story on a fake kcp")
	return cmd
}

func runWatch(cmd *cobra.Command, f *flags, story bool) error {
	asJSON, err := f.check()
	if err != nil {
		return err
	}

	// The text output says all that the factory would log.
	var out output = textOutput{w: cmd.OutOrStdout(), brief: story, colours: terminal.PaletteFor(cmd.OutOrStdout())}
	log := zap.NewNop()
	if asJSON {
		log = newLogger(cmd.ErrOrStderr())
		out = jsonOutput{cmd.OutOrStdout(), log}
	}
	if story {
		err = playStory(cmd.Context(), out, log)
	} else {
		t, badFlags := f.target.Parse()
		if badFlags != nil {
			return badFlags
		}
		if len(t.Resources) != 1 {
			return errors.New("give --resource once, with one resource, as in --resource widgets")
		}
		err = watchKCP(cmd.Context(), t, f.moveGrace, out, log)
	}
	if err != nil {
		return failure{err}
	}
	return nil
}

func watchKCP(ctx context.Context, t *target.Target, moveGrace time.Duration, out output, log *zap.Logger) error {
	login, err := t.Login()
	if err == nil && login.Lacks != nil {
		err = out.note(note{text: fmt.Sprintf("going on with no CA and no credentials: %v", login.Lacks)})
	}
	if err != nil {
		return err
	}
	resource, err := findResource(ctx, t, login.Config, out)
	if err != nil || ctx.Err() != nil {
		return err
	}
	resolver, err := t.Resolver(login.Config, resource)
	if err != nil {
		return err
	}
	factory, err := informer.NewFactory(login.Config, t.Source,
		informer.WithPoolOptions(t.Hosts), informer.WithIdentities(resolver), informer.WithMoveGrace(moveGrace), informer.WithLogger(log))
	if err != nil {
		return err
	}
	defer factory.Shutdown()
	w, err := newWatcher(factory, resource, out)
	if err != nil {
		return err
	}
	return w.run(ctx)
}

// findResource asks the shards what a short name stands for. It waits until one can answer.
func findResource(ctx context.Context, t *target.Target, config *rest.Config, out output) (none schema.GroupVersionResource, _ error) {
	name, said := t.Resources[0], sets.New[string]()
	if name.IsComplete() {
		return name.AsTyped(), nil
	}
	for {
		catalog, err := t.DiscoverAll(ctx, config)
		resource, notFound := catalog.Find(name)
		switch {
		case ctx.Err() != nil:
			return none, nil
		case notFound == nil:
			return resource, nil
		case name.Version != "":
			return name.AsTyped(), nil // The shards' states will say what is wrong with it.
		case err == nil:
			return none, fmt.Errorf("--resource %s: %w", name, notFound)
		case errors.Is(err, target.ErrNeedsFullName):
			return none, fmt.Errorf("--resource %s: %w", name, err)
		case !said.Has(cause(err)):
			said.Insert(cause(err))
			if err := out.note(note{waiting: true, text: fmt.Sprintf("to look up %s: %v", name, err)}); err != nil {
				return none, err
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(2 * time.Second):
		}
	}
}
