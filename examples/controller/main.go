// Controller is a small service provider, to read and to copy. For each Widget, in any
// workspace on any shard, it reserves units in a warehouse, puts the reservation's token in
// a Secret, and reports in the status and in Events. A finalizer gives the units back. Each
// tenant has an account in the warehouse for as long as it binds the export.
//
// With no arguments it plays a short demo on a fake kcp and exits. To run it on
// kcp until it is interrupted, apply the files in manifests as their first lines
// say, and then:
//
//	controller --kubeconfig FILE [--workspace root:provider] [--listen 127.0.0.1:8080] [--share]
//
// Its replicas elect one leader, or with --share divide the workspaces among them.
// Start reading at provider.go, which puts the parts together, and then reconciler.go.
//
// It exits with 0 when interrupted, with 2 for bad arguments, and with 1 for any
// other failure. Trouble with kcp is logged and retried.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-logr/zapr"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"
)

func main() {
	klog.SetLogger(newLogger(os.Stderr, false))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal kills.
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// run is the whole program. It returns the exit code.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	opts, err := parseFlags(args, stdout)
	switch {
	case errors.Is(err, flag.ErrHelp):
		return 0
	case err != nil:
		fmt.Fprintf(stderr, "controller: %v\nRun with --help for the flags.\n", err)
		return 2
	case len(args) == 0:
		err = playDemo(ctx, stdout)
	default:
		err = serve(klog.NewContext(ctx, newLogger(stderr, opts.debug)), opts)
	}
	if err != nil {
		fmt.Fprintf(stderr, "controller: %v\n", err)
		return 1
	}
	return 0
}

// serve runs a replica and its HTTP server until ctx ends or either fails.
func serve(ctx context.Context, opts options) error {
	config, err := opts.restConfig()
	if err != nil {
		return err
	}
	p, err := newProvider(ctx, config, newWarehouse(), opts.workers, opts.election()...)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", opts.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	klog.FromContext(ctx).Info("Serving /healthz, /readyz, /metrics and /status", "address", listener.Addr().String())

	server := &http.Server{Handler: p.handler(), ReadHeaderTimeout: 10 * time.Second}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer server.Close()
		return p.run(ctx)
	})
	group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	return group.Wait()
}

func newLogger(w io.Writer, debug bool) klog.Logger {
	level := zap.InfoLevel
	if debug {
		level = -2 // The informers log each change of state at klog's level 2.
	}
	config := zap.NewProductionEncoderConfig()
	config.EncodeTime = zapcore.ISO8601TimeEncoder
	return zapr.NewLogger(zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(config), zapcore.Lock(zapcore.AddSync(w)), level)))
}
