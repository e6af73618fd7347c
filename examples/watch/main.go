// Watch prints the changes to one resource on every shard of a kcp, and the
// state of each shard. Reach for it when a controller sees nothing.
//
//	watch [--kubeconfig FILE] --resource widgets.v1.demo.example
//	      --shard NAME=URL ... | --export root:provider:widgets | --all-shards
//	      [--identity GROUP=root:provider:widgets] [--move-grace 30s] [-o json]
//
// With no arguments it plays a short story on a fake kcp and exits.
//
// With -o json it writes one object a line, and logs to standard error:
//
//	{"type":"ADDED","key":"cluster|ns/name","object":{…}}   also MODIFIED, DELETED
//	{"type":"SHARD","shard":"a","state":"…","error":"…"}    on each change of state or cause
//	{"type":"SYNCED"}                                       once, after the initial adds
//
// It exits with 0 when interrupted, with 2 for arguments that it cannot parse,
// and with 1 for any other failure. A shard's trouble is output, not a failure.
// If the reader of its output goes away, it ends at the next line, by SIGPIPE.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/go-logr/zapr"
	"github.com/spf13/pflag"
	"go.uber.org/zap"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/informer"
)

func main() {
	klog.SetLogger(zapr.NewLogger(newLogger(os.Stderr)))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal kills, in case the first finds the output blocked.
	context.AfterFunc(ctx, stop)
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// run is the whole program. It returns the exit code.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	opts, err := parseArgs(args)
	if errors.Is(err, pflag.ErrHelp) {
		fmt.Fprint(stdout, usage())
		return 0
	}
	if err != nil {
		fmt.Fprintf(stderr, "watch: %s\nRun with --help for the flags.\n", escapeText(err.Error()))
		return 2
	}

	// The text output says all that the factory would log.
	var out output = textOutput{w: stdout, brief: opts.story}
	log := zap.NewNop()
	if opts.json {
		log = newLogger(stderr)
		out = jsonOutput{stdout, log}
	}
	if opts.story {
		err = playStory(ctx, out, log)
	} else {
		err = watchKCP(ctx, opts, out, log)
	}
	if err != nil {
		fmt.Fprintf(stderr, "watch: %s\n", escapeText(err.Error()))
		return 1
	}
	return 0
}

func watchKCP(ctx context.Context, opts options, out output, log *zap.Logger) error {
	config, err := opts.loadConfig()
	if err != nil {
		return err
	}
	resolver, err := opts.resolver(config)
	if err != nil {
		return fmt.Errorf("--identity: %w", err)
	}
	factory, err := informer.NewFactory(config, opts.source,
		informer.WithIdentities(resolver), informer.WithMoveGrace(opts.moveGrace), informer.WithLogger(log))
	if err != nil {
		return err
	}
	defer factory.Shutdown()
	w, err := newWatcher(factory, opts.resource, out)
	if err != nil {
		return err
	}
	return w.run(ctx)
}
