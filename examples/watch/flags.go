package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/identity"
	"github.com/shardwatch/shardwatch/informer/shards"
)

// flags is the command line as it was typed.
type flags struct {
	kubeconfig, output                     string
	resources, exports, shards, identities []string
	allShards                              bool
	moveGrace                              time.Duration
}

// options is the command line once it is understood.
type options struct {
	json, story bool
	kubeconfig  string
	resource    schema.GroupVersionResource
	source      shards.Source
	static      bool                       // the source needs no server
	identities  map[string]identity.Source // by API group
	moveGrace   time.Duration
}

func (f *flags) set() *pflag.FlagSet {
	set := pflag.NewFlagSet("watch", pflag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.SortFlags = false
	set.StringVar(&f.kubeconfig, "kubeconfig", "", "the `FILE` to use, instead of $KUBECONFIG or ~/.kube/config")
	set.StringArrayVar(&f.resources, "resource", nil, "what to watch, as `PLURAL.VERSION.GROUP`; configmaps.v1 in the core group")
	set.StringArrayVar(&f.shards, "shard", nil, "an endpoint to watch, as `NAME=URL`; repeat for each")
	set.StringArrayVar(&f.exports, "export", nil, "watch this APIExport's virtual workspaces, as `[WORKSPACE:]NAME`")
	set.BoolVar(&f.allShards, "all-shards", false, "watch every shard directly, which needs system:masters")
	set.StringArrayVar(&f.identities, "identity", nil, "for shards watched directly, a group's APIExport or its hash, as `GROUP=EXPORT`")
	set.DurationVar(&f.moveGrace, "move-grace", 0, "tell moves from deletes, and wait this `DURATION` for a destination, such as 30s")
	set.StringVarP(&f.output, "output", "o", "text", "the `FORMAT`: text or json")
	return set
}

func usage() string {
	return `Print the changes to one resource on every shard of a kcp.

  watch [--kubeconfig FILE] --resource widgets.v1.demo.example
        --shard NAME=URL ... | --export root:provider:widgets | --all-shards
        [--identity GROUP=root:provider:widgets] [--move-grace 30s] [-o json]

With no arguments, play a short story on a fake kcp.

` + new(flags).set().FlagUsages()
}

func parseArgs(args []string) (options, error) {
	var f flags
	set := f.set()
	if err := set.Parse(doubleDashes(set, args)); err != nil {
		return options{}, err
	}
	if set.NArg() > 0 {
		return options{}, fmt.Errorf("unexpected argument %q: each value needs its own flag, as in --resource configmaps.v1 --shard a=URL --shard b=URL", set.Arg(0))
	}

	opts := options{kubeconfig: f.kubeconfig, moveGrace: f.moveGrace, static: len(f.shards) > 0, story: true}
	switch strings.ToLower(strings.TrimSpace(f.output)) {
	case "json":
		opts.json = true
	case "text":
	default:
		return options{}, fmt.Errorf("-o %q: the formats are text and json", f.output)
	}
	set.Visit(func(flag *pflag.Flag) { opts.story = opts.story && flag.Name == "output" })
	switch {
	case opts.story:
		return opts, nil
	case len(f.resources) != 1:
		return options{}, errors.New("give --resource once, as in --resource widgets.v1.demo.example")
	case f.moveGrace < 0:
		return options{}, fmt.Errorf("--move-grace %v is negative: give a time such as 30s", f.moveGrace)
	}

	var err error
	if opts.resource, err = parseResource(f.resources[0]); err != nil {
		return options{}, fmt.Errorf("--resource %q: %w", f.resources[0], err)
	}
	if opts.source, err = f.source(); err != nil {
		return options{}, err
	}
	opts.identities, err = parseIdentities(f.identities, opts.resource)
	return opts, err
}

// doubleDashes turns -resource, as Go's own tools spell flags, into --resource.
func doubleDashes(set *pflag.FlagSet, args []string) []string {
	args = slices.Clone(args)
	for i, arg := range args {
		name, _, _ := strings.Cut(arg, "=")
		if name, dashed := strings.CutPrefix(name, "-"); dashed && set.Lookup(name) != nil {
			args[i] = "-" + arg
		}
	}
	return args
}

func (f *flags) source() (shards.Source, error) {
	var given []string
	if len(f.shards) > 0 {
		given = append(given, "--shard")
	}
	for range f.exports {
		given = append(given, "--export")
	}
	if f.allShards {
		given = append(given, "--all-shards")
	}
	switch {
	case len(given) == 0:
		return nil, errors.New("say where to watch, with --shard NAME=URL, --export root:provider:widgets or --all-shards")
	case len(given) > 1:
		return nil, fmt.Errorf("%s each say where to watch: give only one", strings.Join(given, " and "))
	case f.allShards:
		return shards.All(), nil
	case len(f.exports) > 0:
		workspace, name, err := parseExport(f.exports[0])
		if err != nil {
			return nil, fmt.Errorf("--export %q: %w", f.exports[0], err)
		}
		return shards.APIExport(workspace, name), nil
	}
	endpoints, err := parseShards(f.shards)
	return shards.Static(endpoints...), err
}
