package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/internal/leaf/printable"
)

const mostFakeShards = 100

func newFakeCommand() *cobra.Command {
	var (
		shards     int
		kubeconfig string
	)
	cmd := &cobra.Command{
		Use:   "fake",
		Short: "Run a fake kcp on this machine, to try a controller with no kcp",
		Long: "Run a fake kcp on 127.0.0.1 until it is interrupted. It keeps everything in memory.\n" +
			"It writes an admin's kubeconfig to a new file, and removes that file at the end.",
		Example: "  shardwatch fake\n  kubectl --kubeconfig fake.kubeconfig get shards    # in another terminal",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if shards < 1 || shards > mostFakeShards {
				return fmt.Errorf("--shards %d: give a number from 1 to %d", shards, mostFakeShards)
			}
			if kubeconfig == "" {
				return errors.New("--write-kubeconfig needs the name of a file")
			}
			return asFailure(runFake(cmd.Context(), shards, kubeconfig, cmd.OutOrStdout()))
		},
	}
	cmd.Flags().IntVar(&shards, "shards", 3, "the `NUMBER` of shards")
	cmd.Flags().StringVar(&kubeconfig, "write-kubeconfig", "fake.kubeconfig", "the `FILE` to create")
	return cmd
}

func runFake(ctx context.Context, shards int, kubeconfig string, out io.Writer) error {
	if !signal.Ignored(syscall.SIGHUP) { // nohup ignores it. Otherwise a closed terminal would leave the file behind.
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
	}
	path, err := filepath.Abs(kubeconfig)
	if err != nil {
		return err
	}
	// Only a file that is made here is written to, and removed.
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists: remove it, or name another file with --write-kubeconfig", path)
	} else if err != nil {
		return err
	}
	names := []string{"root"}
	for n := 1; n < shards; n++ {
		names = append(names, fmt.Sprint("shard-", n))
	}
	defer func() { _ = os.Remove(path) }() // If it stays, the next start says so.
	return errors.Join(file.Close(), fake.Run(func(t fake.TB) {
		k := fake.New(t, fake.WithLoopback(), fake.WithShards(names...))
		k.WriteKubeconfig(path)
		fmt.Fprintf(out, "A fake kcp runs at %s. Stop it with Ctrl-C.\nIts kubeconfig is %s\n", k.Config().Host, printable.String(path))
		<-ctx.Done()
	}))
}
