package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/replicas"
)

var leaseResource = coordinationv1.SchemeGroupVersion.WithResource("leases")

// world is a fake kcp with the export and two consumers. The provider is on the
// shard root, alpha on a, and beta on b.
type world struct {
	*fake.KCP
	export                *fake.Export
	provider, alpha, beta *fake.Workspace
	warehouse             *warehouse
}

func newWorld(t fake.TB, opts ...fake.Option) *world {
	k := fake.New(t, append(opts, fake.WithShards("root", "a", "b"))...)
	w := &world{
		KCP:       k,
		export:    k.Export("root:provider", exportName, fake.Resource{GVR: widgetResource, Kind: "Widget"}),
		provider:  k.Workspace("root:provider"),
		alpha:     k.Shard("a").Workspace("root:alpha"),
		beta:      k.Shard("b").Workspace("root:beta"),
		warehouse: newWarehouse(),
	}
	w.alpha.Bind(w.export)
	w.beta.Bind(w.export)
	return w
}

func newWidget(name string, size int64) *Widget {
	return &Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Spec: WidgetSpec{Size: size}}
}

// demo acts as the consumers, while an ordinary replica runs.
type demo struct {
	*world
	t       fake.TB
	out     io.Writer
	replica *widgetController
}

func playDemo(ctx context.Context, stdout io.Writer) error {
	out := zapcore.Lock(zapcore.AddSync(stdout))
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{
		TimeKey: "time", EncodeTime: zapcore.TimeEncoderOfLayout(time.TimeOnly), MessageKey: "message", ConsoleSeparator: "  ",
	})
	// Errors are left out: the demo causes them on purpose, and says so.
	log := zap.New(zapcore.NewCore(encoder, out, zap.LevelEnablerFunc(func(l zapcore.Level) bool { return l == zap.InfoLevel })))

	var runErr error
	err := fake.Run(func(t fake.TB) {
		d := &demo{world: newWorld(t), t: t, out: out}
		var err error
		// A Lease that is quick to lose keeps the demo short.
		d.replica, err = newController(d.provider.Config(), d.warehouse, 2, log, replicas.WithSingleLeader(), replicas.WithLeaseDuration(2*time.Second))
		if err != nil {
			t.Fatalf("%v", err)
		}

		d.tell("Workspaces alpha and beta, on two shards of a fake kcp, each make a Widget named gear.")
		playing, stop := context.WithCancel(ctx)
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		running.Go(func() {
			defer stop()
			runErr = d.replica.run(playing)
		})
		d.play(playing)
	})
	if runErr != nil || ctx.Err() != nil {
		return runErr
	}
	return err
}

func (d *demo) play(ctx context.Context) {
	d.alpha.Create(newWidget("gear", 3))
	d.beta.Create(newWidget("gear", 5))
	d.await(ctx, func() bool { return reserved(d.alpha, "gear") == 3 && reserved(d.beta, "gear") == 5 })

	d.tell("The Lease cannot be renewed. The workers stop, and the cache goes on.")
	d.Shard("root").Fail(http.StatusServiceUnavailable, fake.Only(leaseResource))
	d.await(ctx, func() bool { return !leads(d.replica.factory) })

	d.tell("With nobody leading, alpha makes a spring and beta deletes its gear, which the finalizer holds.")
	d.alpha.Create(newWidget("spring", 1))
	d.beta.Delete(widgetResource, "default", "gear")
	d.await(ctx, func() bool { return d.beta.Get(widgetResource, "default", "gear") != nil })

	d.tell("The Lease is won again, and the new term catches up from the cache.")
	d.Shard("root").Heal()
	d.await(ctx, func() bool {
		return reserved(d.alpha, "spring") == 1 && d.beta.Get(widgetResource, "default", "gear") == nil
	})

	d.tell("Alpha moves to beta's shard and makes a lever. Nothing is released, and writes follow it.")
	move := d.alpha.BeginMove(d.Shard("b"))
	move.Leave()
	move.Arrive()
	d.alpha.Create(newWidget("lever", 2))
	d.await(ctx, func() bool { return reserved(d.alpha, "lever") == 2 })

	d.tell("The end. To run on a real kcp, see --help.")
}

func (d *demo) tell(text string) { fmt.Fprintf(d.out, "\n# %s\n", text) }

// await looks once a second, which gives the time to read.
func (d *demo) await(ctx context.Context, done func() bool) {
	err := wait.PollUntilContextTimeout(ctx, time.Second, time.Minute, false, func(context.Context) (bool, error) { return done(), nil })
	if err != nil {
		d.t.Fatalf("the demo's last step did not finish: %v", err)
	}
}

// reserved reads the status of a Widget that exists.
func reserved(workspace *fake.Workspace, name string) int64 {
	units, _, _ := unstructured.NestedInt64(workspace.Get(widgetResource, "default", name).Object, "status", "reserved")
	return units
}
