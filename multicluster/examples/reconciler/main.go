// Command reconciler is a multicluster-runtime controller on shardwatch's
// provider. It reserves what each widget asks for, in every workspace.
//
// With no arguments it plays a short story on a fake kcp and exits. On a real one:
//
//	reconciler --kubeconfig FILE --export root:provider:widgets
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
)

func main() {
	// Importing controller-runtime's config package has added --kubeconfig.
	export := flag.String("export", "", "the APIExport's `path`, as in root:provider:widgets, or its name in the kubeconfig's workspace")
	flag.Parse()
	if err := run(signals.SetupSignalHandler(), *export); err != nil {
		fmt.Fprintln(os.Stderr, "reconciler:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, export string) error {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: name the export with --export", flag.Arg(0))
	case flag.NFlag() == 0:
		// The story's faults are meant, and their logs would drown it.
		log.SetLogger(logr.Discard())
		return playStory(ctx, os.Stdout)
	case export == "":
		return errors.New("--export is missing")
	}
	log.SetLogger(klog.Background())
	restConfig, err := config.GetConfig()
	if err != nil {
		return err
	}
	mgr, _, err := newManager(restConfig, export, os.Stdout)
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}
