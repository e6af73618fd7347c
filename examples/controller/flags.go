package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/shardwatch/shardwatch/replicas"
)

type options struct {
	kubeconfig string
	workspace  logicalcluster.Path
	listen     string
	workers    int
	share      bool
	debug      bool
}

// parseFlags returns flag.ErrHelp once it has written the help.
func parseFlags(args []string, help io.Writer) (options, error) {
	var o options
	set := flag.NewFlagSet("controller", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.StringVar(&o.kubeconfig, "kubeconfig", "", "the `file` to use, instead of $KUBECONFIG, ~/.kube/config or the pod's")
	set.Func("workspace", "the `path` of the APIExport's workspace, if it is not the kubeconfig's", func(value string) error {
		// kubectl ws starts an absolute path with a colon.
		o.workspace = logicalcluster.NewPath(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(value)), ":"))
		if !o.workspace.IsValid() || o.workspace == logicalcluster.Wildcard {
			return errors.New("want a path such as root:provider")
		}
		return nil
	})
	set.StringVar(&o.listen, "listen", "127.0.0.1:8080", "the `address` for /healthz, /readyz, /metrics and /status")
	set.IntVar(&o.workers, "workers", 4, "how many Widgets to reconcile at once")
	set.BoolVar(&o.share, "share", false, "divide the workspaces among the replicas, instead of electing one leader; needs manifests/rbac-share.yaml")
	set.BoolVar(&o.debug, "debug", false, "log more")

	err := set.Parse(args)
	_, _, addressErr := net.SplitHostPort(o.listen)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(help, "Reconcile the Widgets of the APIExport \"widgets\". With no arguments, play a demo on a fake kcp.\n\n")
		set.SetOutput(help)
		set.PrintDefaults()
	case err != nil:
	case set.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q: a kubeconfig goes after --kubeconfig", set.Arg(0))
	case o.workers < 1:
		err = fmt.Errorf("--workers %d: want at least 1", o.workers)
	case addressErr != nil:
		err = fmt.Errorf("--listen %q: want HOST:PORT, as in 127.0.0.1:8080", o.listen)
	}
	return o, err
}

func (o options) election() []replicas.Option {
	if o.share {
		return nil
	}
	return []replicas.Option{replicas.WithSingleLeader()}
}

// restConfig returns a config whose Host ends in the provider's workspace.
func (o options) restConfig() (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no kubeconfig names a server: give --kubeconfig FILE, with a current context")
	}
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	server, _, inWorkspace := strings.Cut(config.Host, "/clusters/")
	if !o.workspace.Empty() {
		config.Host = strings.TrimRight(server, "/") + o.workspace.RequestPath()
	} else if !inWorkspace {
		return nil, errors.New("the kubeconfig's server is in no workspace: give the APIExport's, as in --workspace root:provider")
	}
	return config, nil
}
