package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/multicluster"
)

var widgets = fake.Resource{GVR: groupVersion.WithResource("widgets"), Kind: "Widget"}

// story makes things happen to a fake kcp while the reconciler runs.
type story struct {
	t        fake.TB
	out      io.Writer
	kcp      *fake.KCP
	export   *fake.Export
	provider *multicluster.Provider
	// reported has the reconciler's lines.
	reported lines
}

type lines chan string

func (l lines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func playStory(ctx context.Context, out io.Writer) error {
	err := fake.Run(func(t fake.TB) {
		s := &story{t: t, out: out, kcp: fake.New(t, fake.WithShards("a", "b", "c")), reported: make(lines, 16)}
		s.export = s.kcp.Export("root:provider", "widgets", widgets)
		mgr, provider, err := newManager(s.kcp.Config(), s.export.String(), s.reported)
		if err != nil {
			t.Fatalf("%v", err)
		}
		s.provider = provider

		ctx, stop := context.WithTimeout(ctx, time.Minute)
		ended := make(chan error, 1)
		go func() {
			defer stop()
			ended <- mgr.Start(ctx)
		}()
		t.Cleanup(func() {
			stop()
			if err := <-ended; err != nil {
				t.Fatalf("%v", err)
			}
		})
		s.play(ctx)
	})
	if ctx.Err() != nil {
		return nil // The story was interrupted, which is no failure.
	}
	return err
}

func (s *story) play(ctx context.Context) {
	fmt.Fprintln(s.out, "Workspace alpha, on shard a of a fake kcp, binds the export and asks for a widget.")
	s.settle("a", "root:alpha", 1)
	s.report(ctx)

	fmt.Fprintln(s.out, "Shard c is down. gamma, on c, and beta, on b, ask for a widget of the same name.")
	s.kcp.Shard("c").Down()
	s.settle("c", "root:gamma", 3)
	beta := s.settle("b", "root:beta", 2)
	s.report(ctx)

	fmt.Fprintln(s.out, "Shard c comes back.")
	s.kcp.Shard("c").Heal()
	s.report(ctx)

	fmt.Fprintln(s.out, "beta moves to shard c and asks for more.")
	move := beta.BeginMove(s.kcp.Shard("c"))
	move.Arrive()
	move.Leave()
	gear := beta.Get(widgets.GVR, "default", "gear")
	beta.Update(resized(gear, 20))
	s.report(ctx)

	fmt.Fprintln(s.out, "One list spans all workspaces.")
	s.total(ctx, 1+20+3)
}

func (s *story) settle(shard, path string, size int64) *fake.Workspace {
	ws := s.kcp.Shard(shard).Workspace(path)
	ws.Bind(s.export)
	ws.Create(resized(widgets.New("default", "gear"), size))
	return ws
}

func resized(widget *unstructured.Unstructured, size int64) *unstructured.Unstructured {
	widget.Object["spec"] = map[string]any{"size": size}
	return widget
}

// report waits for the reconciler's next line.
func (s *story) report(ctx context.Context) {
	select {
	case line := <-s.reported:
		fmt.Fprint(s.out, line)
	case <-ctx.Done():
		s.t.Fatalf("waiting for the reconciler: %v", ctx.Err())
	}
}

// total lists until the cache has caught up with the last write.
func (s *story) total(ctx context.Context, want int64) {
	var all WidgetList
	var reserved int64
	err := wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		err := s.provider.List(ctx, &all)
		if errors.Is(err, informer.ErrIncomplete) {
			return false, nil // The shard that came back is still catching up.
		}
		reserved = 0
		for _, widget := range all.Items {
			reserved += widget.Status.Reserved
		}
		return reserved == want, err
	})
	if err != nil {
		s.t.Fatalf("listing widgets: %v", err)
	}
	fmt.Fprintf(s.out, "  %d widgets have %d reserved\n", len(all.Items), reserved)
}
