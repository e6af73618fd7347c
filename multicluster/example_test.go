package multicluster_test

import (
	"context"
	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcbuilder "sigs.k8s.io/multicluster-runtime/pkg/builder"
	mccontroller "sigs.k8s.io/multicluster-runtime/pkg/controller"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/shardwatch/shardwatch/fake"
	"github.com/shardwatch/shardwatch/multicluster"
)

// greetingsKCP has two workspaces on two shards, each with a configmap "greeting"
// that the export root:provider:greetings claims.
func greetingsKCP(t fake.TB) *fake.KCP {
	k := fake.New(t, fake.WithShards("a", "b"))
	export := k.Export("root:provider", "greetings", fake.Resource{GVR: demo.WithResource("greeters"), Kind: "Greeter"})
	export.Claim(corev1.SchemeGroupVersion.WithResource("configmaps"))
	for text, ws := range map[string]*fake.Workspace{
		"hello":   k.Shard("a").Workspace("root:alpha"),
		"bonjour": k.Shard("b").Workspace("root:beta"),
	} {
		ws.Bind(export)
		ws.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "greeting"}, Data: map[string]string{"text": text}})
	}
	return k
}

func Example() {
	err := fake.Run(func(t fake.TB) {
		config := greetingsKCP(t).Config()

		provider, err := multicluster.New(config, "root:provider:greetings", scheme.Scheme)
		if err != nil {
			t.Fatalf("%v", err)
		}
		mgr, err := mcmanager.New(config, provider, manager.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
		if err != nil {
			t.Fatalf("%v", err)
		}

		// The one worker stops the manager once it has seen both.
		ctx, stop := context.WithCancel(context.Background())
		defer stop()
		seen := 0
		err = mcbuilder.ControllerManagedBy(mgr).
			For(&corev1.ConfigMap{}).
			WithOptions(mccontroller.Options{SkipNameValidation: new(true)}).
			Complete(mcreconcile.Func(func(ctx context.Context, req mcreconcile.Request) (reconcile.Result, error) {
				cl, err := mgr.GetCluster(ctx, req.ClusterName)
				if err != nil {
					return reconcile.Result{}, err
				}
				var greeting corev1.ConfigMap
				if err := cl.GetClient().Get(ctx, req.NamespacedName, &greeting); err != nil {
					return reconcile.Result{}, client.IgnoreNotFound(err)
				}
				fmt.Println(req.ClusterName, "says", greeting.Data["text"])
				if seen++; seen == 2 {
					stop()
				}
				return reconcile.Result{}, nil
			}))
		if err != nil {
			t.Fatalf("%v", err)
		}
		if err := mgr.Start(ctx); err != nil {
			t.Fatalf("%v", err)
		}
	})
	if err != nil {
		fmt.Println(err)
	}
	// Unordered output:
	// alpha says hello
	// beta says bonjour
}

func ExampleProvider_List() {
	err := fake.Run(func(t fake.TB) {
		provider, err := multicluster.New(greetingsKCP(t).Config(), "root:provider:greetings", scheme.Scheme)
		if err != nil {
			t.Fatalf("%v", err)
		}
		// A manager would do this when it stops.
		defer provider.Factory().Shutdown()

		var all corev1.ConfigMapList
		if err := provider.List(context.Background(), &all, client.InNamespace("default")); err != nil {
			t.Fatalf("%v", err)
		}
		for _, greeting := range all.Items {
			fmt.Println(logicalcluster.From(&greeting), "says", greeting.Data["text"])
		}
	})
	if err != nil {
		fmt.Println(err)
	}
	// Unordered output:
	// alpha says hello
	// beta says bonjour
}
