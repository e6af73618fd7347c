package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/zapr"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/replicas"
)

var (
	leaseResource = coordinationv1.SchemeGroupVersion.WithResource("leases")
	eventResource = corev1.SchemeGroupVersion.WithResource("events")
)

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
	w.export.ClaimVerbs(secretResource, "list", "watch", "create", "patch")
	w.export.ClaimVerbs(eventResource, "create", "patch")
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
	replica *provider
}

func playDemo(ctx context.Context, stdout io.Writer) error {
	out := zapcore.Lock(zapcore.AddSync(stdout))
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{
		TimeKey: "time", EncodeTime: zapcore.TimeEncoderOfLayout(time.TimeOnly), MessageKey: "message", ConsoleSeparator: "  ",
	})
	// Errors are left out: the demo causes them on purpose, and says so.
	log := zap.New(zapcore.NewCore(encoder, out, zap.LevelEnablerFunc(func(l zapcore.Level) bool { return l == zap.InfoLevel })))

	ctx = klog.NewContext(ctx, zapr.NewLogger(log))

	var runErr error
	err := fake.Run(func(t fake.TB) {
		d := &demo{world: newWorld(t), t: t, out: out}
		var err error
		// A Lease that is quick to lose keeps the demo short.
		d.replica, err = newProvider(ctx, d.provider.Config(), d.warehouse, 2, replicas.WithSingleLeader(), replicas.WithLeaseDuration(2*time.Second))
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

	d.tell("Beta makes a wheel after it has rejected the claim on Secrets. The Widget says what it waits for.")
	d.beta.RejectClaim(d.export, secretResource)
	d.beta.Create(newWidget("wheel", 4))
	d.await(ctx, func() bool { return readyReason(d.beta, "wheel") == "ClaimNotAccepted" })

	d.tell("Beta unbinds. Its units are released, and its account is closed.")
	d.beta.Unbind(d.export)
	d.await(ctx, func() bool {
		tenants, _ := d.warehouse.listAccounts(ctx)
		return len(tenants) == 1
	})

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

// leads reports whether a replica is the leader or, with --share, owns some workspaces.
func leads(factory *informer.Factory) bool {
	status := factory.Status().Replicas
	return slices.ContainsFunc(status.Assignments, func(s informer.Assignment) bool { return s.Owner == status.Identity })
}

// readyReason reads the reason of a Widget's condition Ready.
func readyReason(workspace *fake.Workspace, name string) string {
	var widget Widget
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(workspace.Get(widgetResource, "default", name).Object, &widget)
	if ready := meta.FindStatusCondition(widget.Status.Conditions, "Ready"); ready != nil {
		return ready.Reason
	}
	return ""
}

// reserved reads the status of a Widget that exists.
func reserved(workspace *fake.Workspace, name string) int64 {
	units, _, _ := unstructured.NestedInt64(workspace.Get(widgetResource, "default", name).Object, "status", "reserved")
	return units
}
